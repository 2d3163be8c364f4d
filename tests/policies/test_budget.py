import numpy as np
import pytest
from scipy import optimize

import kernelbandits as kb
from kernelbandits.policies.arms import Arms
from kernelbandits.policies.budget import Targeting

ARMS = ["none", "email", "call"]


def solve_knapsack(net_rewards, masks, usages, limit):
    row_count, arm_count = net_rewards.shape
    constraints = [
        optimize.LinearConstraint(np.kron(np.eye(row_count), np.ones(arm_count)), 1, 1),
        optimize.LinearConstraint(np.tile(usages, row_count), ub=limit),
    ]
    bounds = optimize.Bounds(0, masks.ravel())
    return -optimize.milp(
        -net_rewards.ravel(), constraints=constraints, integrality=1, bounds=bounds
    ).fun


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limit", [{"max_share": 0.3}, {"budget": 9.0}], ids=["share", "budget"])
def test_allocation_is_feasible_and_matches_integer_programming(seed, limit):
    rng = np.random.default_rng(seed)
    predictions, costs = rng.normal(size=(60, 4)), np.append(0, rng.uniform(0.1, 0.9, 3))
    masks = rng.random((60, 4)) < 0.8
    masks[2:, 0] = masks[:2, 1] = True
    targeting = Targeting(Arms(4), 0, dict(enumerate(costs)), **limit)
    arms, rows = targeting.allocate_arms(predictions, masks), np.arange(60)
    usages, total = (costs, 9.0) if "budget" in limit else (np.array([0, 1, 1, 1]), 18)
    assert masks[rows, arms].all()
    assert usages[arms].sum() <= total
    optimum = solve_knapsack(predictions - costs, masks, usages, total)
    tolerance = 0.02 * optimum if "budget" in limit else 1e-6
    assert (predictions - costs)[rows, arms].sum() >= optimum - tolerance


def test_ties_are_broken_at_random_and_exhaust_the_budget():
    targeting = Targeting(Arms(ARMS), "none", {"email": 0.1, "call": 9}, budget=30)
    arms = targeting.allocate_arms(np.tile([0.0, 1, 2], (1000, 1)), np.ones((1000, 3), bool))
    assert np.bincount(arms).tolist() == [700, 300]
    assert 120 < arms[:500].sum() < 180


def test_capacity_left_by_an_expensive_upgrade_goes_to_cheaper_ones():
    targeting = Targeting(Arms(ARMS), "none", {"email": 1, "call": 10}, budget=13)
    predictions = np.array([[0, 0, 100]] * 2 + [[0, 2, 0]] * 5, float)
    arms = targeting.allocate_arms(predictions, np.ones((7, 3), bool))
    assert np.bincount(arms).tolist() == [3, 3, 1]


def test_policy_treats_the_rows_with_the_highest_positive_net_lift():
    rng = np.random.default_rng(0)
    contexts, arms = rng.uniform(-1, 1, (1000, 1)), rng.choice(ARMS[:2], 1000)
    policy = kb.baselines.LinUcb(ARMS[:2])
    policy.learn_many(contexts, arms, (arms == "email") * contexts[:, 0])
    limited = policy.allocate_arms(contexts, control="none", max_share=0.1)
    assert np.array_equal(limited == "email", contexts[:, 0] > np.quantile(contexts, 0.9))
    priced = policy.allocate_arms(contexts, control="none", costs={"email": 0.5}, max_share=0.9)
    assert contexts[priced == "email"].min() == pytest.approx(0.5, abs=0.02)
    assert policy.allocate_arms(contexts[:0], control="none", max_share=0.1).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control": "nothing"}, "control: unknown arm 'nothing'"),
        ({"costs": {"fax": 1}}, "costs: unknown arm 'fax'"),
        ({"costs": {"email": -0.1}}, "cost of arm 'email' .* not -0.1"),
        ({"costs": [0, 1, 2]}, "costs must map"),
        ({"control": "none", "max_share": 30}, "max_share .* between 0 and 1, not 30"),
        ({"max_share": 0.3}, "needs a control arm"),
        ({"budget": 5}, "budget needs the cost"),
        ({"costs": {"email": 1}, "budget": -5}, "budget .* not -5"),
        ({"control": "none", "costs": {"call": 1}, "max_share": 1, "budget": 5}, "alternatives"),
        ({"costs": dict.fromkeys(ARMS, 1), "budget": 5}, "budget 5 is infeasible.* cost 10"),
        ({"control": "none", "max_share": 0.5, "allowed": ["call"]}, "0.5 is infeasible"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kb.AdaptiveSparkle(ARMS).allocate_arms(np.zeros((10, 1)), **arguments)
