"""The JSON cells that restrict a row's arms: `_allowed` and `_candidates`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.tables.arm_names import ArmMatcher
from kernelbandits.tables.cells import format_level
from kernelbandits.tables.files.inference import cast_to_text
from kernelbandits.tables.names import ALLOWED_COLUMN, CANDIDATES_COLUMN, format_names

type Candidates = dict[Any, dict[str, Any] | None]
"""Features by name. None stands for the features that the policy has stored."""

_LIST_EXAMPLE = 'a list like ["a", "b"]'


def parse_candidates(
    cells: pl.Series, row_numbers: IntArray, matcher: ArmMatcher
) -> list[Candidates | None]:
    """Each row's candidates, or None. Known arms get their own names. Equal rows share a dict."""

    def parse_cell(value: Any) -> Candidates:
        is_list = isinstance(value, list)
        items = [(format_level(name), None) for name in value] if is_list else value.items()
        if not all(features is None or isinstance(features, dict) for _, features in items):
            raise TypeError
        return {matcher.resolve_name(text): features for text, features in items}

    example = 'an object like {"a": {"price": 9}}'
    values, codes = _parse_distinct(cells, row_numbers, CANDIDATES_COLUMN, example, parse_cell)
    return [values[code] for code in codes.tolist()]


def build_allowed_masks(cells: pl.Series, row_numbers: IntArray, matcher: ArmMatcher) -> BoolArray:
    """(rows, arms) flags from JSON lists of names. An empty cell allows every arm."""

    def parse_cell(value: Any) -> BoolArray:
        return build_mask(_list_spellings(value), matcher)

    values, codes = _parse_distinct(cells, row_numbers, ALLOWED_COLUMN, _LIST_EXAMPLE, parse_cell)
    all_arms = np.ones(len(matcher.arms), bool)
    return np.array([all_arms if mask is None else mask for mask in values])[codes]


def restrict_candidates(
    candidate_sets: list[Candidates | None],
    allowed_cells: pl.Series,
    row_numbers: IntArray,
    matcher: ArmMatcher,
) -> list[Candidates | None]:
    """Apply each row's `_allowed`. In a row without candidates it lists them."""

    def parse_cell(value: Any) -> Candidates:
        return dict.fromkeys(map(matcher.resolve_name, _list_spellings(value)))

    values, codes = _parse_distinct(
        allowed_cells, row_numbers, ALLOWED_COLUMN, _LIST_EXAMPLE, parse_cell
    )
    restricted = []
    for candidates, code in zip(candidate_sets, codes.tolist(), strict=True):
        if (allowed := values[code]) is not None and candidates is not None:
            candidates = {name: row for name, row in candidates.items() if name in allowed}
        restricted.append(allowed if candidates is None else candidates)
    return restricted


def build_candidate_masks(
    candidate_sets: list[Candidates | None], row_numbers: IntArray, matcher: ArmMatcher
) -> BoolArray:
    """(rows, arms) flags of the candidates that are among the matcher's arms."""
    masks = np.ones((len(candidate_sets), len(matcher.arms)), bool)
    masks_by_id: dict[int, BoolArray] = {}
    for index, candidates in enumerate(candidate_sets):
        if candidates is not None:
            if id(candidates) not in masks_by_id:
                with prefix_errors(f"column {CANDIDATES_COLUMN!r}, row {row_numbers[index]}"):
                    masks_by_id[id(candidates)] = build_mask(map(format_level, candidates), matcher)
            masks[index] = masks_by_id[id(candidates)]
    return masks


def build_mask(spellings: Iterable[str], matcher: ArmMatcher) -> BoolArray:
    """Unknown names are ignored: a log may allow an arm that it never plays."""
    mask = np.zeros(len(matcher.arms), bool)
    mask[[index for index in map(matcher.find_index, spellings) if index is not None]] = True
    if not mask.any():
        raise ValueError(f"none is among {format_names(matcher.arms)}")
    return mask


def _list_spellings(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise TypeError
    return [format_level(name) for name in value]


def _parse_distinct[Value](
    cells: pl.Series,
    row_numbers: IntArray,
    column: str,
    example: str,
    parse_cell: Callable[[Any], Value],
) -> tuple[list[Value | None], IntArray]:
    """The value of each distinct cell, None for an empty one, and each row's index into them."""
    texts = cast_to_text(cells).fill_null("").str.strip_chars()
    first_indices = texts.arg_unique()
    distinct_texts = texts.gather(first_indices)
    values: list[Value | None] = []
    for index, text in zip(first_indices, distinct_texts, strict=True):
        with prefix_errors(f"column {column!r}, row {row_numbers[index]}"):
            try:
                value = json.loads(text or "null")
                if value is not None and not value:
                    raise TypeError
                values.append(None if value is None else parse_cell(value))
            except json.JSONDecodeError, TypeError, AttributeError, RecursionError:
                raise ValueError(f"expected {example}, got {text!r:.60}") from None
    return values, texts.replace_strict(distinct_texts, range(len(values))).to_numpy()
