"""The estimates of fixed rules, against formulas, known truths and Open Bandit Pipeline."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

import kernelbandits as kb
from kernelbandits.evaluation import off_policy
from kernelbandits.evaluation.off_policy import UnsupportedEstimateWarning

# From obp 0.5.7's estimators, given the inputs of the test that uses them.
OPEN_BANDIT_PIPELINE = {
    "obd_random": {
        "ips": 0.004133333333333333,
        "snips": 0.004133333333333333,
        "dm": 0.004000027083333334,
        "dr": 0.004108027083333334,
    },
    "obd_bts": {
        "ips": 0.0029210931036454555,
        "snips": 0.002881239729503115,
        "dm": 0.004000027083333334,
        "dr": 0.002701470763704841,
    },
}


def compute_means(x):
    return expit(x - 2)


def compute_probabilities(x):
    return softmax(3 * x, axis=1)


def draw_log(rng, rows):
    """Clicks, logged by a policy that depends on the wrong columns."""
    x = rng.normal(size=(rows, 3))
    propensities = softmax(0.5 * x[:, [1, 2, 0]], axis=1)
    logged = np.arange(rows), rng.multinomial(1, propensities).argmax(axis=1)
    return x, logged[1], (rng.random(rows) < compute_means(x)[logged]) * 1.0, propensities[logged]


@pytest.mark.parametrize("name", OPEN_BANDIT_PIPELINE)
def test_estimates_agree_with_open_bandit_pipeline(shared, monkeypatch, name):
    monkeypatch.setattr(off_policy, "needs_adaptive_weights", lambda log: False)  # for speed
    log = shared("data/load.py").logged(name)
    rows, arms = np.ogrid[: len(log.arm), :80]
    policy = 1.0 + (rows * 7 + arms * 13) % 5
    policy /= policy.sum(axis=1, keepdims=True)
    predictions = 0.001 * (1 + (rows * 3 + arms * 11) % 7)
    for method, expected in OPEN_BANDIT_PIPELINE[name].items():
        result = kb.evaluate(policy, *log, method, predictions=predictions)
        assert result.value == pytest.approx(expected, rel=1e-9)


@pytest.mark.filterwarnings("ignore:the log cannot support")
@pytest.mark.parametrize("method", ["snips", "dr"])
def test_coverage_is_nominal_only_with_correct_propensities(method):
    rng = np.random.default_rng(0)
    population = rng.normal(size=(500_000, 3))
    true_value = (compute_probabilities(population) * compute_means(population)).sum(axis=1).mean()

    def measure_coverage(log_count, factor_on_clicks):
        covered_count = 0
        for _ in range(log_count):
            x, arms, rewards, propensities = draw_log(rng, 1000)
            propensities[rewards > 0] *= factor_on_clicks
            result = kb.evaluate(
                compute_probabilities(x),
                x,
                arms,
                rewards,
                propensities,
                method,
                predictions=0.02 * x,
            )
            covered_count += result.low <= true_value <= result.high
        return covered_count / log_count

    assert 0.92 <= measure_coverage(250, 1.0) <= 0.98
    assert measure_coverage(20, 0.7) < 0.7


def test_estimates_match_the_normal_approximation_on_a_large_log():
    rng = np.random.default_rng(1)
    x, arms, _, propensities = draw_log(rng, 5000)
    logged = np.arange(5000), arms
    model = 100 + 0.8 * x
    rewards = 100 + x[logged] + rng.normal(size=5000)
    weights = compute_probabilities(x)[logged] / propensities
    residuals = rewards - model[logged]
    policy_scores = (compute_probabilities(x) * model).sum(axis=1) + weights * residuals

    def assert_matches_scores(estimate, scores):
        error = stats.sem(scores)
        assert estimate.value == pytest.approx(scores.mean(), rel=1e-9)
        assert estimate.low == pytest.approx(scores.mean() - 1.96 * error, abs=0.05 * error)
        expected_high = min(scores.mean() + 1.96 * error, rewards.max())
        assert estimate.high == pytest.approx(expected_high, abs=0.05 * error)

    assert_matches_scores(
        kb.evaluate(compute_probabilities(x), x, arms, rewards, propensities, "ips"),
        weights * rewards,
    )
    result = kb.evaluate(
        compute_probabilities(x), x, arms, rewards, propensities, predictions=model
    )
    arm_scores = model + np.eye(3)[arms] * (residuals / propensities)[:, None]
    assert result.best_arm == arm_scores.mean(axis=0).argmax()
    assert_matches_scores(result, policy_scores)
    assert_matches_scores(result.logging, rewards)
    assert_matches_scores(result.arms[1], arm_scores[:, 1])
    assert_matches_scores(result.lift_over_logging, policy_scores - rewards)
    assert_matches_scores(result.lift_over_best_arm, policy_scores - arm_scores[:, result.best_arm])
    assert result.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_snips_is_exact_on_constant_rewards_and_shift_equivariant():
    policy, x, arms = np.tile([0.1, 0.9], (100, 1)), np.zeros((100, 1)), np.arange(100) % 2
    result = kb.evaluate(policy, x, arms, np.ones(100), 0.5, "snips")
    assert (result.low, result.value, result.high) == (1, 1, 1)

    rewards = np.random.default_rng(0).exponential(size=100)
    before, after = (kb.evaluate(policy, x, arms, rewards + c, 0.5, "snips") for c in (0, 10))
    assert (after.low, after.high) == pytest.approx((before.low + 10, before.high + 10))


def test_upper_bound_without_clicks_matches_wilson():
    arms, rewards = np.arange(2000) % 2, np.zeros(2000)
    rewards[:20:2] = 1
    result = kb.evaluate(
        np.tile([0, 1], (2000, 1)), np.zeros((2000, 1)), arms, rewards, 0.5, "snips"
    )
    assert result.value == pytest.approx(0)
    wilson = stats.binomtest(0, 1000).proportion_ci(method="wilson")
    assert result.high == pytest.approx(wilson.high, rel=0.02)


def test_dm_interval_covers_with_a_wrong_reward_model():
    x, arms, rewards, propensities = draw_log(np.random.default_rng(2), 5000)
    result = kb.evaluate(
        compute_probabilities(x), x, arms, rewards, propensities, "dm", predictions=np.ones(x.shape)
    )
    assert result.value == pytest.approx(1)
    assert result.low < (compute_probabilities(x) * compute_means(x)).sum(axis=1).mean()


def test_disallowed_single_arm_falls_back_to_uniform():
    rng = np.random.default_rng(3)
    allowed = np.ones((20_000, 3), bool)
    allowed[::2, 2] = False
    uniform = allowed / allowed.sum(axis=1, keepdims=True)
    arms = rng.multinomial(1, uniform).argmax(axis=1)
    result = kb.evaluate(uniform, uniform, arms, 4.0 * arms, uniform[:, 0], "snips", allowed)
    assert result.arms[2].value == pytest.approx((8 + 2) / 2, abs=0.1)


@pytest.mark.parametrize("method", ["ips", "snips", "dm", "dr"])
@pytest.mark.parametrize(("propensity", "share"), [(0.0, 1.0), (0.001, 1.0), (0.0, 0.3)])
def test_unsupported_estimate_warns_and_widens_its_interval(method, propensity, share):
    rng = np.random.default_rng(4)
    arms = rng.choice(3, 3000, p=[0.5 - propensity, 0.5, propensity])
    rewards = rng.random(3000) < np.array([0.2, 0.2, 0.9])[arms]
    propensities = np.array([0.5 - propensity, 0.5, propensity])[arms]
    policy = np.tile([0, 1 - share, share], (3000, 1))
    with pytest.warns(UnsupportedEstimateWarning, match="cannot support"):
        result = kb.evaluate(
            policy,
            np.zeros((3000, 1)),
            arms,
            rewards,
            propensities,
            method,
            predictions=0 * policy + 0.2,
        )
    assert not result.supported
    assert not result.lift_over_best_arm.supported
    assert result.low <= 0.9 * share + 0.2 * (1 - share) <= result.high
    assert result.best_arm != 2


def test_mean_weight_above_one_is_unsupported():
    x, arms, rewards, _ = draw_log(np.random.default_rng(5), 1000)
    with pytest.warns(UnsupportedEstimateWarning, match="propensities are too low"):
        kb.evaluate(compute_probabilities(x), 0 * x, arms, rewards, 0.1, "ips")


def test_log_without_a_click_has_a_positive_width_within_the_reward_range():
    x, arms, rewards, propensities = draw_log(np.random.default_rng(6), 2000)
    result = kb.evaluate(compute_probabilities(x), x, arms, 0 * rewards, propensities, "snips")
    assert result.supported
    assert result.low == result.value == 0
    assert 1 / 2000 < result.high < 20 / 2000
    assert result.lift_over_logging.low < 0 < result.lift_over_logging.high


@pytest.mark.parametrize(("rate", "sigma"), [(0.002, 0.0), (0.01, 1.5)], ids=["clicks", "revenue"])
def test_intervals_cover_rare_rewards_where_the_normal_interval_fails(rate, sigma):
    rng, true_value = np.random.default_rng(7), rate * np.exp(sigma**2 / 2)
    policy, covered, normal_covered = np.tile([0.0, 1.0], (2000, 1)), [], []
    for _ in range(200):
        arms = rng.integers(2, size=2000)
        rewards = (rng.random(2000) < rate) * rng.lognormal(0, sigma, 2000)
        result = kb.evaluate(policy, np.zeros((2000, 1)), arms, rewards, 0.5, "snips")
        assert result.low >= 0
        covered.append(result.low <= true_value <= result.high)
        normal_covered.append(abs(result.value - true_value) < 1.96 * stats.sem(rewards[arms == 1]))
    assert np.mean(covered) >= 0.9 > np.mean(normal_covered)
