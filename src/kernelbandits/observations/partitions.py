"""A log too large for memory, as partitions that can be read more than once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix

MERGE_FAN_IN = 4  # more partial results per merge take fewer merges but more memory


class ObservationBatch(NamedTuple):
    """Validated rows, with contexts as the schema encodes them."""

    values: Matrix
    arm_indices: IntArray
    rewards: FloatArray

    def take_rows(self, rows: slice | np.ndarray) -> ObservationBatch:
        return ObservationBatch(self.values[rows], self.arm_indices[rows], self.rewards[rows])

    def split_rows(self, max_row_count: int) -> Iterator[ObservationBatch]:
        for start in range(0, len(self.rewards), max_row_count):
            yield self.take_rows(slice(start, start + max_row_count))


class Partition(NamedTuple):
    batch: ObservationBatch
    first_row_index: int  # within the log
    min_arm_counts: IntArray  # a lower bound on each arm's rows in the whole log


class PartitionedLog(ABC):
    @abstractmethod
    def __iter__(self) -> Iterator[Partition]:
        """Yield the partitions in this process, in order. None of them is empty."""

    def map_reduce[Result](
        self, function: Callable[[Partition], Result], merge: Callable[..., Result]
    ) -> Result | None:
        """`merge(*map(function, self))` in bounded memory, or None for an empty log."""
        results: list[Result] = []
        for partition in self:
            results.append(function(partition))
            if len(results) == MERGE_FAN_IN:
                results = [merge(*results)]
        return merge(*results) if len(results) > 1 else next(iter(results), None)


class BatchStream(PartitionedLog):
    """Batches in this process. Each call of `read_batches` starts a pass."""

    def __init__(
        self, read_batches: Callable[[], Iterable[ObservationBatch]], arm_count: int
    ) -> None:
        self._read_batches, self._arm_count = read_batches, arm_count

    def __iter__(self) -> Iterator[Partition]:
        arm_counts = np.zeros(self._arm_count, np.int64)
        for batch in self._read_batches():
            if len(batch.rewards):
                first_row_index = int(arm_counts.sum())
                arm_counts = arm_counts + np.bincount(batch.arm_indices, minlength=self._arm_count)
                yield Partition(batch, first_row_index, arm_counts)
