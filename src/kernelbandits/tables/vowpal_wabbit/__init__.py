"""Converting Vowpal Wabbit's logs to the log format of `train` and `evaluate`."""
