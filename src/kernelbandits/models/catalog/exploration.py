"""From the posterior to each candidate's exact probability: optimism, with near ties shared."""

import math
from typing import Any

import numpy as np

from kernelbandits._internal.jit import REASSOCIATE, jit_entry_point, jit_inlined, jit_internal
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.link import Link, compute_amount
from kernelbandits.models.catalog.online import (
    CandidateMoments,
    OnlineState,
    compute_candidate_moments,
    expand_context,
    project_covariance,
)

SHORTLIST_SIZE = 128  # only these candidates get a variance, and a probability above 0

# Bonuses in standard deviations. Larger ones escape a wrong model sooner, and cost regret.
_SHARED_COEFFICIENT = 1.0
_INTERCEPT_COEFFICIENT, _INTERCEPT_GROWTH = 0.7, 0.15
_LOCAL_GROWTH, _MAX_LOCAL_COEFFICIENT = 0.4, 1.2
_NEGLECT_COEFFICIENT = 0.3  # of the variance of the effects that other arms have shown
_NEGLECT_PULL_COUNT = 20.0  # after which half of that variance is ruled out
_TEMPERATURE = 0.04  # in standard deviations of the difference from the best
_MAX_GAP = 8.0  # in temperatures
# Optimism cannot see past a response curve that is wrong far from the pulls, so a numeric arm is
# drawn uniformly this many times as the rounds grow e-fold.
_UNIFORM_PULL_COUNT = 3.0


@jit_internal
def _compute_value(link: Link, arm_values: FloatArray, latent: float) -> float:
    """An increasing function of the expected reward."""
    if link.slope == 0.0:
        return latent
    return compute_amount(link, arm_values) * 0.5 * math.erfc(-latent / math.sqrt(2))


@jit_internal
def _differentiate_value(link: Link, arm_values: FloatArray, latent: float) -> float:
    if link.slope == 0.0:
        return 1.0
    return compute_amount(link, arm_values) * math.exp(-0.5 * latent**2) / math.sqrt(2 * math.pi)


@jit_internal(fastmath=REASSOCIATE)
def _compute_dot_product(first: Float32Array, second: Float32Array) -> float:
    total = np.float32(0.0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return float(total)


@jit_inlined
def _compute_own_bonuses(state: OnlineState, moments: CandidateMoments) -> tuple[FloatArray, float]:
    """Each arm's squared bonus for its own effects, and the weight of a shared variance beside it.

    A coefficient grows with the log of the number of decisions that a discovery could improve. The
    past stands in for the future: an arm's even share of the pulls, or this context's visits.
    """
    pull_counts, even_share = moments.pull_counts, 1.0
    for count in pull_counts:
        even_share += count / len(pull_counts)
    visits = math.log1p(moments.visit_count / (1 + state.effects.smoother.ridge))
    local_weight = min(_LOCAL_GROWTH * visits, _MAX_LOCAL_COEFFICIENT) ** 2
    bonuses, bonus, previous_count = np.empty(len(pull_counts)), 0.0, -1.0
    for index, count in enumerate(pull_counts):
        if count or previous_count:  # most arms of a large catalogue have no pulls, and one bonus
            variance, previous_count = moments.intercept_variances[index], count
            resolved_share = variance / (variance + state.posterior.noise_variance)
            growth = _INTERCEPT_GROWTH * math.log1p(even_share * resolved_share)
            bonus = ((_INTERCEPT_COEFFICIENT + growth) ** 2 + local_weight) * variance
            omitted = state.effects.intercepts.omitted_variance / (1 + count / _NEGLECT_PULL_COUNT)
            bonus += _NEGLECT_COEFFICIENT * max(math.log(even_share / (count + 1)), 0.0) * omitted
            share = moments.remaining_shares[index]
            bonus = share * (share * bonus + local_weight * moments.local_variance)
        bonuses[index] = bonus
    return bonuses, _SHARED_COEFFICIENT**2 + local_weight


@jit_internal
def _sift_down(heap: IntArray, scores: FloatArray, parent: int) -> None:
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and scores[heap[child + 1]] < scores[heap[child]]:
            child += 1
        if scores[heap[parent]] <= scores[heap[child]]:
            return
        heap[parent], heap[child], parent = heap[child], heap[parent], child


@jit_inlined
def _select_shortlist(
    link: Link,
    arm_values: FloatArray,
    rows: IntArray,
    means: FloatArray,
    own_bonuses: FloatArray,
    round_count: int,
) -> IntArray:
    """The best candidates without the shared bonus. Ties break differently in each round."""
    heap = np.arange(min(SHORTLIST_SIZE, len(rows)))
    if len(heap) == len(rows):
        return heap
    scores = np.empty(len(rows))
    for index, arm in enumerate(rows):
        tie_breaker = 1e-15 * ((arm + 1) * (2 * round_count + 1) * 2654435761 & 0xFFFFF)
        latent = means[index] + math.sqrt(own_bonuses[index]) + tie_breaker
        scores[index] = _compute_value(link, arm_values[arm], latent)
    for parent in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(heap, scores, parent)
    for index in range(len(heap), len(scores)):
        if scores[index] > scores[heap[0]]:
            heap[0] = index
            _sift_down(heap, scores, np.int64(0))
    return heap


@jit_entry_point(fastmath=REASSOCIATE, nogil=False)
def write_probabilities(
    state_ref: Any,
    row: FloatArray,
    arm_values: FloatArray,
    arm_features: Float32Array,
    rows: IntArray,
    round_count: int,
    out: FloatArray,
) -> None:
    """Write the probabilities of the arms in `rows` at those indices of `out`, which is zero."""
    state, link = state_ref.state, state_ref.state.link
    context = expand_context(state.context_basis, row, 0)
    moments = compute_candidate_moments(state, context, arm_values, arm_features, rows)
    own_bonuses, shared_weight = _compute_own_bonuses(state, moments)
    shortlist = _select_shortlist(link, arm_values, rows, moments.means, own_bonuses, round_count)

    features = np.empty((len(shortlist), arm_features.shape[1]), np.float32)
    for index, candidate in enumerate(shortlist):
        for feature in range(features.shape[1]):
            features[index, feature] = moments.features[rows[candidate], feature]
    products = np.dot(features, project_covariance(state.posterior, context, 1.0))
    values, variances, slopes = np.empty((3, len(shortlist)))
    best = 0
    for index, candidate in enumerate(shortlist):
        variance = max(_compute_dot_product(products[index], features[index]), 0.0)
        shared_bonus = shared_weight * moments.remaining_shares[candidate] ** 2 * variance
        latent = moments.means[candidate] + math.sqrt(shared_bonus + own_bonuses[candidate])
        variances[index] = variance + moments.intercept_variances[candidate]
        values[index] = _compute_value(link, arm_values[rows[candidate]], latent)
        slopes[index] = _differentiate_value(link, arm_values[rows[candidate]], latent)
        if values[index] > values[best]:
            best = index

    total = 0.0
    for index, candidate in enumerate(shortlist):
        covariance = _compute_dot_product(products[best], features[index])
        variance = slopes[index] ** 2 * variances[index] + slopes[best] ** 2 * variances[best]
        variance -= 2 * slopes[index] * slopes[best] * covariance
        deviation = math.sqrt(max(variance, 1e-12 * slopes[best] ** 2 + 1e-300))
        gap = (values[best] - values[index]) / (_TEMPERATURE * deviation)
        out[rows[candidate]] = math.exp(-gap * (1 + 0.1 * gap)) if gap < _MAX_GAP else 0.0
        total += out[rows[candidate]]
    is_numeric = math.isnan(arm_values[0, 0])
    uniform_mass = is_numeric * min(_UNIFORM_PULL_COUNT / (round_count + 1), 0.5)
    for candidate in shortlist:
        out[rows[candidate]] *= (1 - uniform_mass) / total
    if is_numeric:
        for arm in rows:
            out[arm] += uniform_mass / len(rows)
