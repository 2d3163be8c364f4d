"""The HTTP service and its decision log."""
