"""The context-free estimate of each arm's reward."""

from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.storage import Range, Shape, storable


@storable("arm-means", version=1)
class ArmMeans:
    counts: Annotated[FloatArray, Shape("arm_count"), Range()]
    sums: Annotated[FloatArray, Shape("arm_count")]

    def __init__(self, arm_count: int) -> None:
        self.counts, self.sums = np.zeros(arm_count), np.zeros(arm_count)

    def __len__(self) -> int:
        return len(self.counts)

    def add_rewards(self, arms: IntArray, rewards: FloatArray) -> None:
        np.add.at(self.counts, arms, 1.0)
        np.add.at(self.sums, arms, rewards)

    def compute_means(self) -> FloatArray:
        """Each arm's mean reward. An arm without rewards gets the mean over all arms."""
        overall_mean = self.sums.sum() / max(self.counts.sum(), 1.0)
        return np.where(self.counts > 0, self.sums / np.maximum(self.counts, 1.0), overall_mean)

    def add_arm(self) -> None:
        self.counts, self.sums = np.append(self.counts, 0.0), np.append(self.sums, 0.0)

    def remove_arm(self, index: int) -> None:
        self.counts, self.sums = np.delete(self.counts, index), np.delete(self.sums, index)
