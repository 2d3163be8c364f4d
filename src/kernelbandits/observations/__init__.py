"""Bounded collections of observed rows: context, arm and reward."""
