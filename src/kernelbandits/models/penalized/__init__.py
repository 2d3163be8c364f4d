"""The doubly penalized estimator: equation (7) of the SPARKLE paper."""
