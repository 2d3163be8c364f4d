"""The values of numeric parameters that satisfy linear constraints."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.optimize import milp
from scipy.spatial.distance import cdist

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.parameters import Real
from kernelbandits.tables.names import format_names

# These three are relative to the range of a constraint's left side over the bounds.
_TOLERANCE = 1e-13
_INTERIOR_MARGIN = 1e-12  # keeps a projected point feasible after rounding errors
_STRICT_MARGIN = 1e-7
_SOLVER_SCALE = 1e4  # of the rows, so that the solver's absolute tolerance is below the margin
_SOLVER_TIMEOUT_SECONDS = 10.0
_LEVEL_SAMPLE_COUNT = 512
_VERTEX_COUNT = 12  # more estimate the center better, at one integer program each


class Polytope:
    """Projects points onto the feasible set, respecting each parameter's bounds and step.

    It works on positions: values mapped linearly to [0, 1], also for a logarithmic parameter.
    """

    def __init__(
        self,
        parameters: Mapping[Any, Real],
        constraints: Sequence[LinearConstraint],
        fixed: Mapping[Any, float],
    ) -> None:
        """`parameters` are those that the constraints use. `fixed` holds some of them constant."""
        self._parameters = list(parameters.values())
        self._low, high = np.transpose(
            [
                [fixed[name]] * 2 if name in fixed else [p.low, p.decode(np.ones(1))]
                for name, p in parameters.items()
            ]
        ).astype(float)
        self._span = high - self._low
        steps = np.array([p.step or 0.0 for p in self._parameters])
        self._steps = np.divide(steps, self._span, out=np.zeros(len(steps)), where=self._span > 0)
        self._is_stepped = self._steps > 0
        self._is_discrete = np.array([p.size < np.inf for p in self._parameters]) & (self._span > 0)

        matrix = np.array([[c.coefficients.get(n, 0.0) for n in parameters] for c in constraints])
        scales = np.abs(matrix) @ (self._span + 0.01 * np.abs(self._low)) + 1e-300
        bounds = np.array([(c.low, c.high) for c in constraints]).T
        margins = _STRICT_MARGIN * np.array([c.is_strict for c in constraints])
        self._matrix = matrix * self._span / scales[:, None]
        self._lower, self._upper = (bounds - matrix @ self._low) / scales + [margins, -margins]

        rng, all_rows = np.random.default_rng(0), np.ones(len(constraints), bool)
        directions = rng.normal(size=(_VERTEX_COUNT // 2, len(steps)))
        vertices = [self._solve_program(d, all_rows) for d in [*directions, *-directions]]
        if vertices[0] is None:
            raise _describe_conflict(compress(constraints, self._find_conflict()), fixed)
        positions = np.array(vertices)
        if (self._is_discrete & ~self._is_stepped).any():  # the solver relaxed uneven levels
            samples = rng.random((_LEVEL_SAMPLE_COUNT, len(steps))) * (self._span > 0)
            positions = np.vstack([positions, self._project(samples, self._span > 0), samples])
        positions = self._round_to_steps(positions)
        self._vertices = positions[self._compute_violations(positions) == 0]
        if not len(self._vertices):
            raise _describe_conflict(constraints, fixed)

    def snap(self, coordinates: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        """Feasible points near `coordinates`.

        With `rng`, infeasible points are moved to a random depth inside, and not onto the boundary.
        """
        original = self._to_positions(coordinates)
        positions = self._project(original, self._span > 0)
        if rng is not None:
            is_moved = self._compute_violations(original) > 0
            depths = is_moved * (1 - rng.random(len(positions)) ** (1 / len(self._steps)))
            positions += depths[:, None] * (self._vertices.mean(axis=0) - positions)
        if self._is_discrete.any():
            positions = self._round_to_steps(positions)
        if (is_infeasible := self._compute_violations(positions) > 0).any():
            nearest = cdist(positions[is_infeasible], self._vertices).argmin(axis=1)
            positions[is_infeasible] = self._vertices[nearest]
        return self._to_coordinates(positions)

    def _to_coordinates(self, positions: FloatArray) -> FloatArray:
        values = (self._low + positions * self._span).T
        return np.column_stack(
            [p.snap(p.to_unit(v)) for p, v in zip(self._parameters, values, strict=True)]
        )

    def contains(self, coordinates: FloatArray) -> BoolArray:
        return self._compute_violations(self._to_positions(coordinates)) == 0

    def _to_positions(self, coordinates: FloatArray) -> FloatArray:
        pairs = zip(self._parameters, coordinates.T, strict=True)
        values = np.column_stack([parameter.from_unit(column) for parameter, column in pairs])
        return np.clip((values - self._low) / np.where(self._span > 0, self._span, np.inf), 0, 1)

    def _compute_violations(self, positions: FloatArray) -> FloatArray:
        totals = positions @ self._matrix.T
        excess = np.maximum(self._lower - totals, totals - self._upper)
        return np.where(excess > _TOLERANCE, excess, 0).sum(axis=-1)

    def _project(self, positions: FloatArray, is_movable: BoolArray) -> FloatArray:
        """Take minimum-norm steps onto the violated constraints, freezing clipped variables."""
        positions, row_count = positions.copy(), len(self._matrix)
        is_free = np.tile(is_movable, (len(positions), 1))
        is_active = np.zeros((len(positions), row_count), bool)
        margins = np.minimum(_INTERIOR_MARGIN, (self._upper - self._lower) / 2)
        for _ in range(len(self._steps) + row_count + 2):
            indices = np.flatnonzero(
                (self._compute_violations(positions) > 0) & is_free.any(axis=1)
            )
            if not len(indices):
                break
            totals = positions[indices] @ self._matrix.T
            residuals = np.clip(totals, self._lower + margins, self._upper - margins) - totals
            is_active[indices] |= residuals != 0
            rows = self._matrix * is_active[indices, :, None] * is_free[indices, None]
            gram = rows @ rows.mT + 1e-14 * np.eye(row_count)
            moved = positions[indices] + np.vecmat(
                np.linalg.solve(gram, residuals[..., None])[..., 0], rows
            )
            positions[indices] = np.clip(moved, 0, 1)
            is_free[indices] &= moved == positions[indices]
        return positions

    def _round_to_steps(self, positions: FloatArray) -> FloatArray:
        """Round, then repair violations with the continuous variables and with single steps."""
        rounded = self._to_positions(self._to_coordinates(positions))
        positions = np.where(self._is_discrete, rounded, positions)
        step_vectors = np.diag(self._steps)[self._is_stepped]
        moves = np.vstack([step_vectors, -step_vectors])
        for _ in range(len(step_vectors) + 2):
            positions = self._project(positions, ~self._is_discrete & (self._span > 0))
            is_infeasible = self._compute_violations(positions) > 0
            if not (len(moves) and is_infeasible.any()):
                break
            neighbors = positions[is_infeasible, None] + moves
            is_within_bounds = (np.abs(neighbors - 0.5) < 0.5 + 1e-9).all(axis=2)
            violations = np.where(is_within_bounds, self._compute_violations(neighbors), np.inf)
            positions[is_infeasible] += moves[violations.argmin(axis=1)]
        return positions

    def _solve_program(self, direction: FloatArray, is_used: BoolArray) -> FloatArray | None:
        """A position that is extreme in `direction` under the used rows, or None if none exists."""
        units = np.where(self._is_stepped, self._steps, 1)
        rows = self._matrix * units, self._lower, self._upper
        solution = milp(
            direction * units,
            integrality=self._is_stepped,
            bounds=(0, np.round(1 / units)),
            constraints=tuple(_SOLVER_SCALE * part[is_used] for part in rows),
            options={"time_limit": _SOLVER_TIMEOUT_SECONDS, "mip_rel_gap": 0.2},
        )
        if solution.x is None and solution.status != 2:  # 2 is a proof of infeasibility
            raise ValueError(f"the constraints could not be solved: {solution.message}")
        if solution.x is None:
            return None
        return np.where(self._is_stepped, np.round(solution.x), solution.x) * units

    def _find_conflict(self) -> BoolArray:
        """A minimal set of rows that is infeasible."""
        is_used = np.ones(len(self._matrix), bool)
        for index in range(len(is_used)):
            is_used[index] = False
            is_used[index] = self._solve_program(0 * self._steps, is_used) is not None
        return is_used


def _describe_conflict(
    constraints: Iterable[LinearConstraint], fixed: Mapping[Any, float]
) -> ValueError:
    conflict = list(constraints)
    texts = format_names([*dict.fromkeys(constraint.text for constraint in conflict)])
    names = {name for constraint in conflict for name in constraint.coefficients}
    values = ", ".join(f"{name} = {value:g}" for name, value in fixed.items() if name in names)
    suffix = f" with fixed {values}" if values else ""
    return ValueError(f"no point within the bounds and steps satisfies {texts}{suffix}")
