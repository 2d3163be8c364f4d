"""Bayesian linear regression on any feature map."""
