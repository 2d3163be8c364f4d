"""The prior variances of the terms, by marginal likelihood."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from kernelbandits._internal.linalg import take_submatrix
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.selection.marginal_likelihood import update_term_variances
from kernelbandits.models.additive.terms.definitions import AMPLITUDES
from kernelbandits.models.catalog.layouts import TermLayout
from kernelbandits.models.catalog.screening import compute_log_bayes_factors
from kernelbandits.models.catalog.terms import Term, TermPosterior
from kernelbandits.models.linear.gram import (
    compute_inverse_cholesky,
    marginalize_active_weights,
    marginalize_weights,
)

_AMPLITUDE_PRIOR = np.exp(-0.5 * (np.log(AMPLITUDES / 0.1) / 2.2) ** 2)
_AMPLITUDE_PRIOR /= _AMPLITUDE_PRIOR.sum()
_MIN_SPARSE_PROBABILITY = 0.08  # lower keeps more doubtful terms, which slow every round
_AMPLITUDE_STEPS = 2.0 ** np.arange(-2, 2.1, 0.5)
_EXPONENT_STEPS = np.array([0.0, -0.2, 0.2])
_EXPONENT_RANGE = 0.4, 1.8
_DECAY = 0.5  # of a dense term's amplitude at each refit that finds no evidence for it
MIN_DENSE_LOG_BAYES_FACTOR = 1.0  # lower keeps more doubtful terms, which slow every round


class NoisePrior(NamedTuple):
    """The noise's scale is integrated out, under a prior that is worth `row_count` rows."""

    row_count: float
    squares: float


def compute_dense_variances(
    layout: TermLayout, amplitude: float | np.ndarray, exponent: float | np.ndarray
) -> FloatArray:
    """A lower `exponent` moves variance to the minor features, which makes the term rougher."""
    shares = layout.spectra[0]
    shape = (shares / shares.max()) ** exponent
    return amplitude * shape * (shares.sum() / shape.sum(axis=-1, keepdims=True))


def select_sparse_terms(
    gram: FloatArray,
    variances: FloatArray,
    layouts: list[TermLayout],
    odds: FloatArray,
    row_count: float,
    noise_prior: NoisePrior,
) -> FloatArray:
    """Update the leading `variances`, which belong to `layouts`; return each term's confidence."""
    spectra = np.concatenate([layout.spectra for layout in layouts], axis=1)
    starts, size = np.cumsum([0, *(layout.spectra.shape[1] for layout in layouts)]), len(spectra.T)
    others = size + np.flatnonzero(variances[size:])
    gram = marginalize_weights(gram, others, variances[others], np.append(np.arange(size), -1))
    option_odds = np.multiply.outer(np.outer(odds, np.ones(len(spectra))), _AMPLITUDE_PRIOR)
    option_odds /= len(spectra)
    probabilities, statistics = np.zeros_like(option_odds), np.zeros((len(layouts), 2))
    for _ in range(3):
        changed_term_count = update_term_variances(
            marginalize_active_weights(gram, variances[:size]),
            starts,
            spectra,
            option_odds,
            np.full(len(layouts), _MIN_SPARSE_PROBABILITY),
            row_count + noise_prior.row_count,
            noise_prior.squares,
            variances[:size],
            probabilities,
            statistics,
        )
        if not changed_term_count:
            break
    return probabilities.sum(axis=(1, 2)) * (statistics[:, 0] > 1)


class WeightPosterior(NamedTuple):
    active: IntArray  # the weights with a positive prior variance
    mean: FloatArray  # of all weights
    variances: FloatArray


def solve_weights(gram: FloatArray, prior_variances: FloatArray) -> WeightPosterior:
    active, (mean, variances) = np.flatnonzero(prior_variances), np.zeros((2, len(gram) - 1))
    factor = compute_inverse_cholesky(take_submatrix(gram, active, active), prior_variances[active])
    mean[active] = factor.T @ (factor @ gram[active, -1])
    variances[active] = np.einsum("ij,ij->j", factor, factor)
    return WeightPosterior(active, mean, variances)


def update_dense_terms(
    terms: dict[Term, TermPosterior],
    layouts: Mapping[Term, TermLayout],
    spans: Mapping[Term, slice],
    posterior: WeightPosterior,
    variances: FloatArray,
) -> float:
    """One bounded step for each dense term's amplitude and exponent, in `terms` and `variances`.

    The objective adds up each weight's marginal likelihood given all the others. Its gradient is
    that of the exact marginal likelihood, which would take a factorization for each option.
    Returns the objective's improvement.
    """
    improvement = 0.0
    for term, previous in terms.items():
        if term.is_sparse:
            continue
        layout, span = layouts[term], spans[term]
        information = np.maximum(1 / posterior.variances[span] - 1 / variances[span], 0.0)
        scores = posterior.mean[span] / posterior.variances[span]
        exponents = np.clip(previous.exponent + _EXPONENT_STEPS, *_EXPONENT_RANGE)
        amplitudes = previous.amplitude * _AMPLITUDE_STEPS
        options = compute_dense_variances(layout, amplitudes[:, None, None], exponents[:, None])
        gains = compute_log_bayes_factors(scores, information, options).sum(axis=2)
        amplitude, exponent = np.unravel_index(
            np.argmax(gains - 2 * (exponents - 1) ** 2), gains.shape
        )
        gain = float(gains[amplitude, exponent])
        improvement += gain - gains[len(gains) // 2, 0]
        # Without evidence a term decays, and is not dropped: two that overlap both lack evidence.
        decay = 1.0 if gain > MIN_DENSE_LOG_BAYES_FACTOR else _DECAY
        variances[span] = decay * options[amplitude, exponent]
        terms[term] = TermPosterior(
            variances[span],
            float(expit(gain - math.log(10))),
            decay * float(amplitudes[amplitude]),
            float(exponents[exponent]),
        )
    return improvement
