"""Contexts as numeric vectors, for the baselines that support no category or missing value."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.storage import Range, Shape, check_state, storable

# These bound the vector's length when columns are identifiers. Later levels get no indicator.
MAX_LEVELS = 64
MAX_INDICATORS = 2048
_MAX_MAGNITUDE = 1e100  # keeps sums of squares finite
_MISSING = np.inf  # replaces NaN, which equals nothing; a context holds no infinity


@storable("features", version=1)
class FeatureEncoder:
    """One feature per numeric column, and one indicator per level and per column's missing value.

    A feature is appended when it first occurs, and is zero on every earlier row, so stored sums
    and vectors need only padding. A numeric feature is the difference from its column's first
    value, or zero where the value is missing.
    """

    columns: Annotated[IntArray, Shape("feature_count"), Range()]  # the source of each feature
    is_numeric: Annotated[BoolArray, Shape("feature_count")]
    reference_values: Annotated[FloatArray, Shape("feature_count")]  # an origin, or a level
    minima: Annotated[FloatArray, Shape("feature_count")]
    maxima: Annotated[FloatArray, Shape("feature_count")]

    def __init__(self) -> None:
        self.columns, self.is_numeric = np.zeros(0, np.int64), np.zeros(0, bool)
        self.reference_values, self.minima, self.maxima = np.zeros(0), np.zeros(0), np.zeros(0)

    def __len__(self) -> int:
        return len(self.columns)

    def check_columns(self, column_count: int) -> None:
        """For the owner's `validate_state`."""
        check_state((self.columns < column_count).all(), "a feature has an unknown column")

    def encode_rows(self, values: FloatArray) -> FloatArray:
        """The (n, features) vectors of (n, d) `values`."""
        return self._match_features(values)[0]

    def learn_rows(self, values: FloatArray, is_categorical: BoolArray) -> FloatArray:
        """Append the features that `values` require, update the ranges, and return the vectors."""
        vectors, matches = self._match_features(values)
        if np.count_nonzero(matches) < values.size:
            match_counts = np.bincount(self.columns, matches.sum(axis=0), values.shape[1])
            for column in np.flatnonzero(match_counts < len(values)).tolist():
                self._extend_column(column, values[:, column], is_categorical[column])
            vectors = self.encode_rows(values)
        np.minimum(self.minima, vectors.min(axis=0), out=self.minima)
        np.maximum(self.maxima, vectors.max(axis=0), out=self.maxima)
        return vectors

    def add_columns(self, columns: range) -> None:
        """Append the missing-value indicators of new columns, which are 1 on every earlier row."""
        for column in columns:
            self._append_features(column, False, [_MISSING])

    def compute_unit_scales(self) -> FloatArray:
        """The factors that give each feature a range of 1; zero for a constant feature."""
        spans = self.maxima - self.minima
        return np.divide(1.0, spans, out=np.zeros_like(spans), where=spans > 1 / _MAX_MAGNITUDE)

    def sum_by_column(self, terms: FloatArray, column_count: int) -> FloatArray:
        """Sum (features, ...) `terms` into (column_count, ...), by source column."""
        sums = np.zeros((column_count, *terms.shape[1:]))
        np.add.at(sums, self.columns[: len(terms)], terms)
        return sums

    def _match_features(self, values: FloatArray) -> tuple[FloatArray, BoolArray]:
        """The vectors, and a mask of the features that represent their column's cell."""
        cells = values.take(self.columns, axis=1)
        is_present = cells == cells
        cells = np.where(is_present, cells, _MISSING)
        matches = np.where(self.is_numeric, is_present, cells == self.reference_values)
        vectors = matches.astype(float)
        np.subtract(cells, self.reference_values, out=vectors, where=matches & self.is_numeric)
        return np.clip(vectors, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=vectors), matches

    def _extend_column(self, column: int, cells: FloatArray, is_categorical: bool) -> None:
        features, is_missing = np.flatnonzero(self.columns == column), np.isnan(cells)
        if not (is_categorical or is_missing.all() or self.is_numeric[features].any()):
            self._append_features(column, True, cells[~is_missing][:1])
        levels = np.where(is_missing, _MISSING, cells)[is_missing | is_categorical]
        if len(levels):
            levels = levels[np.sort(np.unique(levels, return_index=True)[1])]
            new_levels = levels[~np.isin(levels, self.reference_values[features])]
            indicator_count = int(np.count_nonzero(~self.is_numeric))
            capacity = min(MAX_LEVELS - len(features), MAX_INDICATORS - indicator_count)
            self._append_features(column, False, new_levels[: max(capacity, 0)])

    def _append_features(self, column: int, is_numeric: bool, reference_values: ArrayLike) -> None:
        count = np.size(reference_values)
        self.columns = np.append(self.columns, np.full(count, column))
        self.is_numeric = np.append(self.is_numeric, np.full(count, is_numeric))
        self.reference_values = np.append(self.reference_values, reference_values)
        self.minima = np.append(self.minima, np.zeros(count))
        self.maxima = np.append(self.maxima, np.full(count, 0.0 if is_numeric else 1.0))
