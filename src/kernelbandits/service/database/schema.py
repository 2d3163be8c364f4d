"""Opens a database, and creates or migrates its tables."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import sqlalchemy as sql
from sqlalchemy import Connection

from kernelbandits.service.database import tables
from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.sqlite import SqliteDatabase


def open_database(target: str, access: Literal["read", "write", "serve"]) -> Database:
    """Open a SQLite file, or a PostgreSQL URL or keyword string. Only "serve" creates a log.

    A log of an earlier schema is migrated in one transaction, whatever the `access`.
    """
    database = _create_database(target)
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        if access == "serve":
            database.connect_writer(is_server=True)
        database.connect_reader()
        with database.read() as connection:
            version = _read_schema_version(connection, database.name)
        if version is None and access != "serve":
            raise ValueError(f"{database.name} holds no decision log")
        is_outdated = version != tables.SCHEMA_VERSION
        if access == "write" or (access == "read" and is_outdated):
            database.connect_writer(is_server=False)
        if is_outdated:
            _upgrade_schema(database)
        on_failure.pop_all()
    return database


def _create_database(target: str) -> Database:
    scheme = re.match(r"(\w+)(\+\w+)?://", target)
    if re.match(r"\s*\w+\s*=", target) or (scheme and scheme[1] in ("postgres", "postgresql")):
        from kernelbandits.service.database.postgres import PostgresDatabase

        return PostgresDatabase(target)
    if scheme and scheme[1] == "sqlite":
        return SqliteDatabase(sql.make_url(target).database or "")
    if "://" in target:
        found = scheme[1] if scheme else "another URL"
        raise ValueError(f"the database is a SQLite file or postgresql://..., not {found}")
    return SqliteDatabase(target)


def _read_schema_version(connection: Connection, database_name: str) -> int | None:
    if not sql.inspect(connection).has_table(tables.state.name):
        return None
    version = connection.execute(sql.select(tables.state.c.schema_version)).scalar_one()
    if version > tables.SCHEMA_VERSION:
        raise ValueError(
            f"{database_name} has schema version {version}, and this kernelbandits supports up to "
            f"version {tables.SCHEMA_VERSION}: upgrade kernelbandits"
        )
    return version


def _upgrade_schema(database: Database) -> None:
    with database.lock_schema() as connection:
        version = _read_schema_version(connection, database.name)
        if version == tables.SCHEMA_VERSION:  # another replica was first
            return
        if version is None:
            tables.metadata.create_all(connection, checkfirst=False)
        else:
            _run_migrations(connection, version)
        database.configure_tables(connection)
        connection.execute(tables.state.delete())
        connection.execute(tables.state.insert().values(schema_version=tables.SCHEMA_VERSION))


def _run_migrations(connection: Connection, current_version: int) -> None:
    """Each revision's id is the schema version that it produces."""
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    directory = Path(__file__).with_name("migrations")
    scripts = ScriptDirectory(directory, version_locations=[directory])
    with Operations.context(MigrationContext.configure(connection)):
        for script in reversed([*scripts.walk_revisions()]):
            if int(script.revision) > current_version:
                script.module.upgrade()
