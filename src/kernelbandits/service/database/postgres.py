"""A log in PostgreSQL, for any number of replicas."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import psycopg
import sqlalchemy as sql
from psycopg.conninfo import conninfo_to_dict
from pydantic_core import to_json
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.compiler import compiles

from kernelbandits.service.database import tables
from kernelbandits.service.database.connection import (
    MAX_REWRITE_BYTES,
    TIMEOUT_SECONDS,
    Database,
    DriverConnection,
    IsIn,
)
from kernelbandits.service.errors import DatabaseError

# Another replica takes over from a leader that is idle for this long. Shorter is quicker to
# recover, and more likely to displace a leader that is only slow.
LEADER_TIMEOUT = "30s"

_URL = "postgresql+psycopg://"
_SCHEMA_LOCK = int.from_bytes(b"kbschema")
_STATE_OID = f"to_regclass('{tables.state.name}')::oid"
# The timeouts release the locks of a replica that freezes or loses its network. Every query is an
# index lookup, and a plan that was prepared while a table was empty must not scan it later.
_SESSION_SETTINGS = f"""
    SET lock_timeout = '{TIMEOUT_SECONDS}s';
    SET idle_in_transaction_session_timeout = '{TIMEOUT_SECONDS // 2}s';
    SET tcp_user_timeout = '{TIMEOUT_SECONDS}s';
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Compression would cost more than it saves, and statistics would copy personal data.
_STORAGE_SETTINGS = f"""
    ALTER TABLE {tables.model_parts.name} ALTER data SET STORAGE EXTERNAL;
    ALTER TABLE {tables.rewards.name} ALTER event_id SET STATISTICS 0;
    ALTER TABLE {tables.decisions.name} SET (toast_tuple_target = 8160),
        ALTER id SET STATISTICS 0, ALTER subject SET STATISTICS 0,
        ALTER context SET STATISTICS 0, ALTER candidates SET STATISTICS 0
"""


@compiles(IsIn, "postgresql")
def _compile_is_in(element: IsIn, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    item_type = next(iter(element.clauses)).type.compile(compiler.dialect)
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({values}::json)::{item_type}))"


class PostgresDatabase(Database):
    """`target` is a libpq URL or keyword string."""

    DRIVER_ERROR = psycopg.Error
    BEGIN = "BEGIN"
    JSON_ELEMENTS = "json_array_elements(%s::json) AS keys"

    def __init__(self, target: str) -> None:
        self._parameters = _parse_target(target)
        user, host, port, database_name = (
            self._parameters.get(key, "") for key in ("user", "host", "port", "dbname")
        )
        name = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database_name}"
        super().__init__(target, name)
        self._leader_connection: Connection | None = None

    def insert_rows(
        self,
        driver: DriverConnection,
        table_name: str,
        rows: Sequence[Any],
        conflict_action: str = "DO NOTHING",
    ) -> int:
        statement = _format_insert(table_name, rows[0]._fields, conflict_action)
        records = to_json([row._asdict() for row in rows]).decode()
        return driver.execute(statement, [records]).rowcount

    def acquire_leadership(self, experiment_ids: Collection[int]) -> set[int]:
        # The locks belong to one connection, so PostgreSQL releases them when the process dies.
        try:
            if self._leader_connection is None:
                self._leader_connection = self._reader.connect()
                self._leader_connection.exec_driver_sql(
                    f"SET idle_session_timeout = '{LEADER_TIMEOUT}'"
                )
            query = (
                "SELECT id FROM unnest(%s::int[]) AS id "
                f"WHERE pg_try_advisory_lock({_STATE_OID}::int, id)"
            )
            return set(
                self._leader_connection.exec_driver_sql(query, ([*experiment_ids],)).scalars()
            )
        except SQLAlchemyError:
            self._release_leadership()
            return set()

    def erase_deleted_rows(self, *, always_rewrite: bool) -> bool:
        is_rewritten = True
        with self.read() as connection:  # in autocommit mode, which VACUUM requires
            for name in tables.metadata.tables:
                size = connection.scalar(sql.text(f"SELECT pg_total_relation_size('{name}')"))
                should_rewrite = always_rewrite or size <= MAX_REWRITE_BYTES
                connection.exec_driver_sql(f"VACUUM (FULL {should_rewrite}) {name}")
                is_rewritten &= should_rewrite
        return is_rewritten

    def connect_reader(self) -> None:
        self._reader = self._create_engine(
            _URL, self._connect, isolation_level="AUTOCOMMIT", pool_pre_ping=True
        )
        self._resources.callback(self._release_leadership)

    def connect_writer(self, *, is_server: bool) -> None:
        self._writer = self._create_engine(
            _URL,
            partial(self._connect, autocommit=False),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
        )
        self._appender = self._create_engine(_URL, self._connect, isolation_level="AUTOCOMMIT")

    @contextmanager
    def lock_schema(self) -> Iterator[Connection]:
        with self.write() as connection:
            connection.exec_driver_sql(
                "SET LOCAL lock_timeout = '1h'; "  # another replica may be migrating a large log
                "SET LOCAL idle_in_transaction_session_timeout = '1min'; "
                f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"
            )
            # The leader among servers of schema 1 holds this lock.
            query = f"SELECT pg_try_advisory_xact_lock({_STATE_OID}::bigint)"
            if connection.exec_driver_sql(query).scalar() is False:
                raise DatabaseError(
                    f"cannot migrate {self.name}: stop the servers of the earlier release first"
                )
            yield connection

    def configure_tables(self, connection: Connection) -> None:
        connection.exec_driver_sql(_STORAGE_SETTINGS)
        for table_name, (decision, reward) in tables.QUEUE_TRIGGERS.items():
            connection.exec_driver_sql(f"""
                CREATE OR REPLACE FUNCTION {table_name}_enqueue() RETURNS trigger
                LANGUAGE plpgsql AS $$ BEGIN
                    INSERT INTO {tables.queue.name}
                    SELECT experiment, 0, {decision}, {reward or 0} FROM inserted;
                    RETURN NULL;
                END $$;
                CREATE TRIGGER enqueue AFTER INSERT ON {table_name}
                REFERENCING NEW TABLE AS inserted EXECUTE FUNCTION {table_name}_enqueue()
            """)

    def _recover(self, pooled: sql.PoolProxiedConnection, error: Exception) -> bool:
        driver: DriverConnection = pooled.driver_connection
        if driver.closed:
            pooled.invalidate()
            return True
        return isinstance(error, psycopg.errors.DeadlockDetected)

    def _release_leadership(self) -> None:
        connection, self._leader_connection = self._leader_connection, None
        if connection is not None:
            with suppress(SQLAlchemyError):
                connection.invalidate()
                connection.close()

    def _connect(self, autocommit: bool = True) -> psycopg.Connection:
        connection = psycopg.connect(**self._parameters, autocommit=True)
        server = connection.info
        if server.server_version < 14_00_00 or server.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise DatabaseError(f"cannot use {self.name}: it must be version 14 or later, in UTF8")
        connection.execute(_SESSION_SETTINGS)
        connection.autocommit = autocommit
        return connection


def _parse_target(target: str) -> dict[str, Any]:
    if url := re.fullmatch(r"postgres(?:ql)?(?:\+\w+)?://([^?]*)(.*)", target, re.DOTALL):
        target = f"postgresql://{url[1]}{url[2].replace('+', '%20')}"  # libpq keeps a plus sign
    try:
        parameters = conninfo_to_dict(target)
    except psycopg.Error:
        # Not libpq's message, which may quote the password.
        raise ValueError(
            "the database is not a valid PostgreSQL URL or keyword string; "
            "for a SQLite file with '=' in its name, begin the path with ./"
        ) from None
    defaults = {"connect_timeout": TIMEOUT_SECONDS, "tcp_user_timeout": TIMEOUT_SECONDS * 1000}
    has_many_hosts = "," in str(parameters.get("host"))
    return defaults | ({"target_session_attrs": "primary"} if has_many_hosts else {}) | parameters


@cache
def _format_insert(table_name: str, column_names: tuple[str, ...], conflict_action: str) -> str:
    """One statement for any row count, which psycopg prepares, with the rows as a JSON array."""
    names = ", ".join(column_names)
    return (
        f"INSERT INTO {table_name} ({names}) SELECT {names} "
        f"FROM json_populate_recordset(NULL::{table_name}, %s::json) ON CONFLICT {conflict_action}"
    )
