"""The rows that are kept for refitting."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelbandits._internal.jit import jit_internal
from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.storage import Range, Shape, check_state, storable

# More rows make later refits more exact, and cost memory and time in proportion.
MAX_ROW_COUNT = 2**16
_MIN_ROW_COUNT = 2**11
_MAX_CELL_COUNT = 2**24
MAX_DENSIFIED_COLUMN_COUNT = 640  # of a wider sparse table, one refit uses this many columns
_GROWTH_FACTOR = 8


def compute_capacity(column_count: int, is_sparse: bool) -> int:
    row_size = max(MAX_DENSIFIED_COLUMN_COUNT if is_sparse else column_count, 1)
    return min(max(_MAX_CELL_COUNT // row_size, _MIN_ROW_COUNT), MAX_ROW_COUNT)


def stack_tables(tables: list[Matrix]) -> Matrix:
    if any(map(sparse.issparse, tables)):
        return sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")
    return np.concatenate(tables)


@storable("row-attributes", version=1)
class RowAttributes(NamedTuple):
    """What is kept about each row besides its context."""

    arm_indices: Annotated[IntArray, Shape("row_count"), Range()]
    rewards: Annotated[FloatArray, Shape("row_count")]
    round_indices: Annotated[IntArray, Shape("row_count"), Range()]
    sampling_weights: Annotated[FloatArray, Shape("row_count"), Range(1e-9)]  # rows represented
    # The row's Gaussian site, in reward units unless rewards are binary. It is fixed once the
    # row represents others.
    site_precisions: Annotated[FloatArray, Shape("row_count"), Range()]
    site_targets: Annotated[FloatArray, Shape("row_count")]

    def take_rows(self, rows: slice | np.ndarray) -> RowAttributes:
        return RowAttributes._make(array[rows] for array in self)


@jit_internal
def write_attributes(
    attributes: RowAttributes, rows: Any, arms: Any, rewards: Any, round_indices: Any
) -> None:
    attributes.arm_indices[rows], attributes.rewards[rows] = arms, rewards
    attributes.round_indices[rows], attributes.sampling_weights[rows] = round_indices, 1.0
    attributes.site_precisions[rows], attributes.site_targets[rows] = 1.0, rewards


@dataclass(frozen=True, kw_only=True)
class ObservationBufferState:
    values: Annotated[FloatArray | sparse.csr_array, Shape(None, None)]
    attributes: RowAttributes

    def validate_state(self) -> None:
        check_state(self.values.shape[0] == len(self.attributes.rewards), "the number of rows")


@storable("observation-buffer", version=1, state=ObservationBufferState)
class ObservationBuffer:
    """Rows in preallocated arrays. After one wide sparse batch, all contexts are kept sparse."""

    def __init__(self, column_count: int) -> None:
        indices, floats = np.zeros(0, np.int64), np.zeros(0)
        attributes = RowAttributes(indices, floats, indices, floats, floats, floats)
        self._replace_rows(np.zeros((0, column_count)), attributes)

    def _replace_rows(self, values: Matrix, attributes: RowAttributes) -> None:
        self.row_count, self.allocated_attributes = values.shape[0], attributes
        self._sparse_blocks = [values] if sparse.issparse(values) else []
        self.allocated_values = (
            np.zeros((self.row_count, 0)) if self.is_sparse else np.ascontiguousarray(values)
        )

    def to_state(self) -> ObservationBufferState:
        return ObservationBufferState(values=self.values, attributes=self.attributes)

    def restore_state(self, state: ObservationBufferState) -> None:
        self._replace_rows(state.values, state.attributes)

    __getstate__, __setstate__ = to_state, restore_state  # a copy omits the unused allocation

    @property
    def is_sparse(self) -> bool:
        return bool(self._sparse_blocks)

    @property
    def capacity(self) -> int:
        return compute_capacity(self.allocated_values.shape[1], self.is_sparse)

    @property
    def values(self) -> Matrix:
        if len(self._sparse_blocks) > 1:
            self._sparse_blocks = [stack_tables(self._sparse_blocks)]
        return self._sparse_blocks[0] if self.is_sparse else self.allocated_values[: self.row_count]

    @property
    def attributes(self) -> RowAttributes:
        return self.allocated_attributes.take_rows(slice(self.row_count))

    def get_batch(self, rows: IntArray) -> ObservationBatch:
        attributes = self.allocated_attributes
        return ObservationBatch(
            self.values[rows], attributes.arm_indices[rows], attributes.rewards[rows]
        )

    def sample_contexts(self, max_row_count: int) -> Matrix:
        """A systematic sample that is distributed like the contexts of the whole stream."""
        cumulative = self.attributes.sampling_weights.cumsum()
        count = min(max_row_count, self.row_count)
        quantiles = (np.arange(count) + 0.5) / count * cumulative[-1:]
        return self.values[np.searchsorted(cumulative, quantiles)]

    def append_rows(self, batch: ObservationBatch, round_indices: IntArray) -> None:
        values, arms, rewards = batch
        if sparse.issparse(values) and values.shape[1] <= MAX_DENSIFIED_COLUMN_COUNT:
            values = values.toarray()
        if sparse.issparse(values) and not self.is_sparse:
            self._replace_rows(sparse.csr_array(self.values), self.attributes)
        rows = slice(self.row_count, self.row_count + len(arms))
        if rows.stop > len(self.allocated_values):
            length = max(rows.stop, min(_GROWTH_FACTOR * rows.stop + 64, self.capacity))
            self.allocated_values = _extend(self.allocated_values[: self.row_count], length)
            self.allocated_attributes = RowAttributes._make(
                _extend(array, length) for array in self.attributes
            )
        if self.is_sparse:
            self._sparse_blocks.append(sparse.csr_array(values, dtype=float, copy=True))
        else:
            self.allocated_values[rows] = values
        write_attributes.py_func(self.allocated_attributes, rows, arms, rewards, round_indices)
        self.row_count = rows.stop

    def keep_rows(self, rows: IntArray) -> None:
        self._replace_rows(self.values[rows], self.attributes.take_rows(rows))

    def add_columns(self, count: int) -> None:
        if self.is_sparse:
            padding = sparse.csr_array((self.row_count, count))
            values = sparse.hstack([self.values, padding], format="csr")
        else:
            values = np.pad(self.values, ((0, 0), (0, count)), constant_values=np.nan)
        self._replace_rows(values, self.attributes)


def _extend(array: np.ndarray, length: int) -> np.ndarray:
    extended = np.empty((length, *array.shape[1:]), array.dtype)
    extended[: len(array)] = array
    return extended
