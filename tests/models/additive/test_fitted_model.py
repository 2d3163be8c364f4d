"""The factorised posterior and its transformations against a dense Gaussian process."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernelbandits as kb
from kernelbandits.models.additive import coreset, effects
from kernelbandits.models.additive.terms.definitions import FactorKind
from kernelbandits.models.linear.gram import WeightedRows, group_rows_by_arm
from kernelbandits.models.linear.likelihood import Likelihood
from tests.models.additive import reference

RNG = np.random.default_rng(1)
VALUES, ARMS = RNG.uniform(-2, 2, (2030, 4)), RNG.integers(3, size=2030)
MEANS = np.sin(2 * VALUES[:, 0]) + (ARMS == 1) * VALUES[:, 1] + (ARMS == 2) * VALUES[:, 2:].prod(1)
REWARDS = MEANS + RNG.uniform(-0.5, 0.5, 2030)  # bounded noise, so that no residual is clipped


def train_learner(row_count=2030, rewards=REWARDS, **settings):
    policy = kb.AdaptiveSparkle(3, **settings)
    policy.learn_many(VALUES[:row_count], ARMS[:row_count], rewards[:row_count])
    return policy._learner.additive


@pytest.fixture(scope="module")
def model():
    return train_learner().model


def assert_matches_dense_posterior(model, row_weights=1.0):
    mean, covariance = reference.solve_dense_posterior(model, VALUES, ARMS, REWARDS, row_weights)
    features = model.feature_map.compute_features(VALUES)
    for arm in range(3):
        design = reference.compute_joint_design(model, VALUES, np.full(len(VALUES), arm))
        expected = model.likelihood.center + model.likelihood.scale * design @ mean
        assert_allclose(effects.predict_targets(model, VALUES)[:, arm], expected, atol=1e-5)
        variances = model.posterior.compute_variances(features, arm)
        assert_allclose(variances, np.vecdot(design @ covariance, design), 1e-5)


def test_rank_one_updates_give_the_dense_posterior():
    policy = kb.AdaptiveSparkle(3)
    policy.learn_many(VALUES[:2000], ARMS[:2000], REWARDS[:2000])
    model = policy._learner.additive.model
    for row in zip(VALUES[2000:], ARMS[2000:], REWARDS[2000:], strict=True):
        policy.learn(*row)
    assert policy._learner.additive.model is model
    assert len(model.posterior.shared_features) > 1
    assert_matches_dense_posterior(model)


def test_half_life_weights_rows_exponentially():
    model = train_learner(half_life=400).model
    assert_matches_dense_posterior(model, 0.5 ** (np.arange(len(ARMS))[::-1] / 400))
    with pytest.raises(AssertionError):
        assert_matches_dense_posterior(model)


def test_unit_conversion_preserves_predictions(model):
    converted = model.convert_units(Likelihood(False, 3.0, 0.4))
    assert_allclose(*(effects.predict_targets(each, VALUES) for each in (converted, model)), 1e-9)
    assert_allclose(*(m.likelihood.scale**2 * m.noise_variances for m in (converted, model)))


def test_added_arm_has_only_the_common_effect(model):
    before, after = (effects.predict_targets(each, VALUES) for each in (model, model.add_arm()))
    assert_allclose(after[:, :3], before)
    assert np.std(after[:, 3] - np.sin(2 * VALUES[:, 0])) < 0.06


def test_removing_an_arm_preserves_the_others(model):
    reduced = model.remove_arm(1)
    expected = effects.predict_targets(model, VALUES)[:, [0, 2]]
    assert_allclose(effects.predict_targets(reduced, VALUES), expected)
    assert {term.scope for term in reduced.term_posteriors if term.columns == (2, 3)} == {(1,)}


def test_refit_on_a_coreset_recovers_the_weights():
    learner = train_learner()
    model, likelihood = learner.model, learner.model.likelihood

    def make_rows(indices, weights, rewards):
        targets = (rewards - likelihood.center) / likelihood.scale
        return WeightedRows(VALUES[indices], group_rows_by_arm(ARMS[indices], 3), weights, targets)

    def compute_refit_error(rows):
        refitted = model.solve_weights(model.compute_gram_matrices(rows))
        return np.std(np.subtract(*(effects.predict_targets(m, VALUES) for m in (refitted, model))))

    all_rows = make_rows(slice(None), np.ones(len(ARMS)), REWARDS)
    kept, probabilities = coreset.sample_coreset(model, all_rows, 400, seed=0)
    subset = make_rows(kept, np.ones(len(kept)), REWARDS[kept])
    attributes = learner.buffer.attributes.take_rows(kept)
    coreset.reweight_coreset(model, subset, probabilities, attributes)
    reweighted = make_rows(kept, attributes.site_precisions, attributes.site_targets)
    assert attributes.sampling_weights.sum() == pytest.approx(len(ARMS), rel=0.1)
    assert compute_refit_error(reweighted) < 0.3 * compute_refit_error(subset)


def test_nystrom_features_approximate_the_exact_kernel():
    model = train_learner(rewards=3 * np.exp(-(VALUES[:, :3] ** 2).sum(axis=1) / 2)).model
    assert any(first.kind == FactorKind.KERNEL for first, _ in model.bases)
    kernel = model.kernel
    points = reference.compute_kernel_inputs(model.feature_map, kernel, VALUES[:200])
    features = (
        reference.compute_rational_quadratic(points, kernel.landmarks.T) @ kernel.projection.T
    )
    error = features @ features.T - reference.compute_rational_quadratic(points, points)
    assert np.abs(error).mean() < 1e-3
