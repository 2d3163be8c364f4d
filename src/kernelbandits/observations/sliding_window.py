"""A sliding window of observations, which bounds the memory of the policies that store rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.storage import Range, Shape, check_state, storable

_MIN_GROWTH = 16  # rows


@dataclass(frozen=True, kw_only=True)
class SlidingWindowState:
    max_row_count: Annotated[int, Range(1)]
    values: Annotated[FloatArray | sparse.csr_array, Shape("row_count", None)]
    arm_indices: Annotated[IntArray, Shape("row_count"), Range()]
    rewards: Annotated[FloatArray, Shape("row_count")]

    def validate_state(self) -> None:
        check_state(len(self.rewards) <= self.max_row_count, "it has more than max_row_count rows")
        check_state(np.isfinite(self.rewards).all(), "its rewards must be finite")


@storable("recent", version=1, state=SlidingWindowState)
class SlidingWindow:
    """The last `max_row_count` rows, oldest first. After one sparse batch, all rows are sparse."""

    _values: Matrix
    _arms: np.ndarray
    _rewards: np.ndarray
    _rows: slice

    def __init__(self, max_row_count: int) -> None:
        self.max_row_count = max_row_count
        self._set_buffers(np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return self._rows.stop - self._rows.start

    @property
    def values(self) -> Matrix:
        return self._values[self._rows]

    @property
    def arms(self) -> IntArray:
        return self._arms[self._rows]

    @property
    def rewards(self) -> FloatArray:
        return self._rewards[self._rows]

    def add_rows(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        """Append copies of the rows. If they have more columns, earlier rows are zero-padded."""
        last = slice(-self.max_row_count, None)
        values, arms, rewards = values[last], arms[last], rewards[last]
        self.pad_columns(values.shape[1], 0.0)
        if sparse.issparse(values) or sparse.issparse(self._values):
            parts = [sparse.csr_array(part, dtype=float) for part in (self.values, values)]
            stacked = sparse.vstack(parts, format="csr")
            self._set_buffers(stacked, np.append(self.arms, arms), np.append(self.rewards, rewards))
            stop = len(self)
        else:
            if self._rows.stop + len(arms) > len(self._arms):
                self._grow_buffers(max(len(arms), len(self) // 2, _MIN_GROWTH))
            stop = self._rows.stop + len(arms)
            new = slice(self._rows.stop, stop)
            self._values[new], self._arms[new], self._rewards[new] = values, arms, rewards
        self._rows = slice(max(self._rows.start, stop - self.max_row_count), stop)

    def pad_columns(self, column_count: int, fill_value: float) -> None:
        """Append columns of `fill_value`, up to a total of `column_count`."""
        if column_count > self._values.shape[1]:
            padding = np.full((len(self), column_count - self._values.shape[1]), fill_value)
            if sparse.issparse(self._values):
                padded = sparse.hstack([self.values, sparse.csr_array(padding)], format="csr")
            else:
                padded = np.hstack([self.values, padding])
            self._set_buffers(padded, self.arms, self.rewards)

    def remove_arm(self, index: int) -> None:
        is_retained = self.arms != index
        arms = self.arms[is_retained]
        values, rewards = self.values[is_retained], self.rewards[is_retained]
        self._set_buffers(values, arms - (arms > index), rewards)

    def check_sizes(self, arm_count: int, column_count: int, *, is_dense: bool = False) -> None:
        """For the owner's `validate_state`. An empty window may have fewer columns."""
        width = self._values.shape[1]
        check_state(
            width == column_count or (width < column_count and not len(self)),
            f"its stored rows have {width} columns, not {column_count}",
        )
        check_state((self.arms < arm_count).all(), "a stored row refers to an unknown arm")
        check_state(not (is_dense and sparse.issparse(self._values)), "its rows must be dense")

    def to_state(self) -> SlidingWindowState:
        return SlidingWindowState(
            max_row_count=self.max_row_count,
            values=self.values,
            arm_indices=self.arms,
            rewards=self.rewards,
        )

    def restore_state(self, state: SlidingWindowState) -> None:
        self.max_row_count = state.max_row_count
        self._set_buffers(state.values, state.arm_indices, state.rewards)

    def _grow_buffers(self, row_count: int) -> None:
        """Reallocate with `row_count` free rows. No row is overwritten, so views remain valid."""
        parts, self._rows = (self.values, self.arms, self.rewards), slice(0, len(self))
        self._values, self._arms, self._rewards = (
            np.concatenate([part, np.zeros((row_count, *part.shape[1:]), part.dtype)])
            for part in parts
        )

    def _set_buffers(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        self._values, self._arms, self._rewards = values, arms, rewards
        self._rows = slice(0, len(arms))
