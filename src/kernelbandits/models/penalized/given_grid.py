"""The encoding of unscaled numbers, for the paper's own problem.

A column gets a uniform grid if interpolating the kernel on it is accurate enough, and columns of
similar span then share a basis. Otherwise its distinct values are its nodes, which is exact.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import toeplitz

from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.kernels import Kernel
from kernelbandits.models.penalized.basis import Basis, Component, compute_eigenfunctions
from kernelbandits.models.penalized.expansions import Expansion, Expansions

_CODE_BITS = 16
_NODE_BITS = np.arange(7, 12)  # 128 to 2,048 intervals: the eigendecomposition is cubic in them
_MAX_EXACT_NODES = 512  # up to this many distinct values replace a grid that is at least as fine
_CELLS_PER_TASK = 2**17


class GivenGrid:
    """Encodes finite numbers, finely enough for fitted values within `tol` standard deviations."""

    def __init__(self, values: Matrix, kernel: Kernel, tol: float) -> None:
        self.kernel = kernel
        self.minima, maxima = compute_column_ranges(values)
        spans = np.maximum(maxima - self.minima, 1e-3 * kernel.lengthscale)
        self.spans = 2 ** (np.ceil(4 * np.log2(spans)) / 4)
        self.bases: dict[int, Basis] = {}
        self.nodes: dict[Basis, FloatArray] = {}  # a uniform grid starts at 0, not at the minimum
        for span in np.unique(self.spans):
            self._assign_bases(values, np.flatnonzero(self.spans == span), span, tol)

    def _assign_bases(self, values: Matrix, columns: IntArray, span: float, tol: float) -> None:
        steps, k = span / 2.0**_NODE_BITS, self.kernel.profile
        midpoint_variances = 1.5 - 2 * k(steps / 2) + k(steps) / 2
        node_bits = int(min(_NODE_BITS[midpoint_variances <= tol**2], default=_NODE_BITS[-1]))
        uniform_basis = None
        for column in columns:
            if 2**node_bits >= _MAX_EXACT_NODES:
                nodes = np.unique(take_dense_columns(values, [column]))
                if len(nodes) <= _MAX_EXACT_NODES:
                    self.bases[column] = basis = Basis(compute_eigenfunctions(self.kernel(nodes)))
                    self.nodes[basis] = nodes
                    continue
            if uniform_basis is None:
                nodes = np.linspace(0, span / (1 - 2.0**-_CODE_BITS), 2**node_bits + 1)
                table = compute_eigenfunctions(toeplitz(k(nodes)))
                uniform_basis = Basis(table, _CODE_BITS - node_bits)
                self.nodes[uniform_basis] = nodes
            self.bases[column] = uniform_basis

    def encode_columns(self, values: FloatArray, columns: IntArray) -> np.ndarray:
        """The (columns, n) codes of the (n, columns) values of `columns`."""
        codes = np.empty(values.shape[::-1], np.uint16)
        minima, scales = self.minima[columns], (2**_CODE_BITS - 1) / self.spans[columns]

        def encode_rows(start: int, stop: int) -> None:
            coordinates = values[start:stop] - minima
            coordinates *= scales
            coordinates += 0.5
            codes[:, start:stop] = coordinates.astype(np.uint16).T

        map_blocks(encode_rows, len(values), max(_CELLS_PER_TASK // len(columns), 64))
        for index, column in enumerate(columns):
            if not (basis := self.bases[column]).fraction_bits:
                codes[index] = np.searchsorted(self.nodes[basis], values[:, index])
        return codes

    def build_curves(self, components: list[Component]) -> Expansions:
        functions = []
        for column, theta, offset, _ in components:
            basis = self.bases[column]
            table, is_uniform = basis.table[:, : len(theta)], bool(basis.fraction_bits)
            nodes = self.nodes[basis] + is_uniform * self.minima[column]
            weights = table @ (theta / basis.eigenvalues[: len(theta)])
            functions.append(Expansion(nodes, weights, table @ theta, float(offset), is_uniform))
        columns = np.array([component.column for component in components], np.int64)
        return Expansions(columns, self.kernel, functions)


def compute_column_ranges(values: Matrix) -> tuple[FloatArray, FloatArray]:
    minima, maxima = values.min(axis=0), values.max(axis=0)
    if sparse.issparse(values):
        minima, maxima = minima.toarray().ravel(), maxima.toarray().ravel()
    return minima.astype(float), maxima.astype(float)


def take_dense_columns(values: Matrix, columns: IntArray | list[int]) -> FloatArray:
    """`values[:, columns]` as a C-ordered float64 array."""
    cells = values[:, columns]
    return np.ascontiguousarray(cells.toarray() if sparse.issparse(cells) else cells, dtype=float)
