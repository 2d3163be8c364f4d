"""A space that consists of the rows of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy.spatial import KDTree

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.optimize.spaces.descriptors import find_descriptors, select_descriptors
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.parameters import Choice, Log, Parameter, Real, is_number
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape, check_state
from kernelbandits.tables.cells import is_missing
from kernelbandits.tables.names import format_names
from kernelbandits.tables.sources import Column, Levels, as_source

MAX_CANDIDATES = 1_000_000
_MAX_ONE_HOT_LEVELS = 32  # with more, a category that has descriptors is modeled by them alone


@dataclass(frozen=True, kw_only=True)
class CandidatesState:
    parameters: dict[Any, Parameter] | list[Parameter]
    constraints: list[LinearConstraint]
    columns: dict[Any, Annotated[np.ndarray, Shape("row_count")]]
    descriptors: dict[Any, Any]
    points: Annotated[FloatArray, Shape("point_count", None)]
    row_indices: Annotated[IntArray, Shape("point_count"), Range(0, "row_count")]


@storable("candidates", version=1, state=CandidatesState)
class Candidates(Space):
    """The distinct rows of a data frame, a list of mappings or a 2-D array.

    `parameters` are the columns that the model uses. `descriptors` maps each numeric column that
    is a function of a categorical column to that column; a user's point may omit those.
    """

    def __init__(self, table: Any) -> None:
        source = as_source(table)
        if not 1 <= source.row_count <= MAX_CANDIDATES:
            raise ValueError(
                f"there are 1 to {MAX_CANDIDATES:,} candidates, not {source.row_count:,}"
            )
        self._columns: dict[Any, np.ndarray] = {}
        numbers, level_codes, levels = {}, {}, {}
        for index, name in enumerate(source.names or range(source.width)):
            with prefix_errors(f"parameter {name!r}"):
                cells, is_numeric = _read_column(source.get_column(index))
            self._columns[name] = cells
            if is_numeric:
                numbers[name] = cells.astype(float)
            else:
                levels[name] = {level: code for code, level in enumerate(dict.fromkeys(cells))}
                level_codes[name] = np.fromiter(map(levels[name].get, cells), np.int64)
        self.descriptors = find_descriptors(level_codes, numbers)
        unmodeled_names = self._find_unmodeled_columns(level_codes, numbers)

        parameters: dict[Any, Parameter] = {}
        blocks = []
        for name in (name for name in self._columns if name not in unmodeled_names):
            with prefix_errors(f"parameter {name!r}"):
                if name in numbers:
                    bounds = parameters[name] = infer_range(numbers[name])
                    blocks.append(bounds.to_unit(numbers[name])[:, None])
                else:
                    parameters[name] = Choice(levels[name])
                    blocks.append(np.eye(len(levels[name]))[level_codes[name]])
        super().__init__(parameters if source.names else list(parameters.values()))
        self._set_rows(*np.unique(np.hstack(blocks), axis=0, return_index=True))

    def to_state(self) -> CandidatesState:
        return CandidatesState(
            parameters=super().to_state().parameters,
            constraints=self.constraints,
            columns=self._columns,
            descriptors=self.descriptors,
            points=self.points,
            row_indices=self._row_indices,
        )

    def restore_state(self, state: CandidatesState) -> None:
        super().__init__(state.parameters)
        self.constraints, self.descriptors = state.constraints, state.descriptors
        self._columns = state.columns
        self._set_rows(state.points, state.row_indices)
        used_names = {*self.parameters, *self.descriptors, *self.descriptors.values()}
        check_state(used_names <= self._columns.keys(), "each parameter must have a column")
        check_state(self.size and self.points.shape[1] == self.dim, "points must match parameters")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tree"}

    @property
    def names(self) -> list[Any]:
        return list(self._columns)

    @property
    def is_enumerable(self) -> bool:
        return True

    def decode(self, point: FloatArray) -> Any:
        row = self._row_indices[self._tree.query(point)[1]]
        return self._format_point({name: cells.item(row) for name, cells in self._columns.items()})

    def snap(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        # Approximate, because an exact search in many dimensions visits most rows.
        return self.points[self._tree.query(points, eps=1.0)[1]]

    def sample(self, rng: np.random.Generator, count: int) -> FloatArray:
        return self.points[rng.integers(len(self.points), size=count)]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    @cached_property
    def _rows_by_level(self) -> dict[Any, dict[Any, int]]:
        return {
            category: {level: row for row, level in enumerate(self._columns[category])}
            for category in self.descriptors.values()
        }

    def _set_rows(self, points: FloatArray, row_indices: IntArray) -> None:
        self.points, self._row_indices, self.size = points, row_indices, len(points)
        self.is_coarse = True
        vars(self).pop("_tree", None)

    def _find_unmodeled_columns(
        self, level_codes: Mapping[Any, IntArray], numbers: Mapping[Any, FloatArray]
    ) -> set[Any]:
        """Redundant descriptors, and categories of many levels that descriptors identify."""
        unmodeled_names = set()
        for category in dict.fromkeys(self.descriptors.values()):
            names = [name for name, owner in self.descriptors.items() if owner == category]
            first_rows = np.unique(level_codes[category], return_index=True)[1]
            table = np.column_stack([numbers[name][first_rows] for name in names])
            selected = select_descriptors(table)
            unmodeled_names |= set(names) - {names[index] for index in selected}
            if _MAX_ONE_HOT_LEVELS < len(table) == len(np.unique(table[:, selected], axis=0)):
                unmodeled_names.add(category)
        return unmodeled_names

    def _apply_constraints(self) -> None:
        masks = []
        for constraint in self.constraints:
            columns = {n: self._columns[n][self._row_indices] for n in constraint.coefficients}
            for name, cells in columns.items():
                if cells.dtype == object and not all(map(is_number, cells)):
                    raise ValueError(f"constraint {constraint.text!r}: {name!r} is not numeric")
            values = {name: cells.astype(float) for name, cells in columns.items()}
            masks.append((constraint.text, constraint.is_satisfied(values)))
        self._filter_rows(masks)

    def _apply_fixed_values(self) -> None:
        masks = []
        for name, value in self.fixed.items():
            cells = self._columns[name][self._row_indices]
            masks.append((f"{name} = {value}", np.asarray(cells == np.array([value], object))))
        self._filter_rows(masks)

    def _filter_rows(self, masks: Sequence[tuple[str, BoolArray]]) -> None:
        """Keep the rows that pass every labeled mask, or name a minimal conflicting set."""

        def intersect(indices: Sequence[int]) -> BoolArray:
            return np.all([np.ones(len(self.points), bool), *(masks[i][1] for i in indices)], 0)

        conflict = list(range(len(masks)))
        if (is_kept := intersect(conflict)).any():
            self._set_rows(self.points[is_kept], self._row_indices[is_kept])
            return
        for index in range(len(masks)):
            if not intersect(others := [i for i in conflict if i != index]).any():
                conflict = others
        raise ValueError(f"no candidate satisfies {format_names([masks[i][0] for i in conflict])}")

    def _select_values(self, row: Mapping[Any, Any], names: Sequence[Any]) -> dict[Any, Any]:
        completed = dict(row)
        for name, category in self.descriptors.items():
            if name not in row and category in row:
                if (index := self._rows_by_level[category].get(row[category])) is None:
                    raise ValueError(
                        f"parameter {category!r}: {row[category]!r:.60} is not among the "
                        f"candidates, so its descriptor {name!r} is unknown"
                    )
                completed[name] = self._columns[name].item(index)
        used_names = [name for name in names if name in completed or name in self.parameters]
        return super()._select_values(completed, used_names)


def infer_range(values: FloatArray) -> Real:
    """The range of `values`, logarithmic if they span two decades and are skewed to the low end."""
    low, median, high = np.quantile(np.unique(values), [0, 0.5, 1]).tolist()
    is_logarithmic = 0 < 100 * low <= high and median - low < (high - low) / 5
    return Log(low, high) if is_logarithmic else Real(low, high)


def _read_column(column: Column) -> tuple[np.ndarray, bool]:
    """The cells of a column, and whether they are numbers."""
    if isinstance(column, Levels):
        cells = np.fromiter([*column.cells, None], object)[column.codes]
        is_invalid = np.array([*map(is_missing, column.cells), True])[column.codes]
        is_numeric = not column.declared and all(map(is_number, column.cells))
    elif column.dtype.kind in "fiub":
        cells, is_invalid, is_numeric = column.copy(), ~np.isfinite(column), True
    else:
        raise ValueError("expected numbers or categories, not dates")
    if is_invalid.any():
        raise ValueError(f"row {is_invalid.argmax()} is missing or infinite")
    return cells, is_numeric
