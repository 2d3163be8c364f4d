"""The exact marginal likelihood of each term given the others, from a Gram matrix."""

import math

import numpy as np

from kernelbandits._internal.jit import REASSOCIATE, jit_entry_point, jit_internal
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import AMPLITUDES

_MIN_RETAINED_FRACTION = (
    0.04  # of a weight's least-squares value; higher gives sparser, faster fits
)
_MIN_RELATIVE_CHANGE = 0.25  # of a variance; smaller changes are not worth a rank-one update
_MAX_LOG_GAIN_DROP = 5.0  # below the peak, after which larger amplitudes are skipped


@jit_internal(fastmath=REASSOCIATE)
def _add_prior_variance(
    gram: FloatArray, feature: int, change: float, start: int, stop: int, pivot: FloatArray
) -> None:
    """Add to a weight's prior variance, in the upper triangle of rows and columns `start:stop`."""
    scale = change / max(1.0 + change * gram[feature, feature], 1e-14)
    for index in range(start, stop):
        pivot[index] = gram[min(feature, index), max(feature, index)]
    for row in range(start, stop):
        step, target, source = scale * pivot[row], gram[row, row:stop], pivot[row:stop]
        for column in range(len(source)):
            target[column] -= step * source[column]


@jit_internal(fastmath=REASSOCIATE)
def _score_option(
    block: FloatArray, workspace: FloatArray, spectrum: FloatArray, amplitude: float
) -> tuple[float, float]:
    """What a term adds to the covariance's log determinant, and the squares that it explains."""
    size = len(spectrum)
    log_determinant, determinant, explained = 0.0, 1.0, 0.0
    for row in range(size):  # an LDL' factorisation by rows; the response's column is last
        if spectrum[row] == 0.0:
            break
        target, source = workspace[row, row : size + 1], block[row, row:]
        for column in range(len(target)):
            target[column] = source[column]
        for earlier in range(row):
            source = workspace[earlier, row : size + 1]
            step = source[0] * workspace[earlier, earlier]
            for column in range(len(target)):
                target[column] -= step * source[column]
        variance = amplitude * spectrum[row]
        growth = 1.0 + variance * max(target[0], 0.0)
        target[0] = variance / growth
        explained += target[0] * workspace[row, size] ** 2
        determinant *= growth
        if determinant > 1e200:
            log_determinant, determinant = log_determinant + math.log(determinant), 1.0
    return log_determinant + math.log(determinant), explained


@jit_internal
def _extract_term_block(
    gram: FloatArray, start: int, variances: FloatArray, block: FloatArray, pivot: FloatArray
) -> None:
    """Write the Gram matrix of one term and the response, with that term's own prior removed."""
    size = len(variances)
    for row in range(size):
        for column in range(row, size):
            block[row, column] = gram[start + row, start + column]
        block[row, size] = gram[start + row, -1]
    block[size, size] = gram[-1, -1]
    for weight in range(size):
        if variances[weight] > 0.0:
            _add_prior_variance(block, weight, -variances[weight], np.int64(0), size + 1, pivot)


@jit_internal
def _compute_option_posterior(
    block: FloatArray,
    workspace: FloatArray,
    spectra: FloatArray,
    odds: FloatArray,
    row_count: float,
    prior_squares: float,
    out: FloatArray,
) -> tuple[float, float]:
    """Write each option's probability; return that of absence, and the term's log Bayes factor.

    The scale of the noise is integrated out.
    """
    size = spectra.shape[1]
    squares = max(float(block[size, size]), 0.0) + prior_squares
    best_gain = total_odds = 0.0
    for shape in range(len(spectra)):
        is_offered = spectra[shape, 0] > 0.0
        peak, gain = 0.0, 0.0 if is_offered else -np.inf
        for level in range(len(AMPLITUDES)):
            if gain > peak - _MAX_LOG_GAIN_DROP:
                cost, explained = _score_option(block, workspace, spectra[shape], AMPLITUDES[level])
                gain = -0.5 * (cost + row_count * math.log1p(-min(explained / squares, 1 - 1e-9)))
                peak, best_gain = max(peak, gain), max(best_gain, gain)
            else:
                gain = -np.inf
            out[shape, level] = gain
            total_odds += is_offered * odds[shape, level]
    present, absent = 1e-300, math.exp(-best_gain)
    for shape in range(len(spectra)):
        for level in range(len(AMPLITUDES)):
            gain = out[shape, level] - best_gain
            out[shape, level] = odds[shape, level] * math.exp(gain) if gain > -50 else 0.0
            present += out[shape, level]
    for shape in range(len(spectra)):
        for level in range(len(AMPLITUDES)):
            out[shape, level] /= present + absent
    return absent / (present + absent), best_gain + math.log(present / total_odds)


@jit_internal
def _compute_mean_shrinkage(
    probabilities: FloatArray, variance_shares: FloatArray, information: float
) -> float:
    """The fraction of a weight's least-squares value that the options remove, on average."""
    shrinkage = 0.0
    for shape in range(len(variance_shares)):
        for level in range(len(AMPLITUDES)):
            if probabilities[shape, level] > 0.0:
                shrinkage += probabilities[shape, level] / (
                    1 + AMPLITUDES[level] * variance_shares[shape] * information
                )
    return shrinkage


@jit_entry_point
def update_term_variances(
    gram: FloatArray,
    term_starts: IntArray,
    spectra: FloatArray,
    odds: FloatArray,
    min_probabilities: FloatArray,
    row_count: float,
    prior_squares: float,
    variances: FloatArray,
    option_probabilities: FloatArray,
    term_statistics: FloatArray,
) -> int:
    """One sweep of coordinate ascent over the terms. Returns how many were added or removed.

    A term is absent, or has one of a grid of shapes and amplitudes. It gets the prior variances
    that shrink each of its weights as the posterior over those options does on average, so an
    uncertain term contributes in proportion to its probability.

    Args:
        gram: From `marginalize_active_weights` with `variances`. It is overwritten.
        term_starts: The index of each term's first feature, and the end of the last term.
        spectra: (shapes, features).
        odds: (terms, shapes, amplitudes), the prior odds of each option against absence.
        min_probabilities: For each term, the probability below which it is removed.
        row_count: The number of rows, including the pseudo-rows of the prior on the noise.
        prior_squares: The sum of squares of those pseudo-rows.
        variances: Updated in place.
        option_probabilities: Receives the posterior probabilities, in the shape of `odds`.
        term_statistics: Receives each term's log Bayes factor and its first weight.
    """
    gram_size, changed_count = len(gram), 0
    block_size = 1
    for term in range(len(term_starts) - 1):
        block_size = max(block_size, term_starts[term + 1] - term_starts[term] + 1)
    block, workspace = np.empty((block_size, block_size)), np.empty((block_size, block_size))
    pivot = np.empty(gram_size)
    for term in range(len(term_starts) - 1):
        start, stop = term_starts[term], term_starts[term + 1]
        size, shapes, probabilities = (
            stop - start,
            spectra[:, start:stop],
            option_probabilities[term],
        )
        _extract_term_block(gram, start, variances[start:stop], block, pivot)
        absent, term_statistics[term, 0] = _compute_option_posterior(
            block, workspace, shapes, odds[term], row_count, prior_squares, probabilities
        )

        retained_before = retained_after = 0.0
        is_probable = 1 - absent > min_probabilities[term]
        min_retained = _MIN_RETAINED_FRACTION / np.sqrt(size) if is_probable else 1.0
        for weight in range(size):
            feature = start + weight
            information, old = max(block[weight, weight], 1e-12), variances[feature]
            shrinkage = absent + _compute_mean_shrinkage(
                probabilities, shapes[:, weight], information
            )
            new = (1.0 / shrinkage - 1.0) / information if shrinkage < 1.0 - min_retained else 0.0
            retained_before = max(retained_before, 1.0 - 1.0 / (1.0 + old * information))
            retained_after = max(retained_after, 1.0 - shrinkage)
            if abs(new - old) > _MIN_RELATIVE_CHANGE * old:
                _add_prior_variance(gram, feature, new - old, feature + 1, gram_size, pivot)
                variances[feature] = new
        variance = variances[start]
        term_statistics[term, 1] = block[0, size] * variance / (1 + variance * block[0, 0])
        changed_count += abs(retained_after - retained_before) > 0.5
    return changed_count
