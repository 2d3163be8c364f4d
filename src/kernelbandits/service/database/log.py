"""Appends to the decision log. Unique constraints make each decision and reward count once."""

import json
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_json

from kernelbandits.service.database import tables
from kernelbandits.service.database.connection import ROWS_PER_STATEMENT, Database, DriverConnection
from kernelbandits.service.errors import RequestError

MAX_REWARD_EVENT_COUNT = 1_000  # for one decision


class DecisionRecord(NamedTuple):
    """A row of `tables.decisions`, without its position."""

    experiment: int
    id: str
    arm: str
    probability: float
    slate: str | None
    model: int
    time: float
    deadline: float
    missing_reward: float | None
    aggregation: str
    comparison: int | None
    is_holdout: bool
    subject_key: int | None
    subject: str | None
    requested: str | None
    allowed: str | None
    candidates: str | None
    context: str


class PostedReward(NamedTuple):
    experiment: int
    id: str  # of the decision
    slot: int | None
    event_id: str
    reward: float
    received: float


class RewardReceipt(NamedTuple):
    is_late: bool


class _RewardRow(NamedTuple):
    experiment: int
    decision: int
    slot: int
    event_id: str
    reward: float
    received: float


type LogEntry = DecisionRecord | PostedReward
type LogResult = DecisionRecord | RewardReceipt | RequestError


class DecisionLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        # CROSS JOIN fixes the join order in SQLite.
        by_key = f"{database.JSON_ELEMENTS} CROSS JOIN {tables.decisions.name} AS d"
        is_match = "d.experiment = CAST(keys.value ->> 0 AS INTEGER) AND d.id = keys.value ->> 1"
        self._decisions_query = (
            f"SELECT d.{', d.'.join(DecisionRecord._fields)} FROM {by_key} WHERE {is_match}"
        )
        self._rewards_query = (
            "SELECT d.experiment, d.id, d.position, d.deadline, d.slate, "
            f"r.slot, r.event_id, r.reward, r.received FROM {by_key} "
            f"LEFT JOIN {tables.rewards.name} AS r ON r.decision = d.position WHERE {is_match}"
        )

    def append(self, entries: Sequence[LogEntry]) -> list[LogResult]:
        """Commit `entries` together, and return one result for each, in order.

        The result of a decision is the first record with its id.
        """
        records = [entry for entry in entries if type(entry) is DecisionRecord]
        posts = [entry for entry in entries if type(entry) is PostedReward]

        def write(driver: DriverConnection) -> list[LogResult]:
            stored = iter(self._append_decisions(driver, records) if records else ())
            receipts = iter(self._append_rewards(driver, posts) if posts else ())
            return [next(stored if type(item) is DecisionRecord else receipts) for item in entries]

        has_many_statements = bool(records and posts) or len(entries) > ROWS_PER_STATEMENT
        return self._database.append(write, needs_transaction=has_many_statements)

    def _append_decisions(
        self, driver: DriverConnection, records: list[DecisionRecord]
    ) -> Sequence[LogResult]:
        if self._database.insert_rows(driver, tables.decisions.name, records) == len(records):
            return records
        rows = _select_by_keys(driver, self._decisions_query, records)
        stored = {row[:2]: DecisionRecord._make(row) for row in rows}
        return [_resolve_repeat(record, stored.get(record[:2])) for record in records]

    def _append_rewards(
        self, driver: DriverConnection, posts: list[PostedReward]
    ) -> list[LogResult]:
        while True:  # again if another replica inserts one of the same events first
            decisions = {}
            events: dict[int, dict[tuple[int, str], tuple[float, float]]] = defaultdict(dict)
            for row in _select_by_keys(driver, self._rewards_query, posts):
                decisions[row[:2]] = row[2:5]
                if row[5] is not None:
                    events[row[2]][row[5:7]] = row[7:]
            new_rows: list[_RewardRow] = []
            results: list[LogResult] = []
            for post in posts:
                if post[:2] not in decisions:
                    results.append(create_unknown_id_error(post.id))
                    continue
                position, deadline, slate = decisions[post[:2]]
                known_events, slot = events[position], post.slot or 0
                key = slot, post.event_id
                if error := _check_reward(post, slate, known_events.get(key), len(known_events)):
                    results.append(error)
                    continue
                if key not in known_events:
                    known_events[key] = post.reward, post.received
                    new_rows.append(_RewardRow(post.experiment, position, slot, *post[3:]))
                results.append(RewardReceipt(is_late=known_events[key][1] > deadline))
            insert_rows = self._database.insert_rows
            if not new_rows or insert_rows(driver, tables.rewards.name, new_rows) == len(new_rows):
                return results


def create_unknown_id_error(decision_id: str) -> RequestError:
    return RequestError("unknown_id", f"no decision has the id {decision_id!r}")


def _select_by_keys(driver: DriverConnection, query: str, entries: Sequence[LogEntry]) -> list[Any]:
    keys = to_json({entry[:2] for entry in entries}).decode()
    return driver.execute(query, [keys]).fetchall()


def _check_reward(
    post: PostedReward, slate: str | None, stored: tuple[float, float] | None, event_count: int
) -> RequestError | None:
    slot_count = len(json.loads(slate)) if slate else 1
    if (post.slot or 0) >= slot_count or (post.slot is None and slot_count > 1):
        message = f"position: id {post.id!r} needs a position from 0 to {slot_count - 1}"
        return RequestError("invalid", message)
    if stored is None and event_count >= MAX_REWARD_EVENT_COUNT:
        message = f"event_id: id {post.id!r} already has {MAX_REWARD_EVENT_COUNT:,} reward events"
        return RequestError("invalid", message)
    if stored is not None and stored[0] != post.reward:
        event = f"event_id {post.event_id!r}" if post.event_id else "no event_id"
        message = f"id {post.id!r} already has the reward {stored[0]!r} with {event}"
        return RequestError("conflict", message)
    return None


def _resolve_repeat(record: DecisionRecord, first: DecisionRecord | None) -> LogResult:
    if first is None:
        return RequestError("unavailable", f"id {record.id!r} was deleted during this request")
    if record == first or _canonicalize_request(record) == _canonicalize_request(first):
        return first
    return RequestError(
        "conflict",
        f"id {record.id!r} was used with another context, subject, count or set of arms",
    )


def _canonicalize_request(record: DecisionRecord) -> tuple[Any, ...]:
    """A value in which key order does not matter, 1 equals 1.0, and neither equals true."""

    def parse_number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)

    context, candidates, requested = (
        text and json.loads(text, parse_int=parse_number, parse_float=parse_number)
        for text in (record.context, record.candidates, record.requested)
    )
    count = record.slate and len(json.loads(record.slate))
    return context, candidates, requested, record.subject, count
