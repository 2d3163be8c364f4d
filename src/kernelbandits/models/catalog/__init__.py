"""The reward model for arms with features: sums of products of context and arm features."""
