"""Reward and objective models. They take encoded values and arm indices."""
