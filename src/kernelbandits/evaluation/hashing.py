"""Hashes that assign rows to folds and samples independently of how a log is split into batches."""

from typing import Any

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix


def hash_to_uniform(integers: IntArray, seed: int) -> FloatArray:
    """A pseudo-random number in [0, 1) that is a function of each integer and of `seed`."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return (_mix_bits(integers.astype(np.uint64) + offset) >> 11) / 2**53


def hash_rows(values: Matrix) -> FloatArray:
    """A key that is equal for equal rows, dense or sparse."""
    column_salts = _mix_bits(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
    if sparse.issparse(values):
        hashes = _mix_bits(_get_bits(values.data) * (column_salts[values.indices] | 1))
        sums = np.diff(np.append(np.uint64(0), hashes.cumsum())[values.indptr])
    else:
        sums = _mix_bits(_get_bits(values) * (column_salts | 1)).sum(axis=1)
    return (sums >> 11).astype(float)


def _get_bits(values: Any) -> np.ndarray:
    """Mixed bits, with one pattern for all NaNs, and 0 for both zeros."""
    canonical = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float64)
    return _mix_bits(canonical.view(np.uint64))


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, which maps 0 to 0."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
