"""Selects rho and lam of equation (7) by an information criterion."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.penalized.block import Block
from kernelbandits.models.penalized.solver import Solver

# The search is local and inexact. Each limit trades its time against the criterion that it reaches.
_MAX_HALVINGS = 14
_STEP_FACTORS = [(1, 1.4), (1 / 3, 1), (1, 1.2)]  # on (rho, lam)
_MAX_STEPS = 8
_MAX_KKT_CHECKS = 12
_MAX_SWEEPS = 30
_REJECTION_MARGIN = 4.0  # a criterion this far above the best, and not falling, ends a trial
_LARGE_IMPROVEMENT = 0.1  # in log mean square error: after such a gain a KKT check is skipped
_NOISE_LEVEL_FACTOR = 3.0  # in noise gradients of one basis function: noise enters below this lam


def select_penalties(solver: Solver, rho: float | None, lam: float | None) -> tuple[float, float]:
    """Fill in whichever penalty is None, by minimizing `compute_criterion`.

    The search halves both penalties from the level at which the fit is empty down to the level at
    which pure noise would be selected. Coordinate descent on the two penalties follows.
    """
    is_free, given = np.array([rho is None, lam is None]), np.array([rho or 0.0, lam or 0.0])
    level, row_count = _compute_rmse(solver), len(solver.residual)
    if not is_free.any() or not level:
        return float(given[0]), float(given[1])

    search = _PenaltySearch(solver, np.where(is_free, level, given))
    for _ in range(_MAX_HALVINGS):
        noise_gradient = 2 * _compute_rmse(solver) / np.sqrt(row_count)
        # rho = lam w as in (16), with a lower bound that prevents the interpolation of noise.
        proposal = [max(level, 4 * noise_gradient) * row_count ** (-5 / 12), level]
        excess = search.evaluate_penalties(np.where(is_free, proposal, given))
        if excess == np.inf or (excess > 0 and level < _NOISE_LEVEL_FACTOR * noise_gradient):
            break
        level /= 2
    for factors in np.array(_STEP_FACTORS) ** is_free:
        if (factors != 1).any() and not search.search_direction(factors):
            search.search_direction(1 / factors)
    return float(search.best_penalties[0]), float(search.best_penalties[1])


class _PenaltySearch:
    def __init__(self, solver: Solver, initial_penalties: FloatArray) -> None:
        self.solver, self.best_penalties, self.best_score = solver, initial_penalties, np.inf

    def search_direction(self, factors: FloatArray) -> bool:
        """Multiply `best_penalties` by `factors` while the score falls. Return whether it fell."""
        initial_penalties = self.best_penalties
        for _ in range(_MAX_STEPS):
            if not self.evaluate_penalties(self.best_penalties * factors) < -1:
                break
        return self.best_penalties is not initial_penalties

    def evaluate_penalties(self, penalties: FloatArray) -> float:
        """The criterion of an approximate solution, minus the previous `best_score`."""
        solver, (rho, lam) = self.solver, penalties
        score = self._compute_score(rho, lam)
        has_improved = score < self.best_score - _LARGE_IMPROVEMENT * len(solver.residual) < np.inf
        has_increased = self.best_score < np.inf and (penalties >= self.best_penalties).all()
        for _ in range(0 if has_improved or has_increased else _MAX_KKT_CHECKS):
            if solver.expand_working_set(rho, lam) <= max(lam / 100, solver.target_error / 10):
                break
            previous_score, score = score, self._compute_score(rho, lam)
            # The largest violations enter first: if they do not lower the score, no later one does.
            if score >= max(previous_score, self.best_score + _REJECTION_MARGIN):
                break
        excess = score - self.best_score if score < np.inf else np.inf
        if excess < 0:
            self.best_penalties, self.best_score = penalties, score
        return excess

    def _compute_score(self, rho: float, lam: float) -> float:
        self.solver.run_sweeps(rho, lam, self.solver.target_error / 3, _MAX_SWEEPS)
        return compute_criterion(self.solver, rho, lam)


def compute_criterion(solver: Solver, rho: float, lam: float) -> float:
    """AICc, plus log d for each selected term, which accounts for its selection among d terms."""
    for block in solver.blocks:
        block.remove_zero_terms()
    row_count, blocks = len(solver.residual), solver.list_working_blocks()
    dof = 1 + sum(_compute_degrees_of_freedom(block, rho, lam) for block in blocks)
    if dof >= row_count - 1:
        return np.inf
    mean_square = _compute_rmse(solver) ** 2 + solver.target_error**2
    aicc = row_count * np.log(mean_square) + 2 * dof * row_count / (row_count - dof - 1)
    term_count = sum(block.term_count for block in solver.blocks)
    return aicc + sum(len(block.working_set) for block in blocks) * np.log(term_count)


def _compute_rmse(solver: Solver) -> float:
    return float(np.sqrt(np.mean(solver.residual**2)))


def _compute_degrees_of_freedom(block: Block, rho: float, lam: float) -> float:
    """Each term is a shrunken ridge smoother, whose leading direction counts in full."""
    d, rho, lam = block.variances, block.penalty_weight * rho, block.penalty_weight * lam
    rkhs_norms, empirical_norms = np.array(block.compute_norms(block.coefficients))[:, :, None]
    curvatures = d * (1 + lam / (2 * empirical_norms)) + rho / (2 * rkhs_norms)
    leverages = np.divide(d, curvatures, out=np.zeros_like(d), where=d > 0)
    return float(np.sum(leverages.sum(axis=1) + 1 - leverages.max(axis=1)))
