"""Design matrices of products of features, and their Gram matrices."""

from collections.abc import Iterator

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.layouts import Products

_BLOCK_ROW_COUNT = 512  # keeps a block of the design matrix in cache
_RELATIVE_JITTER = 1e-5  # covers the rounding errors of products in float32


@jit_entry_point
def build_design(
    contexts: Float32Array,
    arms: Float32Array,
    products: Products,
    rows: IntArray,
    scales: FloatArray,
    targets: FloatArray,
) -> Float32Array:
    """Each weight's feature, then the target, for `rows`; each row is multiplied by its scale."""
    context_features, arm_features, weight_indices = products
    design = np.zeros((len(rows), weight_indices[-1] + 2), np.float32)
    for index, row in enumerate(rows):
        context, arm, out, scale = contexts[row], arms[row], design[index], np.float32(scales[row])
        for product in range(len(weight_indices)):  # unsigned indices need no wraparound check
            value = context[np.uint64(context_features[product])] * scale
            out[np.uint64(weight_indices[product])] += value * arm[np.uint64(arm_features[product])]
        out[-1] = scale * targets[row]
    return design


def split_rows(rows: IntArray) -> Iterator[IntArray]:
    return (rows[i : i + _BLOCK_ROW_COUNT] for i in range(0, len(rows), _BLOCK_ROW_COUNT))


def compute_gram_matrices(
    contexts: Float32Array,
    arms: Float32Array,
    products: Products,
    precisions: FloatArray,
    targets: FloatArray,
    arm_indices: IntArray,
    intercept_variances: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Sums of products over [weights, target], and the part that the arms' intercepts explain.

    `intercept_variances` are the intercepts' posterior variances given the weights.
    """
    size = products.weight_indices[-1] + 2
    gram, explained, roots = np.zeros((size, size)), np.zeros((size, size)), np.sqrt(precisions)
    sums, last_arm = np.zeros((1, size), np.float32), 0
    deviations = np.sqrt(intercept_variances)
    for rows in split_rows(np.argsort(arm_indices, kind="stable")):
        design = build_design(contexts, arms, products, rows, roots, targets)
        gram += design.T @ design
        if deviations.any():
            # Rows are sorted by arm, and the last arm's sum may continue in the next block.
            indices = arm_indices[rows]
            weights = roots[rows] * deviations[indices]
            sums = _sum_by_arm(design, weights, indices - last_arm, sums[-1])
            explained += sums[:-1].T @ sums[:-1]
            last_arm = indices[-1]
    gram.flat[:: size + 1] *= 1 + _RELATIVE_JITTER
    return gram, explained + np.outer(sums[-1], sums[-1])


@jit_entry_point
def _sum_by_arm(
    design: Float32Array, weights: FloatArray, arm_offsets: IntArray, first_sum: Float32Array
) -> Float32Array:
    sums = np.zeros((arm_offsets[-1] + 1, design.shape[1]), np.float32)
    for column in range(len(first_sum)):
        sums[0, column] = first_sum[column]
    for row, offset in enumerate(arm_offsets):
        for column in range(design.shape[1]):
            sums[offset, column] += weights[row] * design[row, column]
    return sums
