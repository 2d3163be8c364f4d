"""Marginal likelihoods and term selection against dense Student's t densities."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from kernelbandits.models.additive.selection.coordinate_ascent import CoordinateAscent, TermBlock
from kernelbandits.models.additive.selection.marginal_likelihood import update_term_variances
from kernelbandits.models.additive.terms.definitions import (
    AMPLITUDES,
    SHAPE_COUNT,
    Factor,
    FactorKind,
    Term,
    get_spectra,
)
from kernelbandits.models.linear.gram import marginalize_active_weights

PSEUDO_ROW_COUNT = 4.0


def compute_log_density(features, variances, response):
    covariance = np.eye(len(response)) + features * variances @ features.T
    return multivariate_t(shape=covariance, df=PSEUDO_ROW_COUNT).logpdf(response)


@pytest.mark.parametrize("effect", [0.0, 0.3, 2.0])
@pytest.mark.parametrize("initial_variance", [0.0, 0.05])
def test_bayes_factor_matches_dense_model(effect, initial_variance):
    rng, row_count, rank = np.random.default_rng(0), 40, 6
    features = rng.normal(size=(row_count, rank + 2))
    response = effect * features[:, 1] + features[:, -1] + rng.normal(size=row_count)
    spectra = get_spectra(FactorKind.SPLINE, FactorKind.CONSTANT, rank)

    def score_variances(term_variances):
        return compute_log_density(features, np.append(term_variances, [0.5, 2.0]), response)

    gains = np.array([[score_variances(a * spectrum) for a in AMPLITUDES] for spectrum in spectra])
    gains -= score_variances(np.zeros(rank))

    design = np.column_stack([features, response])
    variances = np.array([initial_variance] * rank + [0.5, 2.0])
    odds = np.full((1, SHAPE_COUNT, len(AMPLITUDES)), 0.01)
    probabilities, statistics = np.zeros_like(odds), np.zeros((1, 2))
    update_term_variances(
        marginalize_active_weights(design.T @ design, variances),
        np.array([0, rank]),
        np.pad(spectra, ((0, 0), (0, 2))),
        odds,
        np.zeros(1),
        row_count + PSEUDO_ROW_COUNT,
        PSEUDO_ROW_COUNT,
        variances,
        probabilities,
        statistics,
    )
    assert statistics[0, 0] == pytest.approx(logsumexp(gains) - np.log(gains.size), abs=2e-3)
    expected = odds[0] * np.exp(gains)
    np.testing.assert_allclose(probabilities[0], expected / (1 + expected.sum()), atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_selection_matches_enumeration_of_subsets(seed):
    """Three correlated slopes in each of the common scope and four arms' scopes."""
    rng, row_count, amplitude_index, odds = np.random.default_rng(seed), 120, 7, 0.02
    features = rng.normal(size=(row_count, 3)) + 0.5 * rng.normal(size=(row_count, 1))
    arms = np.arange(row_count) % 4
    response = features[:, 0] - 1.5 * (arms == 1) * features[:, 2] + rng.normal(size=row_count)
    scopes = {(arm,): arms == arm for arm in range(4)} | {(): arms >= 0}
    terms = [[Term(scope, Factor(FactorKind.LINEAR, j)) for j in range(3)] for scope in scopes]

    extended = np.column_stack([features, np.ones(row_count)])
    design = np.hstack([extended * in_scope[:, None] for in_scope in scopes.values()])

    def score_subset(subset):
        variances = np.column_stack([np.reshape(subset, (5, 3)), np.ones(5)]).ravel()
        return compute_log_density(design, variances, response) + sum(subset) * np.log(odds)

    subsets = [each for each in itertools.product([0, 1], repeat=15) if sum(each) <= 3]
    best_subset = max(subsets, key=score_subset)

    assert AMPLITUDES[amplitude_index] == 1
    option_odds = np.zeros((3, SHAPE_COUNT, len(AMPLITUDES)))
    option_odds[:, 0, amplitude_index] = odds
    prior = SimpleNamespace(compute_option_odds=lambda _: option_odds)
    blocks = [TermBlock(dict.fromkeys(group, 1), {}, prior, 1.0) for group in terms]
    columns = np.column_stack([extended, extended, response])
    grams = [columns[arms == arm].T @ columns[arms == arm] for arm in range(4)]
    CoordinateAscent(
        blocks[:4], blocks[4], grams, np.full(4, 30.0), np.ones(4), True
    ).select_terms()
    posteriors = {term: each for b in blocks for term, each in b.get_term_posteriors().items()}
    selected = {term for term, each in posteriors.items() if each.inclusion_probability > 0.5}
    assert selected == set(itertools.compress(itertools.chain(*terms), best_subset))
