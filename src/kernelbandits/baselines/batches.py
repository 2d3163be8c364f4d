"""How the baselines process a batch: in dense chunks of bounded size, with at most one refit."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, Matrix
from kernelbandits.policies.base import Policy
from kernelbandits.tables.schema import Schema

MAX_DENSE_COLUMNS = 10_000  # for the baselines that store their rows as dense vectors
_CHUNK_ROWS = 512  # more amortize Python's overhead, and take more memory


def validate_column_count(policy: Policy, max_column_count: int = MAX_DENSE_COLUMNS) -> None:
    """Reject a first batch that has too many columns, and reset the schema that it has set."""
    column_count = policy.schema.width
    if not policy.rounds and column_count > max_column_count:
        policy.schema = Schema(policy.schema.types, identifiers=policy.schema.identifiers)
        raise ValueError(
            f"{type(policy).__name__} with {len(policy.arms)} arms takes at most "
            f"{max_column_count} columns, not {column_count}; AdaptiveSparkle and Sparkle take more"
        )


def iterate_dense_chunks(
    values: Matrix, start: int = 0, stop: int | None = None
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield `(rows, values[rows])` for consecutive slices of `start:stop`."""
    stop = values.shape[0] if stop is None else stop
    for chunk_start in range(start, stop, _CHUNK_ROWS):
        rows = slice(chunk_start, min(chunk_start + _CHUNK_ROWS, stop))
        chunk = values[rows]
        yield rows, np.asarray(chunk.toarray() if sparse.issparse(chunk) else chunk, float)


def map_dense_chunks(function: Callable[[FloatArray], FloatArray], values: Matrix) -> FloatArray:
    """Apply a row-wise `function` to each chunk of `values`, and concatenate the results."""
    return np.concatenate([function(chunk) for _, chunk in iterate_dense_chunks(values)])


def count_rows_before_refit(round_count: int, row_count: int, refits_per_doubling: int) -> int:
    """How many of a batch's `row_count` rows precede its last refit; 0 if it contains none.

    Refits occur at fixed round counts, so a batch gives the state that its rows would give one by
    one. `refits_per_doubling` must be a power of two.
    """
    total = round_count + row_count
    interval = max(2 ** (total.bit_length() - 1) // refits_per_doubling, 1)
    return max(total - total % interval - round_count, 0)
