"""Deriving arms from a file's column, and matching the file's spellings to a policy's arms."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import polars as pl

from kernelbandits._internal.typing import IntArray
from kernelbandits.tables.cells import format_level
from kernelbandits.tables.files.inference import cast_to_text
from kernelbandits.tables.names import format_names, get_level_key
from kernelbandits.tables.roles import require_complete
from kernelbandits.tables.sources import MAX_ARMS

# Limits beyond which an arm column counts as continuous. Lower ones reject more price lists, and
# higher ones accept more continuous logs. Integers are often identifiers, so they get more margin.
_MAX_FRACTIONS = 100
_MAX_SPARSE_FRACTIONS, _MIN_ROWS_PER_FRACTION = 20, 20
_MAX_SPARSE_INTEGERS, _MIN_ROWS_PER_NAME = 50, 3

_INTEGER_REGEX = re.compile(r"-?[0-9]{1,18}")
_NUMBER_REGEX = re.compile(r"[$€£]? ?-?[0-9]*[.,]?[0-9]+(e[+-]?[0-9]+)?( ?[%$€£])?")
_FRACTION_REGEX = re.compile(r"(\D*?)0*([0-9]*)[.,]([0-9]*?)0*(\D*)")


def get_arm_key(text: str) -> str:
    """`get_level_key`, which is also equal for fractions with equal values: 7.5 and 7.50."""
    key = get_level_key(text)
    if _NUMBER_REGEX.fullmatch(key) and (match := _FRACTION_REGEX.fullmatch(key)):
        prefix, integer, fraction, suffix = match.groups()
        return f"{prefix}{integer or 0}{'.' * bool(fraction)}{fraction}{suffix}"
    return key


def derive_arm_names(spellings: Collection[str], exact: bool = False) -> list[Any]:
    """The sorted arms. Unless `exact` is set, equal numbers merge under the shortest spelling."""
    names = sorted(spellings)
    if not exact and _are_numbers(names):
        by_length = sorted(names, key=len, reverse=True)
        names = list({get_arm_key(name): name for name in by_length}.values())
    return sorted(convert_integer_names(names))


def convert_integer_names(names: list[str]) -> list[Any]:
    """The names as integers if all are different integers, and otherwise unchanged."""
    keys = list(takewhile(_INTEGER_REGEX.fullmatch, map(get_arm_key, names)))
    return list(map(int, keys)) if len(set(keys)) == len(names) else names


def require_discrete(arms: Sequence[Any], row_count: int, column: str) -> None:
    """Reject arms that are samples of a continuous quantity, or identifiers of rows."""
    rows_per_arm = row_count / len(arms)
    if isinstance(arms[0], int):
        is_continuous = len(arms) > _MAX_SPARSE_INTEGERS and rows_per_arm < _MIN_ROWS_PER_NAME
    else:
        is_sparse = len(arms) > _MAX_SPARSE_FRACTIONS and rows_per_arm < _MIN_ROWS_PER_FRACTION
        is_continuous = (is_sparse or len(arms) > _MAX_FRACTIONS) and _are_numbers(arms)
    if is_continuous or (len(arms) > MAX_ARMS and rows_per_arm < _MIN_ROWS_PER_NAME):
        raise ValueError(
            f"column {column!r} has {len(arms):,} different values in {row_count:,} rows; give "
            "--arm-range LOW:HIGH[:STEP] for a numeric arm such as a price, --arm-features for "
            f"a catalogue, or --type '{column}=category' for unrelated arms"
        )


class ArmMatcher:
    """Finds the index of the arm that a file's cell names."""

    def __init__(self, arms: Sequence[Any]) -> None:
        self.arms = list(arms)
        self.spellings = [format_level(arm) for arm in arms]
        self._indices_by_spelling = {text: index for index, text in enumerate(self.spellings)}

    @cached_property
    def _indices_by_key(self) -> dict[str, int]:
        return {get_arm_key(text): index for index, text in enumerate(self.spellings)}

    def resolve_name(self, text: str) -> Any:
        """The arm that is spelt exactly like `text`, or else `text`, as the name of a new arm."""
        index = self._indices_by_spelling.get(text)
        return text if index is None else self.arms[index]

    def find_index(self, text: str) -> int | None:
        index = self._indices_by_spelling.get(text)
        return self._indices_by_key.get(get_arm_key(text)) if index is None else index

    def get_indices(self, cells: pl.Series, row_numbers: IntArray) -> IntArray:
        texts = cast_to_text(require_complete(cells, row_numbers, "arm"))
        indices = {text: self.find_index(text) for text in texts.unique(maintain_order=True)}
        for text, index in indices.items():
            if index is None:
                raise ValueError(
                    f"column {cells.name!r}, row {row_numbers[texts.index_of(text)]}: "
                    f"arm {text!r} is not among {format_names(self.arms)}"
                )
        return texts.replace_strict(indices, return_dtype=pl.Int64).to_numpy()


def _are_numbers(texts: Collection[str]) -> bool:
    return all(_NUMBER_REGEX.fullmatch(get_level_key(text)) for text in texts)
