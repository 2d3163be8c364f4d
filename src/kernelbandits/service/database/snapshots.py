"""The model history: the current version for restarts and replicas, and earlier ones to restore."""

import json
import math
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Row

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.experiments import lock_experiment, update_experiment
from kernelbandits.service.database.tables import (
    decisions,
    experiments,
    model_parts,
    models,
    rewards,
)

# Each part is its own commit. Larger needs fewer, and blocks SQLite's writer for longer.
PART_BYTES = 256 * 1024
RECENT_VERSION_COUNT = 50
OLDER_VERSION_COUNT = 50
_RECENT_BUDGET_SHARE = 0.75  # the rest of the size budget is reserved for older versions


class TrainingCursor(NamedTuple):
    """The part of the log that a model is still to learn from.

    The cutoffs are the last positions in the log at the latest rollback or replacement.
    """

    example_count: int = 0  # examples up to this number are learnt or skipped
    decision_cutoff: int = 0
    reward_cutoff: int = 0


class Snapshot(NamedTuple):
    """A serialized `ServedModel`, with what is known about it without loading it."""

    upload: str
    cursor: TrainingCursor
    reward_count: int
    summary: dict[str, Any]
    data: bytes


def create_upload_id() -> str:
    return uuid.uuid4().hex


def list_versions(database: Database, experiment_id: int) -> Sequence[Row]:
    """The rows of the kept versions, oldest first."""
    query = sql.select(models).filter_by(experiment=experiment_id).order_by(models.c.version)
    with database.read() as connection:
        return connection.execute(query).all()


def read_snapshot(
    database: Database, experiment_id: int, version: int | None = None
) -> tuple[int, Snapshot] | None:
    """The number and content of a version, by default the current one, if it exists."""
    current_version = sql.select(experiments.c.model_version).filter_by(id=experiment_id)
    query = (
        sql.select(models, model_parts.c.data)
        .join(model_parts, _is_same_upload())
        .where(
            models.c.experiment == experiment_id,
            models.c.version == (current_version.scalar_subquery() if version is None else version),
        )
        .order_by(model_parts.c.part)
    )
    with database.read() as connection:
        parts = connection.execute(query).all()
    if not parts:
        return None
    row, data = parts[0], b"".join(part.data for part in parts)
    summary = json.loads(row.summary)
    return row.version, Snapshot(row.upload, get_cursor(row), row.reward_count, summary, data)


def get_cursor(version: Row) -> TrainingCursor:
    return TrainingCursor(version.example_count, version.decision_cutoff, version.reward_cutoff)


def read_end_cursor(connection: Connection, experiment: Row) -> TrainingCursor:
    """A cursor that skips everything in the log so far."""
    decision_cutoff, reward_cutoff = (
        connection.scalar(sql.select(sql.func.max(table.c.position))) or 0
        for table in (decisions, rewards)
    )
    return TrainingCursor(experiment.example_count, decision_cutoff, reward_cutoff)


def publish_snapshot(
    database: Database, experiment_id: int, generation: int, snapshot: Snapshot, source: str
) -> int | None:
    """Add the next version and return its number, or None if `generation` is no longer current.

    This check, and not leadership, makes each reward count once: of two replicas that train from
    the same model, only one can publish. It also discards training that a rollback overtook.
    """
    parts = _split_into_parts(experiment_id, generation, snapshot)
    for part in parts:
        with database.write_throttled() as connection:
            experiment = lock_experiment(connection, experiment_id)
            if experiment.generation != generation:
                break
            connection.execute(model_parts.insert(), part)
            if part is parts[-1]:
                values = _describe_snapshot(snapshot) | snapshot.cursor._asdict()
                return _append_version(connection, experiment, values | {"source": source})
    return None


def roll_back(database: Database, experiment_id: int, version: int) -> int:
    """Publish a copy of `version` that skips the log so far, and return the copy's number."""
    with database.write() as connection:
        experiment = lock_experiment(connection, experiment_id)
        query = sql.select(models).filter_by(experiment=experiment_id, version=version)
        restored = connection.execute(query).one_or_none()
        if restored is None:
            raise ValueError(f"version {version} is not kept; `list-models` shows those that are")
        values = restored._asdict() | read_end_cursor(connection, experiment)._asdict()
        return _append_version(
            connection, experiment, values | {"source": f"rollback to {version}"}
        )


def replace_upload(database: Database, experiment_id: int, upload: str, new: Snapshot) -> None:
    """Give the content of `new` to each version that has `upload`, in one transaction."""
    with database.write_throttled() as connection:
        generation = lock_experiment(connection, experiment_id).generation
        statement = models.update().filter_by(experiment=experiment_id, upload=upload)
        if connection.execute(statement, _describe_snapshot(new)).rowcount:
            for part in _split_into_parts(experiment_id, generation, new):
                connection.execute(model_parts.insert(), part)
            connection.execute(
                model_parts.delete().filter_by(experiment=experiment_id, upload=upload)
            )


def trim_history(database: Database, experiment_id: int, max_bytes: float) -> None:
    sizes = {row.version: row.byte_count for row in list_versions(database, experiment_id)}
    if expired := sizes.keys() - select_kept_versions(sizes, max_bytes):
        with database.write() as connection:
            lock_experiment(connection, experiment_id)  # a rollback may be copying one of them
            statement = models.delete().filter_by(experiment=experiment_id)
            connection.execute(statement.where(models.c.version.in_(expired)))
    delete_unused_parts(database, experiment_id)


def select_kept_versions(sizes: dict[int, int], max_bytes: float) -> set[int]:
    """The latest versions, and older ones spaced evenly in the logarithm of their age.

    `sizes` maps each version to its bytes. The current version is kept even if over `max_bytes`.
    """
    older = sorted(sizes)
    recent = [older.pop()]
    recent_bytes = sizes[recent[0]]
    while older and len(recent) < RECENT_VERSION_COUNT:
        if recent_bytes + sizes[older[-1]] > _RECENT_BUDGET_SHARE * max_bytes:
            break
        recent.append(older.pop())
        recent_bytes += sizes[recent[-1]]
    while older and (
        len(older) > OLDER_VERSION_COUNT
        or recent_bytes + sum(map(sizes.__getitem__, older)) > max_bytes
    ):
        ages = [recent[0] + 1 - version for version in (*older, recent[-1])]
        # The gap that each removal would leave. The oldest version goes last.
        gaps = [math.inf, *(ages[index - 1] / ages[index + 1] for index in range(1, len(older)))]
        del older[gaps.index(min(gaps))]
    return {*older, *recent}


def delete_unused_parts(database: Database, experiment_id: int) -> None:
    """Delete the parts of expired versions, and of uploads that can no longer be published."""
    generation = sql.select(experiments.c.generation).filter_by(id=experiment_id)
    kept_uploads = sql.select(models.c.upload).filter_by(experiment=experiment_id)
    query = sql.select(*model_parts.primary_key).where(
        model_parts.c.experiment == experiment_id,
        model_parts.c.upload.not_in(kept_uploads),
        model_parts.c.generation < generation.scalar_subquery(),
    )
    with database.read() as connection:
        keys = connection.execute(query).all()
    for key in keys:
        with database.write_throttled() as connection:
            connection.execute(model_parts.delete().filter_by(**key._asdict()))


def _is_same_upload() -> sql.ColumnElement[bool]:
    return sql.tuple_(*model_parts.c["experiment", "upload"]) == sql.tuple_(
        *models.c["experiment", "upload"]
    )


def _split_into_parts(experiment_id: int, generation: int, snapshot: Snapshot) -> list[dict]:
    common = {"experiment": experiment_id, "upload": snapshot.upload, "generation": generation}
    return [
        common | {"part": index, "data": snapshot.data[start : start + PART_BYTES]}
        for index, start in enumerate(range(0, len(snapshot.data), PART_BYTES))
    ]


def _describe_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "upload": snapshot.upload,
        "byte_count": len(snapshot.data),
        "reward_count": snapshot.reward_count,
        "summary": json.dumps(snapshot.summary),
    }


def _append_version(connection: Connection, experiment: Row, values: dict[str, Any]) -> int:
    version = experiment.model_version + 1
    key = {"experiment": experiment.id, "version": version}
    connection.execute(models.insert(), values | key | {"time": time.time()})
    update_experiment(
        connection, experiment.id, model_version=version, generation=experiment.generation + 1
    )
    return version
