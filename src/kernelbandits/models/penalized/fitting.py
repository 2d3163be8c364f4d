"""Fits equation (7), with optional groups and pairs of columns, to encoded values."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, Matrix
from kernelbandits.models.penalized.basis import Component
from kernelbandits.models.penalized.column_block import ColumnBlock
from kernelbandits.models.penalized.design import Grid, build_column_blocks
from kernelbandits.models.penalized.given_grid import take_dense_columns
from kernelbandits.models.penalized.group_block import GroupBlock
from kernelbandits.models.penalized.model import AdditiveModel
from kernelbandits.models.penalized.multivariate_block import ColumnFeatures
from kernelbandits.models.penalized.pair_block import PairBlock
from kernelbandits.models.penalized.pair_screening import Pair, screen_pairs
from kernelbandits.models.penalized.penalties import select_penalties
from kernelbandits.models.penalized.solver import Solver
from kernelbandits.storage import storable

DEFAULT_TOLERANCE = 1e-3
_MAX_SCREENINGS = 3  # each is followed by a refit, whose smaller residual reveals weaker pairs


@storable("penalized-fit", version=1)
class Fit(NamedTuple):
    """A model, its penalties, and the solver's final state."""

    model: AdditiveModel
    rho: float
    lam: float
    violation: float
    sweep_count: int


def fit_doubly_penalized(
    values: Matrix,
    y: FloatArray,
    grid: Grid,
    rho: float | None,
    lam: float | None,
    *,
    intercept: bool = True,
    tol: float = DEFAULT_TOLERANCE,
    groups: Sequence[Sequence[int]] = (),
    pairs: Sequence[Pair] | Literal["auto"] = (),
) -> Fit:
    """Solve equation (7), selecting whichever penalty is None.

    With `intercept`, every term is centered on the rows and the intercept is not penalized.
    """
    mean = float(y.mean()) if intercept else 0.0
    unit = float(np.abs(y - mean).max()) or 1.0  # (7) scales with y, and squares of y may overflow
    get_features = cache(partial(ColumnFeatures, values, grid))
    ungrouped = np.setdiff1d(np.arange(values.shape[1]), [j for group in groups for j in group])

    def fit_with_pairs(pairs: Sequence[Pair]) -> tuple[Fit, FloatArray]:
        blocks = [
            *build_column_blocks(values, grid, intercept, ungrouped),
            *(GroupBlock([get_features(j, intercept) for j in g], intercept) for g in groups),
            *(PairBlock(get_features(j, True), get_features(k, True), intercept) for j, k in pairs),
        ]
        solver = Solver(blocks, (y - mean) / unit, tol)
        penalties = select_penalties(solver, rho and rho / unit, lam and lam / unit)
        solver.solve(*penalties)
        fit = Fit(
            _extract_model(solver, values, grid, mean, unit),
            unit * penalties[0] if rho is None else rho,
            unit * penalties[1] if lam is None else lam,
            unit * solver.violation,
            solver.sweep_count,
        )
        return fit, solver.residual

    if pairs != "auto":
        return fit_with_pairs(pairs)[0]
    found_pairs: list[Pair] = []
    fit, residual = fit_with_pairs(found_pairs)
    for _ in range(_MAX_SCREENINGS):
        if not (new_pairs := screen_pairs(values, residual, grid, fit.model.columns, found_pairs)):
            break
        found_pairs += new_pairs
        fit, residual = fit_with_pairs(found_pairs)
    return fit


def _extract_model(
    solver: Solver, values: Matrix, grid: Grid, intercept: float, unit: float
) -> AdditiveModel:
    components, latent_components, interactions = [], [], []
    for block in solver.list_working_blocks():
        match block:
            case ColumnBlock():
                components += block.list_components(unit)
            case GroupBlock():
                latent_components += block.list_components(unit)
            case PairBlock() if block.coefficients.any():
                interactions.append(block.build_interaction(grid, unit))
    components += _merge_components(latent_components, values, grid)
    components.sort(key=lambda component: -component.norm)
    interactions.sort(key=lambda interaction: -interaction.norm)
    curves, norms = grid.build_curves(components), np.array([c.norm for c in components])
    return AdditiveModel(intercept, curves, norms, grid.kernel, tuple(interactions))


def _merge_components(components: list[Component], values: Matrix, grid: Grid) -> list[Component]:
    """Sum each column's functions from all its groups, and compute the norms of the sums."""
    sums: dict[int, Component] = {}
    for column, coefficients, offset, norm in components:
        if previous := sums.get(column):
            coefficients, offset = coefficients + previous.coefficients, offset + previous.offset
        sums[column] = Component(column, coefficients, offset, norm)
    merged = []
    for column, component in sums.items():
        cells = take_dense_columns(values, [column])
        if norm := np.sqrt(np.mean(grid.build_curves([component]).evaluate_functions(cells) ** 2)):
            merged.append(component._replace(norm=norm))
    return merged
