"""The log as a table that `train` and `evaluate` read as it is."""

import json
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import sqlalchemy as sql
from sqlalchemy import Row

from kernelbandits.service.candidates import format_flat_candidates
from kernelbandits.service.database.connection import Database
from kernelbandits.service.database.outcomes import (
    AWAITS_DEADLINE,
    Outcome,
    compute_outcome,
    get_slots,
    read_current_examples,
    read_reward_events,
)
from kernelbandits.service.database.snapshots import read_snapshot
from kernelbandits.service.database.tables import USES_ORDER_INDEX, decisions
from kernelbandits.service.fields import Columns, RowReader, format_column_name, parse_fields
from kernelbandits.service.training.column_detector import MIN_OCCURRENCE_COUNT, ColumnDetector
from kernelbandits.service.training.model import ServedModel, load_model
from kernelbandits.tables.cells import CATEGORY, DATE, FLAG, NUMBER

PAGE_SIZE = 2000  # decisions in one query: a long read would keep SQLite from recycling its WAL
_SMALL_LOG_SIZE = 100  # up to this many decisions, every field becomes a column

# A leading underscore marks a column that is never context.
_RECORD_DTYPES = {
    "arm": pl.String,
    "reward": pl.Float64,
    "propensity": pl.Float64,
    "_id": pl.String,
    "_time": pl.Float64,
    "_model": pl.Int64,
    "_defaulted": pl.Boolean,
    "_allowed": pl.String,
    "_late": pl.Boolean,
    "_subject": pl.String,
    "_holdout": pl.Boolean,
    "_candidates": pl.String,
    "_position": pl.Int64,
}
# These are written only if some decision in the log meets the condition.
_OPTIONAL_COLUMNS = {
    "_subject": decisions.c.subject_key.is_not(None),
    "_holdout": decisions.c.comparison.is_not(None),
    "_candidates": decisions.c.candidates.is_not(None),
    "_position": decisions.c.slate.is_not(None),
}
_DTYPES_BY_KIND = {
    NUMBER: pl.Float64,
    FLAG: pl.Boolean,
    DATE: pl.Datetime,
    CATEGORY: pl.Categorical,
    None: pl.String,
}


class _Impression(NamedTuple):
    decision: Row
    slot: int
    arm: str
    probability: float
    events: list[Row]
    outcome: Outcome | None
    is_final: bool


def load_current_model(database: Database, experiment_id: int) -> ServedModel:
    current = read_snapshot(database, experiment_id)
    if current is None:
        raise ValueError(f"{database.name} has no model for this experiment")
    return load_model(current[1])


class LogExporter:
    """Reads one experiment's decisions as of `now`, whether or not a server has settled them."""

    def __init__(self, database: Database, experiment_id: int, now: float) -> None:
        self._database = database
        self._experiment_id = experiment_id
        self._now = now
        self._decisions = sql.select(decisions).where(
            decisions.c.experiment == experiment_id, USES_ORDER_INDEX
        )
        query = self._decisions.with_only_columns(
            sql.func.max(decisions.c.position),
            sql.func.count(),
            *(sql.func.count().filter(condition) for condition in _OPTIONAL_COLUMNS.values()),
        )
        with database.read() as connection:
            last_position, self._decision_count, *counts = connection.execute(query).one()
        self._last_position = last_position or 0
        self._unused_columns = [
            name for name, count in zip(_OPTIONAL_COLUMNS, counts, strict=True) if not count
        ]

    def read_training_frames(self) -> Iterator[pl.DataFrame]:
        """The final outcomes, with the model's columns and any others that the contexts hold."""
        model = load_current_model(self._database, self._experiment_id)
        columns = {format_column_name(name): kind for name, kind in model.columns.items()}
        is_small = self._decision_count <= _SMALL_LOG_SIZE
        detector = ColumnDetector(1 if is_small else MIN_OCCURRENCE_COUNT)
        for page in self._read_pages():
            contexts = (parse_fields(item.decision.context) for item in page if item.is_final)
            columns |= detector.detect_new_columns(contexts, columns)

        total_count = written_count = 0
        for page in self._read_pages():
            final = [item for item in page if item.is_final]
            total_count += len(page)
            written_count += len(final)
            yield self._build_records(final).hstack(_build_contexts(final, columns))
        if written_count < total_count:
            warnings.warn(
                f"left out {total_count - written_count:,} of {total_count:,} decisions, which "
                "have no reward or await their deadline; --raw writes them all",
                stacklevel=2,
            )

    def read_raw_frames(self) -> Iterator[pl.DataFrame]:
        """Every decision, with its reward events and its context as JSON."""
        for page in self._read_pages():
            events = [json.dumps([*map(_format_event, item.events)]) for item in page]
            yield self._build_records(page).with_columns(
                _events=pl.Series(events, dtype=pl.String),
                _context=pl.Series([item.decision.context for item in page], dtype=pl.String),
            )

    def _read_pages(self) -> Iterator[list[_Impression]]:
        """At least one page, so that an empty log still gets its header."""
        query = self._decisions.add_columns(AWAITS_DEADLINE.label("awaits_deadline"))
        query = query.order_by(decisions.c.position).limit(PAGE_SIZE)
        position = 0
        while True:
            with self._database.read() as connection:
                span = decisions.c.position.between(position + 1, self._last_position)
                rows = connection.execute(query.where(span)).all()
                positions = [row.position for row in rows]
                settled = read_current_examples(connection, positions)
                events = read_reward_events(connection, positions)
            page = []
            for row in rows:
                is_closed = row.deadline < self._now
                for slot, (arm, probability) in enumerate(get_slots(row)):
                    key = row.position, slot
                    outcome = compute_outcome(row, events[key], is_closed or key in settled)
                    is_final = bool(outcome) and (
                        is_closed or key in settled or not row.awaits_deadline
                    )
                    page.append(
                        _Impression(row, slot, arm, probability, events[key], outcome, is_final)
                    )
            yield page
            if len(rows) < PAGE_SIZE:
                return
            position = positions[-1]

    def _build_records(self, page: list[_Impression]) -> pl.DataFrame:
        rows = []
        for decision, slot, arm, probability, _, outcome, _ in page:
            reward, is_default, is_late = outcome or (None, None, None)
            rows.append(
                (
                    arm,
                    reward,
                    probability,
                    decision.id,
                    decision.time,
                    decision.model,
                    is_default,
                    decision.allowed,
                    is_late,
                    decision.subject,
                    decision.is_holdout,
                    decision.candidates and format_flat_candidates(decision.candidates),
                    slot if decision.slate else None,
                )
            )
        frame = pl.DataFrame(rows, _RECORD_DTYPES, orient="row").drop(self._unused_columns)
        return frame.with_columns((pl.col("_time") * 1000).cast(pl.Int64).cast(pl.Datetime("ms")))


def _format_event(event: Row) -> dict[str, object]:
    return {"event_id": event.event_id or None, "reward": event.reward, "received": event.received}


def _build_contexts(page: list[_Impression], columns: Columns) -> list[pl.Series]:
    read_row = RowReader(columns)
    rows = [read_row.read_json(item.decision.context) for item in page]
    return [
        pl.Series(name, [row[index] for row in rows], _DTYPES_BY_KIND[kind])
        for index, (name, kind) in enumerate(columns.items())
    ]
