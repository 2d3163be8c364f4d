"""Detecting changes in the rewards, and deciding what to forget."""
