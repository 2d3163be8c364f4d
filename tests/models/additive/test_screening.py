"""Features and score statistics against dense references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernelbandits.models.additive.screening.interactions import compute_pair_statistics
from kernelbandits.models.additive.screening.score_statistics import (
    ScreeningData,
    compute_score_statistics,
)
from kernelbandits.models.additive.screening.thresholds import optimize_threshold
from kernelbandits.models.additive.terms.definitions import (
    SPLINE_MODES,
    Factor,
    FactorKind,
    Term,
    TermPosterior,
)
from kernelbandits.models.additive.terms.features import JointKernel, build_feature_map
from kernelbandits.tables.quantizer import Quantizer
from tests.models.additive import reference

ROW_COUNT = 300
RNG = np.random.default_rng(0)
VALUES = np.column_stack(
    [
        RNG.normal(size=ROW_COUNT),
        np.where(RNG.random(ROW_COUNT) < 0.2, np.nan, RNG.lognormal(0, 1.5, ROW_COUNT)),
        RNG.choice([11.0, 22.0, 33.0], ROW_COUNT),
    ]
)
QUANTIZER = Quantizer.fit(VALUES, np.array([False, False, True]), 0.03)
ROWS_BY_ARM = [np.arange(0, ROW_COUNT, 2), np.arange(1, ROW_COUNT, 2)]
PRECISIONS = RNG.uniform(0.5, 2, ROW_COUNT)
RESIDUALS = RNG.normal(size=ROW_COUNT) + 2 * (VALUES[:, 0] > 0.4)
LEVEL, SPLINE = Factor(FactorKind.LEVEL, 2, 22.0), Factor(FactorKind.SPLINE, 0)


def make_screening_data(residuals=RESIDUALS):
    weighted = (PRECISIONS * residuals).astype(np.float32), PRECISIONS.astype(np.float32)
    return ScreeningData(QUANTIZER, QUANTIZER.quantize_rows(VALUES), ROWS_BY_ARM, *weighted, 3, 0)


def compute_simple_factor(factor):
    cells = VALUES[:, factor.column]
    if factor.kind == FactorKind.LINEAR:
        return SPLINE_MODES[reference.compute_codes(QUANTIZER, factor.column, cells), 0]
    return 2.0 * (np.isnan(cells) if factor.kind == FactorKind.MISSING else cells == factor.value)


def center_feature(feature, rows):
    return feature[rows] - np.average(feature[rows], weights=PRECISIONS[rows])


def score_feature(centered, rows):
    return PRECISIONS[rows] * RESIDUALS[rows] @ centered, PRECISIONS[rows] @ centered**2


def assert_scores_match(statistics, feature):
    expected = [score_feature(center_feature(feature, rows), rows) for rows in ROWS_BY_ARM]
    assert_allclose(statistics, np.transpose(expected), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("first", "second", "rank"),
    [
        (Factor(FactorKind.LINEAR, 1), Factor(), 1),
        (LEVEL, Factor(), 1),
        (Factor(FactorKind.MISSING, 1), Factor(), 1),
        (Factor(FactorKind.STEP, 0, 0.3), Factor(), 1),
        (Factor(FactorKind.SPLINE, 1), Factor(), 9),
        (LEVEL, SPLINE, 4),
        (SPLINE, Factor(FactorKind.SPLINE, 1), 16),
        (Factor(FactorKind.KERNEL), Factor(), 5),
    ],
)
def test_features_match_dense_reference(first, second, rank):
    inputs, rng = (Factor(FactorKind.LINEAR, 0), LEVEL), np.random.default_rng(1)
    kernel = JointKernel(inputs, np.array([0.7, 0.3]), rng.normal(size=(2, 8)), rng.random((6, 8)))
    feature_map = build_feature_map({(first, second): rank}, kernel, QUANTIZER, VALUES[:100])
    features = feature_map.compute_features(VALUES)
    expected = reference.compute_features(feature_map, [(first, second)], kernel, VALUES)
    assert_allclose(features, expected, atol=1e-12)
    if rank == 1:
        assert features[:100].mean() == pytest.approx(0, abs=1e-12)


def test_score_statistics_match_dense_reference():
    statistics = compute_score_statistics(make_screening_data())
    assert len(statistics.factor_kinds) == 6  # two linear, one missing and three levels
    for index in range(6):
        feature = compute_simple_factor(statistics.get_factor(index))
        assert_scores_match(statistics.simple_statistics[..., index], feature)
    for index, column in enumerate(statistics.spline_columns):
        codes = reference.compute_codes(QUANTIZER, column, VALUES[:, column])
        for mode in range(12):
            modes = SPLINE_MODES[codes, mode]
            assert_scores_match(statistics.curve_statistics[:, :, index, mode], modes)
        is_above = (codes > statistics.step_codes[index]) & (codes < 254)
        assert_scores_match(statistics.step_statistics[..., index], 2.0 * is_above)
    assert QUANTIZER.get_values(0, statistics.step_codes[:1]) == pytest.approx(0.4, abs=0.1)


def test_pair_statistics_match_dense_reference():
    data = make_screening_data()
    statistics = compute_score_statistics(data)
    pairs = compute_pair_statistics(data, statistics, np.arange(6), 2)
    features = [compute_simple_factor(statistics.get_factor(index)) for index in range(6)]
    for arm, left, right in np.ndindex(2, 2, 6):
        rows = ROWS_BY_ARM[arm]
        product = center_feature(features[left], rows) * center_feature(features[right], rows)
        assert_allclose(pairs[:, arm, left, right], score_feature(product, rows), 1e-3, 1e-2)


def test_threshold_matches_exhaustive_scan():
    term, cells = Term((0, 1), Factor(FactorKind.STEP, 0, -0.5)), VALUES[:, 0]
    heights = np.resize([2.0, -2.0], ROW_COUNT)
    targets = heights * (cells > 0.7) + np.random.default_rng(2).normal(size=ROW_COUNT)
    data = make_screening_data(targets - heights * (cells > -0.5))
    moved = optimize_threshold(term, TermPosterior(None, None, 0.0, 1.0), VALUES, data)
    midpoints = np.convolve(np.sort(cells), [0.5, 0.5], "valid")
    losses = [PRECISIONS @ (targets - heights * (cells > point)) ** 2 for point in midpoints]
    assert moved.first.value == pytest.approx(midpoints[np.argmin(losses)])
