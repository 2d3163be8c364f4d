"""Evaluating policies that learn: cross-fitting, training rows, containers and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.evaluation import encoded_log
from kernelbandits.evaluation.off_policy import TrainingRowsError, evaluate_batches

ARMS = np.array(["a", "b"])


def draw_noise_log(seed, rows=400, columns=60):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, columns)), rng.choice(ARMS, rows), rng.normal(size=rows)


def draw_customer_log(seed, rows=1500):
    """Arm b pays 1 in the north and -1 elsewhere, so the best policy earns 1/3."""
    rng = np.random.default_rng(seed)
    columns = {"city": rng.choice(["north", "south", "east"], rows), "age": rng.random(rows)}
    arms = rng.choice(ARMS, rows)
    means = (arms == "b") * np.where(columns["city"] == "north", 1, -1)
    return pd.DataFrame(columns), arms, rng.normal(means, 0.5)


def train_policy(log, policy_class=kb.baselines.LinUcb):
    policy = policy_class(ARMS)
    policy.learn_many(*log)
    return policy


def compute_ips(policy, contexts, arms, rewards):
    probabilities = policy.probabilities(contexts)[np.arange(len(arms)), (arms == "b").astype(int)]
    return np.mean(2 * probabilities * rewards)


def test_policy_is_cross_fitted_on_its_training_log():
    estimates, in_sample_values = [], []
    for seed in range(20):
        log = draw_noise_log(seed)
        policy = train_policy(log)
        result = kb.evaluate(policy, *log, 0.5, "ips")
        assert result.cross_fitted
        estimates.append(result)
        in_sample_values.append(compute_ips(policy, *log))
    assert np.mean(in_sample_values) > 0.25
    assert abs(np.mean([result.value for result in estimates])) < 0.05
    assert sum(result.low <= 0 <= result.high for result in estimates) >= 17


def test_cross_fitting_detects_a_heterogeneous_effect():
    result = kb.evaluate(kb.AdaptiveSparkle(ARMS), *draw_customer_log(0), 0.5, cross_fit=True)
    assert result.low <= 1 / 3 <= result.high
    assert result.best_arm == "a"
    assert result.lift_over_best_arm.low > 0.2
    assert result.lift_over_logging.low <= 1 / 2 <= result.lift_over_logging.high


def test_default_reward_model_narrows_the_interval():
    x, arms, rewards = draw_noise_log(0, 2000, 3)
    rewards += 10 * x[:, 0]
    widths = {}
    for method in ("snips", "dr"):
        result = kb.evaluate(kb.baselines.Uniform(ARMS), x, arms, rewards, 0.5, method)
        widths[method] = result.lift_over_best_arm.high - result.lift_over_best_arm.low
    assert widths["dr"] < widths["snips"] / 5


def test_training_rows_are_detected_after_shuffle_subset_and_reload():
    frame, arms, rewards = draw_customer_log(1, 300)
    policy = kb.baselines.LinUcb(ARMS)
    for row in zip(frame.to_dict("records"), arms, rewards, strict=True):
        policy.learn(*row)
    policy = storage.loads(storage.dumps(policy))
    order = np.random.default_rng(0).permutation(300)
    shuffled = frame.iloc[order, ::-1], arms[order], rewards[order]
    assert kb.evaluate(policy, *shuffled, 0.5, "ips").cross_fitted
    with pytest.raises(TrainingRowsError, match="cross_fit=True"):
        kb.evaluate(policy, *(field[:100] for field in shuffled), 0.5, "ips")


def test_held_out_log_of_repeating_rows_is_not_cross_fitted():
    first, second = (
        (frame[["city"]], arms, rewards > 0)
        for frame, arms, rewards in map(draw_customer_log, (2, 3))
    )
    policy = train_policy(first)
    result = kb.evaluate(policy, *second, 0.5, "ips")
    assert not result.cross_fitted
    assert result.value == pytest.approx(compute_ips(policy, *second))


@pytest.mark.parametrize("seed", [4, 5], ids=["its own log", "another log"])
def test_evaluate_does_not_modify_the_policy(seed):
    policy = train_policy(draw_customer_log(4), kb.AdaptiveSparkle)
    before = storage.dumps(policy)
    assert kb.evaluate(policy, *draw_customer_log(seed), 0.5).cross_fitted == (seed == 4)
    assert storage.dumps(policy) == before


def test_result_is_independent_of_the_container():
    def estimate_value(contexts, arms, rewards):
        policy = kb.baselines.LinUcb(ARMS)
        return kb.evaluate(policy, contexts, arms, rewards, 0.5, "snips", cross_fit=True).value

    frame, *outcomes = draw_customer_log(6, 300)
    others = pl.from_pandas(frame), frame.to_dict("records"), frame.to_dict("list")
    assert [estimate_value(other, *outcomes) for other in others] == [
        estimate_value(frame, *outcomes)
    ] * 3
    x, *outcomes = draw_noise_log(6, 300, 4)
    assert estimate_value(sparse.csr_array(x), *outcomes) == pytest.approx(
        estimate_value(x, *outcomes)
    )


@pytest.mark.parametrize("memory", [0, encoded_log.MAX_CACHED_BYTES], ids=["read again", "kept"])
def test_result_is_independent_of_batching(monkeypatch, memory):
    monkeypatch.setattr(encoded_log, "MAX_CACHED_BYTES", memory)
    frame, arms, rewards = draw_customer_log(7, 1000)
    passes = []

    def read():
        passes.append(None)
        for part in (slice(0, 10), slice(10, 10), slice(10, 700), slice(700, None)):
            yield frame[part], arms[part], rewards[part], 0.5, None

    policy = kb.baselines.LinUcb(ARMS)
    whole = kb.evaluate(policy, frame, arms, rewards, 0.5, "snips", cross_fit=True)
    streamed = evaluate_batches(policy, read, "snips", cross_fit=True)
    assert (streamed.low, streamed.high) == pytest.approx((whole.low, whole.high), abs=2e-3)
    assert (len(passes) == 1) == (memory > 0)


def test_policy_is_restricted_to_allowed_arms():
    x, rewards = np.zeros((200, 1)), np.tile([1.0, 3.0], 100)
    allowed = [["a"], ["b"]] * 100
    result = kb.evaluate(
        kb.baselines.Uniform(ARMS), x, ["a", "b"] * 100, rewards, 1, "ips", allowed
    )
    assert result.value == pytest.approx(2)


def test_propensity_above_one_by_rounding_is_accepted():
    x, rewards, policy = np.zeros((50, 1)), np.arange(50.0), kb.baselines.Uniform(["a"])
    assert kb.evaluate(policy, x, ["a"] * 50, rewards, 1 + 1e-7, "ips").value == pytest.approx(24.5)


def test_pandas_inputs_are_paired_by_label():
    frame, arms, rewards = draw_customer_log(8, 400)
    frame.index = [f"row {index}" for index in range(400)]
    propensities = np.where(arms == "a", 0.48, 0.52)
    columns = [
        pd.Series(c, frame.index) for c in (arms, rewards, propensities, np.arange(400) // 2)
    ]

    def estimate_value(*columns):
        policy = kb.baselines.LinUcb(ARMS)
        return kb.evaluate(policy, frame, *columns[:3], "ips", groups=columns[3], cross_fit=True)

    shuffled = [column.sample(frac=1, random_state=seed) for seed, column in enumerate(columns)]
    assert estimate_value(*shuffled) == estimate_value(*columns)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"propensities": [0.5, 0, 0.5]}, "propensity in row 1"),
        ({"propensities": [0.5, 0.5, np.nan]}, "propensity in row 2"),
        ({"propensities": 50}, "between"),
        ({"propensities": None}, "propensity"),
        ({"propensities": ["half"] * 3}, "must be numbers"),
        ({"propensities": np.full((3, 2), 0.5)}, "one number per row"),
        ({"propensities": [0.5, 0.5]}, "2 propensities"),
        ({"arms": ["a", "c", "a"]}, "arm 'c' in row 1"),
        ({"rewards": [0, np.inf, 0]}, "reward in row 1"),
        ({"allowed": ["a"]}, "row 1 took arm 'b'"),
        ({"propensities": 1.001}, "between 1e-12 and 1, not 1.001"),
        ({"groups": [1, 2]}, "3 rows and 2 groups"),
        ({"pre_treatment": ["age"]}, "pre_treatment: there is no column 'age'"),
        ({"control": "none"}, "control: unknown arm 'none'"),
        ({"costs": {"a": 1, "b": 2}, "budget": 2}, "budget 2 is infeasible"),
        ({"method": "magic"}, "ips, snips, dm, dr"),
        ({"confidence": 95}, "confidence"),
        ({"predictions": np.zeros((3, 5))}, r"expected \(3, 2\)"),
        ({"contexts": np.zeros((0, 1)), "arms": [], "rewards": []}, "at least 2 rows"),
        ({"policy": "a"}, "array of finite numbers"),
        ({"policy": np.ones((3, 2)), "arms": [0, 1, 0]}, "row 0 is not a set of probabilities"),
        ({"policy": np.ones((3, 2)) / 2, "cross_fit": True}, "cannot be trained"),
    ],
)
def test_invalid_input_is_named(change, message):
    arguments = {
        "policy": kb.baselines.Uniform(ARMS),
        "contexts": np.zeros((3, 1)),
        "arms": ["a", "b", "a"],
        "rewards": [0, 1, 0],
        "propensities": 0.5,
    }
    with pytest.raises(ValueError, match=message):
        kb.evaluate(**arguments | change)
