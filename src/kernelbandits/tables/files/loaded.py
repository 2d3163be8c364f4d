"""Formats that are read whole, and whose cells each have their own type: JSON and workbooks."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import polars as pl

from kernelbandits._internal.typing import IntArray
from kernelbandits.tables.cells import format_level
from kernelbandits.tables.files.layout import RawBlock, validate_width

MAX_LOADED_CELLS = 50_000_000

# A column of both numbers and text. The numbers keep their value whatever the text's notation is.
MIXED_DTYPE = pl.Struct({"_text": pl.String, "_number": pl.Float64})

_MAX_EXACT_INTEGER = 2**53


class LoadedFile:
    def __init__(self, header: list[str], columns: list[pl.Series], row_numbers: IntArray) -> None:
        self.header, self._columns, self._row_numbers = header, columns, row_numbers

    def read_blocks(
        self, indices: list[int], number_indices: Collection[int]
    ) -> Iterator[RawBlock]:
        yield RawBlock([self._columns[index].alias("") for index in indices], self._row_numbers)


def validate_size(row_count: int, width: int) -> None:
    validate_width(width)
    if row_count * width > MAX_LOADED_CELLS:
        raise ValueError(
            f"this format is read whole, up to {MAX_LOADED_CELLS:,} cells; use CSV or Parquet"
        )


def build_column(cells: Sequence[Any]) -> pl.Series:
    """A series that loses nothing of `cells`, in which None is missing."""
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types in ({str}, {bool}, {datetime}, set()):
        return pl.Series(cells)
    if not cell_types & {int, float}:
        return pl.Series([format_cell(cell) for cell in cells], dtype=pl.String)
    numbers = pl.Series([_convert_to_float(cell) for cell in cells], dtype=pl.Float64)
    is_exact = int not in cell_types or not (numbers.abs() >= _MAX_EXACT_INTEGER).any()
    if cell_types <= {int, float} and is_exact:
        integers = numbers.cast(pl.Int64, strict=False)
        return integers if integers.cast(pl.Float64).equals(numbers) else numbers
    texts = pl.Series([format_cell(cell) for cell in cells], dtype=pl.String)
    return pl.DataFrame({"_text": texts, "_number": numbers}).to_struct()


def get_text_of_mixed(column: pl.Series) -> pl.Series:
    """The text of a mixed column. Any other column is returned unchanged."""
    return column.struct.field("_text").alias("") if column.dtype == MIXED_DTYPE else column


def format_cell(cell: Any) -> str | None:
    """A cell as a CSV file would hold it."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        sign = "-" if cell < timedelta() else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(
            ".000"
        )
    if isinstance(cell, date | time):
        return str(cell)
    if isinstance(cell, float) and not cell.is_integer():
        return repr(cell)
    return json.dumps(cell) if isinstance(cell, list | dict) else format_level(cell)


def _convert_to_float(cell: Any) -> float | None:
    if type(cell) is int:
        return float(str(cell))  # which overflows to infinity, where float(cell) would raise
    return float(cell) if isinstance(cell, float | bool) else None
