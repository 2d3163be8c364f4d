"""Search spaces: the mapping between users' values and points of the unit cube."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.optimize.spaces.polytope import Polytope
from kernelbandits.parameters import Choice, Parameter, Real, create_parameter, is_number
from kernelbandits.storage import storable
from kernelbandits.tables.names import format_names
from kernelbandits.tables.sources import as_row

MAX_PARAMETERS = 100
MAX_COORDINATES = 512
MAX_CONSTRAINTS = 200
MAX_ENUMERABLE_SIZE = 100_000
_MAX_COARSE_LEVELS = 32

type Totals = Mapping[tuple[Any, ...], float]


@dataclass(frozen=True, kw_only=True)
class SpaceState:
    parameters: dict[Any, Parameter] | list[Parameter]
    constraints: list[LinearConstraint]


@storable("space", version=1, state=SpaceState)
class Space:
    """The combinations of some parameters that satisfy linear constraints.

    A user's point is a dict if the parameters have names, and otherwise an array.
    """

    def __init__(self, parameters: Any, totals: Totals | None = None) -> None:
        self.is_named = isinstance(parameters, Mapping)
        if not (self.is_named or isinstance(parameters, list | tuple | np.ndarray)):
            raise ValueError(
                "a space is a list of bounds or a mapping of names to parameters "
                f"(a table goes in `candidates`), not {type(parameters).__name__}"
            )
        if not 1 <= len(parameters) <= MAX_PARAMETERS:
            raise ValueError(f"a space has 1 to {MAX_PARAMETERS} parameters, not {len(parameters)}")
        self.parameters: dict[Any, Parameter] = {}
        self.slices: dict[Any, slice] = {}  # each parameter's coordinates
        self.dim = 0
        for name, specification in parameters.items() if self.is_named else enumerate(parameters):
            with prefix_errors(f"parameter {name!r}"):
                parameter = self.parameters[name] = create_parameter(specification)
                if not self.is_named and isinstance(parameter, Choice):
                    raise ValueError("expected (low, high); a choice needs a space with names")
            self.slices[name] = slice(self.dim, self.dim + parameter.coordinate_count)
            self.dim += parameter.coordinate_count
        if self.dim > MAX_COORDINATES:
            raise ValueError(f"a space has at most {MAX_COORDINATES} numbers and options in all")

        coordinate_counts = [parameter.coordinate_count for parameter in self.parameters.values()]
        self.parameter_indices = np.repeat(np.arange(len(parameters)), coordinate_counts)
        self.is_categorical = np.array([isinstance(p, Choice) for p in self.parameters.values()])
        self.size = math.prod(float(p.size) for p in self.parameters.values())  # unconstrained
        # A coarse space has few levels of each number, so a smooth model may not resolve them.
        self.is_coarse = self.is_enumerable and all(
            isinstance(p, Choice) or p.size <= _MAX_COARSE_LEVELS for p in self.parameters.values()
        )
        self._discrete_parts = [
            (p, self.slices[name]) for name, p in self.parameters.items() if p.size < math.inf
        ]
        self.constraints: list[LinearConstraint] = []
        self.fixed: dict[Any, Any] = {}
        self._polytope: Polytope | None = None
        if totals:
            self.add_constraints(self._convert_total(*item) for item in totals.items())

    def to_state(self) -> Any:
        parameters = self.parameters if self.is_named else list(self.parameters.values())
        return SpaceState(parameters=parameters, constraints=self.constraints)

    def restore_state(self, state: Any) -> None:
        Space.__init__(self, state.parameters)
        self.add_constraints(state.constraints)

    @property
    def names(self) -> list[Any]:
        """The keys of a user's point."""
        return list(self.parameters)

    @property
    def is_enumerable(self) -> bool:
        """Whether `points` is small enough to build."""
        return self.size <= MAX_ENUMERABLE_SIZE

    @cached_property
    def points(self) -> FloatArray:
        """Every point of an enumerable space."""
        blocks = [
            np.array([p.encode(self.fixed[name])]) if name in self.fixed else p.list_coordinates()
            for name, p in self.parameters.items()
        ]
        stride, columns = int(self.size), []
        for block in blocks:
            stride //= len(block)
            columns.append(block[np.arange(int(self.size)) // stride % len(block)])
        points = np.hstack(columns)
        if self._polytope:
            return points[self._polytope.contains(points[:, self._constrained_coordinates])]
        return points

    def add_constraints(self, constraints: Iterable[LinearConstraint]) -> None:
        self.constraints = [*self.constraints, *constraints]
        if len(self.constraints) > MAX_CONSTRAINTS:
            raise ValueError(f"a space has at most {MAX_CONSTRAINTS} constraints")
        if self.constraints:
            self._apply_constraints()

    def restrict(self, fixed: Mapping[Any, Any]) -> Self:
        """The subspace in which the parameters in `fixed` have those values."""
        if unknown_names := [name for name in fixed if name not in self.names]:
            raise ValueError(
                f"fixed has {format_names(unknown_names)}, not among {format_names(self.names)}"
            )
        subspace = copy.copy(self)
        subspace.fixed = dict(fixed)
        subspace._apply_fixed_values()
        return subspace

    def encode(self, point: Any, outside: bool = False) -> FloatArray:
        """The coordinates of a user's point. With `outside`, it may exceed the bounds."""
        return self._encode_values(self._read_values(point), outside)

    def decode(self, point: FloatArray) -> Any:
        values = {name: p.decode(point[self.slices[name]]) for name, p in self.parameters.items()}
        return self._format_point(values | self.fixed)

    def normalize_point(self, point: Any) -> Any:
        """A user's point in the container that `decode` returns, with its values unchanged."""
        return self._format_point(self._read_values(point))

    def is_feasible(self, point: Any) -> bool:
        """Whether a normalized point satisfies the inequality constraints.

        Equalities are exempt, because recorded values are rounded.
        """
        return all(c.low == c.high or c.is_satisfied(point) for c in self.constraints)

    def snap(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        """For each row, a nearby point of the space. With `rng`, see `Polytope.snap`."""
        points = points.clip(0.0, 1.0)
        for parameter, columns_slice in self._discrete_parts:
            points[:, columns_slice] = parameter.snap(points[:, columns_slice])
        if self._polytope:
            columns = self._constrained_coordinates
            points[:, columns] = self._polytope.snap(points[:, columns], rng)
        for name, value in self.fixed.items():
            points[:, self.slices[name]] = self.parameters[name].encode(value)
        return points

    def sample(self, rng: np.random.Generator, count: int) -> FloatArray:
        return self.snap(rng.random((count, self.dim)), rng)

    def _apply_constraints(self) -> None:
        parameters: dict[Any, Real] = {}
        for constraint in self.constraints:
            for name in constraint.coefficients:
                if not isinstance(parameter := self.parameters.get(name), Real):
                    raise ValueError(f"constraint {constraint.text!r}: {name!r} is not numeric")
                parameters[name] = parameter
        self._constrained_coordinates = [self.slices[name].start for name in parameters]
        self._polytope = Polytope(parameters, self.constraints, self.fixed)

    def _apply_fixed_values(self) -> None:
        for name, value in self.fixed.items():
            with prefix_errors(f"fixed parameter {name!r}"):
                self.parameters[name].encode(value)
        free_parameters = (p for name, p in self.parameters.items() if name not in self.fixed)
        self.size = math.prod(float(parameter.size) for parameter in free_parameters)
        vars(self).pop("points", None)
        if any(self.fixed.keys() & c.coefficients.keys() for c in self.constraints):
            self._apply_constraints()

    def _encode_values(self, values: Mapping[Any, Any], outside: bool) -> FloatArray:
        coordinates = []
        for name, parameter in self.parameters.items():
            with prefix_errors(f"parameter {name!r}"):
                coordinates += parameter.encode(values[name], outside)
        return np.array(coordinates)

    def _format_point(self, values: dict[Any, Any]) -> Any:
        return values if self.is_named else np.array([*values.values()], dtype=float)

    def _read_values(self, point: Any) -> dict[Any, Any]:
        try:
            row = as_row([point] if np.isscalar(point) else point)
        except ValueError:
            raise ValueError(f"a point is one array or mapping, not {point!r:.60}") from None
        if isinstance(row, Mapping):
            return self._select_values(row, self.names)
        if self.is_named:
            raise ValueError(f"a point is a mapping of {format_names(self.names)}")
        if len(row) != len(self.parameters):
            raise ValueError(f"a point has {len(self.parameters)} values, not {len(row)}")
        return dict(enumerate(row))

    def _select_values(self, row: Mapping[Any, Any], names: Sequence[Any]) -> dict[Any, Any]:
        if missing_names := [name for name in names if name not in row]:
            raise ValueError(f"the point lacks parameter {format_names(missing_names)}")
        return {name: row[name] for name in names}

    def _convert_total(self, names: tuple[Any, ...], total: float) -> LinearConstraint:
        if not (isinstance(names, tuple) and names and set(names) <= self.parameters.keys()):
            raise ValueError(f"a total is keyed by a tuple of parameters, not {names!r}")
        if not is_number(total) or len(set(names)) < len(names):
            raise ValueError(f"the total of {names!r} needs distinct names and a finite number")
        text = f"{' + '.join(map(str, names))} = {total:g}"
        return LinearConstraint(text, dict.fromkeys(names, 1.0), total, total)
