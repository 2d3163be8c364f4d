"""Validation of the full reward tables that `simulate` takes."""

from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.batches import MAX_REWARD
from kernelbandits.tables.cells import NUMBER
from kernelbandits.tables.names import format_names
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import as_source


def encode_reward_table(
    table: Any, arms: tuple[Arm, ...], arm_counts: IntArray, position_count: int, name: str
) -> FloatArray:
    """(rows, arms, positions) floats. They are finite, but -inf past a row's arm count."""
    if isinstance(table, list) and arm_counts.min() < len(arms):
        table = np.array([[*row, *[np.nan] * (len(arms) - len(row))] for row in table], float)
    if isinstance(table, np.ndarray) and table.ndim == 3:
        values = table.astype(float, copy=False)
    else:
        values = _encode_columns(table, arms, name)[:, :, None]
    if len(values) != len(arm_counts):
        raise ValueError(f"got {len(arm_counts)} contexts and {len(values)} rows of {name}")
    shape = (len(values), len(arms), position_count)
    if values.shape not in (shape, (*shape[:2], 1)):
        raise ValueError(f"{name} cover {values.shape} rows, arms and positions, expected {shape}")
    is_padding = (np.arange(len(arms)) >= arm_counts[:, None])[:, :, None]
    for row, arm, position in np.argwhere(~(is_padding | (np.abs(values) <= MAX_REWARD)))[:1]:
        raise ValueError(
            f"{name} must be finite, but arm {arms[arm]!r} has {values[row, arm, position]} in "
            f"row {row}"
        )
    return np.broadcast_to(
        np.where(is_padding, -np.inf, values) if is_padding.any() else values, shape
    )


def _encode_columns(table: Any, arms: tuple[Arm, ...], name: str) -> FloatArray:
    """(rows, arms) floats. Columns that are named after the arms are matched by name."""
    requirement = f"{name} need a column for each of {len(arms)} arms"
    with prefix_errors(requirement):
        source = as_source(table)
    if source.width != len(arms):
        raise ValueError(f"{requirement}, not {source.width}")
    order = list(range(len(arms)))
    indices = {str(column): index for index, column in enumerate(source.names or ())}
    if all(str(arm) in indices for arm in arms):
        order = [indices[str(arm)] for arm in arms]
    elif any(str(arm) in indices for arm in arms):
        raise ValueError(
            f"{name} have the columns {format_names(list(indices))}, which name only some of "
            f"{format_names(arms)}"
        )
    schema = Schema(dict.fromkeys(source.names or order, NUMBER))
    values = schema.encode_table(table).astype(np.float64, copy=False)
    return values if order == sorted(order) else values[:, order]
