"""The encoding of raw columns: numbers mapped to the unit interval, categories, missing values."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg import toeplitz

from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.kernels import Kernel
from kernelbandits.models.penalized.basis import Basis, Component, compute_eigenfunctions
from kernelbandits.models.penalized.curves import Curves
from kernelbandits.tables.quantizer import CODE_COUNT, MISSING_CODE, NODE_COUNT, Quantizer

_SAMPLE_ROWS = 2000  # the rows on which the warps are fitted: more are slower and barely better
_COLUMNS_PER_TASK = 512  # bounds the memory of the dense sample of a sparse table
_CELLS_PER_CHUNK = 2**18
_CATEGORY_BASIS_SIZES = 4, 16, CODE_COUNT  # few sizes give few blocks; tight sizes give small ones
_ZERO_TOLERANCE = 1e-9  # relative to a function's largest value


class UnitGrid:
    """Encodes with `Quantizer`. Each level, and a missing value, is orthogonal to all others."""

    def __init__(self, values: Matrix, is_categorical: BoolArray, kernel: Kernel) -> None:
        self.kernel, self.quantizer = kernel, _fit_numeric_quantizer(values)
        if is_categorical.any():
            self.quantizer = self.quantizer.with_levels(values, is_categorical)
        self.bases = [compute_numeric_basis(kernel)] * len(is_categorical)
        for column in _find_binary_columns(values, self.quantizer):
            self.bases[column] = _compute_binary_basis(kernel)
        level_counts = np.diff(self.quantizer.level_starts)
        for column in np.flatnonzero(is_categorical):
            size = next(size for size in _CATEGORY_BASIS_SIZES if level_counts[column] < size)
            self.bases[column] = _compute_category_basis(size)

    def encode_columns(self, values: FloatArray, columns: IntArray) -> np.ndarray:
        """The (columns, n) codes of the (n, columns) values of `columns`."""
        return self.quantizer.select_columns(columns).quantize_columns(values)

    def build_curves(self, components: list[Component]) -> Curves:
        effects = np.zeros((len(components), CODE_COUNT))
        for effect, (column, theta, offset, _) in zip(effects, components, strict=True):
            effect[:] = self.bases[column].table[:, : len(theta)] @ theta - offset
            # A level or a missing value that was never observed gets the mean effect, zero.
            effect[np.abs(effect + offset) <= _ZERO_TOLERANCE * np.abs(effect).max()] = 0.0
        columns = np.array([component.column for component in components], np.int64)
        return Curves.from_code_effects(self.quantizer, columns, effects)


def _fit_numeric_quantizer(values: Matrix) -> Quantizer:
    def fit_columns(start: int, stop: int) -> Quantizer:
        return Quantizer.fit(_sample_rows(values[:, start:stop]), np.zeros(stop - start, bool))

    parts = map_blocks(fit_columns, values.shape[1], _COLUMNS_PER_TASK)
    quantizer = Quantizer(*(np.hstack(fields) for fields in zip(*parts, strict=True)))
    return quantizer._replace(level_starts=np.zeros(values.shape[1] + 1, np.int64))


def _sample_rows(values: Matrix) -> FloatArray:
    """A dense sample of the rows, followed by each column's minimum and maximum."""
    stride = -(-values.shape[0] // _SAMPLE_ROWS)
    if sparse.issparse(values):
        sample = values[::stride].toarray()
        extremes = [values.nanmin(axis=0).toarray(), values.nanmax(axis=0).toarray()]
    else:
        sample, extremes = values[::stride], [np.fmin.reduce(values), np.fmax.reduce(values)]
    return sample if stride == 1 else np.vstack([sample, *extremes])


def _find_binary_columns(values: Matrix, quantizer: Quantizer) -> IntArray:
    """The columns of an array or a CSC matrix that have exactly two values besides NaN."""
    knots = quantizer.knots
    columns = np.flatnonzero((knots[0] < knots[1]) & (knots[1] == knots[-1]))
    minima, maxima = knots[:2, columns]  # the knots come from a sample, so check all rows
    if sparse.issparse(values):
        entries = values[:, columns].tocoo()
        is_interior = (minima[entries.col] < entries.data) & (entries.data < maxima[entries.col])
        has_zeros = np.bincount(entries.col, minlength=len(columns)) < values.shape[0]
        has_interior = has_zeros & (minima < 0) & (maxima > 0)
        has_interior[entries.col[is_interior]] = True
        return columns[~has_interior]
    has_interior, chunk_rows = (
        np.zeros(len(columns), bool),
        _CELLS_PER_CHUNK // (len(columns) + 1) + 1,
    )
    for start in range(0, len(values), chunk_rows):
        cells = values[start : start + chunk_rows, columns]
        has_interior |= ((minima < cells) & (cells < maxima)).any(axis=0)
    return columns[~has_interior]


@lru_cache(maxsize=16)
def _compute_binary_basis(kernel: Kernel) -> Basis:
    """The subspace that the representer theorem gives for the two end nodes and a missing value."""
    table = compute_numeric_basis(kernel).table
    subspace = np.linalg.qr(table[[MISSING_CODE, 0, NODE_COUNT - 1]].T).Q
    return Basis(table @ subspace)


@lru_cache(maxsize=16)
def compute_numeric_basis(kernel: Kernel) -> Basis:
    """An indicator of a missing value, then the kernel's eigenfunctions."""
    eigenfunctions = compute_eigenfunctions(toeplitz(kernel.profile(np.linspace(0, 1, NODE_COUNT))))
    table = np.zeros((CODE_COUNT, 1 + eigenfunctions.shape[1]))
    table[MISSING_CODE, 0], table[:NODE_COUNT, 1:] = 1.0, eigenfunctions
    return Basis(table)


@lru_cache
def _compute_category_basis(size: int) -> Basis:
    """An indicator of a missing value, then one of each level, the most frequent first."""
    return Basis(np.eye(CODE_COUNT)[:, [MISSING_CODE, *range(size - 1)]])
