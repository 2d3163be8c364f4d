"""Terms, their priors and features, and the fitted model."""
