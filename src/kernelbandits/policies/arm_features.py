"""Arm features, from the containers that users pass to encoded rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, Matrix
from kernelbandits.models.catalog.learner import MAX_COLUMN_COUNT
from kernelbandits.policies.arms import Arm
from kernelbandits.tables.names import format_names
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import is_instance_of


def densify(values: Matrix, role: str) -> FloatArray:
    if values.shape[-1] > MAX_COLUMN_COUNT:
        raise ValueError(
            f"with arm features, numeric arms or slates, {role} have at most "
            f"{MAX_COLUMN_COUNT:,} columns, not {values.shape[-1]:,}"
        )
    return np.ascontiguousarray(values.toarray() if sparse.issparse(values) else values, float)


def list_keys(rows: list[Any]) -> list[Any]:
    return list({key: None for row in rows if isinstance(row, Mapping) for key in row})


def encode_features(features: Any, schema: Schema, learn: bool) -> Matrix:
    """A feature that a mapping lacks is missing."""
    row_types = {*map(type, features)} if isinstance(features, list) else None
    if row_types is not None and all(issubclass(each, Mapping) for each in row_types):
        template = dict.fromkeys(schema.names if schema.fixed else list_keys(features))
        if not template or not features:
            return np.zeros((len(features), len(template)))
        keys = template.keys()
        features = [row if row.keys() >= keys else template | dict(row) for row in features]
    elif row_types == {np.ndarray}:
        features = np.array(features) if len({row.shape for row in features}) == 1 else features
    if row_types and len(features) == 1 and schema.fixed:
        return schema.encode_row(features[0], learn)[None]
    return schema.encode_table(features, learn)


def pair_with_names(features: Any, names: list[Arm]) -> Any:
    """`arm_features` in arm order, where its own labels are the arms' names."""
    if isinstance(features, Mapping) and (
        features.keys() == set(names) or any(isinstance(row, Mapping) for row in features.values())
    ):
        if missing := [name for name in names if name not in features]:
            raise ValueError(f"arm_features has no feature row for arm {format_names(missing, 5)}")
        return [features[name] for name in names]
    if is_instance_of(features, "pandas", "DataFrame") and names != list(range(len(names))):
        is_default = features.index.equals(type(features)(index=range(len(features))).index)
        if not is_default and features.index.is_unique and set(features.index) == set(names):
            return features.loc[names]
    return features


def as_rows(features: Any) -> Any:
    """A series or an array of mappings as a list; a table as it is."""
    is_column = getattr(features, "ndim", None) == 1 and features.dtype == object
    return list(features) if is_column or isinstance(features, tuple) else features
