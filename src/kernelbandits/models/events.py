"""What turns an event's probability into a reward: each arm's baseline, and the events' sizes."""

import copy
from typing import Annotated, Any

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.learner import AdditiveLearner
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.storage import Shape, storable

_SIZE_REFIT_SLOWDOWN = 3.0  # sizes matter less to a decision than whether an event occurs
# One of an arm's first few events that is this many times the usual size makes a refit due, as an
# update would clip it. Larger values refit less often.
_FIRST_EVENT_COUNT = 3
_NEW_SIZE_RATIO = 3.0


def _is_new_size(sizes: AdditiveLearner, arms: Any, rewards: Any) -> Any:
    is_large = abs(rewards) > _NEW_SIZE_RATIO * abs(sizes.model.likelihood.center)
    return is_large & (sizes.pull_counts[arms] <= _FIRST_EVENT_COUNT)


@storable("event-model", version=1)
class EventModel:
    """Follows `occurrences`, the learner of whether a reward differs from the baseline.

    Without a binary likelihood there are no events: the baselines are 0 and `sizes` is None. It is
    also None while all events have one size.
    """

    baseline_rewards: Annotated[FloatArray, Shape("arm_count")]
    event_counts: Annotated[FloatArray, Shape("arm_count")]
    sizes: AdditiveLearner | None

    def __init__(self, occurrences: AdditiveLearner) -> None:
        self.sizes = None
        self.count_events(occurrences)
        self.update_sizes(occurrences, 0)

    def copy_without_rows(self) -> EventModel:
        result = copy.copy(self)
        result.sizes = self.sizes and self.sizes.copy_without_rows()
        return result

    def count_events(self, occurrences: AdditiveLearner) -> None:
        likelihood, rows = occurrences.model.likelihood, occurrences.buffer.attributes
        arms, arm_count = rows.arm_indices, occurrences.model.arm_count
        self.baseline_rewards, self.event_counts = np.zeros(arm_count), np.zeros(arm_count)
        if likelihood.is_binary:
            is_event = likelihood.is_event(rows.rewards)
            self.event_counts += np.bincount(arms, is_event * rows.sampling_weights, arm_count)
            offsets = np.bincount(arms, ~is_event * (rows.rewards - likelihood.center), arm_count)
            baseline_counts = np.bincount(arms, ~is_event, arm_count).clip(1)
            self.baseline_rewards += likelihood.center + offsets / baseline_counts

    def count_appended_size(
        self, arm: int, reward: float, round_index: int, needs_refit: bool
    ) -> bool:
        """Account for an event that compiled code appended. Returns whether a refit is due."""
        sizes = self.sizes
        assert sizes
        sizes.buffer.row_count, sizes.round_count = sizes.buffer.row_count + 1, round_index + 1
        if needs_refit:
            sizes.schedule.request_early_refit(sizes.buffer.row_count)
        if _is_new_size(sizes, arm, reward):
            sizes.schedule.next_refit_round = 0
        return sizes.is_refit_due() or not sizes.count_free_rows()

    def update_sizes(self, occurrences: AdditiveLearner, first_round: int) -> None:
        """Learn the buffered events from `first_round` on, or all of them for a new size model."""
        likelihood, rows = occurrences.model.likelihood, occurrences.buffer.attributes
        if not likelihood.is_binary or len(occurrences.distinct_rewards) < 3:
            return
        sizes, is_large = self.sizes, False
        if sizes and sizes.buffer.row_count:
            first_round = max(first_round, sizes.buffer.attributes.round_indices.item(-1) + 1)
        start = int(np.searchsorted(rows.round_indices, first_round)) if sizes else 0
        events = start + np.flatnonzero(likelihood.is_event(rows.rewards[start:]))
        if len(events):
            screened = occurrences.screened_columns
            categorical = occurrences.categorical[slice(None) if screened is None else screened]
            sizes = sizes or AdditiveLearner(len(self.event_counts), categorical, None, True)
            sizes.categorical = categorical
            values = occurrences.select_dense_columns(occurrences.buffer.values[events])
            batch = ObservationBatch(values, rows.arm_indices[events], rows.rewards[events])
            is_large = sizes.append_batch(batch, round_indices=rows.round_indices[events])
            if _is_new_size(sizes, batch.arm_indices, batch.rewards).any():
                sizes.schedule.next_refit_round = 0
        if sizes and sizes.is_refit_due():
            sizes.half_life = occurrences.half_life
            sizes.refit(is_large, _SIZE_REFIT_SLOWDOWN)
        self.sizes = sizes

    def select_arms(self, arms: IntArray, new_baseline: float) -> None:
        """Rearrange the arrays over arms. -1 stands for a new arm."""
        self.baseline_rewards = np.append(self.baseline_rewards, new_baseline)[arms]
        self.event_counts = np.append(self.event_counts, 0.0)[arms]
