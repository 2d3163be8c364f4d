"""Terms of equation (7) that depend on several columns: what groups and pairs share."""

from abc import abstractmethod

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.models.penalized.basis import Component
from kernelbandits.models.penalized.block import MIN_VARIANCE, Block
from kernelbandits.models.penalized.block_update import minimize_term
from kernelbandits.models.penalized.codes import DenseCodes
from kernelbandits.models.penalized.design import Grid
from kernelbandits.models.penalized.given_grid import take_dense_columns

MAX_TERM_RANK = 1024  # more approximate rough functions better, at a cubic cost
_MAX_COMPRESSED_NODES = 64  # a column on so few nodes gets one feature per node, at an SVD's cost
_CHUNK_ROWS = 2048


class ColumnFeatures:
    """One column's codes, and features that are orthonormal in its RKHS.

    A feature's values at the nodes are a column of `table`, minus its entry of `means`.
    """

    def __init__(self, values: Matrix, grid: Grid, column: int, is_centered: bool) -> None:
        self.column, self.basis = column, grid.bases[column]
        codes = grid.encode_columns(take_dense_columns(values, [column]), np.array([column]))
        self.codes = DenseCodes(codes.astype(np.uint16, copy=False))
        row_count = codes.shape[1]
        frequencies = self.codes.compute_histograms(np.ones(row_count), self.basis)[0] / row_count
        self.table, self._loadings = self.basis.table, None
        if len(nodes := np.flatnonzero(frequencies)) <= _MAX_COMPRESSED_NODES:
            centered = self.table[nodes] - frequencies @ self.table * is_centered
            weighted = np.sqrt(frequencies[nodes, None]) * centered
            self._loadings = np.linalg.svd(weighted, full_matrices=False).Vh.T
            self.table = self.table @ self._loadings
        self.means = frequencies @ self.table * is_centered
        self.mean_squares = frequencies @ (self.table - self.means) ** 2

    def evaluate_features(self, rows: slice, features: IntArray) -> FloatArray:
        """The (features, rows) values."""
        table = self.table.T[features] - self.means[features, None]
        denominator = 1 << self.basis.fraction_bits
        nodes, numerators = np.divmod(self.codes.codes[0, rows], denominator)
        values = table.take(nodes, axis=1)
        if denominator > 1:
            values += np.diff(table).take(nodes, axis=1) * (numerators / denominator)
        return values

    def build_component(self, coefficients: FloatArray) -> Component:
        """The function with `coefficients` on the leading features. Its norm is not computed."""
        count = len(coefficients)
        offset = float(self.means[:count] @ coefficients)
        if self._loadings is not None:
            coefficients = self._loadings[:, :count] @ coefficients
        return Component(self.column, coefficients, offset, np.nan)


class MultivariateBlock(Block):
    """A single term. Its basis is the candidate features with the largest `mean_squares`."""

    def __init__(self, mean_squares: FloatArray, is_centered: bool) -> None:
        rank = np.clip(np.count_nonzero(mean_squares > MIN_VARIANCE), 1, MAX_TERM_RANK)
        self.features = np.argsort(-mean_squares, kind="stable")[:rank]
        super().__init__(1, mean_squares[self.features])
        self.is_centered = is_centered

    @abstractmethod
    def _evaluate_features(self, rows: slice, rank: int) -> FloatArray:
        """The (rank, rows) transpose of the design matrix Phi."""

    @abstractmethod
    def _project_residual(self, residual: FloatArray, rank: int) -> FloatArray:
        """Phi' `residual`, without forming Phi."""

    @abstractmethod
    def _subtract_function(self, coefficients: FloatArray, residual: FloatArray) -> None:
        """Subtract Phi `coefficients` from `residual` in place, without forming Phi."""

    def sweep_terms(self, rho: float, lam: float, residual: FloatArray) -> float:
        theta, d, rotation = self.coefficients[0], self._variances[0], self._rotations[0]
        g = 2 * (self._project_residual(residual, self.rank) @ rotation / len(residual) + d * theta)
        previous_theta = theta.copy()
        minimize_term(g, d, self.penalty_weight * rho, self.penalty_weight * lam, theta)
        if (change := theta - previous_theta).any():
            unrotated = rotation @ change
            self._subtract_function(unrotated, residual)
            residual += self._means[0] @ unrotated
        return float(np.sqrt(d @ change**2))

    def _compute_gradients(self, residual: FloatArray, rho: float, error: float) -> FloatArray:
        return (2 / len(residual)) * self._project_residual(residual, len(self.features))[None]

    def compute_moments(self, rank: int, row_count: int) -> tuple[FloatArray, FloatArray]:
        sums, gram = np.zeros(rank), np.zeros((rank, rank))
        for start in range(0, row_count, _CHUNK_ROWS):
            design = self._evaluate_features(slice(start, start + _CHUNK_ROWS), rank)
            sums += design.sum(axis=1)
            gram += design @ design.T
        means = sums / row_count * self.is_centered
        return means[None], (gram / row_count - np.outer(means, means))[None]
