"""The user's arm names, and their indices in a policy's arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbandits._internal.typing import BoolArray, IntArray
from kernelbandits.storage import storable
from kernelbandits.tables.sources import MAX_ARMS

Arm = str | int | float

_FLAG_TYPES = frozenset({bool, np.bool_})
_LISTED_ARM_COUNT = 10  # in an error message


def validate_name(name: Any) -> Arm:
    if type(name) is str:
        return name
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, Arm) or name != name:
        raise ValueError(f"an arm's name is text or a number, not {name!r}")
    return name


def as_list(column: Any, parameter_name: str) -> list[Any]:
    """The items of a list, an array or a data frame's column."""
    if type(column) is list:
        return column.copy()
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        raise ValueError(f"{parameter_name} must be a list, not {column!r}")
    if isinstance(column, list | tuple | set) or not hasattr(column, "__array__"):
        return list(column)
    return np.asarray(column).tolist()


def format_row_location(row_index: int | None) -> str:
    return "" if row_index is None else f" in row {row_index}"


@dataclass(frozen=True, kw_only=True)
class ArmsState:
    names: tuple[Arm, ...]


@storable("arms", version=1, state=ArmsState)
class Arms:
    """An ordered set of names."""

    max_count = MAX_ARMS

    def __init__(self, arms: int | Iterable[Arm]) -> None:
        names = range(arms) if isinstance(arms, int | np.integer) else as_list(arms, "arms")
        if not 1 <= len(names) <= self.max_count:
            raise ValueError(f"a policy takes 1 to {self.max_count} arms, not {len(names)}")
        self.names = tuple(map(validate_name, names))
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.all_arms_mask = np.ones(len(names), dtype=bool)
        if len(self.indices) < len(names):
            name = next(
                name for index, name in enumerate(self.names) if self.indices[name] != index
            )
            raise ValueError(f"arm {name!r} is listed twice")

    def to_state(self) -> ArmsState:
        return ArmsState(names=self.names)

    def restore_state(self, state: ArmsState) -> None:
        Arms.__init__(self, state.names)

    def get_index(self, name: Any, row_index: int | None = None) -> int:
        try:
            return self.indices[name]
        except KeyError, TypeError:
            known = ", ".join(map(repr, self.names[:_LISTED_ARM_COUNT]))
            known += ", ..." if len(self.names) > _LISTED_ARM_COUNT else ""
            location = format_row_location(row_index)
            raise ValueError(f"unknown arm {name!r}{location}; the arms are {known}") from None

    def get_indices(self, names: Any) -> IntArray:
        names = as_list(names, "arms")
        try:
            return np.fromiter(map(self.indices.__getitem__, names), np.int64, len(names))
        except KeyError, TypeError:
            return np.array([self.get_index(name, row) for row, name in enumerate(names)])

    def get_names(self, indices: np.ndarray) -> np.ndarray:
        has_one_type = len(set(map(type, self.names))) == 1
        return np.array(self.names, dtype=None if has_one_type else object)[indices]

    def build_mask(self, allowed: Any, row_index: int | None = None) -> BoolArray:
        """The arms that one decision may take. `allowed` is None for all, or a list of names."""
        if allowed is None:
            return self.all_arms_mask
        mask = np.zeros(len(self.names), dtype=bool)
        if not (names := as_list(allowed, "allowed")):
            raise ValueError(f"no arm is allowed{format_row_location(row_index)}")
        if not _FLAG_TYPES.isdisjoint(map(type, names)) and bool not in map(type, self.names[:1]):
            flag = next(name for name in names if type(name) in _FLAG_TYPES)
            raise ValueError(f"allowed lists arms by name, and {flag!r} is not one")
        try:
            mask.put([*map(self.indices.__getitem__, names)], True)
        except KeyError, TypeError:
            mask.put([self.get_index(name, row_index) for name in names], True)
        return mask

    def build_masks(self, allowed: Any, row_count: int) -> BoolArray:
        """`build_mask` for many decisions: one list for all, one per row, or (rows, arms) flags."""
        if not (isinstance(allowed, np.ndarray) and allowed.dtype == bool and allowed.ndim == 2):
            items = [] if allowed is None else as_list(allowed, "allowed")
            if all(isinstance(item, Arm | np.generic) for item in items):
                return np.tile(self.build_mask(None if allowed is None else items), (row_count, 1))
            allowed = np.array([self.build_mask(item, row) for row, item in enumerate(items)])
        if allowed.shape != (shape := (row_count, len(self.names))):
            raise ValueError(f"allowed covers {allowed.shape} rows and arms, expected {shape}")
        if not (has_arm := allowed.any(axis=1)).all():
            raise ValueError(f"no arm is allowed in row {has_arm.argmin()}")
        return np.ascontiguousarray(allowed)
