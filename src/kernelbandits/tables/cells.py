"""Encoding one cell as one float: numbers unchanged, dates in days, categories as a hash."""

import math
import re
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np

NUMBER, FLAG, DATE, CATEGORY = KINDS = ("number", "flag", "date", "category")
FLAG_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)

# A time of day or a duration, as 13:30 or 36:00:00, or as pandas prints one: 1 days 12:00:00.
CLOCK_PATTERN = r"^(?:(-?[0-9]+) days?,? \+?)?([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?$"

_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
_ISO_DATE_REGEX = re.compile(_ISO_DATE)
_PRINTED_VALUE_REGEX = re.compile(
    r"(?P<flag>(?i:true|false))"
    r"|(?P<whole_float>-?(?:0|[1-9][0-9]*)\.0)"
    r"|(?P<interval>[(\[]-?[0-9.inf]+, -?[0-9.inf]+[)\]])"
    rf"|(?P<date>{_ISO_DATE})"
)
_PERIOD_REGEX = re.compile(r"(\d{4})(?:-(\d\d)|Q([1-4])|(-\d\d-\d\d)/\d{4}-\d\d-\d\d)")


def is_instance_of(value: Any, module: str, class_name: str) -> bool:
    """`isinstance` without importing `module`: no instance exists unless it has been imported."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_missing(cell: Any) -> bool:
    """Whether `cell` is None, NaN, NaT, pandas' NA, or blank text."""
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, float | np.generic | date):
        return bool(cell != cell)
    if isinstance(cell, Decimal):
        return cell.is_nan()
    return cell is None or type(cell).__name__ == "NAType"


def get_cell_kind(cell: Any) -> str:
    """The column kind that a non-missing cell implies."""
    if isinstance(cell, str):
        return DATE if _is_iso_date(cell) else CATEGORY
    if isinstance(cell, bool | np.bool_):
        return FLAG
    if isinstance(cell, date | np.datetime64) or is_instance_of(cell, "pandas", "Period"):
        return DATE
    return NUMBER if isinstance(cell, Real | Decimal | timedelta | time) else CATEGORY


def infer_common_kind(cells: Iterable[Any]) -> str | None:
    """The kind that can hold all of `cells`, or None if all are missing."""
    kinds = set()
    for cell in cells:
        if not is_missing(cell):
            kinds.add(get_cell_kind(cell))
            if CATEGORY in kinds:
                break
    return merge_kinds(kinds)


def merge_kinds(kinds: set[Any]) -> str | None:
    """The kind of a column that holds cells of all of `kinds`."""
    if len(kinds) > 1:
        return NUMBER if kinds == {NUMBER, FLAG} else CATEGORY
    return kinds.pop() if kinds else None


def encode_cell(cell: Any, kind: str | None, encode_level: Callable[[str], float] = float) -> float:
    """The value of `cell` in a column of `kind`, or a ValueError if it does not fit.

    A category column needs `encode_level`, which maps a spelling to its value.
    """
    if kind is None or is_missing(cell):
        return math.nan
    try:
        if kind == CATEGORY:
            return encode_level(format_level(cell))
        value = _ENCODERS[kind](cell)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"expected a {kind}, got {cell!r:.60}") from None
    if math.isinf(value):
        raise ValueError("infinity is not allowed")
    return value


def format_level(cell: Any) -> str:
    """The spelling of a category's level: 2, 2.0 and "2" all give "2"."""
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, date | np.datetime64):
        return format_date(_encode_date(cell))
    if isinstance(cell, timedelta | np.timedelta64 | time | UUID):
        return str(cell)
    if isinstance(cell, Integral | Real | Decimal):
        integer = int(cell)  # type: ignore[arg-type]
        return str(integer) if cell == integer else repr(float(cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if is_instance_of(cell, "pandas", "Interval") or is_instance_of(cell, "pandas", "Period"):
        return str(cell)
    raise TypeError


def normalize_level(text: str) -> str:
    """Map a printed value, such as "True" or "2.0", to the spelling of the value itself.

    Containers and file formats convert the typed cells of a mixed column to text in different ways.
    """
    printed_value = _PRINTED_VALUE_REGEX.fullmatch(text)
    match printed_value and printed_value.lastgroup:
        case "flag":
            return text.lower()
        case "whole_float":
            return "0" if text == "-0.0" else text.removesuffix(".0")
        case "interval":  # pandas prints integer bounds as floats if the column has a missing cell
            return re.sub(r"\.0\b", "", text)
        case "date" if _is_iso_date(text) and "0001" < text[:4] < "9999":
            return format_date(_encode_date(text))
    return text


def format_date(days: float) -> str:
    timestamp = EPOCH + timedelta(milliseconds=round(days * 86_400_000))
    return timestamp.replace(tzinfo=None).isoformat(sep=" ").removesuffix(" 00:00:00")


def convert_to_days(times: Any) -> Any:
    """NumPy dates or durations in days, truncated to microseconds like Python's."""
    if times.dtype.kind == "M":
        times = times.astype("datetime64[us]") - np.datetime64(0, "us")
    return times.astype("timedelta64[us]") / np.timedelta64(1, "D")


def expand_period(text: str) -> str:
    """The ISO start date of a month, quarter or week as pandas prints it; other text unchanged."""
    if not (match := _PERIOD_REGEX.fullmatch(text)):
        return text
    year, month, quarter, month_and_day = match.groups()
    return year + (month_and_day or f"-{int(month or 3 * int(quarter) - 2):02}-01")


def _is_iso_date(text: str) -> bool:
    try:
        return bool(_ISO_DATE_REGEX.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


def _encode_number(cell: Any) -> float:
    if isinstance(cell, str):
        return _parse_number(cell.strip())
    if isinstance(cell, timedelta):
        return cell / DAY
    if isinstance(cell, np.timedelta64):
        return float(convert_to_days(cell))
    if isinstance(cell, time):
        return cell.hour + cell.minute / 60 + cell.second / 3600
    if not isinstance(cell, Real | Decimal | np.bool_):
        raise TypeError
    return float(cell)


def _parse_number(text: str) -> float:
    if (word := text.lower()) in ("true", "false"):
        return FLAG_WORDS[word]
    if ":" in text and (match := re.match(CLOCK_PATTERN, text)):
        days, hours, minutes, seconds = (float(group or 0) for group in match.groups())
        hours += minutes / 60 + seconds / 3600
        return hours if match[1] is None else days + hours / 24
    return float(text)


def _encode_flag(cell: Any) -> float:
    if isinstance(cell, str) and (word := cell.strip().lower()) in FLAG_WORDS:
        return FLAG_WORDS[word]
    return _encode_number(cell)


def _encode_date(cell: Any) -> float:
    if isinstance(cell, np.datetime64):
        return float(convert_to_days(cell))
    if isinstance(cell, str):
        cell = datetime.fromisoformat(expand_period(cell))
    elif is_instance_of(cell, "pandas", "Period"):
        cell = cell.start_time
    elif not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())
    return (cell.replace(tzinfo=cell.tzinfo or UTC) - EPOCH) / DAY


_ENCODERS: dict[str, Callable[[Any], float]] = {
    NUMBER: _encode_number,
    FLAG: _encode_flag,
    DATE: _encode_date,
}
