"""The expected reward along one column."""

from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.tables.quantizer import rank_levels

_POINT_COUNT = 41


class Curve(NamedTuple):
    """Each arm's expected reward along one column, averaged over the others, with a band."""

    column: Any
    values: FloatArray  # as the schema encodes them; NaN stands for a missing value
    labels: list[str]
    mean: FloatArray  # (values, arms), like the next two
    low: FloatArray
    high: FloatArray


def choose_grid(cells: FloatArray, is_categorical: bool) -> FloatArray:
    """The most frequent levels, every value if there are few, or quantiles; then any NaN."""
    present = cells[~np.isnan(cells)]
    grid = rank_levels(present)[:_POINT_COUNT] if is_categorical else np.unique(present)
    if len(grid) > _POINT_COUNT:
        grid = np.unique(np.quantile(present, np.linspace(0.005, 0.995, _POINT_COUNT)))
    return np.append(grid, [np.nan] * (len(present) < cells.size))
