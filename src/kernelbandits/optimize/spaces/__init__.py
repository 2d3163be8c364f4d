"""Search spaces and their parameters."""
