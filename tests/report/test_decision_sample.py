import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.report.decision_sample import DecisionSample


def test_influence_omits_columns_that_shift_all_arms(policy):
    assert "income" in policy.selected_features()
    # Shuffling the region changes the arm if one of the two rows is northern: 2 * 1/3 * 2/3.
    assert DecisionSample(policy).influence == pytest.approx(
        {"region": 4 / 9, "age": 1 / 3}, abs=0.04
    )


def test_shares_depend_on_the_contexts(policy, customers):
    northern = customers[0].query("region == 'north'")
    assert DecisionSample(policy).shares == pytest.approx([1 / 3] * 3, abs=0.04)
    assert DecisionSample(policy, northern).shares == pytest.approx([0, 0, 1], abs=0.01)


def test_budget_is_scaled_to_the_sample(policy, customers):
    costs = {"call": 1, "letter": 1}
    sample = DecisionSample(policy, customers[0][:500], row_count=4000, costs=costs, budget=400)
    assert sample.shares == pytest.approx([0.9, 0, 0.1])


def test_missing_rows_or_training_raise(policy, customers):
    with pytest.raises(ValueError, match="learnt nothing"):
        DecisionSample(kb.AdaptiveSparkle(2))
    with pytest.raises(ValueError, match="no contexts"):
        DecisionSample(policy, customers[0][:0])
    uniform = kb.baselines.Uniform(2)
    uniform.learn(np.zeros(1), 0, 1.0)
    with pytest.raises(ValueError, match="pass contexts"):
        DecisionSample(uniform)
