"""Rows of a log of decisions, as users pass them and after validation."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix

MIN_PROPENSITY = 1e-12  # keeps the squares of importance weights finite
PROPENSITY_TOLERANCE = 1e-6  # the excess over 1 that single-precision rounding can cause


class RawLogBatch(NamedTuple):
    """The row-wise arguments of `evaluate`. `propensities` is None if the log has none."""

    contexts: Any
    arms: Any
    rewards: Any
    propensities: Any
    allowed: Any = None
    groups: Any = None
    features: Any = None  # of the logged arms; `candidates` holds them too
    positions: Any = None
    candidates: Any = None


type LogReader = Callable[[], Iterable[tuple[Any, ...]]]
"""Each call starts a pass that yields tuples with the fields of `RawLogBatch`."""


class LogBatch(NamedTuple):
    """Validated rows, in log order."""

    row_indices: IntArray
    values: Matrix
    rewards: FloatArray
    propensities: FloatArray  # NaN if the log has none
    cluster_ids: IntArray  # the index of one row of the same cluster
    arms: np.ndarray  # as logged
    arm_indices: IntArray  # columns of the log's `ArmSpace`
    allowed: BoolArray | None  # None allows every arm
    candidates: np.ndarray | None  # of mappings from names to features
    positions: IntArray | None = None

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    def take_rows(self, rows: slice | np.ndarray) -> LogBatch:
        return LogBatch._make(None if field is None else field[rows] for field in self)

    def get_masks(self, arm_count: int) -> BoolArray:
        if self.candidates is not None:
            return np.arange(arm_count) < np.array([*map(len, self.candidates)])[:, None]
        return np.ones((self.row_count, arm_count), bool) if self.allowed is None else self.allowed

    def get_logged_entries(self, matrix: np.ndarray) -> np.ndarray:
        """The entries of a (..., rows, arms) array at each row's logged arm."""
        return matrix[..., np.arange(self.row_count), self.arm_indices]


def concatenate_batches(first: LogBatch, second: LogBatch, arm_count: int) -> LogBatch:
    if first.allowed is not None or second.allowed is not None:
        first, second = (b._replace(allowed=b.get_masks(arm_count)) for b in (first, second))

    def concatenate(upper: Any, lower: Any) -> Any:
        if sparse.issparse(upper) or sparse.issparse(lower):
            return sparse.vstack([sparse.csr_array(upper), sparse.csr_array(lower)], "csr")
        return None if upper is None else np.concatenate([upper, lower])

    return LogBatch._make(map(concatenate, first, second, strict=True))


def create_object_array(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def validate_propensities(
    propensities: Any, row_indices: IntArray, maximum: float = 1.0
) -> FloatArray:
    row_count = len(row_indices)
    if propensities is None:
        return np.full(row_count, np.nan)
    try:
        values = np.asarray(propensities, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f'propensities must be numbers or "estimate": {error}') from None
    if values.ndim > 1:
        raise ValueError(
            "propensities must be the probability of the logged arm, one number per row, not of "
            f"shape {values.shape}"
        )
    if values.ndim and len(values) != row_count:
        raise ValueError(f"got {row_count} rows and {len(values)} propensities")
    values = np.broadcast_to(values, row_count)
    is_valid = (values >= MIN_PROPENSITY) & (values < maximum + PROPENSITY_TOLERANCE)
    for row in np.flatnonzero(~is_valid):
        raise ValueError(
            f"the propensity in row {row_indices[row]} must lie between {MIN_PROPENSITY:g} and "
            f"{maximum:g}, not {values[row]:.10g}"
        )
    return np.minimum(values, maximum)
