"""The interaction of two columns, in the tensor product of their centered RKHSs.

Centering makes the term identifiable: it averages to zero over either column's marginal
distribution, so it contains no function of one column alone.
"""

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.penalized.codes import split_code
from kernelbandits.models.penalized.design import Grid
from kernelbandits.models.penalized.model import Interaction
from kernelbandits.models.penalized.multivariate_block import ColumnFeatures, MultivariateBlock

_MIN_RELATIVE_FACTOR_NORM = 1e-5  # smaller factors cost time in `predict`, and change it little


class PairBlock(MultivariateBlock):
    """The candidate features are the products of a feature of `first` and one of `second`."""

    def __init__(self, first: ColumnFeatures, second: ColumnFeatures, is_centered: bool) -> None:
        super().__init__(np.outer(first.mean_squares, second.mean_squares).ravel(), is_centered)
        self.first, self.second = first, second
        self._indices = np.array(np.divmod(self.features, len(second.means)))  # (2, features)
        self._codes = (
            first.codes.codes[0],
            first.basis.fraction_bits,
            second.codes.codes[0],
            second.basis.fraction_bits,
        )

    def build_interaction(self, grid: Grid, unit: float) -> Interaction:
        """The term, multiplied by `unit`, as a sum of products of functions of one column."""
        coefficients = self._unrotate_coefficients()[0]
        left, weights, right = np.linalg.svd(self._scatter_coefficients(coefficients), False)
        left *= weights
        first_table, second_table = self._get_tables(self.rank)
        norms = np.linalg.norm(first_table @ left, axis=0)
        norms *= np.linalg.norm(second_table @ right.T, axis=0)
        factors = np.flatnonzero(norms >= _MIN_RELATIVE_FACTOR_NORM * norms.max())
        return Interaction(
            grid.build_curves([self.first.build_component(unit * left[:, i]) for i in factors]),
            grid.build_curves([self.second.build_component(right[i]) for i in factors]),
            unit * float(self._means[0] @ coefficients),
            unit * self.compute_norms(self.coefficients)[1].item(),
        )

    def _get_tables(self, rank: int) -> tuple[FloatArray, FloatArray]:
        """Both columns' centered features, as far as the first `rank` products use them."""
        first_count, second_count = self._indices[:, :rank].max(axis=1) + 1
        return (
            self.first.table[:, :first_count] - self.first.means[:first_count],
            self.second.table[:, :second_count] - self.second.means[:second_count],
        )

    def _scatter_coefficients(self, coefficients: FloatArray) -> FloatArray:
        indices: IntArray = self._indices[:, : len(coefficients)]
        matrix = np.zeros(indices.max(axis=1) + 1)
        matrix[*indices] = coefficients
        return matrix

    def _evaluate_features(self, rows: slice, rank: int) -> FloatArray:
        design = self.first.evaluate_features(rows, self._indices[0, :rank])
        design *= self.second.evaluate_features(rows, self._indices[1, :rank])
        return design

    def _project_residual(self, residual: FloatArray, rank: int) -> FloatArray:
        first_table, second_table = self._get_tables(rank)
        sums = np.zeros((len(first_table), second_table.shape[1]))
        _sum_features_by_node(*self._codes, second_table, residual, sums)
        return (first_table.T @ sums)[*self._indices[:, :rank]]

    def _subtract_function(self, coefficients: FloatArray, residual: FloatArray) -> None:
        first_table, second_table = self._get_tables(len(coefficients))
        first_factors = first_table @ self._scatter_coefficients(coefficients)
        _subtract_products(*self._codes, first_factors, second_table, residual)


@jit_entry_point(fastmath={"reassoc", "contract"})
def _sum_features_by_node(
    first_codes: np.ndarray,
    first_bits: int,
    second_codes: np.ndarray,
    second_bits: int,
    second_table: FloatArray,
    weights: FloatArray,
    sums: FloatArray,
) -> None:
    """Add each row's weighted features of the second column to its nodes of the first."""
    for row in range(len(weights)):
        u, s = split_code(first_codes[row], first_bits)
        v, t = split_code(second_codes[row], second_bits)
        if s == 0 and t == 0:
            for i in range(sums.shape[1]):
                sums[u, i] += weights[row] * second_table[v, i]
            continue
        next_u, next_v = np.uint32(u + (s > 0)), np.uint32(v + (t > 0))
        for i in range(sums.shape[1]):
            value = weights[row] * ((1 - t) * second_table[v, i] + t * second_table[next_v, i])
            sums[u, i] += (1 - s) * value
            sums[next_u, i] += s * value


@jit_entry_point(fastmath={"reassoc", "contract"})
def _subtract_products(
    first_codes: np.ndarray,
    first_bits: int,
    second_codes: np.ndarray,
    second_bits: int,
    first_table: FloatArray,
    second_table: FloatArray,
    residual: FloatArray,
) -> None:
    """Subtract from each row of `residual` the inner product of its rows of the two tables."""
    for row in range(len(residual)):
        u, s = split_code(first_codes[row], first_bits)
        v, t = split_code(second_codes[row], second_bits)
        next_u, next_v = np.uint32(u + (s > 0)), np.uint32(v + (t > 0))
        total = 0.0
        for i in range(first_table.shape[1]):
            first = (1 - s) * first_table[u, i] + s * first_table[next_u, i]
            total += first * ((1 - t) * second_table[v, i] + t * second_table[next_v, i])
        residual[row] -= total
