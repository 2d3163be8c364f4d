"""AdaptiveSparkle on rewards that are mostly zero and occasionally large."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import kernelbandits as kb


def train_policy(contexts, arms, rewards):
    policy = kb.AdaptiveSparkle(2, seed=0)
    policy.learn_many(contexts, arms, rewards)
    return policy


def make_purchases(row_count, seed=0, rates=(0.02, 0.04)):
    rng = np.random.default_rng(seed)
    contexts, arms = rng.uniform(-1, 1, (row_count, 3)), rng.integers(2, size=row_count)
    is_sale = rng.random(row_count) < np.take(rates, arms) * (1 + 0.8 * contexts[:, 0])
    return contexts, arms, is_sale * rng.lognormal(4 - 0.32, 0.8, row_count)


def test_purchases_count_in_full_and_an_outlier_does_not():
    contexts, arms, rewards = make_purchases(20_000)
    arm_means = np.bincount(arms, rewards) / np.bincount(arms)
    for outlier in 0.0, 99_999.0:
        rewards[np.flatnonzero((arms == 1) & (rewards == 0))[0]] = outlier
        predictions = train_policy(contexts, arms, rewards).predict(contexts)
        assert_allclose(predictions.mean(axis=0), arm_means, rtol=0.06)


@pytest.mark.parametrize("third_reward", [999.0, 0.5, -3.0])
def test_third_distinct_reward_keeps_the_fit(third_reward):
    rng = np.random.default_rng(0)
    contexts, arms = rng.normal(size=(6000, 4)), rng.integers(2, size=6000)
    policy = train_policy(contexts, arms, rng.random(6000) < ndtr(-1.5 + arms * contexts[:, 0]))
    before = policy.predict(contexts)
    policy.learn(contexts[0], 1, third_reward)
    assert_allclose(policy.predict(contexts), before, atol=0.05)
    policy.refit()
    assert_allclose(policy.predict(contexts), before, atol=0.08)


def test_size_of_a_purchase_depends_on_context_and_costs_on_the_arm():
    rng = np.random.default_rng(0)
    contexts, arms = rng.uniform(-1, 1, (8000, 3)), rng.integers(2, size=8000)
    sizes, costs = 50 + 30 * contexts[:, [1]] * [0, 1], np.array([0.0, 0.5])
    rewards = (rng.random(8000) < 0.2) * rng.normal(sizes[np.arange(8000), arms], 5) - costs[arms]
    policy = train_policy(contexts, arms, rewards)
    assert np.std(policy.predict(contexts) - (0.2 * sizes - costs)) < 0.6
    assert policy.selected_features() == [1]
    explanation = policy.explain([0.0, 0.8, 0.0])[1]
    assert explanation[1] == pytest.approx(0.2 * 30 * 0.8, rel=0.15)
    assert sum(explanation.values()) == pytest.approx(policy.predict([[0.0, 0.8, 0.0]])[0, 1])


def test_revenue_bands_have_nominal_coverage():
    grid = np.linspace(-0.9, 0.9, 7)
    truth = np.outer(1 + 0.8 * grid, [0.02, 0.04]) * np.exp(4)
    curves = [train_policy(*make_purchases(5000, seed)).curve(0, grid) for seed in range(24)]
    mean, low, high = np.array([curve[3:] for curve in curves]).swapaxes(0, 1)

    def compute_coverage(width):
        return np.mean(
            (width * (low - mean) <= truth - mean) & (truth - mean <= width * (high - mean))
        )

    assert 0.9 < compute_coverage(1.0) < 0.995
    assert compute_coverage(0.4) < 0.85


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_arm_with_rare_large_rewards_is_found(spread):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rewards = (rng.random((6000, 2)) < [0.1, 0.02]) * [10.0, 100.0]
        rewards *= rng.lognormal(-(spread**2) / 2, spread, rewards.shape)
        result = kb.simulate(kb.AdaptiveSparkle(2, seed=seed), rng.normal(size=(6000, 2)), rewards)
        assert result.arms[-1000:].mean() > 0.8


def test_hillstrom_spend_curve_stays_near_the_arms_means(data_dir):
    log = pd.read_csv(data_dir / "hillstrom.csv.gz")
    policy = kb.AdaptiveSparkle(sorted(set(log["segment"])))
    contexts = log.drop(columns=["segment", "visit", "conversion", "spend"])
    policy.learn_many(contexts, log["segment"], log["spend"])
    arm_means = log.groupby("segment")["spend"].mean()
    assert_allclose(policy.predict(contexts).mean(axis=0), arm_means, rtol=0.15)
    assert policy.curve("history").mean.max() < 5
