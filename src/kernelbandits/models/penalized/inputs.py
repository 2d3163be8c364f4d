"""Validation and encoding of the regressor's data and column lists."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from kernelbandits._internal.typing import FloatArray, Matrix
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.tables.schema import Schema

MAX_RESPONSE = 1e100
MAX_GROUP_SIZE = 256  # so that each column gets several of a term's basis functions
_FLOAT_DTYPES = [np.float64, np.float32]


def encode_features(schema: Schema, X: Any, *, learn: bool, is_scaled: bool) -> Matrix:
    """`X` as floats. Unless `is_scaled`, it must hold only finite numbers."""
    if not _is_table(X):
        X = check_array(X, accept_sparse="csr", dtype=_FLOAT_DTYPES, ensure_all_finite=False)
        if not learn and X.shape[1] != schema.width:
            raise ValueError(
                f"X has {X.shape[1]} features, but SparseAdditiveRegressor is expecting "
                f"{schema.width} features as input"
            )
    values = schema.encode_table(X, learn=learn)
    if not is_scaled:
        is_invalid = schema.categorical | np.isnan(np.asarray(values.sum(axis=0)).ravel())
        if is_invalid.any():
            name = schema.names[is_invalid.argmax()]
            raise ValueError(f"column {name!r} holds categories or NaN, which require scale=True")
    return values


def validate_response(y: Any) -> FloatArray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    y = column_or_1d(y, dtype=float, warn=True)
    if not (is_valid := np.abs(y) <= MAX_RESPONSE).all():
        row = int(is_valid.argmin())
        raise ValueError(f"y must be finite and within ±{MAX_RESPONSE:g}; row {row} is {y[row]}")
    return y


def resolve_groups(groups: Any, schema: Schema) -> list[tuple[int, ...]]:
    resolved = _resolve_column_lists("groups", groups, schema)
    for group in resolved:
        if not 1 <= len(group) <= MAX_GROUP_SIZE:
            raise ValueError(f"groups must have 1 to {MAX_GROUP_SIZE} columns, not {len(group)}")
    return resolved


def resolve_pairs(interactions: Any, schema: Schema) -> list[tuple[int, int]] | Literal["auto"]:
    if isinstance(interactions, str) and interactions == "auto":
        return "auto"
    resolved = _resolve_column_lists("interactions", interactions, schema)
    for columns in resolved:
        if len(columns) != 2:
            names = [schema.names[column] for column in columns]
            raise ValueError(f"interactions must be pairs of two different columns, not {names}")
    return [(first, second) for first, second in resolved]


def _resolve_column_lists(
    parameter: str, column_lists: Any, schema: Schema
) -> list[tuple[int, ...]]:
    """The distinct lists, each as its ascending, distinct column indices."""
    if column_lists is None:
        return []
    lists: list[Any] = [*column_lists] if _is_collection(column_lists) else [None]
    if not all(map(_is_collection, lists)):
        raise ValueError(
            f"{parameter} must be a list of lists of columns, not {column_lists!r:.80}"
        )
    with prefix_errors(parameter):
        indices = [sorted({*map(schema.get_column_index, columns)}) for columns in lists]
    return [*dict.fromkeys(map(tuple, indices))]


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _is_table(X: Any) -> bool:
    """Whether `X` has named columns or text, which `check_array` would lose or reject."""
    if isinstance(X, list | tuple):
        return any(isinstance(row, Mapping) for row in X[:1]) or _is_table(np.array(X, object))
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "OUV" and any(isinstance(cell, str | np.void) for cell in X.flat)
    return isinstance(X, Mapping) or hasattr(X, "columns")
