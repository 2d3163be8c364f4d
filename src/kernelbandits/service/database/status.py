"""Reads of the experiments' current state, each in one consistent statement."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Row

from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.tables import experiments, models, queue, state
from kernelbandits.service.results.totals import Totals

# An outer join fixes the join order, so that the model history is not scanned.
_WITH_CURRENT_MODEL = experiments.outerjoin(
    models,
    (models.c.experiment == experiments.c.id) & (models.c.version == experiments.c.model_version),
)
_QUEUE = sql.select(1).where(queue.c.experiment == experiments.c.id)
_PROGRESS = sql.select(
    *experiments.c["id", "model_version", "example_count"],
    models.c.upload,
    _QUEUE.where(queue.c.due_time < sql.bindparam("time")).exists().label("has_due_entries"),
).select_from(_WITH_CURRENT_MODEL)
_NEW_ENTRY_COUNT = _QUEUE.with_only_columns(sql.func.count()).where(queue.c.due_time == 0)
_STATUS = sql.select(
    *experiments.c["id", "totals", "example_count"],
    models.c.example_count.label("trained_count"),
    _NEW_ENTRY_COUNT.where(queue.c.reward == 0).scalar_subquery().label("new_decision_count"),
    _NEW_ENTRY_COUNT.where(queue.c.reward > 0).scalar_subquery().label("new_reward_count"),
).select_from(_WITH_CURRENT_MODEL)


class LogStatus(NamedTuple):
    totals: Totals  # its decision and reward event counts include those still in the queue
    example_count: int
    trained_count: int

    @property
    def backlog(self) -> int:
        return self.example_count - self.trained_count


def read_progress(database: Database, now: float) -> Sequence[Row]:
    """One small row for each experiment, which shows whether it needs background work."""
    with database.read() as connection:
        return connection.execute(_PROGRESS, {"time": now}).all()


def read_statuses(database: Database) -> dict[int, LogStatus]:
    with database.read() as connection:
        rows = connection.execute(_STATUS).all()
    statuses = {}
    for row in rows:
        totals = Totals.parse_json(row.totals)
        totals.decision_count += row.new_decision_count
        totals.posted_count += row.new_reward_count
        statuses[row.id] = LogStatus(totals, row.example_count, row.trained_count)
    return statuses


def probe_writes(database: Database) -> None:
    with database.write() as connection:
        connection.execute(state.update().values(probe_count=state.c.probe_count + 1))
