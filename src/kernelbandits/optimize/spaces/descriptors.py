"""Descriptors: numeric columns of a candidate table whose value follows from a category."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import qr

from kernelbandits._internal.typing import FloatArray, IntArray

MAX_MODELED_DESCRIPTORS = 8  # per category: each one costs a lengthscale


def find_descriptors(
    level_codes: Mapping[Any, IntArray], numbers: Mapping[Any, FloatArray]
) -> dict[Any, Any]:
    """Map each numeric column that is a function of a categorical column to that column."""
    categories: dict[Any, Any] = {}
    for category, codes in sorted(level_codes.items(), key=lambda item: item[1].max()):
        first_rows = np.unique(codes, return_index=True)[1][codes]
        for name, values in numbers.items():
            if name not in categories and np.ptp(values) and (values == values[first_rows]).all():
                categories[name] = category
    return categories


def select_descriptors(table: FloatArray) -> list[int]:
    """The indices of the least redundant columns of a (levels, descriptors) table, ascending."""
    if table.shape[1] <= MAX_MODELED_DESCRIPTORS:
        return list(range(table.shape[1]))
    standardized = (table - table.mean(axis=0)) / table.std(axis=0)
    # Pivoting on the leading principal components prefers columns that many others correlate with.
    components = np.linalg.svd(standardized, full_matrices=False)[2][:MAX_MODELED_DESCRIPTORS]
    return sorted(qr(components, mode="r", pivoting=True)[1][: len(components)].tolist())
