"""A bounded random sample of a log, which can be drawn from its partitions on many machines.

A row's index in the log decides whether it is sampled, so the partitioning does not matter.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.observations.buffer import compute_capacity, stack_tables
from kernelbandits.observations.partitions import ObservationBatch, Partition

_PREFILTER_DEVIATIONS = 7  # a wider margin is less likely to lose a sampled row, and sends more


class StratifiedReservoir(NamedTuple):
    """A bottom-k sample of each arm's rows by random key. Rare arms keep all of their rows."""

    batch: ObservationBatch
    keys: FloatArray
    row_indices: IntArray  # within the log
    arm_counts: IntArray  # in the log
    distinct_rewards: FloatArray  # up to three of the log's different rewards

    def merge(self, *others: StratifiedReservoir) -> StratifiedReservoir:
        batches, keys, row_indices, arm_counts, distinct_rewards = zip(self, *others, strict=True)
        values, arms, rewards = zip(*batches, strict=True)
        return StratifiedReservoir(
            ObservationBatch(
                stack_tables([*values]), np.concatenate(arms), np.concatenate(rewards)
            ),
            np.concatenate(keys),
            np.concatenate(row_indices),
            np.sum(arm_counts, axis=0),
            np.unique(np.concatenate(distinct_rewards))[:3],
        ).truncate_rows()

    def compute_inclusion_probabilities(self) -> FloatArray:
        arms = self.batch.arm_indices
        return np.bincount(arms)[arms] / self.arm_counts[arms]

    def compute_arm_quota(self, arm_counts: IntArray) -> int:
        """The most rows that any one arm keeps, in a log with `arm_counts`."""
        values = self.batch.values
        capacity = 2 * compute_capacity(values.shape[1], sparse.issparse(values))
        counts = np.sort(arm_counts)
        return ((capacity - counts.cumsum() + counts) // np.arange(len(counts), 0, -1)).max()

    def take_rows(self, rows: IntArray) -> StratifiedReservoir:
        return self._replace(
            batch=self.batch.take_rows(rows),
            keys=self.keys[rows],
            row_indices=self.row_indices[rows],
        )

    def truncate_rows(self) -> StratifiedReservoir:
        arms, quota = self.batch.arm_indices, self.compute_arm_quota(self.arm_counts)
        if self.arm_counts.max() <= quota:
            return self
        order = np.lexsort((self.keys, arms))
        ranks = np.arange(len(order)) - np.searchsorted(arms[order], arms[order])
        return self.take_rows(np.sort(order[ranks < quota]))


def sample_partition(partition: Partition, seed: int) -> StratifiedReservoir:
    """The partition's rows that can be in the sample of the whole log."""
    batch, first_row_index, min_arm_counts = partition
    bit_generator = np.random.PCG64(seed).advance(first_row_index)
    reservoir = StratifiedReservoir(
        batch,
        np.random.Generator(bit_generator).random(len(batch.rewards)),
        first_row_index + np.arange(len(batch.rewards)),
        np.bincount(batch.arm_indices, minlength=len(min_arm_counts)),
        np.unique(batch.rewards)[:3],
    ).truncate_rows()
    quota = reservoir.compute_arm_quota(min_arm_counts)
    expected_ranks = reservoir.keys * min_arm_counts[reservoir.batch.arm_indices]
    max_rank = quota + _PREFILTER_DEVIATIONS * (np.sqrt(quota) + 2)
    return reservoir.take_rows(np.flatnonzero(expected_ranks < max_rank))
