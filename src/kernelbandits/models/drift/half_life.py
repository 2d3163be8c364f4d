"""Estimates the half-life of gradual drift, by one-step-ahead validation over blocks of rounds.

The additive model's residuals are regressed on its own effects. Under drift, a regression that
discounts earlier blocks predicts the next block better than one that weights all blocks equally.
"""

import numpy as np

from kernelbandits._internal.linalg import invert_cholesky
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.terms.fitted_model import FittedModel
from kernelbandits.models.linear.gram import group_rows_by_arm

_BLOCK_COUNT = 64
_HALF_LIVES = np.array([1.5, 3, 6, 12, 24, np.inf])  # in blocks
_MAX_EFFECT_COUNT = 12  # the largest effects; more cover more of the model, and dilute the test
_MIN_ROWS_PER_EFFECT = 16  # of an arm; with fewer its estimates are too noisy to compare
# Lower gains follow slower drift, and forget more often for nothing.
_MIN_LOG_LIKELIHOOD_GAIN = 10.0
_MIN_GAIN_PER_ARM = 2.0
_MIN_HALF_LIFE = 100.0  # the refits that a half-life needs cost in inverse proportion to it

_LAGS = np.subtract.outer(np.arange(_BLOCK_COUNT // 3, _BLOCK_COUNT), np.arange(_BLOCK_COUNT))
# (half-lives, predicted blocks, blocks): the weight of each earlier block.
_DISCOUNTS = (_LAGS > 0) * 0.5 ** (np.maximum(_LAGS, 0) / _HALF_LIVES[:, None, None])


def _compute_effects(model: FittedModel, features: FloatArray) -> FloatArray:
    """The constant, and the largest bases, each in the direction of its largest arm's weights."""
    weights, directions = model.compute_weights(), []
    for span in list(model.get_feature_slices().values())[1:]:
        direction = np.zeros(weights.shape[1])
        direction[span] = weights[np.abs(weights[:, span]).sum(axis=1).argmax(), span]
        directions.append(direction)
    directions.sort(key=lambda direction: -(direction @ direction))
    constant = np.eye(1, weights.shape[1])
    return features @ np.vstack([constant, *directions[:_MAX_EFFECT_COUNT]]).T


def estimate_half_life(
    model: FittedModel,
    values: FloatArray,
    arms: IntArray,
    rewards: FloatArray,
    round_indices: IntArray,
    current: float | None,
) -> float | None:
    """The half-life in rounds that predicts these rows best, or None for no discounting."""
    features = model.feature_map.compute_features(values)
    means = np.vecdot(features, model.compute_weights()[arms])
    precisions, targets = model.likelihood.compute_sites(rewards, means)
    effects, scores = _compute_effects(model, features), precisions * (targets - means)
    block_length = (round_indices[-1] + 1 - round_indices[0]) / _BLOCK_COUNT
    blocks = ((round_indices - round_indices[0]) / block_length).astype(np.int64)
    gains, min_gain = np.zeros(len(_HALF_LIVES)), _MIN_LOG_LIKELIHOOD_GAIN
    for rows in group_rows_by_arm(arms, model.arm_count):
        if len(rows) >= _MIN_ROWS_PER_EFFECT * effects.shape[1]:
            arm_gains, dispersion = _compute_gains(
                effects[rows], precisions[rows], scores[rows], blocks[rows]
            )
            min_gain += _MIN_GAIN_PER_ARM
            gains += arm_gains / max(dispersion, 1.0 if model.likelihood.is_binary else 1e-12)
    best = int(gains.argmax())
    if gains[best] - gains[-1] > (_MIN_GAIN_PER_ARM if current else min_gain):
        return max(float(_HALF_LIVES[best] * block_length), _MIN_HALF_LIFE)
    # The rows span only a few half-lives, so a longer one is approached in steps.
    return 2 * current if current and current < _BLOCK_COUNT * block_length / 2 else None


def _compute_gains(
    effects: FloatArray, precisions: FloatArray, scores: FloatArray, blocks: IntArray
) -> tuple[FloatArray, float]:
    """One arm's predictive log-likelihood under each half-life, and its scores' dispersion."""
    covariance = (effects.T * precisions) @ effects / (precisions.sum() + 1e-300)
    covariance += np.diag(1e-3 * covariance.diagonal() + 1e-12)
    whitened = effects @ invert_cholesky(covariance).T
    sums = np.transpose([np.bincount(blocks, each * scores, _BLOCK_COUNT) for each in whitened.T])
    weights = np.bincount(blocks, precisions, _BLOCK_COUNT)
    estimates = _DISCOUNTS @ sums / (_DISCOUNTS @ weights + weights.mean() / 4 + 1e-300)[..., None]
    predicted = slice(-len(_LAGS), None)
    gains = np.vecdot(estimates, sums[predicted] - weights[predicted, None] * estimates / 2)
    dispersion = np.mean((whitened * scores[:, None]) ** 2) / (precisions.mean() + 1e-300)
    return gains.sum(axis=1), float(dispersion)
