"""Encoding one column as floats: the vectorised counterpart of `cells`."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbandits.tables.cells import (
    CATEGORY,
    DATE,
    FLAG,
    NUMBER,
    convert_to_days,
    encode_cell,
    infer_common_kind,
)
from kernelbandits.tables.sources import Column, Levels, Name, as_levels

# More numeric levels than this cause a warning. Fewer are common in columns of codes.
_MAX_NUMERIC_LEVEL_COUNT = 50
_KINDS_BY_DTYPE_KIND = {"b": FLAG, "M": DATE}


def infer_column_kind(column: Column, name: Name) -> str | None:
    """The kind that can hold every cell of `column`, or None if all are missing."""
    if isinstance(column, Levels):
        if column.declared:
            return CATEGORY
        kind = infer_common_kind(map(_restore_flag, column.cells))
        if kind == CATEGORY:
            _warn_if_numeric(column.cells[: 2 * _MAX_NUMERIC_LEVEL_COUNT], name)
        return kind
    if not len(column) or (np.isnan(column[0]) and np.isnan(column).all()):
        return None
    return _KINDS_BY_DTYPE_KIND.get(column.dtype.kind, NUMBER)


def encode_column(
    column: Column, kind: str | None, name: Name, encode_level: Callable[[str], float]
) -> tuple[np.ndarray, Levels | None]:
    """The values of `column`, and its levels if it was encoded level by level."""
    if isinstance(column, np.ndarray):
        if kind != CATEGORY and (column.dtype.kind == "M") == (kind == DATE):
            return convert_to_days(column) if column.dtype.kind in "Mm" else column, None
        column = as_levels(column)
    values: list[float] = []
    try:
        for cell in column.cells:
            values.append(encode_cell(cell, kind, encode_level))
    except ValueError as error:
        row_index = int(np.argmax(column.codes == len(values)))
        raise ValueError(f"column {name!r}, row {row_index}: {error}") from None
    return np.array([*values, math.nan])[column.codes], column


def get_most_frequent(levels: Levels, max_count: int) -> list[tuple[Any, int]]:
    """Up to `max_count` cells that occur in the column and their counts, the largest first."""
    counts = np.bincount(levels.codes[levels.codes >= 0])
    order = np.argsort(-counts, kind="stable")[:max_count]
    return [(levels.cells[index], int(counts[index])) for index in order if counts[index]]


def _restore_flag(cell: Any) -> Any:
    """Dask converts a Boolean column with missing cells to text."""
    is_flag_text = isinstance(cell, str) and cell.lower() in ("true", "false")
    return cell.lower() == "true" if is_flag_text else cell


def _warn_if_numeric(cells: list[Any], name: Name) -> None:
    """pandas reads a numeric column as text if a single cell is not a number."""
    numeric_count = sum(bool(re.fullmatch(r"-?\d+(\.\d+)?", str(cell))) for cell in cells)
    if numeric_count > _MAX_NUMERIC_LEVEL_COUNT:
        warnings.warn(
            f"column {name!r} looks like numbers but holds text, so each value is a category; "
            "convert it, or state its type",
            stacklevel=2,
        )
