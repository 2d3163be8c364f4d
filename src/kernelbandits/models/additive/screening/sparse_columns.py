"""Screens a wide sparse table for the few columns that a refit makes dense."""

from collections.abc import Collection

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.observations.buffer import MAX_DENSIFIED_COLUMN_COUNT

# These slots hold the columns with the most entries, and the others those with the best scores.
UNSUPERVISED_COLUMN_COUNT = MAX_DENSIFIED_COLUMN_COUNT // 2


def screen_sparse_columns(
    table: sparse.csr_array,
    arm_indices: IntArray,
    weighted_residuals: FloatArray,
    previous_columns: IntArray | None,
    used_slots: Collection[int],
) -> IntArray:
    """The column in each slot. `used_slots` keep their previous columns, to which terms refer."""
    columns = np.full(MAX_DENSIFIED_COLUMN_COUNT, -1)
    if previous_columns is not None:
        columns[[*used_slots]] = previous_columns[[*used_slots]]
    residuals = sparse.csr_array((weighted_residuals, (arm_indices, np.arange(len(arm_indices)))))
    table = sparse.csr_array((np.nan_to_num(table.data), table.indices, table.indptr), table.shape)
    inverse_variances = residuals.power(2) @ table.power(2)
    inverse_variances.data = 1 / inverse_variances.data
    chi_squared = (residuals @ table).power(2).multiply(inverse_variances).max(axis=0).toarray()
    entry_counts = np.bincount(table.indices, minlength=table.shape[1])
    for slots, priorities in (
        (columns[:UNSUPERVISED_COLUMN_COUNT], entry_counts),
        (columns[UNSUPERVISED_COLUMN_COUNT:], chi_squared.ravel()),
    ):
        ranked = np.argsort(-priorities, kind="stable")[: 2 * MAX_DENSIFIED_COLUMN_COUNT]
        slots[slots < 0] = ranked[~np.isin(ranked, columns)][: np.count_nonzero(slots < 0)]
    return columns
