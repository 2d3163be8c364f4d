"""Durable transactions. `sqlite` and `postgres` implement what differs between the two."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import Any, ClassVar

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from kernelbandits.service.errors import DatabaseError

TIMEOUT_SECONDS = 10  # for a connection or a lock
MAX_APPEND_ATTEMPTS = 3
# `insert_rows` needs one statement up to this count. Higher saves statements, and caches more SQL.
ROWS_PER_STATEMENT = 64
# Rewriting a file blocks writes, for a second or two at this size.
MAX_REWRITE_BYTES = 256 * 2**20

type DriverConnection = Any  # of sqlite3 or psycopg


class JsonList(sql.TypeDecorator):
    """Binds a collection as one JSON parameter, so that the SQL is the same for any length."""

    impl = sql.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sql.Dialect) -> str:
        return to_json(list(value)).decode()


class IsIn(sql.FunctionElement):
    """`column IN values`, where `values` is the bound parameter of this name."""

    inherit_cache = True

    def __init__(self, column: sql.ColumnElement, parameter_name: str) -> None:
        super().__init__(column, sql.bindparam(parameter_name, type_=JsonList))


class Database(ABC):
    """Created by `open_database`. Every failure of the database is raised as `DatabaseError`."""

    DRIVER_ERROR: ClassVar[type[Exception]]
    BEGIN: ClassVar[str]
    # A FROM item that binds one JSON array and yields its elements as `keys.value`.
    JSON_ELEMENTS: ClassVar[str]

    _reader: Engine
    _writer: Engine
    _appender: Engine  # its driver connections are in autocommit mode

    def __init__(self, target: str, name: str) -> None:
        self.target = target
        self.name = name  # for messages: it holds no password
        self._resources = ExitStack()

    def read(self) -> AbstractContextManager[Connection]:
        """A connection on which each statement sees everything committed before it."""
        return self._open_transaction(self._reader)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that is on disk when its block ends."""
        with self._serialize_writes(), self._open_transaction(self._writer) as connection:
            yield connection

    @contextmanager
    def write_throttled(self) -> Iterator[Connection]:
        """`write` for background work: it then sleeps for as long as the transaction took."""
        with self.write() as connection:
            start_time = time.monotonic()
            yield connection
        time.sleep(time.monotonic() - start_time)

    def append[Result](
        self, write: Callable[[DriverConnection], Result], *, needs_transaction: bool
    ) -> Result:
        """Run `write` durably on a driver connection: the path of requests, without SQLAlchemy.

        `write` must be idempotent, as it is repeated after a lost connection or a deadlock.
        """
        attempt_count = 0
        with self._translate_errors(), self._serialize_writes():
            while True:
                with closing(self._appender.raw_connection()) as pooled:
                    driver: DriverConnection = pooled.driver_connection
                    try:
                        if needs_transaction:
                            driver.execute(self.BEGIN)
                        result = write(driver)
                        driver.commit()
                        return result
                    except self.DRIVER_ERROR as error:
                        attempt_count += 1
                        if not self._recover(pooled, error) or attempt_count == MAX_APPEND_ATTEMPTS:
                            raise

    def write_rows(self, connection: Connection, table: sql.Table, rows: Sequence[Any]) -> None:
        """Insert named tuples within `write`, replacing rows that have the same primary key."""
        if rows:
            key = [column.name for column in table.primary_key]
            values = [f"{name} = excluded.{name}" for name in rows[0]._fields if name not in key]
            action = f"({', '.join(key)}) DO UPDATE SET {', '.join(values)}" if values else None
            driver = connection.connection.driver_connection
            self.insert_rows(driver, table.name, rows, action or "DO NOTHING")

    def close(self) -> None:
        self._resources.close()

    @abstractmethod
    def insert_rows(
        self,
        driver: DriverConnection,
        table_name: str,
        rows: Sequence[Any],
        conflict_action: str = "DO NOTHING",
    ) -> int:
        """Insert one or more named tuples, in order, and return the number of rows written."""

    @abstractmethod
    def acquire_leadership(self, experiment_ids: Collection[int]) -> set[int]:
        """Return the experiments that this process trains, after claiming the unclaimed ones."""

    @abstractmethod
    def erase_deleted_rows(self, *, always_rewrite: bool) -> bool:
        """Remove deleted rows from the files. Return whether the files were rewritten in full."""

    @abstractmethod
    def connect_reader(self) -> None: ...

    @abstractmethod
    def connect_writer(self, *, is_server: bool) -> None: ...

    @abstractmethod
    def lock_schema(self) -> AbstractContextManager[Connection]:
        """A transaction that excludes other schema changes, and servers of an older schema."""

    @abstractmethod
    def configure_tables(self, connection: Connection) -> None:
        """Add the queue's triggers and the storage settings to newly created tables."""

    def _recover(self, pooled: sql.PoolProxiedConnection, error: Exception) -> bool:
        """Prepare for another attempt after `error`, and return whether one may succeed."""
        return False

    def _serialize_writes(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def _open_transaction(self, engine: Engine) -> Iterator[Connection]:
        with self._translate_errors(), engine.begin() as connection:
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self.DRIVER_ERROR) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise DatabaseError(f"cannot use {self.name}: {cause}") from error

    def _create_engine(self, url: str, connect: Callable[[], Any], **options: Any) -> Engine:
        engine = sql.create_engine(
            url,
            creator=connect,
            poolclass=sql.QueuePool,
            pool_timeout=TIMEOUT_SECONDS,
            hide_parameters=True,
            **options,
        )
        self._resources.callback(engine.dispose)
        return engine
