"""A policy summarized as a few rules, in text and in SQL."""
