"""Context columns as integer ranks, the input of the tests for clusters and outcome columns."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import BoolArray, IntArray, Matrix
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import Name

MAX_SPARSE_COLUMN_COUNT = 100  # the densest columns are tested; more take more time


class RankedColumn(NamedTuple):
    """Equal values have equal ranks. Numbers keep their order, and levels get a random one."""

    column_index: int
    name: Name
    is_category: bool
    ranks: IntArray
    is_missing: BoolArray


type ColumnRanks = list[RankedColumn]


def rank_columns(values: Matrix, schema: Schema) -> ColumnRanks:
    """The columns that are not constant."""
    column_indices = np.arange(values.shape[1])
    if sparse.issparse(values):
        counts = np.bincount(values.indices, minlength=values.shape[1])
        column_indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_SPARSE_COLUMN_COUNT])
        values = values[:, column_indices].toarray()
    columns = []
    for index, cells in zip(column_indices.tolist(), values.T, strict=True):
        is_category = bool(schema.categorical[index])
        ranks = shuffle_levels(cells) if is_category else np.unique(cells, return_inverse=True)[1]
        if ranks.any():
            name = schema.names[index]
            columns.append(RankedColumn(index, name, is_category, ranks, np.isnan(cells)))
    return columns


def shuffle_levels(codes: np.ndarray) -> IntArray:
    """Ranks in a seeded random order that does not depend on the values of the salted `codes`."""
    _, first_rows, ranks = np.unique(codes, return_index=True, return_inverse=True)
    permutation = np.random.default_rng(0).permutation(len(first_rows))
    return permutation[first_rows.argsort().argsort()][ranks]


def sort_with_random_ties(ranks: IntArray) -> IntArray:
    """Row indices by rank. Ties ignore the order of the file, which may be sorted by outcome."""
    return np.argsort(ranks + np.random.default_rng(0).random(len(ranks)))
