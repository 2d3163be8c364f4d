"""Arrow types that Polars rejects or leaves opaque: fixed UTC offsets and extension types."""

import calendar
import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_time_zone_lock = threading.RLock()

_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_WEEKDAYS = [day.name[:3] for day in calendar.Day]
_MONTHS_PER_PERIOD = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_NUMPY_UNITS = {"H": "h", "T": "m", "min": "m", "S": "s"}


@contextmanager
def allow_utc_offsets() -> Iterator[None]:
    """Let Polars load a time zone such as +05:30. `simplify_column` must follow in the block."""
    with _time_zone_lock:
        was_set = _TIME_ZONE_VARIABLE in os.environ
        os.environ.setdefault(_TIME_ZONE_VARIABLE, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[_TIME_ZONE_VARIABLE]


def import_table(table: Any) -> pl.DataFrame:
    """An Arrow table as a Polars frame with plain types."""
    with allow_utc_offsets():
        frame = pl.DataFrame(table)
        columns = list(map(_simplify_imported, frame, table.schema.types, strict=True))
        return pl.DataFrame(columns or None, height=frame.height)


def import_column(cells: Any) -> pl.Series:
    """An Arrow array or a Polars series as a series with a plain type."""
    if isinstance(cells, pl.Series):
        return simplify_column(cells)
    with allow_utc_offsets():
        return _simplify_imported(pl.Series(cells), getattr(cells, "type", None))


def simplify_column(column: pl.Series) -> pl.Series:
    """Convert fixed offsets to UTC, periods to their start, and intervals to categories."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and re.search(r"^[+-]|:", dtype.time_zone or ""):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    if not isinstance(dtype, pl.BaseExtension):
        return column
    storage = column.alias("").ext.storage()
    if dtype.ext_name() == "pandas.period":
        storage = _convert_periods(storage, json.loads(dtype.ext_metadata() or "")["freq"])
    elif dtype.ext_name() == "pandas.interval":
        storage = _format_intervals(storage, json.loads(dtype.ext_metadata() or "")["closed"])
    elif dtype.ext_name() == "arrow.bool8":
        storage = storage.cast(pl.Boolean)
    return storage.alias(column.name)


def flatten_structs(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Replace each struct column by its fields, named `outer.inner`."""
    while names := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(names, separator=".")
    return frame


def _simplify_imported(column: pl.Series, arrow_type: Any) -> pl.Series:
    column = simplify_column(column)
    is_dictionary = hasattr(arrow_type, "index_type")  # Polars decodes those that are not of text
    if is_dictionary and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return column.alias("").cast(pl.String).cast(pl.Categorical).alias(column.name)
    return column


def _convert_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """The start of each period. pandas numbers periods from the one that contains 1970-01-01."""
    unit, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    counts = ordinals.fill_null(0).to_numpy()
    if unit in _MONTHS_PER_PERIOD:
        months = counts * _MONTHS_PER_PERIOD[unit] + _MONTHS.index(anchor or "DEC") - 11
        starts = months.astype("datetime64[M]")
    elif unit == "W":
        starts = (7 * counts + (_WEEKDAYS.index(anchor) + 1) % 7 - 10).astype("datetime64[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64(0, "D"), counts)
    else:
        starts = counts.astype(f"datetime64[{_NUMPY_UNITS.get(unit, unit)}]")
    return pl.Series(starts.astype("datetime64[us]")).set(ordinals.is_null(), None)


def _format_intervals(bounds: pl.Series, closed: str) -> pl.Series:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    text = pl.format(opening + "{}, {}" + closing, "left", "right")
    return bounds.struct.unnest().select(text.cast(pl.Categorical)).to_series()
