"""A bounded record of the rows that a policy learnt from, so that it is not scored on them.

A row's fingerprint is one integer: a salted hash of its context, then its arm, then a hash of its
reward. Only the smallest fingerprints are kept. That samples contexts regardless of their order,
so a row that two logs share is in both of their samples or in neither.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.randomness import draw_entropy
from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.storage import Range, Shape, storable

CAPACITY = 16_384  # more fingerprints detect a smaller overlap, and make a larger file
REWARD_BITS = 21
ARM_BITS = 10
_MAX_PENDING_COUNT = 2_048  # more keys per merge are faster, and take more memory
_BLOCK_ROW_COUNT = 16_384


@dataclass(frozen=True, kw_only=True)
class FingerprintsState:
    """A change to the hash or to the bit layout needs a new version."""

    salt: Annotated[int, Range(0, 2**63)]
    keys: Annotated[IntArray, Shape("key_count"), Range()]
    counts: Annotated[IntArray, Shape("key_count"), Range(1)]
    max_key: Annotated[int, Range(0, 2**63)]
    pending_keys: Annotated[IntArray, Shape(None), Range()]
    column_count: Annotated[int, Range()]


@storable("fingerprints", version=1, state=FingerprintsState)
class Fingerprints:
    """Every fingerprint up to a maximum key, sorted, and the number of rows that had it.

    >>> fingerprints = Fingerprints()
    >>> fingerprints.add_rows(np.ones((3, 2)), np.array([0, 0, 1]), np.ones(3))
    >>> fingerprints.get_sample()[1]
    array([2, 1])
    """

    def __init__(self) -> None:
        self._salt = draw_entropy(63)
        self._keys = np.zeros(0, np.int64)
        self._counts = np.zeros(0, np.int64)
        self._max_key = 2**63 - 1
        self._pending_keys: list[int] = []
        self.column_count = 0  # fixed by the first row, so added columns change no key

    def to_state(self) -> FingerprintsState:
        return FingerprintsState(
            salt=self._salt,
            keys=self._keys,
            counts=self._counts,
            max_key=self._max_key,
            pending_keys=np.array(self._pending_keys, np.int64),
            column_count=self.column_count,
        )

    def restore_state(self, state: FingerprintsState) -> None:
        self._keys, self._counts, self._max_key = state.keys, state.counts, state.max_key
        self._pending_keys, self.column_count = state.pending_keys.tolist(), state.column_count
        self._salt = int(state.salt)

    def add_row(self, row: np.ndarray, arm: int, reward: float) -> None:
        self.column_count = self.column_count or len(row)
        self._pending_keys.append(_compute_row_key(row, self.column_count, self._salt, arm, reward))
        if len(self._pending_keys) >= _MAX_PENDING_COUNT:
            self._flush_pending()

    def add_rows(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        """`values` is an array or a CSR matrix, which give the same fingerprints."""
        width = self.column_count = self.column_count or values.shape[1]

        def compute_block_keys(start: int, stop: int) -> np.ndarray:
            if isinstance(values, np.ndarray):
                sums = _hash_dense_rows(values, width, self._salt, start, stop)
            else:
                sums = _hash_sparse_rows(
                    values.indptr, values.indices, values.data, width, self._salt, start, stop
                )
            return _pack_keys(sums, np.array(arms[start:stop]), np.array(rewards[start:stop]))

        for keys in map_blocks(compute_block_keys, len(rewards), _BLOCK_ROW_COUNT):
            self._pending_keys += keys[keys <= self._max_key].tolist()
            if len(self._pending_keys) >= _MAX_PENDING_COUNT:
                self._flush_pending()

    def merge(self, other: Fingerprints) -> None:
        """Add the rows that were recorded elsewhere, in the result of `create_empty`."""
        keys, counts, max_key = other.get_sample()
        self.column_count, self._max_key = (
            self.column_count or other.column_count,
            min(self._max_key, max_key),
        )
        self._add_keys(keys, counts)

    def remove_rows(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        removed = self.create_empty()
        removed.add_rows(values, arms, rewards)
        keys, counts, _ = removed.get_sample()
        self._flush_pending()
        self._add_keys(keys, -counts)
        self._keys, self._counts = self._keys[self._counts > 0], self._counts[self._counts > 0]

    def remove_arm(self, arm_index: int) -> None:
        """Delete one arm's rows, and decrement the indices of the later arms."""
        self._flush_pending()
        arms = (self._keys >> REWARD_BITS) % 2**ARM_BITS
        self._keys = (self._keys - ((arms > arm_index) << REWARD_BITS))[arms != arm_index]
        self._counts = self._counts[arms != arm_index]

    def replace_arms(self, new_indices: IntArray) -> None:
        """Give each arm's rows the index `new_indices[arm]`."""
        self._flush_pending()
        keys, counts, arms = self._keys, self._counts, (self._keys >> REWARD_BITS) % 2**ARM_BITS
        self._keys, self._counts = keys[:0], counts[:0]
        self._add_keys(keys + ((new_indices[arms] - arms) << REWARD_BITS), counts)

    def create_empty(self) -> Fingerprints:
        """An empty record that can be compared with this one."""
        result = Fingerprints()
        result._salt = self._salt
        result.column_count, result._max_key = self.column_count, self._max_key
        return result

    def subsample(self, key_count: int) -> Fingerprints:
        """A copy with at most `key_count` fingerprints."""
        result = self.create_empty()
        keys, counts, result._max_key = self.get_sample()
        if len(keys) > key_count:
            result._max_key = int(keys[key_count - 1])
        result._keys, result._counts = keys[:key_count], counts[:key_count]
        return result

    def get_sample(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The fingerprints, their counts, and the maximum key up to which none is missing."""
        result = self.create_empty()
        result._keys, result._counts, result._pending_keys = (
            self._keys,
            self._counts,
            self._pending_keys,
        )
        result._flush_pending()
        return result._keys, result._counts, result._max_key

    def _flush_pending(self) -> None:
        keys, self._pending_keys = np.array(self._pending_keys, np.int64), []
        self._add_keys(*np.unique(keys, return_counts=True))

    def _add_keys(self, keys: np.ndarray, counts: np.ndarray) -> None:
        keys, counts = np.append(self._keys, keys), np.append(self._counts, counts)
        order = np.argsort(keys, kind="stable")  # merges two sorted runs in linear time
        order = order[: np.count_nonzero(keys <= self._max_key)]
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._keys = keys[order[starts[:CAPACITY]]]
        self._counts = np.add.reduceat(counts[order], starts)[:CAPACITY]
        if len(starts) > CAPACITY:
            self._max_key = int(self._keys[-1])


@jit_entry_point
def _hash_cell(column: int, value: float, salt: int) -> np.uint64:
    """Zero and missing cells hash to 0, so that a sparse row needs only its stored cells.

    Single precision lets a row keep its fingerprint through a float32 array or a text file.
    """
    single = np.float32(value)
    bits = np.uint64(single.view(np.uint32)) | np.uint64(column) << np.uint64(32)
    bits ^= np.uint64(salt)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's mixer
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31) if abs(single) > 0 else np.uint64(0)


@jit_entry_point
def _pack_key(cell_sum: np.uint64, arm: int, reward: float) -> int:
    context = np.int64(cell_sum >> np.uint64(1 + ARM_BITS + REWARD_BITS))
    outcome = np.int64(_hash_cell(0, reward, 0) >> np.uint64(64 - REWARD_BITS))
    return (context << ARM_BITS | arm) << REWARD_BITS | outcome  # type: ignore[return-value]


@jit_entry_point
def _compute_row_key(row: np.ndarray, width: int, salt: int, arm: int, reward: float) -> int:
    cell_sum = np.uint64(0)
    for column in range(width):
        cell_sum += _hash_cell(column, row[column], salt)
    return _pack_key(cell_sum, arm, reward)


@jit_entry_point
def _pack_keys(sums: np.ndarray, arms: IntArray, rewards: FloatArray) -> np.ndarray:
    keys = np.empty(len(sums), np.int64)
    for row in range(len(sums)):
        keys[row] = _pack_key(sums[row], arms[row], rewards[row])
    return keys


@jit_entry_point
def _hash_dense_rows(
    values: np.ndarray, width: int, salt: int, start: int, stop: int
) -> np.ndarray:
    sums = np.zeros(stop - start, np.uint64)
    if values.strides[0] < values.strides[1]:  # follow the memory order
        for column in range(width):
            cells = values[start:stop, column]
            for row in range(len(sums)):
                sums[row] += _hash_cell(column, cells[row], salt)
    else:
        for row in range(len(sums)):
            cells, cell_sum = values[start + row], np.uint64(0)
            for column in range(width):
                cell_sum += _hash_cell(column, cells[column], salt)
            sums[row] = cell_sum
    return sums


@jit_entry_point
def _hash_sparse_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    cells: np.ndarray,
    width: int,
    salt: int,
    start: int,
    stop: int,
) -> np.ndarray:
    sums = np.zeros(stop - start, np.uint64)
    for row in range(start, stop):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] < width:
                sums[row - start] += _hash_cell(columns[entry], cells[entry], salt)
    return sums
