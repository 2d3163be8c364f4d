"""Decisions, and sampling their arms from exact probabilities."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.policies.arms import Arm


class Decision(NamedTuple):
    """The chosen arm, the probability that it had, and every arm's in arm order."""

    arm: Arm
    probability: float
    probabilities: FloatArray


class Decisions(NamedTuple):
    """The fields of `Decision`, with one row per context."""

    arm: np.ndarray
    probability: FloatArray
    probabilities: FloatArray


@jit_entry_point
def sample_categorical(probabilities: FloatArray, uniform: float) -> int:
    """Inverse-CDF sampling. Rounding never selects an index of probability 0."""
    sampled_index = 0
    for index, probability in enumerate(probabilities):
        if probability > 0.0:
            sampled_index = index
            uniform -= probability
            if uniform < 0.0:
                break
    return sampled_index


@jit_entry_point
def sample_categorical_rows(probabilities: FloatArray, uniforms: FloatArray) -> IntArray:
    indices = np.empty(len(uniforms), np.int64)
    for row in range(len(uniforms)):
        indices[row] = sample_categorical(probabilities[row], uniforms[row])
    return indices
