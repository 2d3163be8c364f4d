"""Parsers of numbers, flags and dates in common notations. Text that does not fit gives null."""

import re
from datetime import UTC, datetime

import polars as pl

from kernelbandits.tables.cells import CLOCK_PATTERN, FLAG_WORDS

DECIMAL_POINT, DECIMAL_COMMA = "decimal-point", "decimal-comma"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

# Missing in any column. They are case-sensitive: Na is sodium, and Nan, Nat and Null are names.
MISSING_MARKERS = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# Missing, in any case, among numbers, flags and dates. Among other text they are levels.
NON_VALUE_MARKERS = frozenset(
    {marker.lower() for marker in MISSING_MARKERS}
    | {"none", "nil", "missing", "n.a.", "?", ".", "-", "--", "\u2013", "\u2014"}
)

# A point that cannot be a thousands separator.
UNAMBIGUOUS_FRACTION_PATTERN = r"^[+-]?0?\.|[0-9]{4}\.|\.([0-9]{0,2}|[0-9]{4,})$|[eE]"
# Text that may show a comma to be the decimal separator, or a point the thousands separator.
COMMA_NUMBER_PATTERN = r"^\W*[A-Z]{0,3}\W*[0-9][0-9.\s']*(,[0-9]|\.[0-9]{3}\.)"

# A two-digit year is at most this far in the future. Birth dates need less, and due dates more.
_MAX_YEARS_AHEAD = 10
TWO_DIGIT_YEAR_PATTERN = r"^(\w+,? )?[0-9]{1,2}[a-z]*[-/. ]+\w+[-/., ]+[0-9]{2}([ ,tT]|$)"

_SHORT_FLAGS = {"1": 1.0, "0": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_CURRENCY_PATTERN = r"\p{Sc}|R\$|US\$|EUR|USD|GBP|CHF"
_AMOUNT_PATTERN = (
    rf"^(?<open>\()?(?<sign>[+-])?(?<prefix>{_CURRENCY_PATTERN})?\s?(?<inner_minus>-)?"
    r"(?<digits>[0-9.,]*[0-9](?:[\s'\u2019][0-9]{3})*[0-9.,]*(?:[eE][+-]?[0-9]+)?)"
    rf"(?<trailing_minus>-)?(?<suffix>\s?(?:%|{_CURRENCY_PATTERN})|\s[\p{{L}}°/]{{1,8}})?"
    r"(?<close>\))?$"
)
_TIMESTAMP_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<day>.+?)"
    r"(?:(?:t|,? +)(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?<meridiem>[ap]m)? ?"
    r"(?:z|utc|gmt|(?<offset_sign>[+-])(?<offset_hour>[0-9]{2}):?(?<offset_minute>[0-9]{2})?)?)?$"
)
_ISO_REGEX = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?")


def parse_numbers(texts: pl.Series, style: str) -> pl.Series:
    """Accepts thousands separators, accounting signs, and one currency or unit per column."""
    point, group = (r"\.", ",") if style == DECIMAL_POINT else (",", r"\.")
    group = rf"[{group}\s'\u2019]"
    thousands = rf"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}}"
    fields = texts.str.replace("\u2212", "-").str.extract_groups(_AMOUNT_PATTERN).struct.unnest()
    digits = pl.col("digits")
    magnitude = (
        digits.str.replace_all(group, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    )
    unit = pl.concat_str("prefix", "suffix", ignore_nulls=True).str.strip_chars()
    most_frequent_unit = unit.filter(unit != "").mode().min()
    is_negative = pl.any_horizontal(
        pl.col("sign").eq_missing("-"),
        pl.col("open", "inner_minus", "trailing_minus").is_not_null(),
    )
    magnitude = pl.when(unit == "%").then(magnitude / 100).otherwise(magnitude)
    is_valid = (
        digits.str.contains(rf"^([0-9]*|{thousands}|{lakhs})({point}[0-9]*)?([eE].+)?$")
        & (pl.col("open").is_null() == pl.col("close").is_null())
        & ((unit == "") | (unit == most_frequent_unit))
        & magnitude.is_finite()
    )
    value = pl.when(is_valid & is_negative).then(-magnitude).when(is_valid).then(magnitude)
    numbers = fields.select(value).to_series()
    return numbers.fill_null(_parse_clock_times(texts)) if numbers.has_nulls() else numbers


def _parse_clock_times(texts: pl.Series) -> pl.Series:
    """13:30 in hours; with a count of days, as pandas prints durations, in days."""
    fields = texts.str.extract_groups(CLOCK_PATTERN).struct.unnest().cast(pl.Float64)
    days, hours, minutes, seconds = fields
    hours += minutes / 60 + seconds.fill_null(0) / 3600
    return (days + hours / 24).fill_null(hours)


def are_padded_codes(texts: pl.Series) -> bool:
    """Whether the texts are digits padded with zeros to one length, like postcodes."""
    if not contains_pattern(texts, "^0[0-9]+$") or contains_pattern(texts, "[0-9][.,][0-9]"):
        return False
    return texts.filter(texts.str.contains("^[0-9]+$")).str.len_bytes().n_unique() == 1


def contains_pattern(texts: pl.Series, pattern: str) -> bool:
    """Tries the first cells in Python, which takes less time than planning a Polars query."""
    head = filter(None, texts.head(8).to_list())
    return any(re.search(pattern, text) for text in head) or texts.str.contains(pattern).any()


def parse_flag(text: str) -> bool | None:
    """Also accepts digits and initials, which are not enough to infer a flag column."""
    value = (FLAG_WORDS | _SHORT_FLAGS).get(text.lower().removesuffix(".0"))
    return None if value is None else bool(value)


def parse_iso_dates(texts: pl.Series) -> pl.Series | None:
    """The fast path of `parse_dates`: None unless all texts have the ISO format of the first."""
    if not (match := _ISO_REGEX.fullmatch(texts[0] or texts.drop_nulls()[0])):
        return None
    separator, offset = match.groups()
    date_format = "%Y-%m-%d" + (f"{separator}%H:%M:%S%.f" if separator else "")
    dates = texts.str.to_datetime(
        date_format + ("%#z" if offset else ""), time_unit="us", strict=False
    )
    # Polars also accepts years of fewer digits, so that 01-02-03 would fit.
    is_valid = dates.null_count() == texts.null_count() and dates.min().year >= 1000  # type: ignore[union-attr]
    return dates.cast(pl.Datetime("us")) if is_valid else None


def parse_dates(texts: pl.Series, style: str) -> pl.Series:
    """Year first, named months, or day and month in the order of `style`; with any time, in UTC."""
    fields = texts.str.to_lowercase().str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest()
    day = (
        pl.col("day")
        .str.replace(r"([0-9])(st|nd|rd|th)\b", "$1")
        .str.replace(r"\b([a-z]{3})[a-z]*", "$1")
        .str.replace_all(r"[/.,\s-]+", "-")
    )
    max_year = datetime.now(UTC).year + _MAX_YEARS_AHEAD
    short_year = day.str.extract(r"^\d\d?-\w+-(\d\d)$").cast(pl.Int64, strict=False)
    full_year = (max_year - (max_year - short_year) % 100).cast(pl.String)
    order = "%d-%m" if style == DAY_FIRST else "%m-%d"
    formats = {
        r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
        r"\d\d?-\d\d?-\d{4}": f"{order}-%Y",
        r"\d\d?-[a-z]{3}-\d{4}": "%d-%b-%Y",
        r"[a-z]{3}-\d\d?-\d{4}": "%b-%d-%Y",
    }
    midnight = pl.coalesce(
        pl.col("full_day")
        .str.extract(f"^({pattern})$")
        .str.to_datetime(date_format, time_unit="us", strict=False)
        for pattern, date_format in formats.items()
    )
    hour, minute, second, offset_hour, offset_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "offset_hour", "offset_minute")
    )
    meridiem = pl.col("meridiem")
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    offset_sign = pl.when(pl.col("offset_sign") == "-").then(-1).otherwise(1)
    minutes = 60 * hours + minute - offset_sign * (60 * offset_hour + offset_minute)
    microseconds = ((60 * minutes + second) * 1e6).round().cast(pl.Int64)
    is_version = pl.col("day").str.contains(r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$")  # such as 1.2.10
    timestamp = midnight + pl.duration(microseconds=microseconds)
    return (
        fields.with_columns(full_day=pl.coalesce(day.str.head(-2) + full_year, day))
        .select(pl.when((hour < 24) & ~is_version).then(timestamp))
        .to_series()
    )
