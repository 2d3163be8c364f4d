import numpy as np
import pytest

from kernelbandits.evaluation.training_overlap import Overlap, detect_overlap
from kernelbandits.observations.fingerprints import Fingerprints


def draw_log(rng, rows, levels):
    """Four columns of categories, or of numbers if `levels` is None, and rewards of 0 or 1."""
    values = rng.integers(levels, size=(rows, 4)) if levels else rng.normal(size=(rows, 4))
    return np.column_stack([values, rng.integers(3, size=rows), rng.random(rows) < 0.2]) * 1.0


def classify_overlap(training, logged):
    fingerprints = (first := Fingerprints()), first.create_empty()
    for target, log in zip(fingerprints, (training, logged), strict=True):
        target.add_rows(log[:, :4].copy(), log[:, 4].astype(int), log[:, 5])
    return detect_overlap(*fingerprints)


@pytest.mark.parametrize("levels", [1, 2, 4, 10, None])
@pytest.mark.parametrize("sizes", [(150, 150), (3000, 3000), (3000, 100), (100, 3000)])
def test_independent_logs_with_repeated_rows_do_not_overlap(levels, sizes):
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert classify_overlap(*(draw_log(rng, size, levels) for size in sizes)) is Overlap.NONE


@pytest.mark.parametrize("levels", [1, 4, None])
def test_shuffled_log_has_the_same_rows(levels):
    rng = np.random.default_rng(1)
    log = draw_log(rng, 1000, levels)
    assert classify_overlap(log, rng.permutation(log)) is Overlap.SAME_ROWS


@pytest.mark.parametrize("levels", [3, 10, None])
def test_subset_superset_and_mixture_overlap(levels):
    rng = np.random.default_rng(2)
    log, other = draw_log(rng, 4000, levels), draw_log(rng, 2000, levels)
    assert classify_overlap(log, log[:1500]) is Overlap.SOME
    assert classify_overlap(log[:1500], log) is Overlap.SOME
    assert classify_overlap(log, np.vstack([log[:2000], other])) is Overlap.SOME


def test_small_overlap_is_detected_beyond_the_fingerprint_capacity():
    rng = np.random.default_rng(3)
    log = draw_log(rng, 100_000, None)
    assert classify_overlap(log, np.vstack([log[-100:], draw_log(rng, 5000, None)])) is Overlap.SOME


@pytest.mark.parametrize("levels", [5, None])
def test_repeated_experiment_on_the_same_contexts_does_not_overlap(levels):
    rng = np.random.default_rng(4)
    first, second = draw_log(rng, 5000, levels), draw_log(rng, 5000, levels)
    second[:, :4] = first[:, :4]
    assert classify_overlap(first, second) is Overlap.NONE
    assert classify_overlap(first, np.vstack([first, second])) is Overlap.SOME


def test_partly_learnt_log_of_known_contexts_overlaps():
    rng = np.random.default_rng(6)
    experiment, live = draw_log(rng, 20_000, None), draw_log(rng, 2000, None)
    live[:, :4], live[:, 4] = experiment[:2000, :4], experiment[:2000, 0] > 0
    assert classify_overlap(experiment, live) is Overlap.NONE
    assert classify_overlap(np.vstack([experiment, live[:1500]]), live) is Overlap.SOME


def test_same_decisions_with_another_reward_overlap():
    rng = np.random.default_rng(5)
    visits = draw_log(rng, 2000, None)
    spend = visits.copy()
    spend[:, 5] *= rng.exponential(size=2000)
    assert classify_overlap(visits, spend) is Overlap.SOME
