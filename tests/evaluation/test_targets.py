"""Budgeted allocation within the folds, against closed forms."""

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.evaluation.formatting import format_table

ARMS = np.array(["none", "email"])


def draw_log(seed, row_count=4000, column_count=1, effect=1.0):
    """The e-mail's lift is uniform on (0, `effect`)."""
    rng = np.random.default_rng(seed)
    x, arms = rng.random((row_count, column_count)), rng.choice(ARMS, row_count)
    return x, arms, rng.normal(effect * (arms == "email") * x[:, 0], 0.5), 0.5, "snips"


@pytest.mark.parametrize("limit", [{"max_share": 0.3}, {"budget": 0.3 * 4000 * 0.2}])
def test_lifts_and_gain_curve_match_their_closed_forms(limit):
    targeting = {"control": "none", "costs": {"email": 0.2}} | limit
    result = kb.evaluate(kb.baselines.LinUcb(ARMS), *draw_log(0), cross_fit=True, **targeting)
    assert 0.298 < result.shares["email"] <= 0.3
    assert result.low < 0.3 * (0.85 - 0.2) < result.high
    assert result.lift_over_control.low < 0.3 * (0.85 - 0.2) < result.lift_over_control.high
    assert result.lift_over_random.low < 0.3 * (0.85 - 0.5) < result.lift_over_random.high
    assert result.lift_over_random.high - result.lift_over_random.low < 0.06
    assert result.arms["email"].value == pytest.approx(0.5 - 0.2, abs=0.04)
    for point in result.gain_curve:
        share = min(point.limit / (4000 * 0.2 if "budget" in limit else 1), 0.8)
        assert point.value == pytest.approx(share * (0.8 - share / 2), abs=0.03)
        assert point.random_value == pytest.approx(share * 0.3, abs=0.03)


def test_allocation_is_scored_out_of_fold():
    x, arms, rewards, *_ = log = draw_log(1, 1000, 150, effect=0)
    policy = kb.baselines.LinUcb(ARMS)
    policy.learn_many(x, arms, rewards)
    is_match = policy.allocate_arms(x, control="none", max_share=0.3) == arms
    result = kb.evaluate(policy, *log, control="none", max_share=0.3)
    assert result.low < 0 < result.high < rewards[is_match].mean()


def test_held_out_policy_is_scored_on_its_own_allocation():
    policy, (x, arms, rewards, *_) = kb.baselines.LinUcb(ARMS), (log := draw_log(2))
    policy.learn_many(*draw_log(3)[:3])
    targeting = {"control": "none", "costs": {"email": 0.2}, "budget": 100}
    allocated = policy.allocate_arms(x, **targeting)
    expected = rewards[allocated == arms].mean() - 100 / 4000
    assert kb.evaluate(policy, *log, **targeting).value == pytest.approx(expected)


def test_small_lift_prints_its_digits():
    x, arms, rewards, *_ = draw_log(4)
    probabilities = np.tile([1 - 1e-3, 1e-3], (4000, 1))
    result = kb.evaluate(probabilities, x, 1 * (arms == "email"), rewards, 0.5, "snips", control=0)
    values = {label: value for label, value, _ in format_table(result)}
    assert float(values["Lift over the control"]) == pytest.approx(5e-4, rel=0.15)
