"""Responds to drift: deletes rows from before an abrupt change, and discounts for a gradual one."""

from typing import Annotated

import numpy as np

from kernelbandits._internal.threads import one_blas_thread
from kernelbandits._internal.typing import IntArray
from kernelbandits.models.additive.learner import AdditiveLearner
from kernelbandits.models.drift.detector import DriftDetector, create_detector, restart_detector
from kernelbandits.models.drift.half_life import estimate_half_life
from kernelbandits.storage import Range, storable

# The test for gradual drift. More rows and shorter intervals detect it sooner, and take longer.
_MIN_TEST_ROW_COUNT = 64
_MIN_DETECTION_ROW_COUNT = 780
_MAX_TEST_ROW_COUNT = 2500
_MIN_TEST_INTERVAL, _MAX_TEST_INTERVAL = 400, 2500
_MAX_TESTED_AGE = 16_000
# An arm with under this share of the mean pulls, among so many recent rows, is rarely pulled.
_MIN_PULL_SHARE = 0.15
_RECENT_ROW_COUNT = 2000


@storable("drift-monitor", version=1)
class DriftMonitor:
    """Tests only rows from `first_round` on. Those of a large batch need not be in time order."""

    detector: DriftDetector
    detection_rounds: list[int]
    half_life: Annotated[float, Range(1)] | None
    first_round: Annotated[int, Range(0, 2**62)]
    next_test_round: int

    def __init__(self, arm_count: int, round_count: int) -> None:
        self.detector = create_detector(arm_count, round_count)
        self.detection_rounds, self.half_life, self.first_round = [], None, round_count
        self.next_test_round = round_count + 2 * _MIN_TEST_INTERVAL

    def reset_detector(self, round_count: int) -> None:
        arm_count = len(self.detector.moments)
        self.detector = self.detector.select_arms(np.full(arm_count, -1), round_count)

    def locate_changes(self, changed_arms: list[int], learner: AdditiveLearner) -> IntArray:
        """Record the detections, and return for each arm the first round that is still valid.

        Other arms keep all their rows, unless they are pulled too rarely to show a change.
        """
        first_rounds = np.zeros(learner.model.arm_count, np.int64)
        for arm in changed_arms:
            first_rounds[arm] = self.detector.estimate_change_round(arm)
            self.detection_rounds.append(learner.round_count)
            change_count = len(self.detection_rounds)
            self.detector = restart_detector(self.detector, arm, learner.round_count, change_count)
        recent_arms = learner.buffer.attributes.arm_indices[-_RECENT_ROW_COUNT:]
        recent_counts = np.bincount(recent_arms, minlength=len(first_rounds))
        is_rare = recent_counts < _MIN_PULL_SHARE * recent_counts.mean()
        if not is_rare[changed_arms].all():
            first_rounds[is_rare] = first_rounds.max()
        return first_rounds

    def schedule_test(self, learner: AdditiveLearner) -> None:
        interval = np.clip(learner.pull_counts.sum() / 4, _MIN_TEST_INTERVAL, _MAX_TEST_INTERVAL)
        self.next_test_round = learner.round_count + int(interval)

    def update_half_life(self, learner: AdditiveLearner) -> None:
        """Estimate it from the recent rows. A new detection makes the learner's refit due."""
        rows, previous = learner.buffer.attributes, self.half_life
        # A coreset favours surprising rewards, so only the rows after it are tested.
        coreset_end = int(rows.round_indices[rows.sampling_weights != 1].max(initial=-1)) + 1
        first_round = max(self.first_round, coreset_end, learner.round_count - _MAX_TESTED_AGE)
        indices = np.flatnonzero(rows.round_indices >= first_round)
        if len(indices) < (_MIN_TEST_ROW_COUNT if previous else _MIN_DETECTION_ROW_COUNT):
            return
        indices = indices[:: len(indices) // _MAX_TEST_ROW_COUNT + 1]
        values = learner.select_dense_columns(learner.buffer.values[indices])
        with one_blas_thread():
            arms, rewards, rounds = rows.take_rows(indices)[:3]
            half_life = estimate_half_life(learner.model, values, arms, rewards, rounds, previous)
        self.half_life = learner.half_life = half_life
        if half_life and not previous:
            self.detection_rounds.append(learner.round_count)
            learner.schedule.next_refit_round = 0
