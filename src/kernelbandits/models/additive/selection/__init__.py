"""Selecting terms by exact marginal likelihood."""
