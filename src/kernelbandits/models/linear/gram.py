"""Weighted Gram matrices of features and response, and integrating weights out of them.

Each matrix is `[F y]' C^-1 [F y]`: features F and response y, weighted by the inverse covariance C
of the noise and of the weights that have been integrated out so far.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kernelbandits._internal.linalg import invert_cholesky, take_submatrix
from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.models.linear.likelihood import Sites

BLOCK_ROW_COUNT = 1024  # larger blocks make fewer calls, until the design matrix leaves the cache
_RELATIVE_JITTER = 1e-11


class SupportsFeatures(Protocol):
    def compute_design(self, values: FloatArray, rows: IntArray) -> FloatArray:
        """The features of `values[rows]`, with an uninitialised last column for the response."""

    def restrict_features(self, features: IntArray) -> tuple[SupportsFeatures, BoolArray]:
        """A cheaper map that has at least `features`, and a mask of the features that it has."""


class WeightedRows(NamedTuple):
    """Each row observes its arm's latent function as `target`, with precision `weight / noise`."""

    values: FloatArray
    rows_by_arm: list[IntArray]
    weights: FloatArray
    targets: FloatArray

    def compute_gram_matrix(
        self, feature_map: SupportsFeatures, arm: int, *features: np.ndarray
    ) -> FloatArray:
        def get_sites(rows: IntArray, *_: np.ndarray) -> Sites:
            return self.weights[rows], self.targets[rows]

        rows = self.rows_by_arm[arm]
        return compute_gram_matrix(feature_map, self.values, rows, get_sites, *features)


def compute_gram_matrix(
    feature_map: SupportsFeatures,
    values: FloatArray,
    rows: IntArray,
    get_sites: Callable[[IntArray, FloatArray, BoolArray], Sites],
    own_features: IntArray,
    shared_features: IntArray,
    shared_signs: FloatArray,
) -> FloatArray:
    """The Gram matrix of `[own features, shared_signs * shared features, target]`.

    `get_sites(rows, features, feature_mask)` returns the weights and targets of a block of rows.
    `feature_mask` says which of the map's features the columns of `features` are.
    """
    features = np.concatenate([own_features, shared_features])
    signs = np.concatenate([np.ones(len(own_features)), shared_signs, [1.0]])
    restricted_map, feature_mask = feature_map.restrict_features(features[signs[:-1] != 0])

    def compute_block(start: int, stop: int) -> FloatArray:
        design = restricted_map.compute_design(values, rows[start:stop])
        weights, design[:, -1] = get_sites(rows[start:stop], design[:, :-1], feature_mask)
        design *= np.sqrt(weights)[:, None]
        return design.T @ design

    blocks = map_blocks(compute_block, len(rows), BLOCK_ROW_COUNT)
    if not blocks:
        return np.zeros((len(signs), len(signs)))
    order = np.append(feature_mask.cumsum()[features] - 1, -1)
    return take_submatrix(sum(blocks[1:], blocks[0]), order, order) * np.outer(signs, signs)


def group_rows_by_arm(arm_indices: IntArray, arm_count: int) -> list[IntArray]:
    keys = arm_indices.astype(np.min_scalar_type(arm_count))  # short keys are sorted by radix
    stops = np.bincount(arm_indices, minlength=arm_count).cumsum()
    return np.split(np.argsort(keys, kind="stable"), stops[:-1])


def compute_inverse_cholesky(information: FloatArray, prior_variances: FloatArray) -> FloatArray:
    """R such that R'R is the posterior covariance of weights with these prior variances."""
    precision = np.array(information, order="F")
    diagonal = information.diagonal() * (1 + _RELATIVE_JITTER) + 1 / prior_variances
    precision.flat[:: len(diagonal) + 1] = diagonal
    return invert_cholesky(precision)


def marginalize_weights(
    gram: FloatArray, marginalized: IntArray, prior_variances: FloatArray, retained: IntArray
) -> FloatArray:
    """The Schur complement over `retained`, once the weights `marginalized` are integrated out."""
    rows = gram.take(marginalized, axis=0)
    factor = compute_inverse_cholesky(rows.take(marginalized, axis=1), prior_variances)
    explained = factor @ rows.take(retained, axis=1)
    return take_submatrix(gram, retained, retained) - explained.T @ explained


def marginalize_active_weights(gram: FloatArray, prior_variances: FloatArray) -> FloatArray:
    """The whole matrix, once every weight with a positive prior variance is integrated out."""
    active = np.flatnonzero(prior_variances)
    rows, prior_precisions = gram.take(active, axis=0), 1 / prior_variances[active]
    factor = compute_inverse_cholesky(rows.take(active, axis=1), prior_variances[active])
    explained = factor @ rows
    result = gram - explained.T @ explained
    # That difference cancels for well-determined weights; these forms of their rows do not.
    factor *= prior_precisions
    rows = factor.T @ explained
    rows[:, active] = np.diag(prior_precisions) - factor.T @ factor
    result[active], result[:, active] = rows, rows.T
    return result
