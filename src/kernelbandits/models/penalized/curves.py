"""Fitted functions of raw columns, as lookup tables."""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.storage import Range, Shape, storable
from kernelbandits.tables.quantizer import (
    CODE_COUNT,
    MISSING_CODE,
    NODE_COUNT,
    OTHER_CODE,
    Quantizer,
)


@storable("curves", version=1)
class Curves(NamedTuple):
    """One function for each entry of `columns`. A numeric one is constant beyond its knots."""

    columns: Annotated[IntArray, Shape("function_count"), Range()]
    is_categorical: Annotated[BoolArray, Shape("function_count")]
    knot_counts: Annotated[IntArray, Shape("function_count"), Range(0, NODE_COUNT + 1)]
    knots: Annotated[FloatArray, Shape("function_count", NODE_COUNT)]  # ascending, padded with NaN
    effects: Annotated[
        FloatArray, Shape("function_count", CODE_COUNT)
    ]  # at knots, OTHER and MISSING

    @staticmethod
    def from_code_effects(quantizer: Quantizer, columns: IntArray, effects: FloatArray) -> Curves:
        """From the (columns, CODES) effects of each code."""
        knots, effects = np.empty((len(columns), NODE_COUNT)), effects.copy()
        for index, column in enumerate(columns):
            values = quantizer.get_values(column, np.arange(NODE_COUNT))
            order = np.argsort(values, kind="stable")
            if values[0] == values[-1]:  # a constant column has only the middle code
                order[:] = NODE_COUNT // 2
            knots[index], effects[index, :NODE_COUNT] = values[order], effects[index, order]
        knot_counts = np.count_nonzero(~np.isnan(knots), axis=1)
        return Curves(columns, quantizer.categorical[columns], knot_counts, knots, effects)

    def evaluate_functions(self, cells: FloatArray) -> FloatArray:
        """Function j at `cells[:, j]`, for each j."""
        terms = np.empty(cells.shape)
        _interpolate_effects(*self[1:], cells, terms)
        return terms

    def get_knots(self, index: int) -> FloatArray:
        return np.unique(self.knots[index, : self.knot_counts[index]])


@jit_entry_point
def _interpolate_effects(
    is_categorical: BoolArray,
    knot_counts: IntArray,
    knots: FloatArray,
    effects: FloatArray,
    cells: FloatArray,
    terms: FloatArray,
) -> None:
    for j in range(cells.shape[1]):
        for row in range(len(cells)):
            x, lower, span = cells[row, j], 0, knot_counts[j]
            while span > 1:  # binary search for the last knot that is at most x, or else the first
                half = span // 2
                lower += half * (knots[j, lower + half] <= x)
                span -= half
            term = effects[j, lower]
            if x != x:
                term = effects[j, MISSING_CODE]
            elif is_categorical[j]:
                term = term if x == knots[j, lower] else effects[j, OTHER_CODE]
            elif x > knots[j, lower] and lower + 1 < knot_counts[j]:
                fraction = (x - knots[j, lower]) / (knots[j, lower + 1] - knots[j, lower])
                term += fraction * (effects[j, lower + 1] - term)
            terms[row, j] = term
