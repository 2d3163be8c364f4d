"""The row of each experiment, which also serves as the lock on its derived tables."""

import secrets
from hashlib import blake2b

import sqlalchemy as sql
from sqlalchemy import Connection, Row

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.tables import experiments

DEFAULT_EXPERIMENT = "default"

_BY_ID = sql.select(experiments).where(experiments.c.id == sql.bindparam("experiment_id"))
_LOCK_BY_ID = _BY_ID.with_for_update()
_UPDATE_BY_ID = experiments.update().where(experiments.c.id == sql.bindparam("experiment_id"))


def register_experiment(database: Database, name: str, seed: int | None) -> Row:
    """Return the experiment's row, which is created with `seed` if the name is new."""
    query = sql.select(experiments).filter_by(name=name)
    with database.read() as connection:
        if row := connection.execute(query).one_or_none():
            return row
    with database.lock_schema() as connection:
        if row := connection.execute(query).one_or_none():
            return row
        stored_seed = None if seed is None else format_seed(name, seed)
        salt = stored_seed or secrets.token_hex(16)
        connection.execute(experiments.insert().values(name=name, seed=stored_seed, salt=salt))
        return connection.execute(query).one()


def format_seed(experiment_name: str, seed: int) -> str:
    """Experiments that share a seed must still draw independently."""
    return str(seed) if experiment_name == DEFAULT_EXPERIMENT else f"{seed}/{experiment_name}"


def list_experiments(database: Database) -> list[Row]:
    with database.read() as connection:
        return [*connection.execute(sql.select(experiments).order_by(experiments.c.id))]


def find_experiment(database: Database, name: str) -> Row:
    rows = {row.name: row for row in list_experiments(database)}
    if name not in rows:
        raise ValueError(
            f"{database.name} has no experiment {name!r}; --experiment takes one of "
            f"{sorted(rows)!s:.400}"
        )
    return rows[name]


def read_experiment(connection: Connection, experiment_id: int) -> Row:
    return connection.execute(_BY_ID, {"experiment_id": experiment_id}).one()


def lock_experiment(connection: Connection, experiment_id: int) -> Row:
    """Return the experiment's row, locked until the commit. Requests never wait for this lock."""
    return connection.execute(_LOCK_BY_ID, {"experiment_id": experiment_id}).one()


def update_experiment(connection: Connection, experiment_id: int, **values: object) -> None:
    connection.execute(_UPDATE_BY_ID, {"experiment_id": experiment_id, **values})


def hash_subject(salt: str, subject: str) -> int:
    """A keyed hash, uniform on [0, 2**63)."""
    return (
        int.from_bytes(blake2b(f"subject {salt} {subject}".encode(), digest_size=8).digest()) >> 1
    )
