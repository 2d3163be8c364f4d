from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import kernelbandits as kb
from kernelbandits import kernels
from kernelbandits.evaluation.problems import sines
from kernelbandits.policies import sparkle
from kernelbandits.storage import dumps, loads


def play_in_batches(policy, contexts, rewards):
    """Return the chosen arm indices. The decision rule is constant within an epoch."""
    chosen = []
    for rows in np.array_split(np.arange(len(contexts)), len(contexts) // 25):
        arms = policy.choose_many(contexts[rows]).arm
        policy.learn_many(contexts[rows], arms, rewards[rows, arms])
        chosen.append(arms)
    return np.concatenate(chosen)


def compute_regret(means, arms):
    return np.sum(means.max(axis=1) - means[np.arange(len(arms)), arms])


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(arms=st.integers(2, 4), seed=st.integers(0, 1000), c3=st.sampled_from([0.01, 0.3, 2.0]))
def test_proposition_4_2_and_corollary_4_3(arms, seed, c3):
    contexts, _, rewards = sines(1400, arms=arms, sparsity=1, columns=6, seed=seed)
    # At this smoothness each epoch is about 4 times the previous one, so a short run has several.
    policy = kb.Sparkle(
        arms, 1400, sparsity=1, smoothness=20, kernel=kernels.Matern(2.0, lengthscale=0.3),
        c1=5e-4, c3=c3, seed=seed,
    )  # fmt: skip
    play_in_batches(policy, contexts, rewards)
    queries = sines(500, arms=arms, sparsity=1, columns=6, seed=seed + 1).contexts
    supports = [policy.candidates(queries, epoch=q) for q in range(1, policy.epoch + 1)]
    assert len(supports) >= 4
    assert supports[0].all()
    assert not supports[-1].all()

    def split_regions(support):
        is_single = support.sum(axis=1, keepdims=True) == 1
        return support & ~is_single, support & is_single

    for before, after in pairwise(supports):
        (explored, exploited), (explored_next, exploited_next) = (
            split_regions(before),
            split_regions(after),
        )
        assert (explored_next <= explored).all()
        assert (exploited_next >= exploited).all()
        assert (exploited_next & ~exploited <= explored).all()
        assert (after <= before).all()
        assert after.any(axis=1).all()
    expected = supports[-1] / supports[-1].sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(policy.probabilities(queries), expected)


@pytest.mark.parametrize("intercept", [True, False])
def test_screening_matches_equation_13(intercept):
    contexts, _, rewards = sines(700, arms=3, columns=6)
    policy = kb.Sparkle(
        3, 700, sparsity=1, c1=4e-5, c3=0.2, reward_unit=1.0, intercept=intercept, seed=0
    )
    arms = np.random.default_rng(0).integers(3, size=700)
    observed = rewards[np.arange(700), arms]
    policy.learn_many(contexts, arms, observed)
    assert policy.epoch == 3

    queries, start = sines(300, arms=3, columns=6, seed=1).contexts, 0
    expected = [{0, 1, 2} for _ in queries]
    for q in 1, 2:
        rows = np.arange(start, start := start + policy.schedule.epoch_length(q))
        estimates = []
        for arm in range(3):
            pulls = rows[arms[rows] == arm]
            rho, lam = policy.schedule.penalties(len(pulls))
            fit = kb.SparseAdditiveRegressor(rho=rho, lam=lam, fit_intercept=intercept)
            estimates.append(fit.fit(contexts[pulls], observed[pulls]).predict(queries))
        for candidates, f in zip(expected, np.transpose(estimates), strict=True):
            threshold = max(f[arm] for arm in candidates) - policy.schedule.tolerance(q)
            candidates &= {arm for arm in candidates if f[arm] >= threshold}
    assert [set(np.flatnonzero(row)) for row in policy.candidates(queries)] == expected


@pytest.mark.parametrize(("arms", "sparsity", "columns"), [(2, 5, 30), (5, 2, 100), (2, 2, 500)])
def test_defaults_halve_uniform_regret(arms, sparsity, columns):
    contexts, means, rewards = sines(3000, arms=arms, sparsity=sparsity, columns=columns)
    uniform = np.sum(means.max(axis=1) - means.mean(axis=1))
    assert (
        compute_regret(means, play_in_batches(kb.Sparkle(arms, 3000, seed=0), contexts, rewards))
        < uniform / 2
    )
    never_screens = kb.Sparkle(arms, 3000, c1=1.0, seed=0)
    assert compute_regret(means, play_in_batches(never_screens, contexts, rewards)) > uniform / 2


@pytest.mark.parametrize(("unit", "offset"), [(1e-8, 0.0), (1e6, -1e9)])
def test_decisions_are_invariant_to_reward_units(unit, offset):
    contexts, _, rewards = sines(800)
    expected = play_in_batches(kb.Sparkle(2, 800, seed=0), contexts, rewards)
    assert (
        np.mean(
            play_in_batches(kb.Sparkle(2, 800, seed=0), contexts, unit * rewards + offset)
            == expected
        )
        > 0.99
    )


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Matern(nu=0.5, lengthscale=0.3),
        kernels.SquaredExponential(lengthscale=0.2),
        kernels.RationalQuadratic(alpha=1.0, lengthscale=0.2),
        kernels.GammaExponential(gamma=1.5, lengthscale=0.3),
        kernels.PiecewisePolynomial(q=1, dim=1, lengthscale=0.6),
        kernels.Dirichlet(order=3, lengthscale=0.2),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_each_kernel_reduces_regret(kernel):
    contexts, means, rewards = sines(600, columns=5)
    arms = play_in_batches(kb.Sparkle(2, 600, kernel=kernel, seed=0), contexts, rewards)
    assert compute_regret(means[300:], arms[300:]) < 0.1 * compute_regret(
        means[300:], np.zeros(300, int)
    )


def test_memory_is_bounded_past_horizon(monkeypatch):
    monkeypatch.setattr(sparkle, "MAX_ROWS", 500)
    contexts, means, rewards = sines(6000, columns=4)
    policy = kb.Sparkle(2, 400, seed=0)
    play_in_batches(policy, contexts[:3000], rewards[:3000])
    size = len(dumps(policy._window))
    arms = play_in_batches(policy, contexts[3000:], rewards[3000:])
    assert policy.epoch == 3
    assert len(dumps(policy._window)) == size
    assert compute_regret(means[3000:], arms) < 0.05 * compute_regret(
        means[3000:], np.zeros(3000, int)
    )


def test_constant_rewards_eliminate_no_arm():
    policy, rng = kb.Sparkle(3, 300, seed=0), np.random.default_rng(0)
    policy.learn_many(rng.random((300, 2)), rng.integers(3, size=300), np.full(300, 0.1))
    assert policy.epoch > 1
    assert policy.candidates(rng.random((50, 2))).all()


def test_screening_respects_allowed_and_added_arms():
    contexts, _, rewards = sines(300, columns=4)
    policy = kb.Sparkle(2, 600, seed=0)
    play_in_batches(policy, contexts, rewards + np.array([20, 0]))
    assert policy.candidates(contexts[:1]).tolist() == [[True, False]]
    assert policy.candidates(contexts[:1], allowed=[1]).tolist() == [[False, True]]
    policy.add_arm("new")
    assert policy.candidates(contexts[:1]).tolist() == [[True, False, True]]
    policy.remove_arm(0)
    assert policy.candidates(contexts[:1]).tolist() == [[True, True]]


def test_sparse_batches_match_dense_batches():
    rng = np.random.default_rng(0)
    contexts = rng.random((600, 30)) * (rng.random((600, 30)) < 0.3)
    arms = rng.integers(2, size=600)
    dense, sparse_policy = kb.Sparkle(2, 900, seed=0), kb.Sparkle(2, 900)
    dense.learn_many(contexts, arms, arms * contexts[:, 4])
    sparse_policy.learn(contexts[0], arms[0], arms[0] * contexts[0, 4])
    sparse_policy.learn_many(sparse.csr_array(contexts[1:]), arms[1:], (arms * contexts[:, 4])[1:])
    assert sparse_policy.selected_features()[0] == 4
    np.testing.assert_allclose(
        sparse_policy.predict(sparse.csr_array(contexts)), dense.predict(contexts), atol=1e-6
    )


@pytest.mark.parametrize(
    "invalid",
    [{"horizon": 0}, {"sparsity": 0}, {"smoothness": 0.5}, {"c1": -1.0}, {"kernel": "rbf"}],
)
def test_invalid_setting_raises(invalid):
    with pytest.raises(ValueError, match=next(iter(invalid))):
        kb.Sparkle(2, **{"horizon": 100} | invalid)


EPOCH_POLICIES = [
    kb.Sparkle,
    kb.baselines.KernelRidgeBandit,
    partial(kb.baselines.KernelRidgeBandit, additive=False),
]


@pytest.mark.parametrize("create_policy", EPOCH_POLICIES)
def test_empty_context_gives_multi_armed_bandit(create_policy):
    policy = create_policy(2, 90, seed=0)
    for _ in range(40):
        arm = policy.choose({}).arm
        policy.learn({}, arm, arm)
    assert loads(dumps(policy)).choose({}).probabilities.tolist() == [0.0, 1.0]


@pytest.mark.parametrize("create_policy", EPOCH_POLICIES[:2])
def test_file_without_rows_preserves_decisions(create_policy, tmp_path):
    contexts, _, rewards = sines(300, columns=4)
    policy = create_policy(2, 600, seed=0)
    play_in_batches(policy, contexts, rewards)
    for include_rows in True, False:
        policy.save(tmp_path / "policy.kb", include_rows=include_rows)
        assert (contexts[-1].tobytes() in (tmp_path / "policy.kb").read_bytes()) == include_rows
    loaded = kb.load(tmp_path / "policy.kb")
    np.testing.assert_array_equal(loaded.probabilities(contexts), policy.probabilities(contexts))
