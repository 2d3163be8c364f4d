import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import kernelbandits as kb
from kernelbandits.evaluation.off_policy import UnsupportedEstimateWarning


def select_arm(arm, row_count, arm_count=2):
    return np.tile(np.eye(arm_count)[arm], (row_count, 1))


def test_estimated_propensities_remove_confounding():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    arms = 1 * (rng.random(3000) < expit(x[:, 0]))
    rewards = rng.normal(x[:, 0] - 0.3 * arms)
    assert rewards[arms == 1].mean() > rewards[arms == 0].mean() + 0.3
    # A reward model that is constant leaves all of the adjustment to the propensities.
    log = select_arm(1, 3000), x, arms, rewards, "estimate"
    result = kb.evaluate(*log, control=0, predictions=np.zeros((3000, 2)))
    assert result.lift_over_control.low < -0.3 < result.lift_over_control.high < 0
    assert result.overlap > 0.95
    assert "no hidden confounder" in result.notes[-1]


def test_log_without_overlap_is_unsupported():
    rng = np.random.default_rng(1)
    is_member = rng.random(1000) < 0.5
    arms = 1 * (is_member & (rng.random(1000) < 0.5))
    with pytest.warns(UnsupportedEstimateWarning):
        result = kb.evaluate(
            select_arm(1, 1000), {"member": is_member}, arms, rng.random(1000), "estimate"
        )
    assert result.overlap == pytest.approx(0.5, abs=0.05)
    assert result.arms[0].supported


def test_adaptive_weights_support_the_arms_that_a_learning_policy_abandons():
    rng, means = np.random.default_rng(2), np.array([0.0, 1.0])
    x, rounds = rng.normal(size=(2000, 2)), np.arange(2000)
    rates = np.minimum(0.5 + rounds / 400, 1.0)
    arms = 1 * (rng.random(2000) < rates)
    result = kb.evaluate(
        select_arm(1, 2000), x, arms, rng.normal(means[arms]), np.where(arms, rates, 1 - rates)
    )
    assert result.arms[0].supported
    assert -0.6 < result.arms[0].low < 0 < result.arms[0].high < 0.6
    assert "adaptive weights" in result.notes[-1]


@pytest.mark.filterwarnings("ignore:the log cannot support")
def test_lalonde_with_survey_controls_cannot_support_treating_everyone(data_dir):
    table = pl.read_csv(data_dir / "observational/lalonde.csv.gz", infer_schema_length=None)
    log = table.filter((pl.col("sample") == "psid") | (pl.col("treatment") == 1))
    contexts = log.drop("sample", "treatment", "outcome")
    result = kb.evaluate(
        select_arm(1, len(log)), contexts, log["treatment"], log["outcome"], "estimate", control=0
    )
    assert not result.lift_over_control.supported
    assert result.overlap < 0.5
