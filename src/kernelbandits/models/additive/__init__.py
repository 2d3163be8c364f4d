"""The sparse additive Gaussian process model, selected by marginal likelihood."""
