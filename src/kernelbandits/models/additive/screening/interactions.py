"""Score statistics of products of two simple factors."""

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import ByteArray, Float32Array, IntArray
from kernelbandits.models.additive.screening.score_statistics import ScoreStatistics, ScreeningData
from kernelbandits.models.additive.terms.definitions import (
    INDICATOR_SCALE,
    SPLINE_MODES,
    FactorKind,
)
from kernelbandits.tables.quantizer import CODE_COUNT

_BLOCK_ROW_COUNT = 4096  # larger blocks make fewer calls, and take more memory


def compute_pair_statistics(
    data: ScreeningData, statistics: ScoreStatistics, factors: IntArray, left_count: int
) -> Float32Array:
    """(2, arms, left_count, factors): the first `left_count` of `factors` times each of them."""
    indicators = INDICATOR_SCALE * (np.arange(CODE_COUNT) == statistics.factor_codes[factors, None])
    is_linear = statistics.factor_kinds[factors, None] == FactorKind.LINEAR
    lookup_tables = np.where(is_linear, SPLINE_MODES[:, 0], indicators).astype(np.float32)
    columns = statistics.factor_columns[factors]
    result = np.zeros((2, len(data.rows_by_arm), left_count, len(factors)), np.float32)
    for arm, arm_rows in enumerate(data.rows_by_arm):
        for start in range(0, len(arm_rows), _BLOCK_ROW_COUNT):
            rows = arm_rows[start : start + _BLOCK_ROW_COUNT]
            precisions = data.precisions[rows]
            features = _look_up_features(data.codes, rows, columns, lookup_tables)
            features -= precisions @ features / (precisions.sum() + 1e-20)
            result[0, arm] += (
                features[:, :left_count].T * data.weighted_residuals[rows]
            ) @ features
            features *= features
            result[1, arm] += (features[:, :left_count].T * precisions) @ features
    return result


@jit_entry_point
def _look_up_features(
    codes: ByteArray, rows: IntArray, columns: IntArray, lookup_tables: Float32Array
) -> Float32Array:
    features = np.empty((len(rows), len(columns)), np.float32)
    for index in range(len(rows)):
        for factor in range(len(columns)):
            features[index, factor] = lookup_tables[factor, codes[rows[index], columns[factor]]]
    return features
