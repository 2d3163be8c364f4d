"""Reads training examples from the log."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sql

from kernelbandits.service.database.connection import Database, IsIn
from kernelbandits.service.database.outcomes import SlotKey, get_slot_arms
from kernelbandits.service.database.snapshots import TrainingCursor
from kernelbandits.service.database.tables import decisions, deletions, examples

MAX_BATCH_CHARACTERS = 16_000_000  # bounds the memory of a batch of large contexts

_EXPERIMENT_ID = sql.bindparam("experiment_id", type_=sql.Integer)
# Where a missing reward has a value, the rewards that follow a cutoff are a biased sample of the
# decisions that precede it.
_IS_AFTER_CUTOFF = (examples.c.decision > sql.bindparam("decision_cutoff")) | (
    decisions.c.missing_reward.is_(None)
    & (examples.c.first_reward > sql.bindparam("reward_cutoff"))
)
_BATCH = (
    sql.select(
        *examples.c["number", "decision", "slot", "revision", "reward"],
        _IS_AFTER_CUTOFF,
        *decisions.c["id", "time", "context", "candidates", "arm", "slate"],
    )
    .join_from(examples, decisions, examples.c.decision == decisions.c.position)
    .where(
        examples.c.experiment == _EXPERIMENT_ID,
        examples.c.number > sql.bindparam("example_count"),
        examples.c.number <= sql.bindparam("last_number"),
        examples.c.is_current,
    )
    .order_by(examples.c.number)
)
_NUMBERS = sql.select(*examples.c["decision", "slot", "number"])
_SUPERSEDED = _NUMBERS.where(IsIn(examples.c.decision, "decisions"), ~examples.c.is_current)
_DELETED = _NUMBERS.where(IsIn(examples.c.subject_key, "keys"), examples.c.reward.is_(None))


class TrainingExample(NamedTuple):
    number: int
    decision: int
    slot: int
    revision: int
    reward: float
    is_after_cutoff: bool
    id: str
    time: float
    context: str  # JSON, as is `candidates`
    candidates: str | None
    arm: str


def read_examples(
    database: Database, experiment_id: int, cursor: TrainingCursor, last_number: int
) -> tuple[list[TrainingExample], int]:
    """The current examples after `cursor`, and the number, at most `last_number`, read up to."""
    parameters = {"experiment_id": experiment_id, "last_number": last_number, **cursor._asdict()}
    batch, character_count = [], 0
    with database.read() as connection, connection.execute(_BATCH, parameters) as rows:
        for number, position, slot, *values, arm, slate in rows:
            arm = get_slot_arms(arm, slate)[slot]
            example = TrainingExample._make((number, position, slot, *values, arm))
            batch.append(example)
            character_count += len(example.context) + len(example.candidates or "")
            if character_count > MAX_BATCH_CHARACTERS:
                return batch, example.number
    return batch, last_number


def read_superseded_numbers(
    database: Database, positions: Collection[int]
) -> dict[SlotKey, list[int]]:
    """The earlier revisions of the outcomes of the decisions at `positions`."""
    return _group_by_slot(database, _SUPERSEDED, {"decisions": positions})


def read_deleted_numbers(database: Database, experiment_id: int) -> dict[SlotKey, list[int]]:
    """All revisions of the outcomes of subjects whose deletion is in progress."""
    query = sql.select(deletions.c.subject_key).filter_by(experiment=experiment_id)
    with database.read() as connection:
        keys = connection.scalars(query).all()
    return _group_by_slot(database, _DELETED, {"keys": keys}) if keys else {}


def _group_by_slot(
    database: Database, query: sql.Select, parameters: dict[str, object]
) -> dict[SlotKey, list[int]]:
    numbers = defaultdict(list)
    with database.read() as connection:
        for position, slot, number in connection.execute(query, parameters):
            numbers[position, slot].append(number)
    return numbers
