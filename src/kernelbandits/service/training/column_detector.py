"""Infers which context fields become model columns, and their kinds, from repeated occurrences."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from kernelbandits.service.fields import (
    Columns,
    Fields,
    format_column_name,
    infer_cell_kind,
    is_lossless,
)
from kernelbandits.storage import Range, check_state, storable
from kernelbandits.tables.cells import KINDS, NUMBER

# Higher is more robust to malformed requests, and delays each new column.
MIN_OCCURRENCE_COUNT = 5
# Above this column count the required occurrences grow in proportion, so that a few wide
# contexts cannot exhaust `MAX_COLUMN_COUNT`.
BASE_COLUMN_COUNT = 200
MAX_COLUMN_COUNT = 4_000
# The counts reset at either limit, which bounds the memory that one-off field names take.
RESET_CONTEXT_COUNT = 5_000
MAX_TRACKED_FIELD_COUNT = 20_000


@storable("field-census", version=1)
class ColumnDetector:
    """Counts the values that no existing column accepts, by field and kind.

    A field's most frequent kind gets the field's name. A second frequent kind gets a second column.

    >>> ColumnDetector().detect_new_columns([{"age": "?", "junk": 1}] + [{"age": 41}] * 5, {})
    {'age': 'number'}
    """

    _min_occurrence_count: Annotated[int, Range(1)]
    _occurrence_counts: dict[tuple[str, str], int]
    _context_count: Annotated[int, Range()]

    def __init__(self, min_occurrence_count: int = MIN_OCCURRENCE_COUNT) -> None:
        self._min_occurrence_count = min_occurrence_count
        self._occurrence_counts = {}
        self._context_count = 0

    def validate_state(self) -> None:
        kinds = {kind for _, kind in self._occurrence_counts}
        check_state(kinds <= {*KINDS}, f"the column kinds {kinds} must be among {KINDS}")

    def detect_new_columns(self, contexts: Iterable[Fields], columns: Columns) -> dict[str, str]:
        """Count the fields of `contexts`, and return the names and kinds to add to `columns`."""
        counts = Counter(self._occurrence_counts)
        numeric_columns = {name for name, kind in columns.items() if kind == NUMBER}
        for fields in contexts:
            self._context_count += 1
            for field, cell in fields.items():
                if type(cell) is float and field in numeric_columns:
                    continue
                is_new = not is_lossless(cell, columns.get(format_column_name(field)))
                if is_new and (kind := infer_cell_kind(cell)):
                    counts[field, kind] += 1

        new_columns: dict[str, str] = {}
        for (field, kind), count in counts.most_common():
            column_count = len(columns) + len(new_columns)
            required_count = self._min_occurrence_count * max(1, column_count / BASE_COLUMN_COUNT)
            if count < required_count or column_count >= MAX_COLUMN_COUNT:
                break
            del counts[field, kind]
            name = format_column_name(field)
            if name in columns or name in new_columns:
                name = format_column_name(field, kind)
            if name not in columns:
                new_columns[name] = kind

        if self._context_count >= RESET_CONTEXT_COUNT or len(counts) > MAX_TRACKED_FIELD_COUNT:
            counts, self._context_count = Counter(), 0
        self._occurrence_counts = dict(counts)
        return new_columns
