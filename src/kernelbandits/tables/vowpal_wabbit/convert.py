"""From Vowpal Wabbit's events to a table with one row per labelled decision."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernelbandits.tables.cells import format_level
from kernelbandits.tables.files.layout import validate_width
from kernelbandits.tables.files.text import read_lines
from kernelbandits.tables.names import (
    ALLOWED_COLUMN,
    CANDIDATES_COLUMN,
    ID_COLUMN,
    POSITION_COLUMN,
    escape_context_name,
)
from kernelbandits.tables.reader import translate_read_errors
from kernelbandits.tables.vowpal_wabbit import dsjson, text
from kernelbandits.tables.vowpal_wabbit.events import Event, Features

_FRAME_CELLS = 2**22  # bounds the memory of one output frame
_MAX_FRAME_EVENTS = 10_000
_DETECTION_LINES = 1_000
_SIGNATURES = {
    "dsjson": re.compile(rb'\A\s*\{.*"(_label_cost|_label_ca|_multi)"\s*:'),
    "vw": re.compile(rb"\A\s*((ccb )?shared|(ca )?[0-9.]+:[-0-9.e]+:[0-9.e-]+)[^,;\t\n|]*\|"),
}


def require_converted(path: Path) -> None:
    """Reject a Vowpal Wabbit log, whose fields would be misread as the columns of a table."""
    first_line = b""
    with suppress(OSError, ValueError, EOFError):  # the table reader reports those
        first_line = next(read_lines(path), b"").partition(b"\n")[0] if path.is_file() else b""
    for source_format, signature in _SIGNATURES.items():
        if signature.search(first_line):
            raise ValueError(
                f"{path} is a Vowpal Wabbit log; convert it first: "
                f"kernelbandits convert {path} --from {source_format} -o LOG.parquet"
            )


def convert_log(path: Path, source_format: str) -> Iterator[pl.DataFrame]:
    """Frames of one schema, in bounded memory. The file is validated before the first one."""
    layout = _Layout()
    with translate_read_errors(path):
        layout.scan_events(_read_events(path, source_format))
        if layout.multivalued_names:  # their columns are only known in a second pass
            layout.scan_events(_read_events(path, source_format))
        if not layout.labelled_count:
            raise ValueError(f"none of the {layout.unlabelled_count:,} events has a label")
    if layout.unlabelled_count:
        warnings.warn(f"left out {layout.unlabelled_count:,} unlabelled events", stacklevel=2)
    events = (event for event in _read_events(path, source_format) if event.outcomes)
    frame_event_count = min(_MAX_FRAME_EVENTS, _FRAME_CELLS // (len(layout.is_text) + 1))
    for batch in batched(events, frame_event_count, strict=False):
        yield layout.build_frame(batch)


def _read_events(path: Path, source_format: str) -> Iterator[Event]:
    lines = chain.from_iterable(io.StringIO(chunk.decode()) for chunk in read_lines(path))
    if source_format == "dsjson":
        return dsjson.parse_events(lines)
    head = list(islice(lines, _DETECTION_LINES))
    return text.parse_events(chain(head, lines), text.detect_multiline(head))


class _Layout:
    """The columns of the output. A name with several levels in one example becomes indicators."""

    def __init__(self) -> None:
        self.multivalued_names: set[str] = set()

    def scan_events(self, events: Iterator[Event]) -> None:
        self.is_text: dict[str, bool] = {}  # by context column
        self.labelled_count = self.unlabelled_count = 0
        self._metadata_dtypes: dict[str, Any] = {ID_COLUMN: pl.String}
        self._arm_dtype: Any = pl.Float64
        for event in events:
            if not event.outcomes:
                self.unlabelled_count += 1
                continue
            self.labelled_count += 1
            for name, value in self._merge_features(event.context).items():
                self.is_text[name] = self.is_text.get(name, False) or isinstance(value, str)
            validate_width(len(self.is_text))
            for action in event.actions:
                self._merge_features(action.features)
            self._scan_metadata(event)

    def build_frame(self, events: Sequence[Event]) -> pl.DataFrame:
        records = [record for event in events for record in self._build_records(event)]
        dtypes = {"arm": self._arm_dtype, "reward": pl.Float64, "propensity": pl.Float64}
        frame = pl.DataFrame(records, dtypes | self._metadata_dtypes)
        contexts = [self._merge_features(event.context) for event in events for _ in event.outcomes]
        return frame.hstack(self._build_context_columns(contexts))

    def _scan_metadata(self, event: Event) -> None:
        if event.timestamp:
            self._metadata_dtypes["_time"] = pl.Datetime("ms")
        if event.actions:
            self._metadata_dtypes[CANDIDATES_COLUMN] = pl.String
        for outcome in event.outcomes:
            is_density = isinstance(outcome.arm, float)
            if outcome.probability <= 0 or (outcome.probability > 1 + 1e-6 and not is_density):
                raise ValueError(
                    f"line {event.line_number}: a probability is above 0 and at most 1, "
                    f"not {outcome.probability}"
                )
            if not is_density:
                self._arm_dtype = pl.String
            if outcome.allowed:
                self._metadata_dtypes[ALLOWED_COLUMN] = pl.String
            if outcome.position is not None:
                self._metadata_dtypes[POSITION_COLUMN] = pl.Int64

    def _merge_features(self, features: Features) -> dict[str, Any]:
        """One value for each name. As in Vowpal Wabbit, repeated numbers add up."""
        merged: dict[str, Any] = {}
        for name, value in features:
            previous = merged.get(name, value)
            if previous != value and (isinstance(value, str) or isinstance(previous, str)):
                self.multivalued_names.add(name)
            if isinstance(value, str) and name in self.multivalued_names:
                name, value = f"{name}={value}", 1.0
            is_sum = isinstance(value, float) and isinstance(merged.get(name), float)
            merged[name] = merged[name] + value if is_sum else value
        return merged

    def _build_records(self, event: Event) -> Iterator[dict[str, Any]]:
        candidates = {
            action.name: self._merge_features(action.features) for action in event.actions
        }
        shared = {
            ID_COLUMN: event.identifier or f"line-{event.line_number}",
            "_time": _parse_timestamp(event.timestamp),
            CANDIDATES_COLUMN: json.dumps(candidates, ensure_ascii=False) if candidates else None,
        }
        for arm, cost, probability, position, allowed in event.outcomes:
            yield shared | {
                "arm": format_level(arm) if self._arm_dtype == pl.String else arm,
                "reward": 0.0 - cost,  # a cost of 0.0 gives 0.0, where -cost would give -0.0
                "propensity": probability,
                ALLOWED_COLUMN: json.dumps(allowed, ensure_ascii=False) if allowed else None,
                POSITION_COLUMN: position,
            }

    def _build_context_columns(self, contexts: list[dict[str, Any]]) -> list[pl.Series]:
        """An absent number is 0, as in Vowpal Wabbit, and an absent level is missing."""
        columns: dict[str, Any] = {
            name: [None] * len(contexts) if is_text else np.zeros(len(contexts))
            for name, is_text in self.is_text.items()
        }
        for row_index, context in enumerate(contexts):
            for name, value in context.items():
                columns[name][row_index] = format_level(value) if self.is_text[name] else value
        return [
            pl.Series(
                escape_context_name(name), cells, pl.Categorical if self.is_text[name] else None
            )
            for name, cells in columns.items()
        ]


def _parse_timestamp(timestamp: str | None) -> datetime | None:
    """In UTC without a zone, or None if the text is not ISO 8601."""
    with suppress(ValueError):
        parsed = datetime.fromisoformat(timestamp or "")
        return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    return None
