"""A column discretized into labelled bins: its most frequent levels, or ranges with round ends."""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.tables.cells import CATEGORY, DATE, NUMBER
from kernelbandits.tables.quantizer import rank_levels
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import Name

MAX_DISCRETE_VALUE_COUNT = 3  # a number with no more values reads better as levels than as ranges
MIN_LEVEL_ROW_COUNT = 5  # a rarer level could identify a person


class Bins:
    """`marks` are the encoded levels, or the lower ends of all ranges but the first.

    Two more bins follow: `other_bin` for the remaining levels, and `missing_bin`. A level that
    could identify a person, such as an e-mail address, is never a mark.
    """

    def __init__(
        self,
        schema: Schema,
        column: Name,
        cells: FloatArray,
        max_level_count: int = 12,
        max_range_count: int = 20,
    ) -> None:
        self.column_index = schema.get_column_index(column)
        self.column, self.title = (
            schema.names[self.column_index],
            format_column_name(schema, column),
        )
        self.kind = schema.kinds[self.column_index]
        present = cells[~np.isnan(cells)]
        values = np.unique(present)
        self.is_integer = not (values % 1).any()
        min_value_count = 1 if self.kind == DATE else MAX_DISCRETE_VALUE_COUNT + 1
        self.has_ranges = self.kind != CATEGORY and len(values) >= min_value_count
        if self.has_ranges:
            is_integer = self.is_integer or self.kind == DATE
            self.marks = _compute_round_cuts(present, max_range_count, is_integer)
        elif self.kind == CATEGORY:
            self.marks = _select_levels(schema, column, present, max_level_count)
        else:
            self.marks = values
        self.other_bin = len(self.marks) + self.has_ranges
        self.missing_bin = self.other_bin + 1
        self.labels = [
            f"{mark:.12g}" if self.kind == NUMBER else schema.format_value(column, mark)
            for mark in self.marks
        ]
        self.occupied_bins = frozenset(self.assign_bins(cells).tolist())

    def assign_bins(self, cells: FloatArray) -> IntArray:
        if self.has_ranges:
            bins = np.searchsorted(self.marks, cells, side="right")
        else:
            bins = np.column_stack([cells[:, None] == self.marks, cells == cells]).argmax(axis=1)
        return np.where(np.isnan(cells), self.missing_bin, bins)

    def sum_by_bin(self, bin_indices: IntArray, matrix: FloatArray) -> FloatArray:
        """The (bins, k) sums of a (rows, k) array."""
        sums = [np.bincount(bin_indices, column, self.missing_bin + 1) for column in matrix.T]
        return np.column_stack(sums)


def format_column_name(schema: Schema, column: Name) -> str:
    name = schema.names[schema.get_column_index(column)]
    return name if isinstance(name, str) else f"column {name}"


def _select_levels(schema: Schema, column: Name, cells: FloatArray, max_count: int) -> FloatArray:
    """The most frequent levels that may be printed, in alphabetical order."""
    if schema.is_identifier(column):
        return np.zeros(0)
    spellings = set(schema.get_levels(column))
    labels = {
        value: label
        for value in rank_levels(cells)[:max_count]
        if np.sum(cells == value) >= MIN_LEVEL_ROW_COUNT
        and (label := schema.format_value(column, value)) in spellings  # not a pseudonym
    }
    return np.array(sorted(labels, key=labels.__getitem__))


def _compute_round_cuts(cells: FloatArray, range_count: int, is_integer: bool) -> FloatArray:
    """Quantiles, each rounded to the digits that distinguish it from its neighbors."""
    cuts = np.unique(np.quantile(cells, np.linspace(0, 1, range_count + 1), method="higher"))
    gaps = np.diff(cuts)
    units = 10 ** np.floor(np.log10(np.minimum(gaps, np.append(gaps[1:], np.inf))))
    units = np.maximum(units, 1.0) if is_integer else units
    # A cut equals its label exactly, so that text, SQL and arrays agree at the boundary.
    rounded = np.unique([float(f"{cut:z.12g}") for cut in np.round(cuts[1:] / units) * units])
    return rounded[(rounded > cells.min()) & (rounded <= cells.max())][: range_count - 1]
