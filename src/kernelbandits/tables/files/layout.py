"""Locating the header and the data rows in a sheet with titles, blank rows and totals."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, IntArray

MAX_FILE_COLUMNS = 20_000
HEADER_SEARCH_ROWS = 50

_NUMBER_REGEX = re.compile(r"[-+.,\s]*\d[.,\d\s]*")
_TOTAL_REGEX = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Block(NamedTuple):
    """Consecutive rows, and the number that a spreadsheet shows for each."""

    cells: pl.DataFrame
    row_numbers: IntArray

    def split_rows(self, max_row_count: int) -> Iterator[Block]:
        for start in range(0, len(self.row_numbers), max_row_count):
            row_numbers = self.row_numbers[start : start + max_row_count]
            cells = self.cells.slice(start, max_row_count) if self.cells.width else None
            yield Block(
                pl.DataFrame(height=len(row_numbers)) if cells is None else cells, row_numbers
            )

    def get_verbatim_columns(self, names: Sequence[str]) -> dict[str, pl.Series]:
        """The last columns, by the `names` under which they were requested as verbatim."""
        columns = self.cells.get_columns()[self.cells.width - len(names) :]
        return dict(zip(names, columns, strict=True))


class RawBlock(NamedTuple):
    """A block before type inference. Its columns are unnamed."""

    columns: list[pl.Series]
    row_numbers: IntArray


def validate_width(width: int) -> None:
    if width > MAX_FILE_COLUMNS:
        raise ValueError(f"a file may have {MAX_FILE_COLUMNS:,} columns, and this has {width:,}")


def find_header_index(records: Sequence[Sequence[str]]) -> int:
    """The fullest of the rows that are over half full and above the first row with a number."""
    validate_width(max(map(len, records), default=0))
    cell_counts = [sum(map(bool, map(str.strip, record))) for record in records]
    if not any(cell_counts):
        raise ValueError("the file is empty")
    candidate_indices: list[int] = []
    for index, record in enumerate(records):
        if 2 * cell_counts[index] > max(cell_counts):
            if candidate_indices and any(map(_NUMBER_REGEX.fullmatch, record)):
                break
            candidate_indices.append(index)
            if index == 0 and cell_counts[0] >= max(len(record) - 1, 3):
                break  # at most an index column is unnamed
    return max(candidate_indices, key=cell_counts.__getitem__)


def find_filler_rows(columns: Sequence[pl.Series], header: Sequence[str]) -> BoolArray:
    """Which rows are blank, a rule of dashes, or a repeated header."""
    first_column = columns[0]
    is_candidate = first_column.is_null()
    if first_column.dtype == pl.String:
        pattern = rf"^(?:[-=\s]*|\s*{pl.escape_regex(header[0].strip())}\s*)$"
        is_candidate |= first_column.str.contains(pattern)
    is_filler = is_candidate.to_numpy(writable=True)
    if is_filler.any():
        frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
        text = pl.concat_str(pl.all().cast(pl.String).str.strip_chars(), ignore_nulls=True)
        matches = text.str.contains("^[-=]*$") | (text == "".join(map(str.strip, header)))
        is_filler[is_filler] = frame.filter(is_candidate).select(matches).to_series().to_numpy()
    return is_filler


def find_data_rows(
    first_column: pl.Series, is_filler: BoolArray, row_numbers: IntArray
) -> BoolArray:
    """In a table's last block, the rows that are neither filler nor a final row of totals."""
    is_data = ~is_filler
    if is_data.any():
        last_index = int(np.flatnonzero(is_data)[-1])
        label = first_column[last_index]
        is_total = isinstance(label, str) and _TOTAL_REGEX.fullmatch(label.strip())
        if is_total and (first_column == label).sum() == 1:
            message = f"row {row_numbers[last_index]} is left out, as a row of totals"
            warnings.warn(message, stacklevel=2)
            is_data[last_index] = False
    return is_data
