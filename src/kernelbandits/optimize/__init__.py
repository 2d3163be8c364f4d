"""Ask-and-tell optimisation of noisy experiments."""
