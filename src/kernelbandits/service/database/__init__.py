"""The decision log and the model history, on SQLite or PostgreSQL."""
