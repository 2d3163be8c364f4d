"""Inferring the kind and the notation of a file's column, and parsing its cells."""

import json
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import polars as pl

from kernelbandits._internal.typing import IntArray
from kernelbandits.tables.cells import (
    CATEGORY,
    DATE,
    FLAG,
    FLAG_WORDS,
    KINDS,
    NUMBER,
    expand_period,
    format_level,
)
from kernelbandits.tables.files import notation
from kernelbandits.tables.files.levels import MAX_MERGED_LEVELS, LevelCleaner
from kernelbandits.tables.files.loaded import MIXED_DTYPE, get_text_of_mixed
from kernelbandits.tables.files.notation import DAY_FIRST, DECIMAL_COMMA, DECIMAL_POINT, MONTH_FIRST

TEXT = "text"  # a category exactly as written: nothing is merged, and only blanks are missing
STYLES = {NUMBER: (DECIMAL_POINT, DECIMAL_COMMA), DATE: (DAY_FIRST, MONTH_FIRST)}
TYPES = (*KINDS, TEXT, *STYLES[NUMBER], *STYLES[DATE])

# Up to this many numbers beside text are levels, as in 0, 1, 2, "3+". More make the text an error.
_MAX_NUMERIC_LEVELS = 12
_MAX_PYTHON_ROWS = (
    2_000  # up to which Python finds distinct cells before Polars has planned a query
)
_SAMPLE_SIZE = 200  # of the texts that vote on the kind

_PARSERS: dict[str, Callable[[pl.Series, str], pl.Series]] = {
    NUMBER: notation.parse_numbers,
    DATE: notation.parse_dates,
}
# Necessary conditions of the parsers, which are much cheaper to test.
_PREFILTERS = {
    NUMBER: re.compile(r"^\W*([A-Z]{3}|[A-Z]+\$)?\W*\d+($|\W|[eE]|[A-Z]{3}|[A-Z]+\$)"),
    DATE: re.compile(r"\d\D+\d\d|\d{4}\D\d"),
}
# Words that mean no value beside numbers, but are levels in a column that has nothing else.
_LEVEL_WORDS = frozenset({"Na", "Nan", "Nat", "Null"})


class AmbiguousNotationError(ValueError):
    """Two notations fit a column. Other columns may determine which is meant."""


class ColumnParser:
    """Parses one column block by block, with the kind and notation of the earlier blocks.

    Args:
        name: The column's name.
        kind: One of `TYPES`, or None to infer it.
        levels: Spellings that a policy has learnt, to which the file's variants are mapped.
        lenient: Whether cells that do not fit the kind become missing instead of raising.
    """

    def __init__(
        self, name: str, kind: str | None, levels: Iterable[str] = (), lenient: bool = False
    ) -> None:
        self.name, self.kind, self.lenient = name, kind, lenient
        self.style: str | None = None
        if kind is not None:
            if kind not in TYPES:
                raise ValueError(
                    f"column {name!r}: a type is one of {', '.join(TYPES)}, not {kind!r}"
                )
            for styled_kind, styles in STYLES.items():
                if kind in styles:
                    self.kind, self.style = styled_kind, kind
        self._is_kind_stated = kind is not None
        self._known_levels = levels

    @cached_property
    def _level_cleaner(self) -> LevelCleaner:
        return LevelCleaner(self.name, self._known_levels)

    def parse_cells(
        self, cells: pl.Series, row_numbers: IntArray, default_styles: Collection[str] = ()
    ) -> pl.Series:
        """The typed column. If two notations fit, the one in `default_styles` is used."""
        dtype = cells.dtype
        if cells.null_count() == len(cells):
            return _create_null_column(len(cells))
        if isinstance(dtype, pl.String):
            return self._parse_text(cells, row_numbers, default_styles)
        if isinstance(dtype, pl.Struct) and dtype == MIXED_DTYPE:
            return self._parse_mixed(cells, row_numbers, default_styles)
        if dtype.is_float() and not math.isfinite(cells.sum()):
            cells = self._remove_non_finite(cells, row_numbers)
            if cells.null_count() == len(cells):
                return _create_null_column(len(cells))
        dtype_kind = get_dtype_kind(dtype)
        self.kind = self.kind or dtype_kind
        if {dtype_kind, self.kind} <= {NUMBER, FLAG} or dtype_kind == self.kind == DATE:
            return cells
        return self._parse_text(cast_to_text(cells), row_numbers, default_styles)

    def _remove_non_finite(self, cells: pl.Series, row_numbers: IntArray) -> pl.Series:
        is_infinite = cells.is_infinite().fill_null(False)
        if is_infinite.any():
            self.kind = self.kind or NUMBER
            self._report_invalid_cells(cells, row_numbers, is_infinite)
        return cells.set(is_infinite, None).fill_nan(None)

    def _parse_mixed(
        self, cells: pl.Series, row_numbers: IntArray, default_styles: Collection[str]
    ) -> pl.Series:
        texts, numbers = cells.struct.unnest()
        self.kind = self.kind or _infer_kind(texts, _list_distinct_texts(texts))
        if self.kind != NUMBER:
            return self._parse_text(texts, row_numbers, default_styles)
        parsed = self.parse_cells(
            texts.set(numbers.is_not_null(), None), row_numbers, default_styles
        )
        return self._remove_non_finite(numbers, row_numbers).fill_null(parsed.cast(pl.Float64))

    def _parse_text(
        self, cells: pl.Series, row_numbers: IntArray, default_styles: Collection[str]
    ) -> pl.Series:
        if self.kind == TEXT:
            return cells.replace("", None)
        if (
            self.kind in (None, NUMBER)
            and (numbers := self._parse_plain_numbers(cells)) is not None
        ):
            self.kind = NUMBER
            return numbers
        if self.kind in (None, DATE) and (dates := notation.parse_iso_dates(cells)) is not None:
            self.kind = DATE
            return dates
        few_texts = _list_distinct_texts(cells)
        self.kind = self.kind or _infer_kind(cells, few_texts)
        if self.kind is None:
            return _create_null_column(len(cells))
        if self.kind == CATEGORY:
            return self._level_cleaner.clean_cells(cells, few_texts)
        if self.kind == FLAG and few_texts is not None:
            flags = {text: notation.parse_flag(text.strip()) for text in few_texts}
            if None not in flags.values():
                return cells.is_in([text for text, flag in flags.items() if flag])

        cells = cells.str.strip_chars()
        texts = _drop_non_values(cells.drop_nulls().unique(maintain_order=True))
        values = self._parse_distinct_texts(texts, cells, row_numbers, default_styles)
        if values.has_nulls():
            is_invalid = cells.is_in(texts.filter(values.is_null()).implode())
            self._report_invalid_cells(cells, row_numbers, is_invalid)
        return _map_cells(cells, texts, values)

    def _parse_plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """The fast path, for numbers without thousands separators or units. None for others."""
        head = list(filter(None, cells.head(8).to_list()))
        if head and not any(text[-1].isdigit() for text in head if text[0] in "+-.,0123456789"):
            return None
        for style in [self.style] if self.style else STYLES[NUMBER]:
            texts = cells
            if style == DECIMAL_COMMA:
                if cells.str.contains(".", literal=True).any():
                    return None
                texts = cells.str.replace(",", ".", literal=True)
            numbers = texts.cast(pl.Float64, strict=False)
            if not numbers.count():
                if not notation.contains_pattern(cells.head(_SAMPLE_SIZE), ","):
                    return None
                continue
            if not self.style and _are_plain_integers(cells, numbers):
                return numbers
            if numbers.null_count() > cells.null_count() or not math.isfinite(numbers.sum()):
                unparsed = cells.filter(~numbers.is_finite().fill_null(False)).drop_nulls()
                if len(_drop_non_values(unparsed.unique())):
                    continue
                numbers = numbers.fill_nan(None)
            if not numbers.count() or (self.kind is None and notation.are_padded_codes(cells)):
                return None
            if self.style is None and notation.contains_pattern(texts, r"\."):
                if not notation.contains_pattern(texts, notation.UNAMBIGUOUS_FRACTION_PATTERN):
                    return None
                self.style = style
            return numbers
        return None

    def _parse_distinct_texts(
        self,
        texts: pl.Series,
        cells: pl.Series,
        row_numbers: IntArray,
        default_styles: Collection[str],
    ) -> pl.Series:
        """One value for each of `texts`, or null where it does not fit the kind."""
        assert self.kind is not None
        if self.kind == FLAG:
            return pl.Series(map(notation.parse_flag, texts), dtype=pl.Boolean)
        if self.kind == NUMBER and len(texts) and all(text.lower() in FLAG_WORDS for text in texts):
            return pl.Series([FLAG_WORDS[text.lower()] for text in texts])
        parse, styles = _PARSERS[self.kind], STYLES[self.kind]
        parsed_texts = texts
        if self.kind == DATE and self._is_kind_stated and len(texts) <= MAX_MERGED_LEVELS:
            parsed_texts = pl.Series(map(expand_period, texts), dtype=pl.String)
        if self.style:
            values = parse(parsed_texts, self.style)
        else:
            first, second = (parse(parsed_texts, style) for style in styles)
            if first.count() != second.count():
                self.style = styles[first.count() < second.count()]
            elif not first.equals(second):
                ambiguous_texts = texts.filter(first.ne_missing(second))
                self.style = self._choose_style(ambiguous_texts, cells, row_numbers, default_styles)
            values = second if self.style == styles[1] else first
        if self.kind == DATE:
            self._warn_of_two_digit_years(texts, values)
        return values

    def _choose_style(
        self,
        ambiguous_texts: pl.Series,
        cells: pl.Series,
        row_numbers: IntArray,
        default_styles: Collection[str],
    ) -> str:
        assert self.kind is not None
        styles = STYLES[self.kind]
        if len(candidates := set(default_styles).intersection(styles)) == 1:
            return candidates.pop()
        if self.kind == DATE and ambiguous_texts.str.contains(r"^\d+\.").all():
            return DAY_FIRST  # no locale writes month.day.year
        location = self._describe_first(cells, row_numbers, cells.is_in(ambiguous_texts.implode()))
        raise AmbiguousNotationError(
            f"{location} can be read in two ways; "
            f"add --type '{self.name}={styles[0]}' or '{self.name}={styles[1]}'"
        )

    def _warn_of_two_digit_years(self, texts: pl.Series, dates: pl.Series) -> None:
        has_short_year = texts.str.contains(notation.TWO_DIGIT_YEAR_PATTERN)
        if len(years := dates.filter(has_short_year).dt.year().drop_nulls()):
            span = " to ".join(map(str, sorted({years.min(), years.max()}, key=str)))
            warnings.warn(
                f"column {self.name!r}: two-digit years are read as {span}; "
                "write four digits if that is wrong",
                stacklevel=2,
            )

    def _report_invalid_cells(
        self, cells: pl.Series, row_numbers: IntArray, is_invalid: pl.Series
    ) -> None:
        problem = f"{self._describe_first(cells, row_numbers, is_invalid)} is not a {self.kind}"
        if not self.lenient:
            raise ValueError(
                f"{problem}; correct it, or add --type '{self.name}={self.kind}' to count such "
                "cells as missing" + ("" if self._is_kind_stated else f" or '{self.name}=category'")
            )
        warnings.warn(f"{problem}; {is_invalid.sum():,} such cells count as missing", stacklevel=2)

    def _describe_first(self, cells: pl.Series, row_numbers: IntArray, mask: pl.Series) -> str:
        index = mask.arg_true()[0]
        return f"column {self.name!r}, row {row_numbers[index]}: {cells[index]!r:.60}"


def get_dtype_kind(dtype: pl.DataType) -> str:
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return NUMBER
    if dtype == pl.Boolean:
        return FLAG
    return DATE if dtype.is_temporal() else CATEGORY


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Typed cells in the spelling that they have as levels. Nested cells become JSON."""
    cells = get_text_of_mixed(cells)
    if cells.dtype.is_nested():
        texts = [
            None if cell is None else json.dumps(cell, default=str) for cell in cells.to_list()
        ]
        return pl.Series(cells.name, texts, pl.String)
    if cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        cells = cells.set(~cells.is_finite().fill_null(False), None)
    distinct = cells.drop_nulls().unique()
    return _map_cells(cells, distinct, pl.Series(map(format_level, distinct), dtype=pl.String))


def _list_distinct_texts(cells: pl.Series) -> list[str] | None:
    """The distinct cells in order of occurrence, or None if there are over `MAX_MERGED_LEVELS`."""
    if len(cells) <= _MAX_PYTHON_ROWS:
        return [text for text in dict.fromkeys(cells.to_list()) if text is not None]
    prefix_length = 2 * MAX_MERGED_LEVELS  # enough to recognize most columns of identifiers
    texts = cells.head(prefix_length).unique(maintain_order=True)
    if len(texts) <= MAX_MERGED_LEVELS and len(cells) > prefix_length:
        texts = cells.unique(maintain_order=True)
    if len(texts) > MAX_MERGED_LEVELS:
        return None
    return [text for text in texts.to_list() if text is not None]


def _infer_kind(cells: pl.Series, few_texts: list[str] | None) -> str | None:
    """The kind of most cells, or None if all are missing. The other cells are then errors."""
    if few_texts is None:
        present = cells.filter(~cells.is_in(notation.MISSING_MARKERS))
        words = set(map(str.strip, present.gather_every(len(present) // _SAMPLE_SIZE)))
    else:
        stripped = set(map(str.strip, few_texts))
        words = {text for text in stripped if text.lower() not in notation.NON_VALUE_MARKERS}
        if not words:
            return CATEGORY if stripped & _LEVEL_WORDS else None
        if all(word.lower() in FLAG_WORDS for word in words):
            return FLAG
    kinds = [kind for kind in _PARSERS if any(map(_PREFILTERS[kind].search, words))]
    if not kinds:
        return CATEGORY

    cells = cells.str.strip_chars()
    texts = _drop_non_values(cells.drop_nulls().unique(maintain_order=True))
    # Among many texts each votes once, so that a frequent "unknown" cannot outvote the numbers.
    has_many_texts = len(texts) > 2 * _MAX_NUMERIC_LEVELS
    voters = texts if has_many_texts else cells.filter(cells.is_in(texts.implode()))
    sample = voters.gather_every(len(voters) // _SAMPLE_SIZE + 1)
    for kind in kinds:
        if 2 * max(_PARSERS[kind](sample, style).count() for style in STYLES[kind]) > len(sample):
            return CATEGORY if kind == NUMBER and _are_numeric_levels(texts, cells) else kind
    return CATEGORY


def _are_numeric_levels(texts: pl.Series, cells: pl.Series) -> bool:
    point_values, comma_values = (notation.parse_numbers(texts, style) for style in STYLES[NUMBER])
    numbers = point_values.fill_null(comma_values)
    text_count = cells.is_in(texts.filter(numbers.is_null()).implode()).sum()
    has_few_numbers = numbers.count() <= _MAX_NUMERIC_LEVELS
    return (has_few_numbers and text_count > 1) or notation.are_padded_codes(texts)


def _are_plain_integers(cells: pl.Series, numbers: pl.Series) -> bool:
    def round_trips(row_count: int) -> bool:
        integers = numbers.head(row_count).cast(pl.Int64, strict=False)
        return integers.cast(pl.String).equals(cells.head(row_count))

    return round_trips(8) and round_trips(len(cells))


def _drop_non_values(texts: pl.Series) -> pl.Series:
    return texts.filter(~texts.str.to_lowercase().is_in(notation.NON_VALUE_MARKERS))


def _create_null_column(length: int) -> pl.Series:
    return pl.Series(dtype=pl.Null).extend_constant(None, length)


def _map_cells(cells: pl.Series, old_values: pl.Series, new_values: pl.Series) -> pl.Series:
    if old_values.is_empty():
        return new_values.extend_constant(None, len(cells))
    return cells.replace_strict(old_values, new_values, default=None)
