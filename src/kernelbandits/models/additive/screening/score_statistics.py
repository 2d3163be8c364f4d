"""Score statistics of every column against the residuals, for each arm, in one pass.

A factor's score is its weighted product with the residuals, and its Fisher information is its
weighted variance. Both follow from histograms over a column's codes, at two additions per cell.
"""

from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point, jit_internal
from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import ByteArray, Float32Array, FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import (
    INDICATOR_SCALE,
    SPLINE_MODES,
    Factor,
    FactorKind,
)
from kernelbandits.tables.quantizer import CODE_COUNT, MISSING_CODE, NODE_COUNT, Quantizer

SCREENED_MODE_COUNT = 12  # more modes detect faster oscillations, and slow the pass
_MODES = np.ascontiguousarray(SPLINE_MODES[:, :SCREENED_MODE_COUNT].T, dtype=np.float32)
_INDICATOR_SCALE = np.float32(INDICATOR_SCALE)
_STRIP_WIDTH = 16  # the columns whose histograms are filled together; they must fit in the cache


class ScreeningData(NamedTuple):
    """The quantized rows, with their weighted residuals under the current model."""

    quantizer: Quantizer
    codes: ByteArray  # (rows, columns)
    rows_by_arm: list[IntArray]
    weighted_residuals: Float32Array  # each row's precision times its residual
    precisions: Float32Array
    unsupervised_column_count: int  # the leading columns that were chosen without the rewards
    omitted_column_count: int  # the columns of a sparse table that `codes` lacks

    def subsample_rows(self, max_row_count: int) -> ScreeningData:
        step = -(-len(self.precisions) // max_row_count)
        rows_by_arm = [np.ascontiguousarray(rows[::step]) for rows in self.rows_by_arm]
        return self._replace(rows_by_arm=rows_by_arm)


class ScoreStatistics(NamedTuple):
    """Statistics have the shape (2, arms, ...): the scores, then the information."""

    # A simple factor is linear, a missing-value indicator, or a level's indicator.
    factor_kinds: IntArray
    factor_columns: IntArray
    factor_codes: IntArray  # the code that an indicator tests for
    factor_values: FloatArray
    simple_statistics: Float32Array
    spline_columns: IntArray  # the numeric columns with more than two values
    curve_statistics: Float32Array  # (2, arms, spline columns, modes)
    step_statistics: Float32Array  # (2, arms, spline columns)
    step_codes: IntArray  # the last code below each column's best step

    def get_factor(self, index: int) -> Factor:
        kind = FactorKind(self.factor_kinds.item(index))
        return Factor(kind, self.factor_columns.item(index), self.factor_values.item(index))


def compute_score_statistics(data: ScreeningData) -> ScoreStatistics:
    quantizer, codes, rows_by_arm = data[:3]
    column_count, arm_count = codes.shape[1], len(rows_by_arm)
    rows, arm_starts = np.concatenate(rows_by_arm), np.cumsum([0, *map(len, rows_by_arm)])
    residuals, precisions = data.weighted_residuals[rows], data.precisions[rows]
    curves = np.zeros((2, arm_count, column_count, SCREENED_MODE_COUNT), np.float32)
    steps, missing = np.zeros((2, 2, arm_count, column_count), np.float32)
    levels = np.zeros((2, arm_count, len(quantizer.levels)), np.float32)
    step_codes, distinct_counts = np.zeros((2, column_count), np.int64)

    def scan_block(start: int, stop: int) -> None:
        _scan_columns(
            codes, rows, arm_starts, residuals, precisions, start, stop,
            quantizer.level_starts, quantizer.level_codes,
            curves, steps, missing, levels, step_codes, distinct_counts,
        )  # fmt: skip

    map_blocks(scan_block, column_count, _STRIP_WIDTH * max(1, 2**17 // len(rows)))
    numeric = np.flatnonzero(~quantizer.categorical & (distinct_counts > 1))
    with_missing = np.flatnonzero(missing[1].any(axis=0))
    level_columns = np.repeat(np.arange(column_count), np.diff(quantizer.level_starts))
    level_order = np.lexsort((quantizer.level_codes, level_columns))  # independent of the salt
    varying = level_order[levels[1].any(axis=0)[level_order]]
    spline_columns = numeric[distinct_counts[numeric] > 2]
    is_identified = np.arange(SCREENED_MODE_COUNT) < distinct_counts[spline_columns, None] - 1
    return ScoreStatistics(
        factor_kinds=np.repeat(
            [FactorKind.LINEAR, FactorKind.MISSING, FactorKind.LEVEL],
            [len(numeric), len(with_missing), len(varying)],
        ),
        factor_columns=np.concatenate([numeric, with_missing, level_columns[varying]]),
        factor_codes=np.concatenate(
            [0 * numeric, 0 * with_missing + MISSING_CODE, quantizer.level_codes[varying]]
        ),
        factor_values=np.concatenate([0 * numeric, 0 * with_missing, quantizer.levels[varying]]),
        simple_statistics=np.concatenate(
            [curves[:, :, numeric, 0], missing[:, :, with_missing], levels[:, :, varying]], axis=2
        ),
        spline_columns=spline_columns,
        curve_statistics=curves[:, :, spline_columns] * is_identified,
        step_statistics=steps[:, :, spline_columns],
        step_codes=step_codes[spline_columns],
    )


@jit_internal(forceinline=True, fastmath=True)
def _score_indicator(
    residual_sum: Any, precision_sum: Any, total_residual: Any, total_precision: Any
) -> tuple[Any, Any]:
    """The score and information of a centred indicator, from sums over the rows where it is 1."""
    fraction = precision_sum / total_precision
    complement = max(np.float32(1.0 - 1e-5) - fraction, np.float32(0.0))
    score = _INDICATOR_SCALE * (residual_sum - fraction * total_residual)
    return score, _INDICATOR_SCALE * _INDICATOR_SCALE * precision_sum * complement


@jit_entry_point(fastmath=True)
def _scan_columns(
    codes: ByteArray,
    rows: IntArray,
    arm_starts: IntArray,
    weighted_residuals: Float32Array,
    precisions: Float32Array,
    start_column: int,
    stop_column: int,
    level_starts: IntArray,
    level_codes: ByteArray,
    curves: Float32Array,
    steps: Float32Array,
    missing: Float32Array,
    levels: Float32Array,
    step_codes: IntArray,
    distinct_counts: IntArray,
) -> None:
    arm_count = len(arm_starts) - 1
    histograms = np.empty((arm_count, _STRIP_WIDTH, CODE_COUNT, 2), np.float32)
    residual, precision = np.empty(CODE_COUNT, np.float32), np.empty(CODE_COUNT, np.float32)
    code_totals, step_gains = np.empty(CODE_COUNT, np.float32), np.empty(CODE_COUNT, np.float32)
    above = np.zeros((arm_count, 2, CODE_COUNT), np.float32)
    for strip in range(start_column, stop_column, _STRIP_WIDTH):
        width = min(_STRIP_WIDTH, stop_column - strip)
        histograms.fill(0.0)
        for arm in range(arm_count):
            for index in range(arm_starts[arm], arm_starts[arm + 1]):
                row = codes[rows[index], strip : strip + width]
                row_residual, row_precision = weighted_residuals[index], precisions[index]
                for offset in range(width):
                    histograms[arm, offset, row[offset], 0] += row_residual
                    histograms[arm, offset, row[offset], 1] += row_precision

        for column in range(strip, strip + width):
            code_totals.fill(0.0)
            step_gains.fill(0.0)
            for arm in range(arm_count):
                total_residual, total_precision = np.float32(0.0), np.float32(1e-20)
                for code in range(CODE_COUNT):
                    residual[code] = histograms[arm, column - strip, code, 0]
                    precision[code] = histograms[arm, column - strip, code, 1]
                    total_residual += residual[code]
                    total_precision += precision[code]
                    code_totals[code] += precision[code]
                missing[0, arm, column], missing[1, arm, column] = _score_indicator(
                    residual[MISSING_CODE], precision[MISSING_CODE], total_residual, total_precision
                )
                for level in range(level_starts[column], level_starts[column + 1]):
                    code = level_codes[level]
                    levels[0, arm, level], levels[1, arm, level] = _score_indicator(
                        residual[code], precision[code], total_residual, total_precision
                    )
                for mode in range(SCREENED_MODE_COUNT):
                    score = moment = square = np.float32(0.0)
                    for code in range(CODE_COUNT):
                        score += residual[code] * _MODES[mode, code]
                        moment += precision[code] * _MODES[mode, code]
                        square += precision[code] * _MODES[mode, code] ** 2
                    curves[0, arm, column, mode] = score - moment * total_residual / total_precision
                    variance: Any = 0.99999 * square - moment**2 / total_precision
                    curves[1, arm, column, mode] = max(variance, 0.0)
                residual_above = precision_above = np.float32(0.0)
                for code in range(NODE_COUNT - 1, 0, -1):
                    residual_above += residual[code]
                    precision_above += precision[code]
                    above[arm, 0, code - 1] = residual_above
                    above[arm, 1, code - 1] = precision_above
                for code in range(NODE_COUNT - 1):
                    score, information = _score_indicator(
                        above[arm, 0, code], above[arm, 1, code], total_residual, total_precision
                    )
                    above[arm, 0, code], above[arm, 1, code] = score, information
                    step_gains[code] += (score * score / (information + np.float32(1.0))) ** 2
            distinct_count, best_code, best_gain = 0, 0, step_gains[0]
            for code in range(NODE_COUNT):
                distinct_count += code_totals[code] > 0.0
                if step_gains[code] > best_gain:
                    best_code, best_gain = code, step_gains[code]
            distinct_counts[column], step_codes[column] = distinct_count, best_code
            for arm in range(arm_count):
                steps[0, arm, column] = above[arm, 0, best_code]
                steps[1, arm, column] = above[arm, 1, best_code]
