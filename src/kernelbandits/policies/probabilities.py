"""Distributions over the allowed arms, for `Sparkle` and the baselines."""

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray


def compute_uniform_probabilities(masks: BoolArray) -> FloatArray:
    return masks / masks.sum(axis=1, keepdims=True)


def compute_greedy_probabilities(scores: FloatArray, masks: BoolArray) -> FloatArray:
    """Probabilities that are uniform over each row's allowed arms of maximal score."""
    scores = np.where(masks, scores, -np.inf)
    return compute_uniform_probabilities(masks & ~(scores < scores.max(axis=1, keepdims=True)))
