"""Consumes the queue: counts new decisions, and turns final outcomes into training examples."""

import math
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from kernelbandits.service.database.connection import Database, IsIn
from kernelbandits.service.database.outcomes import (
    AWAITS_DEADLINE,
    compute_outcome,
    get_example_outcome,
    get_slot_arms,
    read_current_examples,
    read_reward_events,
)
from kernelbandits.service.database.tables import decisions, examples, queue, rewards
from kernelbandits.service.database.totals_update import TotalsUpdate

# Queue entries in one transaction. Higher is cheaper for each, and blocks SQLite's writer longer.
BATCH_SIZE = 1_000

# The columns that settlement needs; the large ones are left unread.
DECISION_COLUMNS = decisions.c[
    "position",
    "arm",
    "slate",
    "deadline",
    "missing_reward",
    "aggregation",
    "comparison",
    "is_holdout",
    "subject_key",
]

_IN_EXPERIMENT = queue.c.experiment == sql.bindparam("experiment_id")
_IS_SELECTED = IsIn(decisions.c.position, "positions")


def _build_pop_statement(condition: sql.ColumnElement[bool]) -> sql.Delete:
    entries = sql.select(queue).where(_IN_EXPERIMENT, condition)
    first_entries = entries.order_by(*queue.c).limit(sql.bindparam("limit"))
    return queue.delete().where(sql.tuple_(*queue.c).in_(first_entries))


_POP_NEW_ENTRIES = _build_pop_statement(queue.c.due_time == 0).returning(
    *queue.c["decision", "reward"]
)
_POP_DEADLINES = _build_pop_statement(
    (queue.c.due_time > 0) & (queue.c.due_time < sql.bindparam("time"))
).returning(queue.c.decision)
_COUNT_DECISIONS = (
    sql.select(*decisions.c["arm", "slate"], sql.func.count())
    .where(_IS_SELECTED)
    .group_by(*decisions.c["arm", "slate"])
)
_PUSH_DEADLINES = queue.insert().from_select(
    [*queue.c],
    sql.select(*decisions.c["experiment", "deadline", "position"], sql.literal(0)).where(
        _IS_SELECTED, AWAITS_DEADLINE
    ),
)
_DECISIONS = sql.select(*DECISION_COLUMNS).where(_IS_SELECTED)
_FIRST_INCOMPLETE_DEADLINE = (
    sql.select(queue.c.due_time)
    .join(decisions, decisions.c.position == queue.c.decision)
    .where(
        _IN_EXPERIMENT,
        queue.c.due_time > 0,
        ~sql.exists().where(rewards.c.decision == queue.c.decision)
        | (decisions.c.aggregation != "first")
        | decisions.c.slate.is_not(None),
    )
    .order_by(queue.c.due_time)
    .limit(1)
)
_SUPERSEDE_EXAMPLES = (
    examples.update()
    .where(
        examples.c.experiment == sql.bindparam("experiment_id"), IsIn(examples.c.number, "numbers")
    )
    .values(is_current=False)
)
_DELETE_REWARDS = rewards.delete().where(IsIn(rewards.c.decision, "positions"))


class _ExampleRow(NamedTuple):
    experiment: int
    number: int
    decision: int
    slot: int
    revision: int
    is_current: bool
    reward: float
    is_default: bool
    is_late: bool
    first_reward: int
    subject_key: int | None


class SettlementResult(NamedTuple):
    example_count: int
    has_due_entries: bool


def settle_batch(database: Database, experiment_id: int, now: float) -> SettlementResult:
    """Process one batch of the queue in one transaction."""
    with database.write() as connection:
        return _Settlement(database, connection, experiment_id, now).process_batch()


class _Settlement:
    def __init__(
        self, database: Database, connection: Connection, experiment_id: int, now: float
    ) -> None:
        self._database = database
        self._connection = connection
        self._experiment_id = experiment_id
        self._now = now
        self._update = TotalsUpdate(database, connection, experiment_id)
        self._example_count = self._update.experiment.example_count

    def process_batch(self) -> SettlementResult:
        entries = self._execute(_POP_NEW_ENTRIES, limit=BATCH_SIZE).all()
        self._register_decisions([position for position, reward in entries if not reward])
        rewarded = [position for position, reward in entries if reward]
        if orphaned := self._settle_outcomes(rewarded, is_closed=False):
            # A reward can arrive while its decision is being deleted.
            self._execute(_DELETE_REWARDS, positions=orphaned)
        self._update.totals.posted_count += sum(item not in orphaned for item in rewarded)

        end_time = self._find_closing_time()
        closed = self._execute(_POP_DEADLINES, time=end_time, limit=BATCH_SIZE).scalars().all()
        self._settle_outcomes(closed, is_closed=True)
        if entries or closed:
            self._update.write(self._now, example_count=self._example_count)
        return SettlementResult(self._example_count, BATCH_SIZE in (len(entries), len(closed)))

    def _execute(self, statement: sql.Executable, **parameters: object) -> sql.CursorResult:
        return self._connection.execute(
            statement, {"experiment_id": self._experiment_id, **parameters}
        )

    def _register_decisions(self, positions: list[int]) -> None:
        if positions:
            for arm, slate, count in self._execute(_COUNT_DECISIONS, positions=positions).all():
                self._update.totals.decision_count += count
                self._update.add_impressions(arm, slate, count)
            self._connection.execute(_PUSH_DEADLINES, {"positions": positions})

    def _find_closing_time(self) -> float:
        """Decisions close at their deadline, or once they and all before them have a reward.

        Such a prefix of the log omits no failure. It is used only if the application posts
        failures, or a leading run of successes would be the whole sample for a while.
        """
        if not self._update.totals.posts_failures:
            return self._now
        return max(self._now, self._execute(_FIRST_INCOMPLETE_DEADLINE).scalar() or math.inf)

    def _settle_outcomes(self, positions: Collection[int], is_closed: bool) -> set[int]:
        """Append an example for each outcome that has become final, or has changed since.

        Return the `positions` that are no longer in the log.
        """
        if not positions:
            return set()
        rows = self._execute(_DECISIONS, positions=positions).all()
        by_position = {row.position: row for row in rows}
        events = read_reward_events(self._connection, positions)
        current_examples = read_current_examples(self._connection, positions)
        totals, new_rows, superseded = self._update.totals, [], []
        for position, decision in sorted(by_position.items()):
            is_final = is_closed or (
                decision.missing_reward is None
                and (decision.aggregation == "first" or decision.deadline < self._now)
            )
            for slot in range(len(get_slot_arms(decision.arm, decision.slate))):
                slot_events = events.get((position, slot), [])
                if slot_events and decision.missing_reward is not None:
                    totals.record_posted_reward(slot_events[0].reward - decision.missing_reward)
                outcome = compute_outcome(decision, slot_events, is_closed=True)
                previous = current_examples.get((position, slot))
                if outcome is None or not (is_final or previous):
                    continue
                if previous:
                    if outcome == get_example_outcome(previous):
                        continue
                    self._update.add_outcome(decision, slot, get_example_outcome(previous), -1)
                    totals.removed_reward_count += previous.is_default
                    superseded.append(previous.number)
                self._update.add_outcome(decision, slot, outcome)
                totals.default_count += outcome.is_default
                self._example_count += 1
                new_rows.append(
                    _ExampleRow(
                        self._experiment_id,
                        self._example_count,
                        position,
                        slot,
                        previous.revision + 1 if previous else 0,
                        True,
                        *outcome,
                        slot_events[0].position if slot_events else 0,
                        decision.subject_key,
                    )
                )
        if superseded:
            self._execute(_SUPERSEDE_EXAMPLES, numbers=superseded)
        self._database.write_rows(self._connection, examples, new_rows)
        return {*positions} - by_position.keys()
