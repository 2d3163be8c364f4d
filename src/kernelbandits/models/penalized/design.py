"""Partitions a table into the solver's blocks. A sparse table is never densified as a whole."""

from collections import defaultdict
from itertools import batched

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import IntArray, Matrix
from kernelbandits.models.penalized.basis import Basis
from kernelbandits.models.penalized.codes import Codes, DenseCodes, SparseCodes
from kernelbandits.models.penalized.column_block import MAX_BLOCK_COLUMNS, ColumnBlock
from kernelbandits.models.penalized.given_grid import GivenGrid
from kernelbandits.models.penalized.unit_grid import UnitGrid

type Grid = UnitGrid | GivenGrid


def convert_sparse_to_csc(values: Matrix) -> Matrix:
    """An array unchanged, or a sparse matrix as CSC without duplicate entries."""
    if sparse.issparse(values):
        values = sparse.csc_array(values.tocsr())
        values.sum_duplicates()
    return values


def build_column_blocks(
    values: Matrix, grid: Grid, is_centered: bool, columns: IntArray | None = None
) -> list[ColumnBlock]:
    """Partition the ascending `columns`, by default all, of an array or a CSC matrix by basis."""
    if columns is None or len(columns) == values.shape[1]:
        columns = np.arange(values.shape[1])
    elif len(columns):
        values = values[:, columns]
    else:
        return []
    dense_codes = None if sparse.issparse(values) else grid.encode_columns(values, columns)
    indices_by_basis: dict[Basis, list[int]] = defaultdict(list)
    for index, column in enumerate(columns.tolist()):
        indices_by_basis[grid.bases[column]].append(index)

    blocks = []
    for basis, basis_indices in indices_by_basis.items():
        for indices in map(np.array, batched(basis_indices, MAX_BLOCK_COLUMNS, strict=False)):
            codes: Codes
            if dense_codes is None:
                codes = _encode_sparse_columns(values[:, indices], grid, columns[indices])
            elif indices[-1] - indices[0] < len(indices):  # consecutive columns need no copy
                codes = DenseCodes(dense_codes[indices[0] : indices[-1] + 1])
            else:
                codes = DenseCodes(dense_codes[indices])
            blocks.append(ColumnBlock(columns[indices], codes, basis, is_centered))
    return blocks


def _encode_sparse_columns(matrix: Matrix, grid: Grid, columns: IntArray) -> SparseCodes:
    """Encode the stored entries, packed into a small array whose last row is zero."""
    entry_counts = np.diff(matrix.indptr)
    entry_columns = np.repeat(np.arange(len(columns)), entry_counts)
    packed_rows = np.arange(len(entry_columns)) - matrix.indptr[entry_columns]
    packed = np.zeros((entry_counts.max() + 1, len(columns)))
    packed[packed_rows, entry_columns] = matrix.data
    codes = grid.encode_columns(packed, columns)
    # For a column without zeros, zero may lie outside the grid.
    zero_codes = np.where(entry_counts < matrix.shape[0], codes[:, -1], codes[:, 0])
    entry_codes = codes[entry_columns, packed_rows]
    return SparseCodes(matrix.shape[0], entry_columns, matrix.indices, entry_codes, zero_codes)
