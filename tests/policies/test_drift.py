"""AdaptiveSparkle on rewards that change over time, and deletion of learnt rows."""

import numpy as np
import pytest

import kernelbandits as kb

ROUND_COUNT = 6000
PROGRESS = np.linspace(0, 1, ROUND_COUNT)[:, None]
CONTEXTS = np.random.default_rng(0).uniform(-1, 1, (ROUND_COUNT, 4))
STATIONARY = np.column_stack([np.sin(3 * CONTEXTS[:, 0]), CONTEXTS[:, 1], 0.5 * CONTEXTS[:, 2]])


def run_policy(means, is_binary=False, **settings):
    """The policy, and its mean regret over the last 1,000 rounds."""
    rng, policy = np.random.default_rng(1), kb.AdaptiveSparkle(means.shape[1], seed=0, **settings)
    rewards = 1.0 * (rng.random(means.shape) < means) if is_binary else rng.normal(means, 0.5)
    arms = kb.simulate(policy, CONTEXTS, rewards).arms
    return policy, (means.max(axis=1) - means[np.arange(ROUND_COUNT), arms])[-1000:].mean()


def test_only_the_changed_arm_is_forgotten():
    means = np.where(PROGRESS < 0.7, STATIONARY, STATIONARY * [-1, 1, 1])
    policy, regret = run_policy(means)
    assert 4200 < policy.drift_rounds[0] < 4300
    assert regret < 0.1 * run_policy(means, half_life=1e6)[1]
    assert len(policy.sample(ROUND_COUNT)) > 0.6 * ROUND_COUNT


@pytest.mark.parametrize("later_rates", [(0.2, 0.4), (0.4, 0.6)], ids=["fall", "swap"])
def test_click_rates_that_change_are_followed(later_rates):
    assert run_policy(np.where(PROGRESS < 0.6, (0.6, 0.4), later_rates), True)[1] < 0.03


def test_rise_of_an_unplayed_arm_is_found():
    assert run_policy(np.where(PROGRESS < 0.4, (0.6, 0.0), (0.6, 1.4)))[1] < 0.02


def test_gradual_change_is_followed():
    lift = np.cos(np.pi * PROGRESS) * CONTEXTS[:, :1] + np.sin(np.pi * PROGRESS) * CONTEXTS[:, 1:2]
    assert run_policy(lift * [1, -1])[1] < 0.2 * run_policy(lift * [1, -1], half_life=1e6)[1]


@pytest.mark.parametrize(
    ("means", "is_binary"),
    [
        (STATIONARY, False),
        (0.03 + 0.02 * STATIONARY, True),
        (np.eye(3)[STATIONARY.argmax(1)], True),
    ],
    ids=["gaussian", "rare-clicks", "labels"],
)
def test_stationary_rewards_raise_no_alarm(means, is_binary):
    assert run_policy(means, is_binary)[0].drift_rounds == []


def test_sorted_log_is_not_taken_for_drift():
    rewards, policy = np.sort(STATIONARY[:, 0]), kb.AdaptiveSparkle(1)
    policy.learn_many(CONTEXTS, [0] * ROUND_COUNT, rewards)
    policy.learn(CONTEXTS[0], 0, 0.0)
    assert policy.drift_rounds == []
    assert len(policy.sample(10**6)) == ROUND_COUNT + 1


def test_forgotten_rounds_leave_no_trace_in_the_fit():
    arms, rewards = np.arange(900) % 3, STATIONARY[np.arange(900), np.arange(900) % 3]
    policy, reference = kb.AdaptiveSparkle(3), kb.AdaptiveSparkle(3)
    policy.learn_many(CONTEXTS[:900], arms, rewards + 5 * (np.arange(900) >= 600))
    reference.learn_many(CONTEXTS[:600], arms[:600], rewards[:600])
    policy.forget_rounds(range(600, 2000))
    assert (policy.rounds, len(policy.sample()), policy.fingerprints.get_sample()[1].sum()) == (
        900,
        600,
        600,
    )
    np.testing.assert_allclose(policy.predict(CONTEXTS), reference.predict(CONTEXTS), atol=0.03)


@pytest.mark.parametrize("amount", [1.0, np.linspace(5, 9, 2000)], ids=["binary", "revenue"])
def test_revised_rewards_give_the_fit_of_the_final_rewards(amount):
    arms, contexts = np.arange(2000) % 2, CONTEXTS[:2000]
    rewards = amount * (np.random.default_rng(0).random(2000) < 0.1 + 0.4 * arms)
    is_late = (rewards > 0) & (arms == 1)
    policy, reference = kb.AdaptiveSparkle(2), kb.AdaptiveSparkle(2)
    policy.learn_many(contexts, arms, rewards * ~is_late)
    policy.revise_rewards(np.flatnonzero(is_late), rewards[is_late])
    reference.learn_many(contexts, arms, rewards)
    means = [each.predict(contexts).mean(axis=0) for each in (policy, reference)]
    np.testing.assert_allclose(*means, rtol=0.03)
    assert policy.drift_rounds == []
