"""LP-GP-UCB (Lee et al. 2022), as in section 2.4.1 of "Consequences of Kernel Regularity"."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.gaussian_process.posterior import (
    Posterior,
    compute_greedy_information_gain,
)
from kernelbandits.optimize.grids import create_low_discrepancy_grid, list_lattice_indices
from kernelbandits.optimize.methods.polynomials import compute_reproducing_weights
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Shape

MAX_CELLS = 8192  # without a limit, a large L splits cells indefinitely without sampling


@storable("lp-gp-ucb-cell", version=1)
@dataclass
class Cell:
    corner: Annotated[FloatArray, Shape("dim")]
    side: float
    u0: float  # the bound inherited from its parent
    points: Annotated[FloatArray, Shape("row_count", "dim")]
    results: Annotated[FloatArray, Shape("row_count")]

    def contains(self, points: FloatArray) -> BoolArray:
        offsets = np.clip(points, 0, 1 - 1e-12) - self.corner
        return ((offsets >= 0) & (offsets < self.side)).all(axis=-1)


class CellBounds(NamedTuple):
    """A cell's bounds, at a point x drawn in it."""

    x: FloatArray
    width: float  # beta s(x)
    b: float  # the confidence width of the cell's mean
    V: float  # how much f can vary across the cell
    u1: float
    u2: float


@storable("lp-gp-ucb", version=1)
class LpGpUcb(Rule):
    """Select the cell of largest min(u0, u1, u2). Split it if its variation dominates the bound.

    u1 comes from the Gaussian process, and u2 from the sample mean of the cell.
    """

    WIDTH = 0.35
    OPTIONS = ("holder_order", "holder_constant")
    MAX_DIM = 12

    alpha: float
    L: float
    alpha1: float
    L1: float
    rho0: float
    posterior: Posterior
    cells: Annotated[list[Cell], Shape("cell_count")]
    upper_bounds: Annotated[FloatArray, Shape("cell_count")]  # as last evaluated; they stay valid
    evaluation_count: int

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.alpha, self.L = setting.get_holder_class()
        self.alpha1, self.L1 = setting.get_holder_class(at_most=1)
        self.rho0 = self._compute_switching_side()
        no_points = setting.grid[:0]
        self.posterior = setting.create_posterior(no_points)
        self.cells = [Cell(np.zeros(setting.dim), 1.0, math.inf, no_points, np.empty(0))]
        self.upper_bounds = np.array([math.inf])
        self.evaluation_count = 0

    def propose(self, pending: FloatArray) -> tuple[FloatArray, FloatArray]:
        posterior = self.posterior.condition_on_pending(pending)
        bounds_by_cell: dict[int, CellBounds] = {}
        while True:
            index = int(self.upper_bounds.argmax())
            cell = self.cells[index]
            if index not in bounds_by_cell:
                bounds = bounds_by_cell[index] = self._compute_bounds(cell, posterior)
                self.upper_bounds[index] = min(cell.u0, bounds.u1, bounds.u2)
                continue
            bounds = bounds_by_cell.pop(index)
            if not (children := self._refine_cell(cell, bounds)):
                return bounds.x, bounds.x
            self.cells[index], self.upper_bounds[index] = children[0], children[0].u0
            self.cells += children[1:]
            self.upper_bounds = np.append(self.upper_bounds, [child.u0 for child in children[1:]])

    def observe(self, point: FloatArray, y: float, proposal_metadata: FloatArray | None) -> None:
        self.posterior.add(point, y)
        # Rounding may have moved `point` out of the cell that proposed it.
        x = point if proposal_metadata is None else proposal_metadata
        ranked_cells = (self.cells[i] for i in np.argsort(-self.upper_bounds, kind="stable"))
        if cell := next((cell for cell in ranked_cells if cell.contains(x)), None):
            cell.points, cell.results = np.vstack([cell.points, x]), np.append(cell.results, y)

    def _compute_bounds(self, cell: Cell, posterior: Posterior) -> CellBounds:
        self.evaluation_count += 1
        x = cell.corner + cell.side * self.rng.random(self.setting.dim)
        mu, s = (value.item() for value in posterior.predict(x[None]))
        width, b = self.setting.compute_anytime_beta(posterior) * s, self._compute_mean_width(cell)
        V = self._bound_variation(cell.side, self.alpha1, self.L1)
        mean = cell.results.mean() if len(cell.results) else 0.0
        return CellBounds(x, width, b, V, u1=mu + width + V, u2=mean + b + V)

    def _refine_cell(self, cell: Cell, bounds: CellBounds) -> list[Cell]:
        """The cell's children under the first rule that applies, or none if it is to be sampled."""
        if len(self.cells) + 2**self.setting.dim > MAX_CELLS:
            return []
        if cell.side >= self.rho0 and bounds.width < bounds.V:
            return self._split_cell(cell, 2, min(cell.u0, bounds.u1))
        if cell.side >= self.rho0 and bounds.b <= bounds.V:
            return self._split_cell(cell, 2, min(cell.u0, bounds.u2))
        approximation_error = self._bound_variation(cell.side, self.alpha, self.L)
        if 1 / self.setting.n <= cell.side < self.rho0 and bounds.b <= approximation_error:
            return self._split_by_polynomial(cell, approximation_error)
        return []

    def _bound_variation(self, side: float, order: float, constant: float) -> float:
        return self.setting.c * constant * (math.sqrt(self.setting.dim) * side) ** order

    def _compute_mean_width(self, cell: Cell) -> float:
        if not len(cell.results):
            return math.inf
        setting = self.setting
        log_event_count = math.log((math.pi * self.evaluation_count) ** 2 / (2 * setting.delta))
        log_term = setting.dim * math.log(setting.n) + log_event_count
        return setting.c * setting.R * math.sqrt(2 * log_term / len(cell.results))

    def _split_cell(self, cell: Cell, per_axis: int, u0: float) -> list[Cell]:
        side, children = cell.side / per_axis, []
        for indices in list_lattice_indices(per_axis, self.setting.dim):
            child = Cell(cell.corner + side * indices, side, u0, cell.points, cell.results)
            is_inside = child.contains(cell.points)
            child.points, child.results = cell.points[is_inside], cell.results[is_inside]
            children.append(child)
        return children

    def _split_by_polynomial(self, cell: Cell, approximation_error: float) -> list[Cell]:
        """Children at the resolution of a local polynomial, or none if it is not identifiable."""
        setting, points = self.setting, (cell.points - cell.corner) / cell.side
        weights = compute_reproducing_weights(
            points, create_low_discrepancy_grid(64, setting.dim), self.alpha
        )
        if weights is None:
            return []
        noise = setting.c * setting.R * math.sqrt(2 * math.log(2 / setting.delta))
        bias = (1 + np.abs(weights).sum(axis=1)) * approximation_error
        error = (bias + noise * np.linalg.norm(weights, axis=1)).max()
        # Halve until the variation within a child is no more than that error.
        per_axis = 2
        while (
            self._bound_variation(cell.side / per_axis, self.alpha1, self.L1) > error
            and len(self.cells) + (2 * per_axis) ** setting.dim <= MAX_CELLS
        ):
            per_axis *= 2
        children = self._split_cell(cell, per_axis, cell.u0)
        centers = (list_lattice_indices(per_axis, setting.dim) + 0.5) / per_axis
        center_weights: Any = compute_reproducing_weights(points, centers, self.alpha)
        estimates = center_weights @ cell.results
        for child, estimate in zip(children, estimates, strict=True):
            child.u0 = estimate + 2 * error
        return children

    def _compute_switching_side(self) -> float:
        """rho0, the side below which local polynomials take over, from the information gain."""
        setting, alpha1 = self.setting, self.alpha1
        gain = compute_greedy_information_gain(setting.create_posterior(), setting.n)[-1]
        side = (gain / math.sqrt(self.L1 * setting.n * setting.dim**alpha1)) ** (1 / alpha1)
        return min(max(setting.c * side, 1 / setting.n), 1.0)
