import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import kernelbandits as kb
from kernelbandits.evaluation.off_policy import OutcomeColumnError, validate_log

RNG = np.random.default_rng(0)
X, ARMS, NOISE = RNG.normal(size=3000), RNG.integers(2, size=3000), RNG.normal(size=3000)
CLICKS = RNG.random(3000) < 0.05


def find_columns(contexts, arms, rewards, propensities=0.5, allowed=None, **arguments):
    try:
        batch = contexts, arms, rewards, propensities, allowed
        validate_log(lambda: [batch], kb.baselines.Uniform(np.unique(arms)), **arguments)
    except OutcomeColumnError as error:
        return error.columns
    return []


@pytest.mark.parametrize(
    ("column", "rewards", "propensities"),
    [
        (CLICKS * np.exp(NOISE), CLICKS, None),
        (CLICKS, CLICKS * np.exp(NOISE), None),
        (np.where(CLICKS, "paid", None), CLICKS, None),
        (-np.exp(NOISE), NOISE, None),
        (NOISE + 0.5 * ARMS, CLICKS, 0.5),
        (ARMS * CLICKS, NOISE, 0.5),
        (X * (2 * ARMS - 1) + 0.2 * NOISE, X * (2 * ARMS - 1), 0.5),
    ],
    ids=["spend", "conversion", "missing", "monotone", "shifted", "one arm", "noisy copy"],
)
def test_outcome_column_is_named_unless_it_is_confirmed(column, rewards, propensities):
    log = {"x": X, "outcome": column}, ARMS, rewards, propensities
    assert find_columns(*log) == ["outcome"]
    assert find_columns(*log, pre_treatment=["outcome"]) == []


@pytest.mark.parametrize("kind", ["uniform", "skewed", "deterministic", "restricted", "sorted"])
def test_valid_logs_raise_no_alarm(kind):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.column_stack([rng.normal(size=(1000, 5)), rng.random((1000, 3)) < 0.05])
        rates = {"skewed": expit(3 * x[:, 0]), "deterministic": x[:, 0] > 0}.get(kind, 0.5)
        allowed = (
            np.column_stack([x[:, 1] < 0, x[:, 1] == x[:, 1]]) if kind == "restricted" else None
        )
        rates = rates if allowed is None else np.where(allowed[:, 0], 0.5, 1)
        arms = 1 * (rng.random(1000) < rates)
        rewards, propensities = rng.normal(4 * x[:, 0] + arms), np.where(arms, rates, 1 - rates)
        rows = np.lexsort((rewards, arms)) if kind == "sorted" else slice(None)
        assert not find_columns(x[rows], arms[rows], rewards[rows], propensities[rows], allowed)


def test_confounder_refutes_a_constant_propensity():
    arms = 1 * (np.random.default_rng(1).random(3000) < expit(X))
    log = np.full((3000, 2), 0.5), {"age": X}, arms, NOISE + 2 * X - 0.5 * arms
    with pytest.raises(OutcomeColumnError, match=r"'age'.*--drop.*--propensity estimate"):
        kb.evaluate(*log, 0.5, "snips")
    result = kb.evaluate(*log, 0.5, "snips", pre_treatment=["age"])
    assert result.best_arm == 0
    assert "stated propensities are wrong" in result.notes[0]


@pytest.mark.parametrize("reward", ["visit", "conversion", "spend"])
def test_hillstrom_outcomes_are_named(data_dir, reward):
    log = pl.read_csv(data_dir / "hillstrom.csv.gz", schema_overrides={"spend": pl.Float64})
    columns = find_columns(log.drop("segment", reward), log["segment"], log[reward], 1 / 3)
    assert set(columns) == {"visit", "conversion", "spend"} - {reward}
