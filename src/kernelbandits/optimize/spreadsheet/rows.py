"""Rows of a sheet that are not experiments, and the status words in its outcome columns."""

import re
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, IntArray
from kernelbandits.tables.files.inference import cast_to_text

FAILURE_WORDS = frozenset({"fail", "failed", "failure", "error"})
PENDING_WORDS = frozenset(
    {"pending", "running", "in progress", "queued", "planned", "tbd", "todo"}
    | {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-", "--", "\u2013", "\u2014"}
)

_NUMBER = re.compile(r"\W*\d[\d.,\s]*(e[-+]?\d+)?\W*")
_UNIT_OR_TYPE = re.compile(
    r"|[(\[].*[)\]]|-|n/?a|data|metadata|categor\w+|text|str(ing)?|num\w*|float|int\w*|input|output"
)
_CERTAIN_SUMMARY = re.compile(
    r"(grand |overall )?(averages?|avg|totals?|std?\.? ?dev\w*|std|sd)\W*"
)
# These may also be levels, so they need to agree with the numbers or to leave a setting blank.
_STATISTICS: dict[str, Callable[[Any], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "minimum": np.min,
    "max": np.max,
    "maximum": np.max,
    "sum": np.sum,
    "count": len,
}


def normalize_text(cells: pl.Series) -> pl.Series:
    return cast_to_text(cells).str.strip_chars().str.to_lowercase().fill_null("")


def find_experiment_rows(
    cells: pl.DataFrame, row_numbers: IntArray, outcome_names: Collection[str]
) -> BoolArray:
    """Exclude, each with a note, a second header row and the summary rows at the bottom."""
    texts = {column.name: normalize_text(column).to_list() for column in cells}
    is_experiment = np.ones(len(row_numbers), bool)
    if _has_second_header(texts, outcome_names):
        is_experiment[0] = False
        message = f"row {row_numbers[0]} is left out, as a second header row of units or types"
        warnings.warn(message, stacklevel=2)
    for index in reversed(range(1, len(row_numbers))):
        if not (label := _find_summary_label(texts, index, outcome_names)):
            break
        is_experiment[index] = False
        warnings.warn(
            f"row {row_numbers[index]} ({label!r}) is left out, as a summary", stacklevel=2
        )
    return is_experiment


def _has_second_header(texts: dict[str, list[str]], outcome_names: Collection[str]) -> bool:
    first = {name: column[0] for name, column in texts.items()}
    if any(map(_NUMBER.fullmatch, first.values())):
        return False
    has_outcome_text = any(first[n] not in PENDING_WORDS | FAILURE_WORDS for n in outcome_names)
    settings = [name for name in texts if name not in outcome_names]
    if has_outcome_text and all(_UNIT_OR_TYPE.fullmatch(first[name]) for name in settings):
        return True
    return any(
        first[name] not in PENDING_WORDS
        and (has_outcome_text or len(texts[name]) > 1)
        and all(_NUMBER.fullmatch(text) for text in texts[name][1:] if text)
        and any(texts[name][1:] or [True])
        for name in settings
    )


def _find_summary_label(
    texts: dict[str, list[str]], index: int, outcome_names: Collection[str]
) -> str | None:
    has_blank = any(
        not column[index] and column[index - 1]
        for n, column in texts.items()
        if n not in outcome_names
    )
    for column in texts.values():
        label = column[index]
        statistic = _STATISTICS.get(label.rstrip(":."))
        if not (statistic or _CERTAIN_SUMMARY.fullmatch(label)) or column.count(label) > 1:
            continue
        if not statistic or has_blank or not column[0] or _NUMBER.fullmatch(column[0]):
            return label
        for name in outcome_names:
            numbers = pl.Series(texts[name]).str.replace(",", ".").cast(float, strict=False)
            # Other summary rows may precede this one.
            prefixes = (numbers[:stop].drop_nulls() for stop in range(max(index - 6, 1), index + 1))
            if numbers[index] is not None and any(
                len(prefix) > 2 and np.isclose(numbers[index], statistic(prefix.to_numpy()), 0.005)
                for prefix in prefixes
            ):
                return label
    return None
