from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernelbandits as kb
from kernelbandits.baselines import LinUcb, Uniform
from kernelbandits.evaluation.simulation import sweep

ARMS = ["down", "up"]
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=300), "city": RNG.choice(["north", "south"], 300)})
MEANS = np.column_stack([-FRAME.x, FRAME.x + (FRAME.city == "north")])
REWARDS = MEANS + RNG.normal(0, 0.1, MEANS.shape)


def test_simulation_matches_an_explicit_loop():
    run = kb.simulate(LinUcb(ARMS, seed=0), FRAME, REWARDS, means=MEANS, shuffle=3)
    assert sorted(run.rows) == list(range(300)) != list(run.rows)
    policy, regrets = LinUcb(ARMS, seed=0), []
    for round_index, row in enumerate(run.rows):
        arm, probability, _ = policy.choose(FRAME.iloc[row])
        reward = REWARDS[row, ARMS.index(arm)]
        policy.learn(FRAME.iloc[row], arm, reward)
        assert (run.arms[round_index], run.probabilities[round_index]) == (arm, probability)
        assert run.rewards[round_index] == reward
        regrets.append(MEANS[row].max() - MEANS[row, ARMS.index(arm)])
    assert_allclose(run.regret, np.cumsum(regrets))
    assert run.mistake_rate == np.count_nonzero(regrets) / 300


def test_constant_arm_has_the_highest_total_reward():
    run = kb.simulate(Uniform(ARMS), np.zeros((3, 1)), [[1, 0], [0, 2], [0, 0]])
    assert (run.constant_arm, run.constant_mistake_rate) == ("up", 1 / 3)
    assert_array_equal(run.constant_regret, [1, 1, 1])


def test_result_is_independent_of_the_container():
    expected = kb.simulate(LinUcb(ARMS, seed=0), FRAME, REWARDS).regret
    by_name = pd.DataFrame({"up": REWARDS[:, 1], "down": REWARDS[:, 0]})
    assert_array_equal(
        kb.simulate(LinUcb(ARMS, seed=0), pl.from_pandas(FRAME), by_name).regret, expected
    )
    dense = np.where(abs(MEANS) > 1, MEANS, 0)
    runs = [
        kb.simulate(LinUcb(2, seed=0), table, REWARDS) for table in (dense, sparse.csr_array(dense))
    ]
    assert_array_equal(runs[0].regret, runs[1].regret)


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (np.where(np.arange(600).reshape(300, 2) == 15, np.nan, 0), "'up' has nan in row 7"),
        (REWARDS[:10], "300 contexts and 10 rows"),
        (REWARDS[:, :1], "each of 2 arms"),
        (REWARDS[:, 0], "rewards need a column for each"),
        (pd.DataFrame(REWARDS, columns=["up", "dwon"]), "only some"),
    ],
)
def test_invalid_rewards_leave_the_policy_unchanged(rewards, message):
    policy = LinUcb(ARMS, seed=0)
    with pytest.raises(ValueError, match=message):
        kb.simulate(policy, FRAME, rewards)
    assert (policy.rounds, policy.schema.fixed) == (0, False)


def test_sweep_is_independent_of_the_executor():
    policy = Uniform(ARMS)
    with ThreadPoolExecutor() as executor:
        runs = sweep(policy, FRAME, REWARDS, [1, 2], executor=executor)
    for seed, run, local in zip([1, 2], runs, sweep(policy, FRAME, REWARDS, [1, 2]), strict=True):
        expected = kb.simulate(Uniform(ARMS, seed=seed), FRAME, REWARDS, shuffle=seed)
        assert_array_equal(run.regret, expected.regret)
        assert_array_equal(local.regret, expected.regret)
    assert policy.rounds == 0
