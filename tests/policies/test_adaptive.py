"""AdaptiveSparkle's term selection, calibration and exploration."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import kernelbandits as kb
from kernelbandits.observations import buffer


def train_policy(compute_means, row_count, column_count, noise=0.3, seed=0, **settings):
    """A policy after a uniform log, with that log's contexts. No `noise` means 0/1 rewards."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (row_count, column_count))
    table = compute_means(x)
    arms = rng.integers(table.shape[1], size=row_count)
    mean = table[np.arange(row_count), arms]
    rewards = mean + rng.normal(0, noise, row_count) if noise else rng.random(row_count) < mean
    policy = kb.AdaptiveSparkle(table.shape[1], **settings)
    policy.learn_many(x, arms, rewards)
    return policy, x


def compute_rmse(policy, compute_means, x):
    return np.sqrt(np.mean((policy.predict(x[:2000]) - compute_means(x[:2000])) ** 2))


def on_second_arm(effect):
    return lambda x: np.column_stack([0 * x[:, 0], effect(x)])


compute_sine_means = on_second_arm(lambda x: np.sin(3 * x[:, 0]))


def compute_rare_means(x):
    return 0.01 * np.exp(compute_sine_means(x))


@pytest.mark.parametrize(
    ("effect", "columns"),
    [
        (lambda x: x[:, 3], {3}),
        (lambda x: np.sin(7 * x[:, 3]), {3}),
        (lambda x: 2.0 * (x[:, 3] > 0.4), {3}),
        (lambda x: 3 * x[:, 3] * x[:, 8], {3, 8}),
        (lambda x: 3 * np.exp(-2 * (x[:, :3] ** 2).sum(axis=1)), {0, 1, 2}),
    ],
    ids=["slope", "curve", "step", "pair", "joint"],
)
def test_each_term_family_is_selected_among_noise_columns(effect, columns):
    policy, x = train_policy(on_second_arm(effect), 3000, 40)
    assert set(policy.selected_features()) == columns
    assert compute_rmse(policy, on_second_arm(effect), x) < 0.08


def test_dense_weak_slopes_are_fitted():
    compute_means = on_second_arm(
        lambda x: 0.1 * x.sum(axis=1)
    )  # each alone is too small to stand out
    policy, x = train_policy(compute_means, 1200, 60, noise=1.0)
    assert compute_rmse(policy, compute_means, x) < 0.8 * compute_means(x).std()


def test_common_effect_is_pooled_across_arms():
    def compute_means(x):
        return np.sin(3 * x[:, :1]) + np.zeros(200)

    policy, x = train_policy(compute_means, 800, 10)
    assert compute_rmse(policy, compute_means, x) < 0.15


@pytest.mark.parametrize("noise", [1.0, None])
def test_false_selection_rate_is_low(noise):
    def count_selected(effect):
        compute_means = on_second_arm(lambda x: effect * x[:, 0])
        runs = [
            train_policy(lambda x: 0.3 + compute_means(x), 600, 100, noise, seed)
            for seed in range(10)
        ]
        return sum(len(policy.selected_features()) for policy, _ in runs)

    assert count_selected(0.0) <= 2
    assert count_selected(0.3 if noise is None else 0.6) >= 8


@pytest.mark.parametrize("noise", [0.5, None])
def test_bands_have_nominal_coverage(noise):
    def compute_means(x):
        return compute_sine_means(x) if noise else 0.4 + 0.3 * compute_sine_means(x)

    points = np.linspace(-0.95, 0.95, 20)
    truth = compute_means(points[:, None])[:, 1]
    curves = [
        train_policy(compute_means, 1000, 5, noise, seed)[0].curve(0, points) for seed in range(40)
    ]

    def compute_coverage(column_count):
        mean, low, high = np.array([curve[3:] for curve in curves])[..., 1].swapaxes(0, 1)
        offset = (truth - mean) / column_count
        return np.mean((low - mean <= offset) & (offset <= high - mean))

    assert 0.9 < compute_coverage(1.0) < 0.985
    assert compute_coverage(0.7) < 0.9
    assert compute_coverage(2.0) > 0.985


@pytest.mark.parametrize("noise", [9.0, 0.04])
def test_noise_is_estimated_in_reward_units(noise):
    policy, _ = train_policy(compute_sine_means, 2000, 5, noise)
    np.testing.assert_allclose(policy.noise(), noise, rtol=0.1)


def test_regret_is_invariant_to_reward_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 5))
    rewards = compute_sine_means(x) + rng.normal(0, 0.3, (300, 2))
    regrets = [
        kb.simulate(kb.AdaptiveSparkle(2), x, shift + scale * rewards).regret[-1] / scale
        for shift, scale in [(0, 1), (1e6, 1e3), (-5, 1e-6)]
    ]
    np.testing.assert_allclose(regrets, regrets[0], rtol=0.1)


def test_fit_is_robust_to_reward_outliers():
    policy, x = train_policy(compute_sine_means, 1000, 5)
    policy.learn_many(x[:6], [1] * 6, [1e5, -1e4, 1e3] * 2)
    assert compute_rmse(policy, compute_sine_means, x) < 0.06
    policy.refit()
    assert compute_rmse(policy, compute_sine_means, x) < 0.06


def test_rare_binary_rewards_are_fitted():
    policy, x = train_policy(compute_rare_means, 30_000, 10, noise=None)
    assert policy.selected_features() == [0]
    assert compute_rmse(policy, compute_rare_means, x) < 0.4 * compute_rare_means(x).std()


def test_best_arm_recovers_from_low_initial_rewards():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 10))
    rewards = rng.normal([0.0, 0.0, 0.7], 1, (1500, 3))
    policy = kb.AdaptiveSparkle(3)
    policy.learn_many(x[:3], [2, 2, 2], [-1.0, -0.5, -0.8])
    kb.simulate(policy, x, rewards)
    assert policy.probabilities(x)[:, 2].mean() > 0.8


def test_new_arm_gets_a_bounded_share_of_a_batch():
    policy, x = train_policy(compute_sine_means, 20_000, 3)
    policy.add_arm("new")
    high_reward_contexts = x[np.sin(3 * x[:, 0]) > 0.5]
    assert 0.02 < policy.probabilities(high_reward_contexts)[:, -1].mean() < 0.1
    kb.simulate(policy, x[:300], np.column_stack([compute_sine_means(x[:300]), np.full(300, 2.0)]))
    assert policy.probabilities(high_reward_contexts)[:, -1].mean() > 0.99


def test_half_life_overrides_drift_detection():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 5))
    compute_means = compute_sine_means(x) * np.where(np.arange(3000) < 2000, 1, -1)[:, None]
    rewards = compute_means + rng.normal(0, 0.3, compute_means.shape)
    late = [
        np.diff(
            kb.simulate(kb.AdaptiveSparkle(2, half_life=half_life), x, rewards).regret[[-400, -1]]
        )
        for half_life in (100, 100_000)
    ]
    assert late[0] < 0.4 * late[1]


def test_raw_frame_needs_no_preprocessing():
    rng = np.random.default_rng(0)
    spend = rng.lognormal(5, 2, 3000)
    frame = pd.DataFrame(
        {
            "id": [f"customer {number}" for number in range(3000)],
            "city": rng.choice(list("abcdefgh"), 3000),
            "spend": spend,
            "age": np.where(rng.random(3000) < 0.2, np.nan, rng.uniform(20, 70, 3000)),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=3000), "D"),
        }
    )
    lift = (frame.city == "c") + np.tanh(np.log(spend) - 5) - frame.age.isna()
    arms = rng.integers(2, size=3000)
    policy = kb.AdaptiveSparkle(2)
    policy.learn_many(frame, arms, arms * lift + rng.normal(0, 0.3, 3000))
    assert set(policy.selected_features()) == {"city", "spend", "age"}
    assert np.std(np.diff(policy.predict(frame))[:, 0] - lift) < 0.1


def test_wide_sparse_table_stays_sparse():
    rng = np.random.default_rng(0)
    x = sparse.random_array((4000, 50_000), density=0.001, rng=rng, format="lil")
    x[:, [777]] = lift = 1.0 * (rng.random((4000, 1)) < 0.05)
    arms, policy = rng.integers(2, size=4000), kb.AdaptiveSparkle(2)
    policy.learn_many(x.tocsr(), arms, arms * lift[:, 0] + rng.normal(0, 0.3, 4000))
    assert policy.selected_features()[0] == 777
    assert sparse.issparse(policy.sample())


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_ROW_COUNT", 2048)


@pytest.mark.usefixtures("small_buffer")
class TestSubsampledBuffer:
    @pytest.mark.parametrize("batch", [500, 40_000])
    @pytest.mark.parametrize("binary", [False, True])
    def test_evicted_rows_contribute_to_the_fit(self, batch, binary):
        rng = np.random.default_rng(0)
        x, arms = rng.uniform(-1, 1, (40_000, 5)), rng.integers(2, size=40_000)

        def compute_means(x):
            return 0.5 + 0.3 * compute_sine_means(x)

        mean = compute_means(x)[np.arange(len(x)), arms]
        rewards = rng.random(len(x)) < mean if binary else rng.normal(mean, 0.5)
        policy, recent = kb.AdaptiveSparkle(2), kb.AdaptiveSparkle(2)
        for start in range(0, len(x), batch):
            policy.learn_many(*(part[start : start + batch] for part in (x, arms, rewards)))
            assert len(policy.sample(10**6)) <= 2048
        recent.learn_many(x[-2048:], arms[-2048:], rewards[-2048:])
        policy.refit()
        assert policy.selected_features() == [0]
        assert compute_rmse(policy, compute_means, x) < 0.5 * compute_rmse(recent, compute_means, x)

    def test_sample_has_the_distribution_of_the_log(self):
        rng = np.random.default_rng(0)
        x = rng.uniform(-1, 1, (40_000, 3))
        arms = 1 * (x[:, 0] > 0.8)  # the rare arm's rows are kept far more often
        policy = kb.AdaptiveSparkle(2)
        policy.learn_many(x, arms, x[:, 1] + rng.normal(size=len(x)))
        assert np.mean(policy.sample()[:, 0] > 0.8) == pytest.approx(0.1, abs=0.02)

    def test_third_distinct_reward_leaves_rates_unbiased(self):
        def compute_means(x):
            return 0.1 + 0.08 * compute_sine_means(x)

        rates = []
        for seed in range(6):
            policy, x = train_policy(compute_means, 20_000, 3, noise=None, seed=seed)
            policy.learn(x[0], 0, 0.5)
            rates.append(policy.predict(x).mean())
        assert np.mean(rates) == pytest.approx(0.1, abs=0.01)


def test_result_is_independent_of_thread_count(monkeypatch):
    predictions = []
    for threads in (1, 3):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", threads)
        policy, x = train_policy(compute_sine_means, 9000, 300)
        predictions.append(policy.predict(x))
    np.testing.assert_array_equal(*predictions)


def test_high_price_is_explored_where_a_low_price_sells():
    """Optimism alone tries it only on customers who would not buy at any price."""
    prices, chosen_arms = np.array([15.0, 30.0, 45.0, 60.0]), []
    for seed in range(8):
        valuations = np.random.default_rng(seed).uniform(10, 70, (600, 1))
        policy = kb.AdaptiveSparkle(4, seed=seed)
        policy.learn_many(valuations[:200], [0] * 200, 15.0 * (valuations[:200, 0] > 15))
        policy.learn_many([[11.0], [12.0], [13.0]] * 3, [1, 2, 3] * 3, [0.0] * 9)
        kb.simulate(policy, valuations, prices * (valuations > prices))
        chosen_arms.append(policy.choose([55.0]).arm)
    assert chosen_arms.count(0) <= 1


def test_higher_order_interaction_is_fitted_and_explained():
    def compute_means(x):
        return on_second_arm(lambda x: 2.0 * (x[:, :4] > [0, -0.4, 0.2, -0.2]).all(axis=1))(x)

    policy, x = train_policy(compute_means, 5000, 8, noise=0.1)
    assert compute_rmse(policy, compute_means, x[::-1] * 0.99) < 0.3 * compute_means(x).std()
    assert set(policy.selected_features()) == {0, 1, 2, 3}
    explanation = policy.explain(np.full(8, 0.6))[1]
    assert sum(explanation.values()) == pytest.approx(policy.predict(np.full((1, 8), 0.6))[0, 1])
    assert min(explanation[column] for column in range(4)) > 0.2
    curve = policy.curve(0, [-0.5, 0.5])
    np.testing.assert_allclose(curve.mean[:, 1], [0, 2 * 0.7 * 0.4 * 0.6], atol=0.09)


def test_many_classes_are_learnt_from_few_rounds():
    contexts, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    result = kb.simulate(kb.AdaptiveSparkle(10, seed=0), contexts[order], np.eye(10)[labels[order]])
    assert result.regret[-1] < 240  # the additive model alone makes about 280 mistakes


@pytest.mark.parametrize("level", ["phone", None])
def test_unseen_level_gets_the_columns_average(level):
    rng = np.random.default_rng(0)
    channels, arms = rng.choice(["web", "store"], 3000, p=[0.9, 0.1]), rng.integers(2, size=3000)
    policy = kb.AdaptiveSparkle(2)
    rewards = arms * np.where(channels == "web", 1, -2) + rng.normal(0, 0.3, 3000)
    policy.learn_many({"channel": channels}, arms, rewards)
    np.testing.assert_allclose(policy.predict([{"channel": level}]), [[0, 0.7]], atol=0.15)


def test_new_arm_among_many_gets_a_small_share_of_a_batch():
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(80)
    contexts = rng.normal(size=(10_000, 4))
    policy.learn_many(contexts, rng.integers(80, size=10_000), rng.random(10_000) < 0.005)
    policy.add_arm("new")
    assert 0.005 < policy.probabilities(contexts[:500])[:, -1].mean() < 0.15


def test_empty_context_is_a_multi_armed_bandit():
    rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(3, seed=0)
    for _ in range(1000):
        arm = policy.choose({}).arm
        policy.learn({}, arm, rng.random() < (0.2, 0.7, 0.4)[arm])
    assert policy.choose({}).probabilities[1] > 0.9
    assert policy.selected_features() == []


def test_copies_of_rows_are_not_evidence():
    def count_selected(copy_count, effect):
        rng, policy = np.random.default_rng(0), kb.AdaptiveSparkle(2)
        rows = np.tile(np.arange(300), copy_count)
        contexts, arms = rng.normal(size=(300, 20))[rows], rng.integers(2, size=300)[rows]
        policy.learn_many(contexts, arms, rng.normal(size=300)[rows] + effect * contexts[:, 0])
        return len(policy.selected_features())

    assert (count_selected(8, 0.0), count_selected(8, 0.5)) == (0, 1)
