"""Pairing the rows of several inputs, some of which may have a pandas index."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelbandits.tables.cells import is_instance_of


def align_rows(**inputs: Any) -> list[Any]:
    """The values of `inputs`, with the rows of each in the order of the first.

    Rows are paired by position unless pandas indexes contradict that, by holding the same labels
    at different positions. Then they are paired by label, or if that is ambiguous, refused.

    >>> import pandas as pd
    >>> ages, rewards = pd.Series({"ann": 41, "bo": 29}), pd.Series({"bo": 0, "ann": 1})
    >>> align_rows(contexts=ages, rewards=rewards)[1].tolist()
    [1, 0]
    """
    return list(align_inputs(inputs).values())


def align_inputs[Key](inputs: Mapping[Key, Any]) -> dict[Key, Any]:
    """`align_rows` for a mapping, such as a table's columns."""
    aligned = dict(inputs)
    indexes = {key: index for key in inputs if (index := _get_index(inputs[key])) is not None}
    for key, index in list(indexes.items())[1:]:
        reference_key, reference = next(iter(indexes.items()))
        if not _contradicts_positions(reference, index):
            continue
        can_reorder = reference_key == next(iter(inputs)) and not isinstance(inputs[key], Mapping)
        if not (can_reorder and _can_pair_by_label(reference, index)):
            raise ValueError(
                f"the pandas indexes of {reference_key} and {key} hold the same labels in a "
                "different order; reorder one with .loc[other.index] to pair the rows by label, "
                "or call .reset_index(drop=True) on both to pair them by position"
            )
        aligned[key] = inputs[key].reindex(reference)
    return aligned


def _get_index(value: Any) -> Any:
    """The pandas index of a series, a data frame or a mapping of columns, or else None."""
    for table in value.values() if isinstance(value, Mapping) else [value]:
        if is_instance_of(table, "pandas", "Series") or is_instance_of(
            table, "pandas", "DataFrame"
        ):
            return table.index
    return None


def _contradicts_positions(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    if _is_default(first) or _is_default(second):
        return _have_same_labels(first, second)
    return bool(first.isin(second).any())


def _can_pair_by_label(first: Any, second: Any) -> bool:
    """A default index may be the labels of a table, or only number the rows of a new series."""
    is_ambiguous = _is_default(first) or _is_default(second) or not first.is_unique
    return not is_ambiguous and _have_same_labels(first, second)


def _have_same_labels(first: Any, second: Any) -> bool:
    return bool(first.isin(second).all() and second.isin(first).all())


def _is_default(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
