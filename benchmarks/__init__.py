"""Measurements of regret and speed. Run one with `python -m benchmarks.NAME`."""
