"""Running totals of an experiment, and the lift over its control arm."""
