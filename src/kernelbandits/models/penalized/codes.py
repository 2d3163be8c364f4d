"""The codes of a few columns (see `Basis`), dense or sparse, and their weighted histograms."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point, jit_internal
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.penalized.basis import Basis


class DenseCodes(NamedTuple):
    """`codes[column, row]`."""

    codes: np.ndarray

    def compute_histograms(self, weights: FloatArray, basis: Basis) -> FloatArray:
        """The (columns, nodes) sums of the rows' `weights`."""
        histograms = np.zeros((len(self.codes), len(basis.table)))
        _fill_histograms(self.codes, basis.fraction_bits, weights, histograms)
        return histograms

    def sum_interpolation_variances(self, basis: Basis) -> FloatArray:
        """The (columns, nodes) sums of t (1 - t), where t is the weight of the next node."""
        return _sum_interpolation_variances(self.codes, basis.fraction_bits, len(basis.table))

    def take_columns(self, columns: IntArray | list[int]) -> np.ndarray:
        return self.codes[columns].astype(np.uint16, copy=False)


class SparseCodes(NamedTuple):
    """The codes of the stored entries. Any other cell has its column's entry of `zero_codes`."""

    row_count: int
    columns: IntArray
    rows: np.ndarray
    codes: np.ndarray
    zero_codes: np.ndarray

    def compute_histograms(self, weights: FloatArray, basis: Basis) -> FloatArray:
        bins, fractions, weights = self._list_entries(weights, basis)
        histograms = self._sum_by_bin(bins, weights * (1 - fractions), basis)
        return histograms + self._sum_by_bin(bins + (fractions > 0), weights * fractions, basis)

    def sum_interpolation_variances(self, basis: Basis) -> FloatArray:
        bins, fractions, counts = self._list_entries(np.ones(self.row_count), basis)
        return self._sum_by_bin(bins, counts * fractions * (1 - fractions), basis)

    def take_columns(self, columns: IntArray | list[int]) -> np.ndarray:
        codes = np.repeat(self.zero_codes[columns, None].astype(np.uint16), self.row_count, axis=1)
        for column_codes, column in zip(codes, columns, strict=True):
            in_column = self.columns == column
            column_codes[self.rows[in_column]] = self.codes[in_column]
        return codes

    def _list_entries(self, weights: FloatArray, basis: Basis) -> tuple[np.ndarray, ...]:
        """Bins, fractions and weights of the stored entries, then of each column's zeros."""
        column_count, stored_weights = len(self.zero_codes), weights[self.rows]
        zero_weights = weights.sum() - np.bincount(self.columns, stored_weights, column_count)
        columns = np.concatenate([self.columns, np.arange(column_count)])
        denominator = np.int64(1 << basis.fraction_bits)
        nodes, numerators = np.divmod(np.append(self.codes, self.zero_codes), denominator)
        bins = columns * len(basis.table) + nodes
        return bins, numerators / denominator, np.append(stored_weights, zero_weights)

    def _sum_by_bin(self, bins: IntArray, weights: FloatArray, basis: Basis) -> np.ndarray:
        shape = len(self.zero_codes), len(basis.table)
        return np.bincount(bins, weights, shape[0] * shape[1]).reshape(shape)


type Codes = DenseCodes | SparseCodes


@jit_internal(forceinline=True)
def split_code(code: int, fraction_bits: int) -> tuple[np.uint32, float]:
    """The node and the weight of the next node. An unsigned index needs no wraparound check."""
    denominator = 1 << fraction_bits
    return np.uint32(code >> fraction_bits), (code & (denominator - 1)) * (1.0 / denominator)


@jit_internal(fastmath={"contract"})
def add_to_histogram(
    codes: np.ndarray, fraction_bits: int, weights: FloatArray, histogram: FloatArray
) -> None:
    """Add each row's weight to its node, or divide it between the two adjacent nodes."""
    if fraction_bits == 0:
        for row in range(len(codes)):
            histogram[codes[row]] += weights[row]
        return
    for row in range(len(codes)):
        node, fraction = split_code(codes[row], fraction_bits)
        upper_weight = weights[row] * fraction
        histogram[node] += weights[row] - upper_weight
        histogram[np.uint32(node + 1)] += upper_weight


@jit_entry_point(fastmath={"contract"})
def subtract_curve(
    codes: np.ndarray, fraction_bits: int, curve: FloatArray, residual: FloatArray
) -> None:
    """Subtract from each row of `residual` the value of `curve`, which is given at the nodes."""
    if fraction_bits == 0:
        for row in range(len(codes)):
            residual[row] -= curve[codes[row]]
        return
    for row in range(len(codes)):
        node, fraction = split_code(codes[row], fraction_bits)
        residual[row] -= curve[node] + (curve[np.uint32(node + 1)] - curve[node]) * fraction


@jit_entry_point
def _fill_histograms(
    codes: np.ndarray, fraction_bits: int, weights: FloatArray, histograms: FloatArray
) -> None:
    for column in range(len(codes)):
        add_to_histogram(codes[column], fraction_bits, weights, histograms[column])


@jit_entry_point
def _sum_interpolation_variances(
    codes: np.ndarray, fraction_bits: int, node_count: int
) -> FloatArray:
    sums = np.zeros((len(codes), node_count))
    for column in range(len(codes)):
        for code in codes[column]:
            node, fraction = split_code(code, fraction_bits)
            sums[column, node] += fraction * (1 - fraction)
    return sums
