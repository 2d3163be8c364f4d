"""Functions of single columns. A gradient is a histogram, and a function a lookup table."""

from functools import cached_property

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.penalized.basis import Basis, Component
from kernelbandits.models.penalized.block import INITIAL_RANK, Block
from kernelbandits.models.penalized.block_update import minimize_term
from kernelbandits.models.penalized.codes import Codes, add_to_histogram, subtract_curve

MAX_BLOCK_COLUMNS = 64  # more amortize Python's overhead, but all get the rank that one requires
_IGNORED_GRADIENT_FRACTION = 0.005  # of rho^2: a squared gradient with this bound is not computed


class ColumnBlock(Block):
    """One term for each of `columns`, which share `basis`."""

    def __init__(self, columns: IntArray, codes: Codes, basis: Basis, is_centered: bool) -> None:
        super().__init__(len(columns), basis.eigenvalues / len(basis.table))
        self.columns, self.codes, self.basis, self.is_centered = columns, codes, basis, is_centered

    def sweep_terms(self, rho: float, lam: float, residual: FloatArray) -> float:
        return _sweep_columns(*self._sweep_arguments, rho, lam, self.coefficients, residual)

    def list_components(self, unit: float) -> list[Component]:
        """The nonzero functions, multiplied by `unit`."""
        norms = self.compute_norms(self.coefficients)[1]
        terms = zip(self.working_set, self._unrotate_coefficients(), norms, strict=True)
        return [
            Component(self.columns[j], unit * theta, unit * theta @ self._means[j], unit * norm)
            for j, theta, norm in terms
            if norm > 0
        ]

    @cached_property
    def _sweep_arguments(self) -> tuple[np.ndarray, int, FloatArray, FloatArray]:
        centered = self.basis.table[:, : self.rank].T - self._means[self.working_set, :, None]
        tables = self._rotations[self.working_set].transpose(0, 2, 1) @ centered
        codes = self.codes.take_columns(self.working_set)
        return codes, self.basis.fraction_bits, np.ascontiguousarray(tables), self.variances

    def _invalidate_cache(self) -> None:
        vars(self).pop("_sweep_arguments", None)

    def _compute_gradients(self, residual: FloatArray, rho: float, error: float) -> FloatArray:
        histograms = (2 / len(residual)) * self.codes.compute_histograms(residual, self.basis)
        # The basis needs no centering here, since the residual of a centered fit sums to zero.
        return histograms @ self.basis.table[:, : self._bound_rank(histograms, rho, error)]

    def _bound_rank(self, histograms: FloatArray, rho: float, error: float) -> int:
        """An upper bound on the required rank, from g_i^2 <= eigenvalue_i |histogram|^2."""
        bounds = self.basis.eigenvalues * np.einsum("cn,cn->c", histograms, histograms).max()
        max_squared_norm = np.sum(self.coefficients**2, axis=1).max(initial=0)
        squared_steps = bounds * self._mean_squares * max_squared_norm
        is_relevant = bounds > _IGNORED_GRADIENT_FRACTION * rho**2
        is_relevant |= squared_steps > (rho * error / 10) ** 2
        return int(np.flatnonzero(is_relevant).max(initial=max(self.rank, INITIAL_RANK) - 1)) + 1

    def compute_moments(self, rank: int, row_count: int) -> tuple[FloatArray, FloatArray]:
        table = np.ascontiguousarray(self.basis.table[:, :rank])
        frequencies = self.codes.compute_histograms(np.ones(row_count), self.basis) / row_count
        means = frequencies @ table * self.is_centered
        grams = _compute_weighted_grams(table, frequencies) - means[:, :, None] * means[:, None]
        if self.basis.fraction_bits:  # an interpolated square is below the interpolant of squares
            variances = self.codes.sum_interpolation_variances(self.basis)[:, :-1] / row_count
            grams -= _compute_weighted_grams(np.diff(table, axis=0), variances)
        return means, grams


def _compute_weighted_grams(table: FloatArray, weights: FloatArray) -> FloatArray:
    """table' diag(w) table, for each row w of `weights`."""
    node_count, rank = table.shape
    if rank >= len(weights):  # the order with the smaller temporary array is the faster
        return (weights[:, None] * table.T) @ table
    products = (table[:, :, None] * table[:, None]).reshape(node_count, -1)
    return (weights @ products).reshape(-1, rank, rank)


@jit_entry_point(fastmath={"reassoc", "contract"})
def _sweep_columns(
    codes: np.ndarray,
    fraction_bits: int,
    tables: FloatArray,
    d: FloatArray,
    rho: float,
    lam: float,
    coefficients: FloatArray,
    residual: FloatArray,
) -> float:
    """One pass of block coordinate descent, at a cost of O(rows + nodes * rank) per column."""
    column_count, rank, node_count = tables.shape
    node_values, g, new_theta = np.empty(node_count), np.empty(rank), np.empty(rank)
    max_squared_step = 0.0
    for column in range(column_count):
        table, theta = tables[column], coefficients[column]
        node_values.fill(0.0)
        add_to_histogram(codes[column], fraction_bits, residual, node_values)
        for i in range(rank):
            total = 0.0
            if d[column, i] > 0.0:  # mostly false for a column with few distinct values
                for node in range(node_count):
                    total += table[i, node] * node_values[node]
            g[i] = 2 * (total / len(residual) + d[column, i] * theta[i])

        minimize_term(g, d[column], rho, lam, new_theta)

        squared_step = 0.0
        node_values.fill(0.0)
        for i in range(rank):
            change = new_theta[i] - theta[i]
            if change != 0.0:
                squared_step += d[column, i] * change * change
                theta[i] = new_theta[i]
                for node in range(node_count):
                    node_values[node] += change * table[i, node]
        if squared_step > 0.0:
            subtract_curve(codes[column], fraction_bits, node_values, residual)
            max_squared_step = max(max_squared_step, squared_step)
    return np.sqrt(max_squared_step)
