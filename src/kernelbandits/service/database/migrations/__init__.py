"""Alembic revisions, one for each schema version after the first."""
