"""The buffered rows at one byte per cell, under a quantizer that follows the data."""

from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import BoolArray, ByteArray, FloatArray, IntArray
from kernelbandits.storage import Shape, storable
from kernelbandits.tables.quantizer import Quantizer

_GRID_MARGIN = 0.03  # the part of the grid left for new extremes; more lowers the resolution
_QUANTIZER_LIFETIME = 3  # the factor by which the stream grows before the quantizer is refitted
_RANGE_CHECK_ROW_COUNT = 256


@storable("additive-quantized-rows", version=1)
class QuantizedRows:
    quantizer: Quantizer | None
    codes: Annotated[ByteArray, Shape(None, None)]  # of the rows that the last refit had
    expiry_round: int

    def __init__(self) -> None:
        self.quantizer, self.codes, self.expiry_round = None, np.zeros((0, 0), np.uint8), 0

    def update_codes(
        self, values: FloatArray, categorical: BoolArray, round_count: int
    ) -> Quantizer:
        """Quantize the new rows of `values`, or all rows if the quantizer has to be refitted."""
        quantizer, new_values = self.quantizer, values[len(self.codes) :]
        if (
            quantizer is None
            or round_count >= self.expiry_round
            or _exceeds_range(quantizer, new_values, categorical)
        ):
            quantizer = Quantizer.fit(values, np.zeros_like(categorical), _GRID_MARGIN)
            quantizer = quantizer.with_levels(values, categorical, drops_unique=True)
            self.codes = quantizer.quantize_rows(values)
            self.expiry_round = _QUANTIZER_LIFETIME * round_count
        elif categorical.any():
            quantizer = quantizer.with_levels(values, categorical, drops_unique=True)
            self.codes = quantizer.quantize_rows(values)
        else:
            self.codes = np.concatenate([self.codes, quantizer.quantize_rows(new_values)])
        self.quantizer = quantizer
        return quantizer

    def keep_rows(self, rows: IntArray) -> None:
        self.codes = self.codes[rows[rows < len(self.codes)]]


def _exceeds_range(quantizer: Quantizer, values: FloatArray, categorical: BoolArray) -> bool:
    """Whether over an eighth of some numeric column lies beyond the quantizer's knots."""
    values = values[:: len(values) // _RANGE_CHECK_ROW_COUNT + 1]
    outside_counts = ((values < quantizer.knots[0]) | (values > quantizer.knots[-1])).sum(axis=0)
    return bool(outside_counts[~categorical].max(initial=0) > 3 + len(values) // 8)
