"""Row weights that keep repeated rows, such as those of one customer, from counting separately."""

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray, IntArray

_MIN_GROUP_COUNT = 30  # fewer different contexts are segments, not individuals
_MIN_REPEATED_SHARE = 0.1  # below it, repeats change too little to be worth their weights
_MIN_IDENTIFYING_SHARE = 0.5  # of the different contexts, that one column must tell apart


def find_repeat_groups(values: FloatArray, arm_indices: IntArray) -> IntArray | None:
    """A group index for each row, equal where context and arm are, or None if repeats are rare.

    Contexts count as repeated only if one column nearly identifies them. Combinations of a few
    levels, and the values of a single column, coincide by chance.
    """
    _, first_rows, contexts = np.unique(_hash_rows(values), return_index=True, return_inverse=True)
    if not _MIN_GROUP_COUNT <= len(first_rows) <= (1 - _MIN_REPEATED_SHARE) * len(values):
        return None
    ordered = np.sort(values[first_rows[:: len(first_rows) // 1024 + 1]], axis=0)
    distinct_shares = (ordered[1:] > ordered[:-1]).mean(axis=0)
    if np.count_nonzero(distinct_shares) < 2 or distinct_shares.max() < _MIN_IDENTIFYING_SHARE:
        return None
    return np.unique(contexts * (arm_indices.max() + 1) + arm_indices, return_inverse=True)[1]


def compute_repeat_weights(groups: IntArray, residuals: FloatArray) -> FloatArray:
    """The inverse design effect, `1 / (1 + (group size - 1) * intraclass correlation)`."""
    sizes, sums = np.bincount(groups), np.bincount(groups, residuals)
    pair_counts = sizes * (sizes - 1)
    squares = np.bincount(groups, residuals**2)
    variance_sum = squares @ (sizes - 1)
    if not pair_counts.any() or not variance_sum:
        return np.ones(len(groups))
    correlation = np.clip((sums**2 - squares).sum() / variance_sum, 0, 1)
    return 1 / (1 + (sizes[groups] - 1) * correlation)


@jit_entry_point
def _hash_rows(values: FloatArray) -> np.ndarray:
    hashes, bits = np.empty(len(values), np.uint64), values.view(np.uint64)
    for row in range(len(values)):
        total = np.uint64(0)
        for column in range(values.shape[1]):
            mixed = (bits[row, column] + np.uint64(column)) * np.uint64(0x9E3779B97F4A7C15)
            total += (mixed ^ mixed >> np.uint64(29)) * np.uint64(2 * column + 1)
        hashes[row] = total
    return hashes
