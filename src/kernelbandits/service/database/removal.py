"""Removes decisions from the log: those past the retention period, or those of one subject."""

from collections.abc import Collection
from itertools import takewhile

import sqlalchemy as sql
from sqlalchemy import Connection

from kernelbandits.service.database.connection import Database, IsIn
from kernelbandits.service.database.outcomes import (
    get_example_outcome,
    read_current_examples,
)
from kernelbandits.service.database.settlement import DECISION_COLUMNS
from kernelbandits.service.database.tables import (
    USES_ORDER_INDEX,
    arm_totals,
    decisions,
    deletions,
    examples,
    models,
    queue,
    rewards,
)
from kernelbandits.service.database.totals_update import TotalsUpdate

BATCH_SIZE = 500  # decisions in one transaction


def prune_batch(database: Database, experiment_id: int, cutoff_time: float) -> bool:
    """Remove some decisions made before `cutoff_time`. Return whether more may be due.

    A decision stays until its deadline has been settled and the current model has learnt it.
    """
    oldest = (
        sql.select(*decisions.c["position", "time", "deadline"])
        .where(decisions.c.experiment == experiment_id, USES_ORDER_INDEX)
        .order_by(decisions.c.position)
    )
    with database.read() as connection:
        first = connection.execute(oldest.limit(1)).one_or_none()
    if first is None or first.time >= cutoff_time:
        return False
    with database.write_throttled() as connection:
        update = TotalsUpdate(database, connection, experiment_id)
        rows = connection.execute(oldest.limit(BATCH_SIZE)).all()
        positions = {row.position for row in takewhile(lambda row: row.time < cutoff_time, rows)}
        positions -= _find_pending_decisions(connection, update, positions)
        update.totals.pruned_decision_count += len(positions)
        _remove_decisions(connection, update, positions)
        update.write()
    return len(positions) > BATCH_SIZE // 2


def delete_subject_batch(database: Database, experiment_id: int, subject_key: int) -> int:
    """Remove some of the subject's decisions and their share of the totals. Return their count.

    This also marks the subject in `deletions`, and invalidates any training in progress.
    """
    query = sql.select(*DECISION_COLUMNS).where(decisions.c.subject_key == subject_key)
    with database.write_throttled() as connection:
        update = TotalsUpdate(database, connection, experiment_id)
        rows = connection.execute(query.limit(BATCH_SIZE)).all()
        by_position = {row.position: row for row in rows}
        for (position, slot), example in read_current_examples(connection, by_position).items():
            update.add_outcome(by_position[position], slot, get_example_outcome(example), -1)
        uncounted = _remove_decisions(connection, update, by_position)
        for row in rows:
            if row.position not in uncounted:
                update.add_impressions(row.arm, row.slate, -1)
        update.totals.deleted_decision_count += len(rows)
        update.remove_subject(subject_key)
        key = {"experiment": experiment_id, "subject_key": subject_key}
        connection.execute(deletions.delete().filter_by(**key))
        connection.execute(deletions.insert(), key)
        update.write(generation=update.experiment.generation + 1)
    return len(rows)


def finish_deletion(database: Database, experiment_id: int, subject_key: int) -> None:
    """Drop the last references to a subject, once no kept model holds its rows."""
    key = {"experiment": experiment_id, "subject_key": subject_key}
    with database.write() as connection:
        update = TotalsUpdate(database, connection, experiment_id)
        connection.execute(examples.delete().filter_by(subject_key=subject_key, reward=None))
        connection.execute(deletions.delete().filter_by(**key))
        unused = {"experiment": experiment_id, "impression_count": 0, "outcome_count": 0}
        connection.execute(arm_totals.delete().filter_by(**unused))
        update.write(generation=update.experiment.generation + 1)


def _find_pending_decisions(
    connection: Connection, update: TotalsUpdate, positions: Collection[int]
) -> set[int]:
    experiment = update.experiment
    trained_count = sql.select(models.c.example_count).filter_by(
        experiment=experiment.id, version=experiment.model_version
    )
    is_queued = sql.exists().where(
        queue.c.experiment == experiment.id,
        queue.c.due_time.in_([0, decisions.c.deadline]),
        queue.c.decision == decisions.c.position,
    )
    is_untrained = sql.exists().where(
        examples.c.decision == decisions.c.position,
        examples.c.number > trained_count.scalar_subquery(),
    )
    query = sql.select(decisions.c.position).where(
        IsIn(decisions.c.position, "positions"), is_queued | is_untrained
    )
    return set(connection.scalars(query, {"positions": positions}))


def _remove_decisions(
    connection: Connection, update: TotalsUpdate, positions: Collection[int]
) -> set[int]:
    """Return the positions of those that settlement had not yet counted."""
    parameters, totals = {"positions": positions}, update.totals
    connection.execute(
        decisions.delete().where(IsIn(decisions.c.position, "positions")), parameters
    )

    statement = rewards.delete().where(IsIn(rewards.c.decision, "positions"))
    reward_positions = connection.scalars(statement.returning(rewards.c.position), parameters).all()
    statement = queue.delete().where(
        queue.c.experiment == update.experiment.id,
        queue.c.due_time == 0,
        IsIn(queue.c.decision, "positions"),
        IsIn(queue.c.reward, "rewards"),
    )
    entries = connection.execute(
        statement.returning(queue), parameters | {"rewards": [0, *reward_positions]}
    ).all()
    uncounted = {entry.decision for entry in entries if not entry.reward}
    totals.decision_count += len(uncounted)
    totals.posted_count += len(entries) - len(uncounted)

    current_examples = read_current_examples(connection, positions).values()
    default_count = sum(example.is_default for example in current_examples)
    totals.removed_reward_count += len(reward_positions) + default_count
    is_removed = IsIn(examples.c.decision, "positions")
    connection.execute(examples.delete().where(is_removed).filter_by(subject_key=None), parameters)
    cleared = {"is_current": False, "reward": None, "is_default": False, "is_late": False}
    connection.execute(
        examples.update().where(is_removed).values(**cleared, first_reward=0), parameters
    )
    return uncounted
