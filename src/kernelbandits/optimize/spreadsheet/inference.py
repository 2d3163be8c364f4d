"""The search space that a table of past settings implies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from decimal import Decimal
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.optimize.spaces.candidates import infer_range
from kernelbandits.optimize.spaces.levels import NumericLevels
from kernelbandits.parameters import Choice, Integer, Log, Parameter, Real, is_number
from kernelbandits.tables.cells import FLAG_WORDS, format_level
from kernelbandits.tables.names import get_level_key

type Bounds = tuple[float, ...]  # low, high and optionally a step

_MAX_SUBSET_COLUMNS = 14  # among more, only adjacent columns are tested for a constant sum
_MAX_INFERRED_LEVELS = 8
_MIN_INTEGER_SPAN = 10  # without data, a narrower range with integer bounds takes fractions


def infer_parameters(
    settings: pl.DataFrame,
    ranges: Mapping[str, Bounds],
    totals: Mapping[tuple[str, ...], float],
    levels: Mapping[str, Sequence[str]] | None = None,
    infers_levels: bool = True,
) -> dict[str, Parameter]:
    """Each column's levels, or its range in steps that an experimenter can set.

    `ranges` and `levels` replace the observed ones. A column of integers stays so, unless its
    bounds are floats. With `infers_levels`, a few repeated numbers are levels and not a range.
    """
    parameters: dict[str, Parameter] = {}
    for column in settings:
        name, is_numeric = column.name, column.dtype.is_numeric()
        with prefix_errors(f"column {name!r}"):
            if levels and name in levels:
                if name in ranges:
                    raise ValueError("give --range or --levels, not both")
                parameters[name] = _parse_levels(column, levels[name])
            elif not (len(column) or name in ranges):
                raise ValueError("it has no values yet; give its --range or --levels, or --drop it")
            elif is_numeric or not len(column):
                values = column.cast(pl.Float64).to_numpy()
                is_free = name not in ranges and all(name not in names for names in totals)
                if infers_levels and is_free and _has_levels(values):
                    parameters[name] = NumericLevels(values)
                else:
                    parameters[name] = _infer_numeric_range(values, ranges.get(name))
            elif name in ranges:
                raise ValueError("it does not hold numbers, so it has no range")
            else:
                parameters[name] = Choice(column.unique(maintain_order=True))
    for names, total in totals.items():
        parts = {
            name: part
            for name in names
            if isinstance(part := parameters[name], Real) and not isinstance(part, NumericLevels)
        }
        step = min(
            [
                _compute_last_digit_step(total),
                *(p.step or _compute_fine_step(p) for p in parts.values()),
            ]
        )
        parameters |= {name: _round_to_step(part, step) for name, part in parts.items()}
    return parameters


def parse_value(column: pl.Series, text: str) -> Any:
    """`text` as a value of `column`, in the column's spelling if it has that level."""
    if column.dtype.is_numeric():
        return _parse_number(text)
    return _match_level(column.unique(maintain_order=True).to_list(), text)


def include_value(parameter: Parameter, text: str) -> tuple[Parameter, Any]:
    """`parameter`, extended if it cannot take the value that `text` spells, and that value."""
    if isinstance(parameter, Choice):
        level = _match_level(parameter.options, text)
        return Choice(dict.fromkeys([*parameter.options, level])), level
    value = _parse_number(text)
    if isinstance(parameter, NumericLevels):
        return NumericLevels([*parameter.values, value]), value
    if parameter.low <= value <= parameter.high and not (
        isinstance(parameter, Integer) and value % 1
    ):
        return parameter, value
    return Real(min(parameter.low, value), max(parameter.high, value)), value


def find_totals(settings: pl.DataFrame) -> dict[tuple[str, ...], float]:
    """Sets of columns that add up to the same total in every row, rounding aside."""
    names = [c.name for c in settings if c.dtype.is_numeric() and c.n_unique() > 1]
    if len(names) < 2:
        return {}
    values = np.unique(settings[names].cast(pl.Float64).to_numpy(), axis=0)
    spans, matches = np.ptp(values, axis=0), []
    for subset in _list_subsets(len(names)):
        sums = values[:, subset].sum(axis=1)
        sum_range = np.ptp(sums)
        if sum_range > 0.1 * spans[subset].min():
            continue
        total = _find_roundest_total(sums)
        # Two rows agree by chance too often, unless the total is 1 or 100.
        if sum_range <= 0.021 * abs(total) and (len(values) > 2 or total in (1, 100)):
            matches.append((round(sum_range / spans[subset].min(), 6), len(subset), subset, total))
    totals: dict[tuple[str, ...], float] = {}
    for *_, subset, total in sorted(matches):
        blend = tuple(names[i] for i in subset)
        if all(set(blend).isdisjoint(other) for other in totals):
            totals[blend] = total
    return totals


def _has_levels(values: FloatArray) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    has_enough_repeats = len(values) - len(counts) >= max(len(counts) - 1, 2)
    return bool(
        2 <= len(counts) <= _MAX_INFERRED_LEVELS
        and has_enough_repeats
        and (counts > 1).mean() > 0.5
    )


def _parse_levels(column: pl.Series, texts: Sequence[str]) -> Parameter:
    if not all(texts):
        raise ValueError("a level is empty")
    are_numbers = not pl.Series(texts).cast(pl.Float64, strict=False).has_nulls()
    if column.dtype.is_numeric() or (are_numbers and not len(column)):
        return NumericLevels([*map(_parse_number, texts)])
    return Choice(dict.fromkeys(parse_value(column, text) for text in texts))


def _parse_number(text: str) -> float:
    value = pl.Series([text]).cast(pl.Float64, strict=False)[0]
    if not is_number(value):
        raise ValueError(f"expected a number, got {text!r}")
    return value


def _match_level(levels: Sequence[Any], text: str) -> Any:
    if levels and isinstance(levels[0], bool) and text.lower() in FLAG_WORDS:
        return bool(FLAG_WORDS[text.lower()])
    matches = (x for x in levels if get_level_key(format_level(x)) == get_level_key(text))
    return text if text in levels else next(matches, text)


def _list_subsets(count: int) -> Iterator[list[int]]:
    for size in range(2, count + 1):
        if count <= _MAX_SUBSET_COLUMNS:
            yield from map(list, combinations(range(count), size))
        else:
            yield from (list(range(start, start + size)) for start in range(count - size + 1))


def _find_roundest_total(sums: FloatArray) -> float:
    """The number with the fewest significant digits within the range of `sums`."""
    median, low, high = np.median(sums), sums.min(), sums.max()
    rounded = (float(f"{median:.{digits}g}") for digits in range(1, 10))
    tolerance = 1e-8 * abs(median)
    return next(total for total in rounded if low - tolerance <= total <= high + tolerance)


def _infer_numeric_range(values: FloatArray, bounds: Bounds | None) -> Real:
    if bounds and len(bounds) == 3:
        return Real(*bounds)
    observed = infer_range(np.append(values, bounds or []))
    low, high = bounds or (observed.low, observed.high)
    is_integer = not (values % 1).any() and all(isinstance(bound, int) for bound in bounds or ())
    is_integer &= len(values) > 0 or high - low >= _MIN_INTEGER_SPAN
    if isinstance(observed, Log):
        step = 1 if is_integer else _compute_fine_step(Real(0, low))
        return Log(*astuple(_round_to_step(Real(low, high), step)))
    if is_integer:
        return Integer(int(low), int(high))
    continuous = Real(low, high)
    return _round_to_step(continuous, _compute_fine_step(continuous)) if low < high else continuous


def _compute_fine_step(part: Real) -> float:
    """A power of ten that cuts the range into 100 to 1,000 steps."""
    return 10.0 ** math.floor(math.log10((part.high - part.low or 1) / 100) + 1e-9)


def _compute_last_digit_step(number: float) -> float:
    return 10.0 ** min(int(Decimal(repr(number)).normalize().as_tuple().exponent), 0)


def _round_to_step(part: Real, step: float) -> Real:
    """The multiples of `step` within the range."""
    low, high = math.ceil(part.low / step - 1e-6), math.floor(part.high / step + 1e-6)
    if step == 1:
        return Integer(low, high)
    return Real(float(f"{low * step:.15g}"), float(f"{high * step:.15g}"), step)
