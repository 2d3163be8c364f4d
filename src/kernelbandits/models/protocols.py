"""The interface between a policy and its model of the rewards."""

from typing import NamedTuple, Protocol

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.observations.partitions import ObservationBatch


class ActionBatch(NamedTuple):
    """The candidates of each context, as ragged lists: row i has `offsets[i]:offsets[i + 1]`."""

    offsets: IntArray  # (rows + 1,)
    arm_indices: IntArray  # (candidates,)
    features: FloatArray  # (candidates, arm columns); no columns for plain arms

    @staticmethod
    def from_masks(masks: BoolArray) -> ActionBatch:
        offsets = np.concatenate([[0], masks.sum(axis=1).cumsum()])
        arm_indices = np.flatnonzero(masks) % masks.shape[1]
        return ActionBatch(offsets, arm_indices, np.empty((len(arm_indices), 0)))


class Moments(NamedTuple):
    """One entry per candidate, on a scale that increases with the expected reward."""

    mean: FloatArray
    reducible_variance: FloatArray  # the part of the variance that pulls of this arm can remove


class RewardModel(Protocol):
    """Learns each arm's reward from encoded contexts. It neither explores nor draws arms."""

    def predict_moments(self, contexts: Matrix, actions: ActionBatch) -> Moments: ...

    def update_posterior(self, batch: ObservationBatch) -> None:
        """Learn from the rows, and refit the structure when that is due."""

    def refit_structure(self) -> None:
        """Refit from the kept rows alone, so that the result does not depend on their order."""

    def add_arm(self) -> None: ...

    def remove_arm(self, arm: int) -> None: ...

    def add_columns(self, count: int) -> None: ...
