"""Finds pairs of columns whose interaction is significant in a residual, by a score test."""

from collections.abc import Collection

import numpy as np
from scipy.special import ndtri

from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray, Matrix
from kernelbandits.models.penalized.block import INITIAL_RANK
from kernelbandits.models.penalized.column_block import ColumnBlock
from kernelbandits.models.penalized.design import Grid, build_column_blocks, convert_sparse_to_csc

type Pair = tuple[int, int]

# These limits trade the power of the search against its time, which is linear in each.
_MAX_ROWS = 20_000
_PAIR_BUDGET = 40_000  # all pairs of up to 200 columns
_MIN_ANCHORS = 16
_FEATURES_PER_COLUMN = 3
_MAX_NEW_PAIRS = 12
_FAMILYWISE_ERROR_RATE = 0.05
_MIN_FEATURE_VARIANCE = 1e-9  # below this, whitening would amplify rounding error


def screen_pairs(
    values: Matrix,
    residual: FloatArray,
    grid: Grid,
    selected_columns: IntArray,
    known_pairs: Collection[Pair],
) -> list[Pair]:
    """The most significant pairs that are not in `known_pairs`, with the lower index first.

    Every column is tested against a set of anchors. These are all columns of a narrow table, and
    otherwise start with `selected_columns`.
    """
    stride, column_count = -(-len(residual) // _MAX_ROWS), values.shape[1]
    values, residual = convert_sparse_to_csc(values[::stride]), residual[::stride]
    residual = (residual - residual.mean()) / (residual.std() or 1.0)
    ranked = [*dict.fromkeys([*selected_columns.tolist(), *range(column_count)])]
    anchors = np.sort(ranked[: max(_PAIR_BUDGET // column_count, _MIN_ANCHORS)])
    anchor_blocks = build_column_blocks(values, grid, True, anchors)
    anchors = np.concatenate([block.columns for block in anchor_blocks])
    weighted = np.concatenate([_compute_features(block, len(residual)) for block in anchor_blocks])
    weighted *= residual
    squares = weighted**2

    min_score = -ndtri(_FAMILYWISE_ERROR_RATE / (len(anchors) * column_count))
    scores_by_pair: dict[Pair, float] = {}
    for block in build_column_blocks(values, grid, True):
        scores = _compute_scores(weighted, squares, _compute_features(block, len(residual)))
        for i, j in np.argwhere(scores > min_score):
            first, second = sorted([int(anchors[i]), int(block.columns[j])])
            if first != second and (first, second) not in known_pairs:
                scores_by_pair[first, second] = scores[i, j]
    return sorted(scores_by_pair, key=lambda pair: -scores_by_pair[pair])[:_MAX_NEW_PAIRS]


def _compute_features(block: ColumnBlock, row_count: int) -> Float32Array:
    """Each column's leading principal components, whitened, as (columns * features, rows)."""
    table = block.basis.table[:, :INITIAL_RANK]
    means, grams = block.compute_moments(table.shape[1], row_count)
    variances, rotations = (part[..., -_FEATURES_PER_COLUMN:] for part in np.linalg.eigh(grams))
    scales = np.where(variances > _MIN_FEATURE_VARIANCE, variances, np.inf) ** -0.5
    tables = np.zeros((block.term_count, _FEATURES_PER_COLUMN, len(table)), np.float32)
    tables[:, : scales.shape[1]] = ((table - means[:, None]) @ (rotations * scales[:, None])).mT
    nodes = block.codes.take_columns(np.arange(block.term_count)) >> block.basis.fraction_bits
    return np.concatenate([t.take(n, axis=1) for t, n in zip(tables, nodes, strict=True)])


def _compute_scores(
    weighted: Float32Array, squares: Float32Array, features: Float32Array
) -> FloatArray:
    """(anchors, columns) chi-squared statistics, converted to standard normal scores.

    Each product of two features is studentized, which makes the test robust to heteroscedasticity.
    """
    sums, variances = weighted @ features.T, squares @ (features**2).T
    statistics = np.divide(sums**2, variances, out=np.zeros_like(sums), where=variances > 0)
    shape = -1, _FEATURES_PER_COLUMN, len(features) // _FEATURES_PER_COLUMN, _FEATURES_PER_COLUMN
    chi_squared = statistics.reshape(shape).sum(axis=(1, 3), dtype=float)
    dof = np.maximum((variances > 0).reshape(shape).sum(axis=(1, 3)), 1)
    # The Wilson-Hilferty transform, which unlike a p-value does not underflow.
    return (np.cbrt(chi_squared / dof) - 1 + 2 / (9 * dof)) / np.sqrt(2 / (9 * dof))
