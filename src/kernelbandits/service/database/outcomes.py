"""The outcome of a decision: its reward events aggregated, or else its default reward."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Row

from kernelbandits.service.database.connection import IsIn
from kernelbandits.service.database.tables import decisions, examples, rewards

type SlotKey = tuple[int, int]  # a decision's position, and a slot

# Outcomes that are known before the deadline are a biased sample if a missing reward has a value,
# since only posted rewards can be known early, or if further events may change the aggregate.
AWAITS_DEADLINE = decisions.c.missing_reward.is_not(None) | (decisions.c.aggregation != "first")

_get_position = attrgetter("position")
_EVENTS = sql.select(rewards).where(IsIn(rewards.c.decision, "decisions"))
_EXAMPLES = sql.select(examples).where(
    IsIn(examples.c.decision, "decisions"), examples.c.is_current
)


class Outcome(NamedTuple):
    reward: float
    is_default: bool
    is_late: bool


def get_slots(decision: Row) -> Sequence[tuple[str, float]]:
    """The arm and the probability of each slot."""
    return json.loads(decision.slate) if decision.slate else [(decision.arm, decision.probability)]


@lru_cache(maxsize=64)
def get_slot_arms(arm: str, slate: str | None) -> tuple[str, ...]:
    return tuple(name for name, _ in json.loads(slate)) if slate else (arm,)


def compute_outcome(decision: Row, events: Sequence[Row], is_closed: bool) -> Outcome | None:
    """Aggregate one slot's `events`. Without any, the default applies once `is_closed`."""
    if not events:
        has_default = is_closed and decision.missing_reward is not None
        return Outcome(decision.missing_reward, True, False) if has_default else None
    if decision.aggregation == "sum":
        reward, last_counted = math.fsum(event.reward for event in events), events[-1]
    else:
        is_first = decision.aggregation == "first"
        last_counted = events[0] if is_first else max(events, key=lambda event: event.reward)
        reward = last_counted.reward
    return Outcome(reward, False, last_counted.received > decision.deadline)


def read_reward_events(
    connection: Connection, positions: Collection[int]
) -> dict[SlotKey, list[Row]]:
    """The events of the decisions at `positions`, in order of arrival."""
    events = defaultdict(list)
    for event in sorted(
        connection.execute(_EVENTS, {"decisions": positions}).all(), key=_get_position
    ):
        events[event.decision, event.slot].append(event)
    return events


def read_current_examples(connection: Connection, positions: Collection[int]) -> dict[SlotKey, Row]:
    rows = connection.execute(_EXAMPLES, {"decisions": positions}).all()
    return {(row.decision, row.slot): row for row in rows}


def get_example_outcome(example: Row) -> Outcome:
    return Outcome(example.reward, example.is_default, example.is_late)
