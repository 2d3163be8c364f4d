"""Simulation, off-policy estimates, rules, and the papers' problems."""
