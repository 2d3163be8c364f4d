"""Records which example of the log became which round of the policy."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import IntArray
from kernelbandits.storage import Range, Shape, check_state, storable

NOT_LEARNT = -1


@storable("round-map", version=1)
class RoundMap:
    """Run-length encoded, so its size follows the skipped examples and not the learnt ones.

    >>> rounds = RoundMap()
    >>> rounds.append([1, 2, 3, 7, 8], first_round=10)
    >>> rounds.remove([2])
    >>> rounds.find_rounds([1, 2, 3, 4, 8, 9]).tolist()
    [10, -1, 12, -1, 14, -1]
    """

    # Run i holds the example numbers from `_starts[i]` to `_stops[i] - 1`.
    _starts: Annotated[IntArray, Shape("run_count"), Range()]
    _stops: Annotated[IntArray, Shape("run_count"), Range()]
    _first_rounds: Annotated[IntArray, Shape("run_count"), Range()]

    def __init__(self) -> None:
        self._starts, self._stops, self._first_rounds = np.zeros((3, 0), np.int64)

    def validate_state(self) -> None:
        bounds = np.column_stack([self._starts, self._stops]).ravel()
        check_state((np.diff(bounds) >= 0).all(), "the runs of examples are not in order")

    @property
    def last_number(self) -> int:
        return int(self._stops[-1]) - 1 if len(self._stops) else 0

    def append(self, numbers: Sequence[int], first_round: int) -> None:
        """Map ascending `numbers`, all above `last_number`, to consecutive rounds."""
        new_starts = np.asarray(numbers, np.int64)
        starts, stops = np.r_[self._starts, new_starts], np.r_[self._stops, new_starts + 1]
        rounds = np.r_[self._first_rounds, first_round + np.arange(len(numbers))]
        is_continuation = (starts[1:] == stops[:-1]) & (np.diff(rounds) == np.diff(starts))
        is_first, is_last = np.r_[True, ~is_continuation], np.r_[~is_continuation, True]
        self._starts, self._first_rounds = starts[is_first], rounds[is_first]
        self._stops = stops[is_last]

    def remove(self, numbers: Sequence[int]) -> None:
        """Unmap `numbers`, each of which must be mapped."""
        removed = np.unique(np.asarray(numbers, np.int64))
        starts = np.r_[self._starts, removed + 1]
        rounds = np.r_[self._first_rounds, self.find_rounds(removed) + 1]
        stops = np.sort(np.r_[self._stops, removed])
        # A run that ends at a removed number leaves an empty one, which may tie with the next.
        order = np.lexsort((np.arange(len(starts)) < len(self._starts), starts))
        is_kept = starts[order] < stops
        self._starts, self._first_rounds = starts[order][is_kept], rounds[order][is_kept]
        self._stops = stops[is_kept]

    def find_rounds(self, numbers: Sequence[int] | IntArray) -> IntArray:
        """The round of each example, or `NOT_LEARNT`."""
        numbers = np.asarray(numbers, np.int64)
        if not len(self._starts):
            return np.full(len(numbers), NOT_LEARNT)
        runs = np.searchsorted(self._starts, numbers, side="right") - 1
        is_mapped = (runs >= 0) & (numbers < self._stops[runs])
        return np.where(
            is_mapped, self._first_rounds[runs] + numbers - self._starts[runs], NOT_LEARNT
        )
