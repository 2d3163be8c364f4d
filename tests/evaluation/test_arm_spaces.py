"""Catalogues, numeric arms, candidates and slates, against closed forms."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.off_policy import UnsupportedEstimateWarning, evaluate_batches

QUALITIES, POSITION_EFFECTS = np.linspace(0, 1, 5), np.array([1.0, 0.6, 0.3])


def draw_slate_log(seed, slate_count=1500):
    """Uniform slates of 3 among 5 arms, with one row per position."""
    rng = np.random.default_rng(seed)
    arms = rng.random((slate_count, 5)).argsort(axis=1)[:, :3].ravel()
    contexts, positions = (
        rng.normal(size=(slate_count, 1)).repeat(3, axis=0),
        np.arange(len(arms)) % 3,
    )
    rewards = rng.normal(QUALITIES[arms] * POSITION_EFFECTS[positions], 0.2)
    return (contexts, arms, rewards, 1 / (5 - positions)), positions


def draw_candidates(rng, row_count):
    """Two to four candidates whose names never repeat, and whose quality is their mean reward."""
    return [
        {f"{row}-{slot}": {"quality": rng.random()} for slot in range(2 + row % 3)}
        for row in range(row_count)
    ]


@pytest.mark.parametrize("kind", ["density", "grid", "finer grid"])
def test_numeric_arm_value_matches_the_optimum(kind):
    rng, step = np.random.default_rng(0), {"density": 0, "grid": 0.05, "finer grid": 0.01}[kind]
    doses = rng.integers(0.5 / step + 1, size=3000) * step if step else rng.uniform(0, 0.5, 3000)
    propensity = step / (0.5 + step) if step else 2.0
    log = rng.normal(size=(3000, 1)), doses, rng.normal(1 - 16 * (doses - 0.3) ** 2, 0.2)
    policy = kb.AdaptiveSparkle(kb.Real(0, 0.5, step=0.05))
    policy.learn_many(*log)
    result = kb.evaluate(policy, *log, propensity)
    assert result.cross_fitted and result.supported
    assert result.value == pytest.approx(1, abs=0.04)
    assert result.best_arm == 0.3


def test_numeric_arm_outside_the_logged_range_is_unsupported():
    rng, policy = np.random.default_rng(1), kb.AdaptiveSparkle(kb.Real(0, 10))
    doses = rng.uniform(0, 5, 2000)
    with pytest.warns(UnsupportedEstimateWarning, match="never or hardly ever tried"):
        result = kb.evaluate(policy, np.zeros((2000, 1)), doses, rng.normal(doses), 0.2, "snips")
    assert result.arms[2.5].low < 2.5 < result.arms[2.5].high


def test_candidates_that_never_repeat_are_evaluated_by_their_features():
    rng = np.random.default_rng(2)
    candidates = draw_candidates(rng, 900)
    arms = [rng.choice(list(each)) for each in candidates]
    means = [each[arm]["quality"] for each, arm in zip(candidates, arms, strict=True)]
    log = rng.normal(size=(900, 1)), arms, rng.normal(means, 0.2), [1 / len(c) for c in candidates]
    result = kb.evaluate(kb.AdaptiveSparkle(), *log, candidates=candidates, cross_fit=True)
    assert result.value == pytest.approx(np.mean([2 / 3, 3 / 4, 4 / 5]), abs=0.04)
    assert result.lift_over_logging.low > 0.15
    assert result.arms == {}


@pytest.mark.parametrize("method", ["snips", "dr"])
def test_slate_value_is_that_of_the_policys_own_slates(method):
    policy = kb.AdaptiveSparkle(5)
    training_log, positions = draw_slate_log(3)
    policy.learn_many(*training_log[:3], positions=positions)
    result = kb.evaluate(policy, *draw_slate_log(4)[0], method, positions=positions)
    # Conditioning on the logged earlier arms would credit the best arm at every position.
    assert result.value == pytest.approx(QUALITIES[:1:-1] @ POSITION_EFFECTS / 3, abs=0.025)
    assert result.supported


def test_slate_weights_are_unbiased_under_a_nonuniform_logging_policy():
    scores, slates = np.array([0.7, 0.15, 0.1, 0.05]), list(permutations(range(4), 3))
    arms, positions = np.ravel(slates), np.tile([0, 1, 2], len(slates))
    taken = scores[np.array(slates)]
    propensities = taken / (1 - taken.cumsum(axis=1) + taken)
    batch = np.zeros((72, 1)), arms, arms, propensities.ravel(), None, None, None, positions
    marginals = EncodedLog(lambda: [batch], 4, seed=0).sample.propensities
    expected_weights = np.bincount(
        4 * positions + arms, propensities.prod(axis=1).repeat(3) / marginals
    )
    assert expected_weights == pytest.approx(1)


def test_slates_may_span_batches():
    log, positions = draw_slate_log(5, 200)
    parts = np.array_split(np.arange(600), 7)
    batches = [
        (*(field[rows] for field in log), None, None, None, positions[rows]) for rows in parts
    ]
    policy = kb.baselines.Uniform(5)
    whole = kb.evaluate(policy, *log, "snips", positions=positions)
    streamed = evaluate_batches(policy, lambda: batches, "snips")
    assert (streamed.low, streamed.high) == pytest.approx((whole.low, whole.high))


def test_memory_is_not_quadratic_in_the_arms():
    rng, arm_count = np.random.default_rng(6), 20_000
    policy, arms = kb.AdaptiveSparkle(arm_count), rng.integers(arm_count, size=300)
    tracemalloc.start()
    result = kb.evaluate(policy, np.zeros((300, 1)), arms, rng.random(300), 1 / arm_count, "snips")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.value == pytest.approx(result.logging.value)
    assert peak_bytes < 100e6


def test_simulated_slates_have_regret_against_the_best_assignment():
    means = np.broadcast_to(np.outer(QUALITIES, POSITION_EFFECTS), (300, 5, 3))
    run = kb.simulate(kb.AdaptiveSparkle(5, seed=0), np.zeros((300, 1)), means, count=3)
    assert run.constant_arm == tuple(run.arms[-1]) == (4, 3, 2)
    assert run.regret[-1] == pytest.approx(
        300 * QUALITIES[:1:-1] @ POSITION_EFFECTS - run.rewards.sum()
    )


def test_simulated_candidates_take_ragged_rewards():
    candidates = draw_candidates(np.random.default_rng(7), 300)
    rewards = [[features["quality"] for features in each.values()] for each in candidates]
    policy = kb.AdaptiveSparkle(seed=0)
    run = kb.simulate(policy, np.zeros((300, 1)), rewards, candidates=candidates, shuffle=0)
    pairs = zip(run.rows, run.arms, strict=True)
    assert run.rewards.tolist() == [candidates[row][arm]["quality"] for row, arm in pairs]
    assert run.regret[-1] < run.constant_regret[-1] / 4


@pytest.mark.parametrize(
    ("policy", "arguments", "message"),
    [
        (kb.AdaptiveSparkle(), {}, "pass each row's candidates"),
        (kb.AdaptiveSparkle(), {"candidates": [[1], [1]]}, "arm 2 in row 1 is not a candidate"),
        (kb.AdaptiveSparkle(), {"candidates": [1, 2], "control": 1}, "control does not apply"),
        (kb.baselines.Uniform(3), {"candidates": [1, 2]}, "takes no candidates"),
        (kb.AdaptiveSparkle(kb.Real(0, 1)), {}, "arm in row 1 must lie between 0 and 1, not 2"),
        (kb.AdaptiveSparkle(3), {"positions": [0, -1]}, "position in row 1"),
    ],
)
def test_invalid_input_is_named(policy, arguments, message):
    with pytest.raises(ValueError, match=message):
        kb.evaluate(policy, np.zeros((2, 1)), [1, 2], [0, 1], 0.5, **arguments)
