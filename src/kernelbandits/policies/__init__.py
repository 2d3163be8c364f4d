"""Contextual bandit policies: one base class, then one rule a file."""
