"""Terms of equation (7) that share a basis: their working set, and the truncation of the basis."""

from abc import ABC, abstractmethod

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.penalized.block_update import compute_entry_norms

INITIAL_RANK = 8  # a larger one costs time on every term, and a smaller one more rank increases
# Bounds on the squared gradient beyond the rank, as fractions of rho^2. Lower is more exact.
_INACTIVE_TAIL_FRACTION, _WORKING_TAIL_FRACTION = 0.7, 0.02
MIN_VARIANCE = 1e-13  # a smaller mean square is rounding error, since k(x, x) = 1


class Block(ABC):
    """Holds the coefficients of the terms in the working set, in each term's rotated basis.

    Only the first `rank` basis functions are used. `compute_kkt_violations` also evaluates the
    gradient beyond them, and increases the rank when the truncation affects the fit.

    Args:
        term_count: The number of terms.
        mean_squares: The approximate mean square of each basis function.
    """

    penalty_weight = 1.0  # multiplies both rho and lam

    def __init__(self, term_count: int, mean_squares: FloatArray) -> None:
        self.term_count, self.rank = term_count, 0
        self.working_set = np.zeros(0, np.int64)
        self.coefficients = np.zeros((0, 0))  # (working set, rank)
        self._mean_squares = mean_squares
        self._rotations = np.zeros((term_count, 0, 0))
        self._variances = self._means = np.zeros((term_count, 0))

    @property
    def variances(self) -> FloatArray:
        """The (working set, rank) diagonals of the Gram matrices in the rotated bases."""
        return self._variances[self.working_set]

    @abstractmethod
    def sweep_terms(self, rho: float, lam: float, residual: FloatArray) -> float:
        """Minimize over each working term in place. Return the largest step's empirical norm."""

    @abstractmethod
    def _compute_gradients(self, residual: FloatArray, rho: float, error: float) -> FloatArray:
        """2 Phi' r / n of each term, for all basis functions that can affect the fit."""

    @abstractmethod
    def compute_moments(self, rank: int, row_count: int) -> tuple[FloatArray, FloatArray]:
        """The (terms, rank) means that centering subtracts, and the Gram matrices after it."""

    def _invalidate_cache(self) -> None:  # noqa: B027
        """Called when the working set or the rotations have changed."""

    def compute_kkt_violations(
        self, residual: FloatArray, rho: float, lam: float, error: float
    ) -> FloatArray:
        """The distance of each term outside the working set from its optimum, as an empirical norm.

        The rank is first increased until the truncation changes no term by more than `error`.
        """
        rho, lam = self.penalty_weight * rho, self.penalty_weight * lam
        gradients = self._compute_gradients(residual, rho, error)
        tails = _compute_tail_sums(gradients**2)
        # The initial residual contains all the signal, and would overestimate the rank.
        rank = self._find_required_rank(gradients, tails, rho, error) if self.rank else INITIAL_RANK
        if rank > self.rank:
            self._diagonalize_grams(min(rank + rank // 4, gradients.shape[1]), len(residual))

        rotated = (gradients[:, None, : self.rank] @ self._rotations)[:, 0]
        # The truncated part of the gradient is deducted from rho, so that no violation is missed.
        remaining_rho = np.sqrt(np.maximum(rho**2 - tails[:, self.rank], 0.0))
        violations = compute_entry_norms(rotated, self._variances, remaining_rho, lam)
        violations[self.working_set] = 0.0
        return violations

    def _find_required_rank(
        self, gradients: FloatArray, tails: FloatArray, rho: float, error: float
    ) -> int:
        """The least rank beyond which the gradient is small against `rho` and `error`."""
        is_sufficient = (tails <= _INACTIVE_TAIL_FRACTION * rho**2).all(axis=0)
        if len(working := self.working_set):
            is_sufficient &= (tails[working] <= _WORKING_TAIL_FRACTION * rho**2).all(axis=0)
            # At the optimum a small coefficient is about g_i |theta| / rho.
            mean_squares = self._mean_squares[: gradients.shape[1]]
            squared_steps = _compute_tail_sums(gradients[working] ** 2 * mean_squares)
            squared_steps *= np.sum(self.coefficients**2, axis=1, keepdims=True)
            is_sufficient &= (squared_steps <= (rho * error) ** 2).all(axis=0)
        return int(is_sufficient.argmax())

    def _diagonalize_grams(self, rank: int, row_count: int) -> None:
        """Set the rank, and rotate each term's basis so that its Gram matrix is diagonal."""
        coefficients = self._unrotate_coefficients()
        self._means, grams = self.compute_moments(rank, row_count)
        variances, rotations = np.linalg.eigh(grams)
        is_nonzero = variances > MIN_VARIANCE
        self._variances, self._rotations = variances * is_nonzero, rotations * is_nonzero[:, None]
        rotations = self._rotations[self.working_set, : self.rank]
        self.coefficients, self.rank = (coefficients[:, None] @ rotations)[:, 0], rank
        self._invalidate_cache()

    def _unrotate_coefficients(self) -> FloatArray:
        return (self._rotations[self.working_set] @ self.coefficients[:, :, None])[:, :, 0]

    def add_to_working_set(self, terms: IntArray) -> None:
        self.working_set = np.append(self.working_set, terms)
        self.coefficients = np.concatenate([self.coefficients, np.zeros((len(terms), self.rank))])
        self._invalidate_cache()

    def remove_zero_terms(self) -> None:
        is_nonzero = self.coefficients.any(axis=1)
        if not is_nonzero.all():
            self.working_set = self.working_set[is_nonzero]
            self.coefficients = self.coefficients[is_nonzero]
            self._invalidate_cache()

    def compute_norms(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The RKHS norms and the empirical norms of the working terms at `coefficients`."""
        squares = coefficients**2
        return np.sqrt(squares.sum(axis=1)), np.sqrt((squares * self.variances).sum(axis=1))


def _compute_tail_sums(squares: FloatArray) -> FloatArray:
    """Entry [j, r] is the sum of `squares[j, r:]`, for r up to and including the width."""
    tails = np.zeros((len(squares), squares.shape[1] + 1))
    np.cumsum(squares[:, ::-1], axis=1, out=tails[:, -2::-1])
    return tails
