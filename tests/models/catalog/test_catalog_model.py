"""The catalogue model's shortcuts, against dense NumPy computations."""

import copy
import dataclasses

import numpy as np
import pytest

from kernelbandits import storage
from kernelbandits.models.catalog.arm_table import ArmTable
from kernelbandits.models.catalog.dictionary import Dictionary
from kernelbandits.models.catalog.fitted_model import FittedModel
from kernelbandits.models.catalog.gram import compute_gram_matrices
from kernelbandits.models.catalog.layouts import Products
from kernelbandits.models.catalog.learner import CatalogLearner
from kernelbandits.models.catalog.link import infer_link
from kernelbandits.models.catalog.low_rank import fit_low_rank
from kernelbandits.models.catalog.online import predict_candidates
from kernelbandits.models.catalog.terms import CONSTANT, KERNEL, LINEAR, Factor, FactorKind

RNG = np.random.default_rng(0)
ARMS = np.column_stack([RNG.integers(2**48, size=30), RNG.random((30, 3))])
CONTEXTS = np.column_stack([np.zeros(600), RNG.random((600, 4))])
PULLED = ARMS[RNG.integers(25, size=600)]
REWARDS = 3 * np.sin(3 * CONTEXTS[:, 1]) * PULLED[:, 1] + RNG.normal(0, 0.3, 600)


@pytest.fixture(scope="module")
def learner():
    result = CatalogLearner(None)
    result.set_columns(np.zeros(4, bool), np.zeros(3, bool))
    result.learn_rows(np.hstack([CONTEXTS, PULLED]), REWARDS, ArmTable(ARMS))
    return result


def build_features(model, context, arms):
    """(arms, weights), one product at a time."""
    first = model.context_basis.compute_features(context[None])[0]
    pairs = list(zip(*model.posterior[:2], strict=True))
    rows = model.arm_basis.compute_features(arms)
    return np.array([[first[i] * second[j] for i, j in pairs] for second in rows], float)


def test_projected_covariance_gives_variances_of_dense_design(learner):
    model = learner.model
    design = build_features(model, CONTEXTS[0], ARMS)
    context = model.context_basis.compute_features(CONTEXTS[:1])[0]
    features = model.arm_basis.compute_features(ARMS)
    moments, covariance = predict_candidates(model.state_ref, context, ARMS, features)
    expected = design @ model.get_covariance() @ design.T
    assert np.allclose(features @ covariance @ features.T, expected, atol=1e-5)
    assert np.allclose(moments.means[25:], design[25:] @ model.posterior.mean, atol=1e-4)


def test_online_update_is_gaussian_conditioning(learner):
    updated, model = copy.deepcopy(learner), learner.model
    design, covariance = build_features(model, CONTEXTS[0], ARMS[29:])[0], model.get_covariance()
    target = design @ model.posterior.mean + 0.3
    reward = model.link.offset + model.link.scale * target
    updated.learn_row(np.append(CONTEXTS[0], ARMS[29]), reward, ArmTable(ARMS))
    noise = model.posterior.noise_variance + model.effects.intercepts.prior_variance
    precision = np.linalg.inv(covariance)
    expected_covariance = np.linalg.inv(precision + np.outer(design, design) / noise)
    expected_mean = expected_covariance @ (
        precision @ model.posterior.mean + design * target / noise
    )
    assert np.allclose(updated.model.get_covariance(), expected_covariance, atol=1e-7)
    assert np.allclose(updated.model.posterior.mean, expected_mean, atol=1e-6)
    assert not np.allclose(model.posterior.mean, expected_mean, atol=1e-6)


def test_gram_matrix_integrates_out_intercepts_across_blocks():
    rng, count = np.random.default_rng(1), 1200
    contexts, arms = rng.normal(size=(2, count, 3)).astype(np.float32)
    precisions, targets = rng.uniform(0.5, 2, count), rng.normal(size=count)
    indices = np.unique(rng.geometric(0.5, count), return_inverse=True)[1]
    products = Products(np.array([0, 1, 2]), np.array([1, 1, 2]), np.array([0, 1, 1]))
    variances = 1 / (1 / 0.7 + np.bincount(indices, precisions))
    gram, explained = compute_gram_matrices(
        contexts, arms, products, precisions, targets, indices, variances
    )
    match = contexts[:, 1] * arms[:, 1] + contexts[:, 2] * arms[:, 2]
    design = np.column_stack([contexts[:, 0] * arms[:, 1], match, targets])
    covariance = np.diag(1 / precisions) + 0.7 * np.equal.outer(indices, indices)
    assert np.allclose(gram - explained, design.T @ np.linalg.solve(covariance, design), atol=0.1)


def test_pruned_basis_gives_same_features():
    dictionary = Dictionary(CONTEXTS, CONTEXTS[:0], np.arange(5) == 0, np.zeros(5))
    basis = dictionary.create_basis([CONSTANT, KERNEL, Factor(FactorKind.CURVE, 2), LINEAR])
    features = basis.compute_features(CONTEXTS)
    for outputs in ([0], [3, 1], [-1, -6], [-7]):
        pruned = basis.select_outputs(np.array(outputs))
        assert np.allclose(pruned.compute_features(CONTEXTS), features[:, outputs], atol=1e-4)
    assert pruned.columns.tolist() == [2]


@pytest.mark.parametrize("rank", [0, 2])
def test_low_rank_fit_finds_rank_and_subspace(rank):
    rng = np.random.default_rng(2)
    contexts, arms = rng.normal(size=(2, 2000, 24)).astype(np.float32)
    left, right = (np.linalg.qr(rng.normal(size=(24, 2)))[0][:, :rank] for _ in range(2))
    targets = np.vecdot(contexts @ left, arms @ right) + rng.normal(size=2000)
    directions, values, _ = fit_low_rank(contexts, arms, np.ones(2000), targets)
    assert len(values) == rank
    assert np.linalg.norm(left.T @ directions) ** 2 >= 0.95 * rank


@pytest.mark.parametrize(
    ("rewards", "is_binary", "slope"),
    [
        ([0, 1, 0, 1, 1], True, 0),
        ([0, 8, 0, 28, 38], True, 1),  # the price less a cost
        ([0, 10, 0, 0, 0], True, 1),
        ([0, 7, 0, 0, 0], True, 0),
        ([0, 8, 0, 28, 50], False, 0),
    ],
)
def test_link_is_inferred_from_rewards(rewards, is_binary, slope):
    arms = np.column_stack([np.arange(5.0), [3, 1, 4, 1, 5], [5, 10, 20, 30, 40]])
    link = infer_link(np.array(rewards, float), arms, np.arange(3) == 0)
    assert (link.is_binary, link.slope) == (is_binary, slope)


@pytest.mark.parametrize("field", ["context_features", "arm_features"])
def test_file_with_index_out_of_range_is_rejected(learner, field):
    state = learner.model.to_state()
    indices = np.full_like(getattr(state.posterior, field), 10_000)
    broken = dataclasses.replace(state, posterior=state.posterior._replace(**{field: indices}))
    with pytest.raises(ValueError, match="does not exist"):
        storage.loads(storage.dumps(FittedModel(broken)))
