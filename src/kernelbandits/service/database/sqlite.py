"""A log in a local SQLite file, for one server."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.ext.compiler import compiles

from kernelbandits.service.database import tables
from kernelbandits.service.database.connection import (
    MAX_REWRITE_BYTES,
    ROWS_PER_STATEMENT,
    TIMEOUT_SECONDS,
    Database,
    DriverConnection,
    IsIn,
)
from kernelbandits.service.errors import DatabaseError

# Before this version, a write that races another process's checkpoint can be lost.
HAS_CHECKPOINT_RACE = sqlite3.sqlite_version_info < (3, 51, 3)

_PRAGMAS = {
    "journal_mode": "wal",
    "synchronous": 2,  # FULL
    "fullfsync": 1,  # on macOS, fsync alone leaves the data in the drive's cache
    "secure_delete": 1,
}


@compiles(IsIn, "sqlite")
def _compile_is_in(element: IsIn, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


class SqliteDatabase(Database):
    DRIVER_ERROR = sqlite3.Error
    BEGIN = "BEGIN IMMEDIATE"
    JSON_ELEMENTS = "json_each(?) AS keys"

    def __init__(self, path: str) -> None:
        if path in ("", ":memory:"):
            raise ValueError("the database must be a file: a log in memory would be lost")
        self._path = Path(path).resolve()
        self._is_server = False
        self._thread_lock = threading.Lock()
        super().__init__(str(self._path), path)

    def insert_rows(
        self,
        driver: DriverConnection,
        table_name: str,
        rows: Sequence[Any],
        conflict_action: str = "DO NOTHING",
    ) -> int:
        # Not `executemany`, which would release and wait for the GIL once for each row.
        names = rows[0]._fields
        prefix = f"INSERT INTO {table_name} ({', '.join(names)}) VALUES"
        placeholder = f"({','.join('?' * len(names))})"
        return sum(
            driver.execute(
                f"{prefix} {','.join([placeholder] * len(chunk))} ON CONFLICT {conflict_action}",
                [*chain.from_iterable(chunk)],
            ).rowcount
            for chunk in batched(rows, ROWS_PER_STATEMENT, strict=False)
        )

    def acquire_leadership(self, experiment_ids: Collection[int]) -> set[int]:
        return set(experiment_ids)

    def erase_deleted_rows(self, *, always_rewrite: bool) -> bool:
        should_rewrite = always_rewrite or self._path.stat().st_size <= MAX_REWRITE_BYTES

        def erase(driver: DriverConnection) -> None:
            if should_rewrite:
                driver.execute("VACUUM")
            # SQLite does not wait for a checkpoint that another process has begun.
            for _ in range(TIMEOUT_SECONDS * 10):
                is_busy, *_ = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not is_busy:
                    return
                time.sleep(0.1)
            raise DatabaseError(f"a reader of {self.name} blocks its checkpoint: run this again")

        self.append(erase, needs_transaction=False)
        return should_rewrite

    def connect_reader(self) -> None:
        self._reader = self._create_engine("sqlite://", lambda: self._connect("ro"))

    def connect_writer(self, *, is_server: bool) -> None:
        if is_server:
            self._resources.enter_context(self._lock_server())
            self._is_server = True
            with suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)  # the WAL file inherits this mode
        self._writer = self._appender = self._create_engine(
            "sqlite://", self._connect_durably, pool_size=1, max_overflow=0
        )
        sql.event.listen(self._writer, "begin", lambda begun: begun.exec_driver_sql(self.BEGIN))

    @contextmanager
    def lock_schema(self) -> Iterator[Connection]:
        with nullcontext() if self._is_server else self._lock_server(), self.write() as connection:
            yield connection

    def configure_tables(self, connection: Connection) -> None:
        for table_name, (decision, reward) in tables.QUEUE_TRIGGERS.items():
            connection.exec_driver_sql(
                f"CREATE TRIGGER {table_name}_enqueue AFTER INSERT ON {table_name} BEGIN "
                f"INSERT INTO {tables.queue.name} VALUES "
                f"(new.experiment, 0, new.{decision}, {f'new.{reward}' if reward else 0}); END"
            )

    @contextmanager
    def _serialize_writes(self) -> Iterator[None]:
        if not self._thread_lock.acquire(timeout=TIMEOUT_SECONDS):
            raise DatabaseError(f"cannot use {self.name}: a write took over {TIMEOUT_SECONDS} s")
        try:
            if HAS_CHECKPOINT_RACE:
                with self._lock_file("write-lock", TIMEOUT_SECONDS, "database is locked"):
                    yield
            else:
                yield
        finally:
            self._thread_lock.release()

    def _lock_server(self) -> AbstractContextManager[None]:
        return self._lock_file("lock", 1, "another server has it open; replicas need PostgreSQL")

    @contextmanager
    def _lock_file(self, suffix: str, timeout: float, busy_message: str) -> Iterator[None]:
        """SQLite's own lock on an empty file, which is portable and ends with the process."""
        path = f"{self._path}-{suffix}"
        with self._translate_errors():
            lock = sqlite3.connect(path, timeout=timeout, check_same_thread=False)
        with closing(lock):
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                cause = busy_message if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else error
                raise DatabaseError(f"cannot use {self.name}: {cause}") from error
            yield

    def _connect(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.as_uri()}?mode={mode}",
            uri=True,
            timeout=TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=8 * ROWS_PER_STATEMENT,
        )

    def _connect_durably(self) -> sqlite3.Connection:
        connection = self._connect("rw")
        # SQLite ignores a setting that it cannot apply, so each is read back.
        for pragma, value in _PRAGMAS.items():
            connection.execute(f"PRAGMA {pragma} = {value}")
            if connection.execute(f"PRAGMA {pragma}").fetchone() != (value,):
                raise DatabaseError(f"cannot use {self.name}: it rejects {pragma} = {value}")
        return connection
