"""Uniform random choice: the reference for regret, and the source of an unbiased log."""

from collections.abc import Iterable

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.policies.arm_means import ArmMeans
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.probabilities import compute_uniform_probabilities
from kernelbandits.storage import check_state, storable


@storable("uniform", version=1)
class Uniform(Policy):
    """Gives every allowed arm the same probability, and predicts each arm's mean reward.

    >>> policy = Uniform(["a", "b"])
    >>> policy.learn({"age": 30}, "a", 1.0)
    >>> policy.choose({"age": 41}).probabilities
    array([0.5, 0.5])
    """

    _means: ArmMeans
    _has_concurrent_reads = True

    def __init__(self, arms: int | Iterable[Arm], *, seed: int | None = None) -> None:
        super().__init__(arms, seed=seed)
        self._means = ArmMeans(len(self.arms))

    def validate_state(self) -> None:
        super().validate_state()
        check_state(len(self._means) == len(self.arms), "it must have one mean per arm")

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        return compute_uniform_probabilities(masks)

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        self._means.add_rewards(arms, rewards)

    def _predict(self, values: Matrix) -> FloatArray:
        return np.tile(self._means.compute_means(), (values.shape[0], 1))

    def _add_arm(self) -> None:
        self._means.add_arm()

    def _remove_arm(self, index: int) -> None:
        self._means.remove_arm(index)

    def _add_columns(self, count: int) -> None:
        """The policy does not use the context."""

    def _can_decide_without_rows(self) -> bool:
        return True
