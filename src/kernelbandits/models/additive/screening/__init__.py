"""Proposing terms from score statistics of the residuals."""
