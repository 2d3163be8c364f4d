"""The doubly penalized estimator of the SPARKLE paper, equations (5) and (7):

    minimize  |y - sum_j f_j|_n^2  +  rho sum_j |f_j|_RKHS  +  lam sum_j |f_j|_n

The paper solves a cone program in n d variables. Here each f_j has a few coefficients (basis.py)
and is minimized exactly while the others are fixed (block_update.py). Sweeps run over a working
set, and the fit ends when every term satisfies its KKT condition (block.py).
"""

import warnings
from collections.abc import Sequence

import numpy as np

from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.penalized.block import Block
from kernelbandits.models.penalized.column_block import MAX_BLOCK_COLUMNS

_INITIAL_WORKING_SET_SIZE = 12  # it then at most doubles: fewer KKT checks against longer sweeps
_ANDERSON_DEPTH = 6  # sweeps per extrapolation: more extrapolate better but less often
_STEP_FRACTION = 0.04  # of the target error, which is the sum of many remaining steps
_MAX_SWEEPS = 20_000
_CELLS_PER_TASK = 2**20  # amortizes the dispatch to a thread

type _Iterate = list[FloatArray]  # the residual, then the coefficients of each working block


class Solver:
    """Solves equation (7) for one response. Each call is warm-started from the last solution.

    Args:
        blocks: The terms. If they are centered, `y` must be too.
        tol: The target error of the fitted values, in standard deviations of `y`.
    """

    def __init__(self, blocks: Sequence[Block], y: FloatArray, tol: float) -> None:
        self.blocks, self.residual = list(blocks), np.array(y, dtype=float)
        self.target_error = tol * max(self.residual.std(), 1e-6 * np.abs(y).max())
        self.violation = np.inf  # the largest step that any term would still take
        self.sweep_count = 0

    def list_working_blocks(self) -> list[Block]:
        return [block for block in self.blocks if len(block.working_set)]

    def solve(self, rho: float, lam: float) -> None:
        """Alternate sweeps and KKT checks until the conditions hold for all terms."""
        sweep_limit, max_step = self.sweep_count + _MAX_SWEEPS, _STEP_FRACTION * self.target_error
        step = self.run_sweeps(rho, lam, max_step)
        while (violation := self.expand_working_set(rho, lam)) > max_step or step > max_step:
            if self.sweep_count >= sweep_limit:
                from sklearn.exceptions import ConvergenceWarning  # a slow import

                message = f"equation (7) did not converge in {_MAX_SWEEPS} sweeps; raise rho or tol"
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
                break
            # The subproblem needs little accuracy while large violations remain outside it.
            step = self.run_sweeps(rho, lam, max(max_step, violation / 100))
        self.violation = max(step, violation)

    def expand_working_set(self, rho: float, lam: float) -> float:
        """Add the terms with the largest KKT violations, and return the largest violation."""
        previous_ranks = [block.rank for block in self.blocks]

        def check_blocks(start: int, stop: int) -> list[FloatArray]:
            arguments = self.residual, rho, lam, self.target_error
            return [block.compute_kkt_violations(*arguments) for block in self.blocks[start:stop]]

        cells_per_block = MAX_BLOCK_COLUMNS * (len(self.residual) + 4096)
        tasks = map_blocks(check_blocks, len(self.blocks), _CELLS_PER_TASK // cells_per_block or 1)
        violations = [block_violations for task in tasks for block_violations in task]
        has_new_functions = any(
            rank == 0 or (block.rank > rank and block.coefficients.any())
            for block, rank in zip(self.blocks, previous_ranks, strict=True)
        )

        descending = np.sort(np.concatenate(violations))[::-1]
        working_count = sum(len(block.working_set) for block in self.blocks)
        remaining_capacity = max(_INITIAL_WORKING_SET_SIZE, working_count)
        threshold = descending[:remaining_capacity][-1]
        for block, block_violations in zip(self.blocks, violations, strict=True):
            is_entering = (block_violations >= threshold) & (block_violations > 0)
            if len(terms := np.flatnonzero(is_entering)[:remaining_capacity]):
                block.add_to_working_set(terms)
                remaining_capacity -= len(terms)
        # A rank increase requires another sweep, even without a violation.
        return max(float(descending[0]), self.target_error * has_new_functions)

    def run_sweeps(self, rho: float, lam: float, max_step: float, max_sweeps: int = 1000) -> float:
        """Sweep the working set until no step exceeds `max_step`, and return the last step."""
        blocks = self.list_working_blocks()
        history: list[_Iterate] = []
        for _ in range(max_sweeps):
            steps = [block.sweep_terms(rho, lam, self.residual) for block in blocks]
            self.sweep_count += 1
            if (step := max(steps, default=0.0)) <= max_step:
                break
            history.append([self.residual.copy(), *(block.coefficients.copy() for block in blocks)])
            if len(history) == _ANDERSON_DEPTH:
                self._extrapolate_iterates(blocks, history, rho, lam)
                history = []
        return step

    def _extrapolate_iterates(
        self, blocks: list[Block], history: list[_Iterate], rho: float, lam: float
    ) -> None:
        """Anderson acceleration. The extrapolated point is accepted if its objective is lower."""
        residuals, *series = (np.array(arrays) for arrays in zip(*history, strict=True))
        scaled = [thetas * np.sqrt(b.variances) for b, thetas in zip(blocks, series, strict=True)]
        steps = np.diff(np.hstack([thetas.reshape(len(history), -1) for thetas in scaled]), axis=0)
        gram = steps @ steps.T
        regularized = gram / gram.trace() + 1e-12 * np.eye(len(gram))
        weights = np.linalg.solve(regularized, np.ones(len(gram)))
        weights = np.append(0.0, weights / weights.sum())
        point = [weights @ residuals, *(np.einsum("h,hcr->cr", weights, t) for t in series)]
        objective = _compute_objective(blocks, point, rho, lam)
        if objective < _compute_objective(blocks, history[-1], rho, lam):
            self.residual = point[0]
            for block, coefficients in zip(blocks, point[1:], strict=True):
                block.coefficients = coefficients


def _compute_objective(blocks: list[Block], point: _Iterate, rho: float, lam: float) -> float:
    residual, *all_coefficients = point
    objective = residual @ residual / len(residual)
    for block, coefficients in zip(blocks, all_coefficients, strict=True):
        rkhs_norms, empirical_norms = block.compute_norms(coefficients)
        objective += block.penalty_weight * (rho * rkhs_norms.sum() + lam * empirical_norms.sum())
    return float(objective)
