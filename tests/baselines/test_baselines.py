"""Each baseline against a direct implementation of its formula."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso
from sklearn.model_selection import cross_val_predict

from kernelbandits import baselines, kernels
from kernelbandits.baselines.encoder import MAX_LEVELS, FeatureEncoder
from kernelbandits.evaluation.problems import sines
from kernelbandits.models.penalized.lengthscale import LENGTHSCALES
from kernelbandits.storage import dumps


def make_log(rows, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X, arms = rng.uniform(-2, 2, (rows, columns)), rng.integers(2, size=rows)
    return X, arms, np.where(arms, X[:, 0], X[:, 1] ** 2) + rng.normal(0, 0.1, rows)


def scale_to_unit_range(X, reference):
    return (X - reference.min(axis=0)) / np.ptp(reference, axis=0)


def test_uniform_predicts_arm_means():
    policy = baselines.Uniform(3)
    policy.learn_many(np.zeros((3, 1)), [0, 0, 1], [1.0, 3.0, 8.0])
    assert policy.choose([0.0], allowed=[0, 2]).probabilities.tolist() == [0.5, 0.0, 0.5]
    assert policy.predict([[0.0]]).tolist() == [[2.0, 8.0, 4.0]]


@pytest.mark.parametrize("is_incremental", [True, False])
def test_lin_ucb_matches_ridge_upper_bounds(is_incremental):
    X, arms, y = make_log(100)
    X, y = X * [1, 1e6, 1e-6] + [0, 1e9, 0], 1e3 * y + 1e7
    policy = baselines.LinUcb(2, alpha=3.0)
    for rows in np.arange(100)[:, None] if is_incremental else [np.arange(100)]:
        policy.learn_many(X[rows], arms[rows], y[rows])

    Z = np.column_stack([np.ones(100), (X - X[:64].mean(axis=0)) / X[:64].std(axis=0)])
    means, widths = np.empty((2, 100, 2))
    for arm in range(2):
        pulls = arms == arm
        inverse = np.linalg.inv(np.eye(4) + Z[pulls].T @ Z[pulls])
        means[:, arm] = y[:64].mean() + Z @ inverse @ Z[pulls].T @ (y[pulls] - y[:64].mean())
        widths[:, arm] = y[:64].std() * np.sqrt(np.diag(Z @ inverse @ Z.T))
    np.testing.assert_allclose(policy.predict(X), means, rtol=1e-9)
    assert (policy.choose_many(X).arm == (means + 3 * widths).argmax(axis=1)).all()
    assert (policy.choose_many(X).arm != means.argmax(axis=1)).any()


def test_lin_ucb_state_size_is_constant():
    policy = baselines.LinUcb(2)
    policy.learn_many(*make_log(100))
    size = len(dumps(policy)) - len(dumps(policy.fingerprints))
    policy.learn_many(*make_log(20_000))
    assert len(dumps(policy)) - len(dumps(policy.fingerprints)) < size + 200


@pytest.mark.parametrize(
    ("q", "expected"),
    [(1, [[3, 7, 15], [2, 4, 8, 16]]), (2, [[2, 5, 6, 13, 14], [3, 4, 7, 8, 15, 16]])],
)
def test_lasso_bandit_follows_forced_sampling_schedule(q, expected):
    for worse_arm in range(2):
        policy, pulls = baselines.LassoBandit(2, q=q, seed=0), []
        policy.learn([0.0], 0, float(worse_arm != 0))  # round 1
        for t in range(2, 21):
            arm = policy.choose([0.0]).arm
            policy.learn([0.0], arm, float(arm != worse_arm))
            pulls += [t] * (arm == worse_arm)
        assert pulls == expected[worse_arm]


@pytest.mark.parametrize("degree", [1, 10])
def test_lasso_bandit_matches_sklearn_lasso(degree):
    X, arms, y = make_log(128, columns=12)
    policy = baselines.LassoBandit(2, degree=degree, lam2=0.1)
    policy.learn_many(X, arms, y)
    design = np.hstack(
        [(2 * scale_to_unit_range(X, X) - 1) ** power for power in range(1, degree + 1)]
    )
    alpha = 0.1 * np.sqrt((np.log(128) + np.log(12 * degree)) / 128) / 2
    for arm in range(2):
        pulls = arms == arm
        oracle = Lasso(alpha, tol=1e-8, max_iter=10**5).fit(design[pulls], y[pulls])
        np.testing.assert_allclose(policy.predict(X)[:, arm], oracle.predict(design), atol=2e-3)


@pytest.mark.parametrize(("h", "chosen"), [(5.0, 0), (7.0, 1)])
def test_lasso_bandit_screens_arms_by_forced_samples(h, chosen):
    policy = baselines.LassoBandit(2, h=h)
    rewards = [3.0, 0.0, 3.0, 0.0, 3.0, 50.0, 3.0, 0.0]  # rounds 5 and 6 are not forced
    policy.learn_many(np.zeros((8, 1)), [0, 1] * 4, rewards)
    assert policy.predict([[0.0]]).tolist() == [[3.0, 12.5]]
    assert policy.choose([0.0]).arm == chosen


def test_knn_ucb_reduces_to_ucb_on_constant_context():
    policy, rng = baselines.KnnUcb(3, seed=0), np.random.default_rng(0)
    pull_counts, reward_sums = np.zeros(3), np.zeros(3)
    for t in range(1, 120):
        arm = policy.choose([1.0]).arm
        if t <= 3:
            assert pull_counts[arm] == 0
        else:
            assert arm == np.argmax(
                reward_sums / pull_counts + np.sqrt(2 * np.log(t) / pull_counts)
            )
        reward = rng.normal(arm / 4)
        policy.learn([1.0], arm, reward)
        pull_counts[arm], reward_sums[arm] = pull_counts[arm] + 1, reward_sums[arm] + reward


def test_knn_ucb_selects_k_with_minimum_width():
    X, arms, y = make_log(150)
    policy, queries = baselines.KnnUcb(2, theta=1.5, phi=2.0), make_log(30, seed=1)[0]
    policy.learn_many(X, arms, y)
    for query in queries:
        distances = np.linalg.norm(
            scale_to_unit_range(X, X) - scale_to_unit_range(query, X), axis=1
        )
        best = []
        for arm in range(2):
            neighborhoods = [(y[(distances <= r) & (arms == arm)], r) for r in distances]
            best.append(
                min(
                    (np.sqrt(1.5 * np.log(151) / len(b)) + 2 * r, b.mean())
                    for b, r in neighborhoods
                    if len(b)
                )
            )
        np.testing.assert_allclose(policy.predict([query])[0], [mean for _, mean in best])
        assert policy.choose(query).arm == np.argmax(np.sum(best, axis=1))


@pytest.mark.parametrize("additive", [True, False])
def test_kernel_ridge_bandit_matches_sklearn(additive):
    X, arms, y = make_log(60)
    policy = baselines.KernelRidgeBandit(2, 180, additive=additive, ridge=0.1, intercept=False)
    policy.learn_many(X, arms, y)
    for arm in range(2):
        pulls, k = arms == arm, policy.get_kernels()[arm]
        U = scale_to_unit_range(X[pulls], X[pulls])
        gram = sum(k(column) for column in U.T) if additive else k(U / np.sqrt(3))
        oracle = KernelRidge(alpha=0.1, kernel="precomputed").fit(gram, y[pulls]).predict(gram)
        tolerance = 0.05 if additive else 1e-9  # the additive fit rounds to a grid
        np.testing.assert_allclose(policy.predict(X[pulls])[:, arm], oracle, atol=tolerance)


def test_additive_kernel_ridge_uses_all_columns():
    contexts, _, rewards = sines(100)
    policy = baselines.KernelRidgeBandit(2, 300)
    policy.learn_many(contexts, [0, 1] * 50, rewards[np.arange(100), [0, 1] * 50])
    assert len(policy.selected_features()) == 20


@pytest.mark.parametrize(
    "policy_class", [baselines.LinUcb, baselines.LassoBandit, baselines.KnnUcb]
)
def test_new_level_extends_features(policy_class):
    policy, arms = policy_class(2), np.tile([0, 1], 150)
    policy.learn_many(pd.DataFrame({"city": ["north", "south", None] * 100}), arms, 1.0 - arms)
    policy.learn_many(pd.DataFrame({"city": ["east"] * 150}), arms[:150], 1.0 * arms[:150])
    predictions = policy.predict(pd.DataFrame({"city": ["north", "east", None]}))
    assert predictions.argmax(axis=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "policy_class", [baselines.LinUcb, baselines.LassoBandit, baselines.KnnUcb]
)
def test_excess_columns_raise_and_reset_schema(policy_class):
    policy = policy_class(2)
    with pytest.raises(ValueError, match=r"at most .* columns"):
        policy.learn_many(sparse.csr_array((2, 50_000)), [0, 1], [0.0, 1.0])
    policy.learn([1.0], 0, 1.0)
    assert policy.rounds == 1


def test_encoder_is_batch_invariant_and_limits_levels():
    values = np.column_stack([np.arange(200.0), np.where(np.arange(200) % 3, 5.0, np.nan)])
    categorical, batch_encoder, row_encoder = (
        np.array([True, False]),
        FeatureEncoder(),
        FeatureEncoder(),
    )
    vectors = batch_encoder.learn_rows(values, categorical)
    for row in values:
        row_encoder.learn_rows(row[None], categorical)
    assert len(batch_encoder) == len(row_encoder) == MAX_LEVELS + 2
    np.testing.assert_array_equal(
        row_encoder.encode_rows(values) @ row_encoder.encode_rows(values).T, vectors @ vectors.T
    )


@pytest.mark.parametrize("additive", [True, False])
def test_kernel_ridge_lengthscale_minimizes_leave_one_out_error(additive):
    rng = np.random.default_rng(0)
    x, arms = np.append([0.0, 1.0], rng.integers(254, size=38) / 253)[:, None], [0] * 40
    lengthscales = []
    for y in np.sin(40 * x[:, 0]), x[:, 0] + rng.normal(0, 0.1, 40):
        policy = baselines.KernelRidgeBandit(1, 120, additive=additive, intercept=False)
        policy.learn_many(x, arms, y)
        errors = {}
        for lengthscale in LENGTHSCALES:
            gram = kernels.Matern(2.0, lengthscale=lengthscale)(x)
            ridge = KernelRidge(alpha=0.01, kernel="precomputed")
            errors[lengthscale] = np.linalg.norm(cross_val_predict(ridge, gram, y, cv=40) - y)
        lengthscales.append(policy.get_kernels()[0].lengthscale)
        assert lengthscales[-1] == min(errors, key=errors.get)
    assert lengthscales[0] < lengthscales[1]
