"""The compiled path between refits: the moments of candidates, and the update by one reward."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref

from kernelbandits._internal.jit import (
    REASSOCIATE,
    StructProxy,
    borrow_arrays,
    jit_entry_point,
    jit_inlined,
    jit_internal,
)
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.arm_effects import (
    NO_ARM,
    ArmEffects,
    append_residual,
    compute_smoother_inputs,
    find_arm,
    insert_arm,
    smooth_residuals,
)
from kernelbandits.models.catalog.basis import Basis, expand_rows
from kernelbandits.models.catalog.link import Link, compute_amount
from kernelbandits.models.catalog.shift import Shift, shift_arms
from kernelbandits.models.drift.detector import DriftDetector, detect_change
from kernelbandits.models.linear.likelihood import compute_probit_site
from kernelbandits.storage import Range, Shape, storable

DISCOVERY_COST = 3.0  # more keeps exploring unfamiliar kinds of arm for longer
_MIN_DRIFT_LOG_ODDS = 8.0  # higher than for plain arms, since an alarm deletes the rows of all arms


@storable("catalog-posterior", version=1)
class Posterior(NamedTuple):
    """A Gaussian over weights, each on the product of a context feature and an arm feature.

    The arms' intercepts are independent of it (a mean-field approximation, with exact means at each
    refit), so that an update costs the same for any number of arms.
    """

    context_features: Annotated[IntArray, Shape("weight_count"), Range()]
    arm_features: Annotated[IntArray, Shape("weight_count"), Range()]  # ascending
    mean: Annotated[FloatArray, Shape("weight_count")]
    covariance: Annotated[FloatArray, Shape("weight_count", "weight_count")]  # the upper triangle
    noise_variance: Annotated[float, Range(1e-9)]  # 1 for binary rewards
    max_residual: float  # larger residuals are clipped
    # Stands for interactions that the rows are too few, or their arms too alike, to reveal: the
    # covariance of weights on the arm features that learn `DISCOVERY_COST` times more slowly.
    omitted_covariance: Annotated[FloatArray, Shape("arm_feature_count", "arm_feature_count")]


class OnlineState(NamedTuple):
    link: Link
    context_basis: Basis
    arm_basis: Basis
    posterior: Posterior
    effects: ArmEffects
    shift: Shift


@structref.register
class _CatalogStateRefType(types.StructRef):
    pass


class CatalogStateRef(StructProxy):
    """An `OnlineState` behind one pointer, which Python passes to compiled code far faster."""


structref.define_proxy(CatalogStateRef, _CatalogStateRefType, ["state", "owner"])


@jit_entry_point
def create_state_ref(state: OnlineState) -> CatalogStateRef:
    return CatalogStateRef(borrow_arrays(state), state)


class CandidateMoments(NamedTuple):
    means: FloatArray  # of the latent function
    intercept_variances: FloatArray
    # The smoother corrects the other terms' errors too, so their deviations shrink by this factor.
    remaining_shares: FloatArray
    local_variance: float  # of an arm's own effect in a context that it has not had
    pull_counts: FloatArray
    visit_count: float  # the earlier rows whose context is like this one, by the smoother's kernel
    features: Float32Array  # of all the arms, in this context


@jit_entry_point
def expand_arms(state_ref: Any, values: FloatArray) -> Float32Array:
    return expand_rows(state_ref.state.arm_basis, values)


@jit_inlined
def expand_context(basis: Basis, row: FloatArray, position: int) -> Float32Array:
    values = np.empty((1, 1 + len(row)))
    values[0, 0] = position
    for column in range(len(row)):
        values[0, 1 + column] = row[column]
    return expand_rows(basis, values)[0]


@jit_inlined
def _project_mean(
    state: OnlineState, context: Float32Array, arm_values: FloatArray, arm_features: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """The weights of the arm features in one context, and those features after any shift."""
    posterior, weights = state.posterior, np.zeros((1, len(state.arm_basis.outputs)), np.float32)
    for index, mean in enumerate(posterior.mean):
        factor = context[posterior.context_features[index]]
        weights[0, posterior.arm_features[index]] += mean * factor
    if state.shift.feature >= 0:
        arm_features = shift_arms(state.arm_basis, state.shift, weights, arm_values).features
        weights[0, state.shift.feature] = 0.0  # the shifted features already have its effect
    return weights[0], arm_features


@jit_inlined(fastmath=REASSOCIATE)
def compute_candidate_moments(
    state: OnlineState,
    context: Float32Array,
    arm_values: FloatArray,
    arm_features: Float32Array,
    rows: IntArray,
) -> CandidateMoments:
    """For the arms in `rows` of `arm_values` and `arm_features`."""
    weights, arm_features = _project_mean(state, context, arm_values, arm_features)
    effects, intercepts, ridge = (
        state.effects,
        state.effects.intercepts,
        state.effects.smoother.ridge,
    )
    inputs, visit_count = compute_smoother_inputs(effects.smoother, context), 0.0
    local_variance = (len(inputs) > 0) * state.posterior.noise_variance / (1.0 + ridge)
    means, variances, remaining_shares, pull_counts = np.empty((4, len(rows)))
    for index, row in enumerate(rows):
        shared_mean, features = np.float32(0.0), arm_features[row]
        for feature in range(len(weights)):
            shared_mean += weights[feature] * features[feature]
        arm = find_arm(effects, arm_values[row, 0])
        if arm == NO_ARM:
            means[index], variances[index] = shared_mean, intercepts.prior_variance
            remaining_shares[index], pull_counts[index] = 1.0, 0.0
        else:
            local_mean, remaining_share = smooth_residuals(effects, arm, inputs)
            means[index] = shared_mean + intercepts.means[arm] + local_mean
            variances[index], pull_counts[index] = (
                intercepts.variances[arm],
                intercepts.pull_counts[arm],
            )
            remaining_shares[index] = remaining_share
            visit_count += ridge / remaining_share - ridge
    return CandidateMoments(
        means, variances, remaining_shares, local_variance, pull_counts, visit_count, arm_features
    )


@jit_inlined(fastmath=REASSOCIATE)
def project_covariance(
    posterior: Posterior, context: Float32Array, omitted_weight: float
) -> Float32Array:
    """The covariance of the weights of the arm features, in one context."""
    weight_count, arm_features = len(posterior.mean), posterior.arm_features
    size = len(posterior.omitted_covariance)
    factors, sums = np.empty(weight_count), np.zeros(weight_count)
    for index in range(weight_count):
        factors[index] = context[posterior.context_features[index]]
    projected, start = np.zeros((size, size), np.float32), 0
    for index in range(weight_count):
        source, target = posterior.covariance[index, index:], sums[index:]
        for later in range(len(source)):
            target[later] += factors[index] * source[later]
        target[0] -= 0.5 * factors[index] * source[0]
        feature = arm_features[index]
        if index + 1 == weight_count or arm_features[index + 1] != feature:
            for later in range(start, weight_count):
                projected[feature, arm_features[later]] += sums[later] * factors[later]
                sums[later] = 0.0
            start = index + 1
    for row in range(size):
        projected[row, row] *= 2
        for column in range(row + 1):
            projected[column, row] += omitted_weight * posterior.omitted_covariance[column, row]
            projected[row, column] = projected[column, row]
    return projected


@jit_internal(fastmath=REASSOCIATE)
def _multiply_symmetric(upper: FloatArray, vector: FloatArray, out: FloatArray) -> float:
    """Add the product to `out`, and return the quadratic form."""
    form = 0.0
    for row in range(len(vector)):
        source, inputs, target = upper[row, row + 1 :], vector[row + 1 :], out[row + 1 :]
        total, factor = upper[row, row] * vector[row], vector[row]
        for column in range(len(source)):
            total += source[column] * inputs[column]
            target[column] += source[column] * factor
        out[row] += total
        form += out[row] * factor
    return max(form, 0.0)


@jit_internal(fastmath=REASSOCIATE)
def _subtract_outer_product(upper: FloatArray, gain: FloatArray, total_variance: float) -> None:
    for row in range(len(gain)):
        step, source, target = gain[row] / total_variance, gain[row:], upper[row, row:]
        for column in range(len(source)):
            target[column] -= step * source[column]


@jit_entry_point(nogil=False)
def condition_on_reward(
    state_ref: Any, values: FloatArray, context_width: int, reward: float
) -> tuple[float, float, float, float]:
    """Learn one row of context and arm `values`.

    Returns its site's precision and target, then the prediction before the update and the outcome,
    for drift detection. Those are NaN, and nothing changes, if the link cannot give `reward`.
    """
    link, context_basis, arm_basis, posterior, effects, _ = state = state_ref.state
    arm_values, is_success = values[context_width:], reward != link.offset
    error = reward - link.offset - compute_amount(link, arm_values)
    if link.is_binary and is_success and abs(error) > link.tolerance + 1e-12 * abs(link.scale):
        return 0.0, 0.0, math.nan, math.nan
    context = expand_rows(context_basis, values[:context_width].reshape(1, -1))[0]
    arms = arm_values.reshape(1, -1)
    weights, arm_features = _project_mean(state, context, arms, expand_rows(arm_basis, arms))
    features, gain, mean = np.empty(len(posterior.mean)), np.zeros(len(posterior.mean)), 0.0
    for feature, weight in enumerate(weights):
        mean += weight * arm_features[0, feature]
    for index in range(len(features)):
        features[index] = context[posterior.context_features[index]]
        features[index] *= arm_features[0, posterior.arm_features[index]]
    variance = _multiply_symmetric(posterior.covariance, features, gain)
    inputs, intercepts = compute_smoother_inputs(effects.smoother, context), effects.intercepts
    arm, local_mean, novelty = find_arm(effects, arm_values[0]), 0.0, 1.0
    if arm == NO_ARM and not math.isnan(arm_values[0]):
        arm = insert_arm(effects, arm_values[0])
    if arm != NO_ARM:
        mean, variance = mean + intercepts.means[arm], variance + intercepts.variances[arm]
        local_mean, novelty = smooth_residuals(effects, arm, inputs)

    if link.is_binary:
        precision, target = compute_probit_site(is_success, mean, variance)
        residual, noise_variance = target - mean, 1.0 / precision
    else:
        # A row like earlier ones shares their noise, so it says less about the weights.
        precision, target, noise_variance = 1.0, reward, posterior.noise_variance / novelty
        limit = max(posterior.max_residual, 3.0 * math.sqrt(posterior.noise_variance + variance))
        residual = min(max((reward - link.offset) / link.scale - mean, -limit), limit)
    total_variance = noise_variance + variance
    for index in range(len(gain)):
        posterior.mean[index] += gain[index] * residual / total_variance
    _subtract_outer_product(posterior.covariance, gain, total_variance)
    features, gain = arm_features[0].astype(np.float64), np.zeros(len(weights))
    omitted_variance = _multiply_symmetric(posterior.omitted_covariance, features, gain)
    omitted_variance += DISCOVERY_COST * noise_variance
    _subtract_outer_product(posterior.omitted_covariance, gain, omitted_variance)
    if arm != NO_ARM:
        arm_gain = intercepts.variances[arm] / total_variance
        intercepts.means[arm] += arm_gain * residual
        intercepts.variances[arm] *= 1.0 - arm_gain
        intercepts.pull_counts[arm] += 1
        if len(inputs):
            append_residual(effects, arm, inputs, residual * noise_variance / total_variance)
    if link.is_binary:
        return (
            precision,
            target,
            0.5 * math.erfc(-mean / math.sqrt(2 + 2 * variance)),
            1.0 * is_success,
        )
    prediction = link.offset + link.scale * mean
    return (
        precision,
        target,
        prediction + link.scale * local_mean,
        prediction + link.scale * residual,
    )


@jit_entry_point
def observe_drift(
    detector: DriftDetector, prediction: float, outcome: float, is_binary: bool, round_index: int
) -> bool:
    """Whether the rewards have changed. All arms share their terms, so they form one series."""
    detect_change(detector, 0, prediction, outcome, is_binary, round_index)
    return bool(detector.log_odds.max() > _MIN_DRIFT_LOG_ODDS)


@jit_entry_point
def predict_candidates(
    state_ref: Any, context: Float32Array, arm_values: FloatArray, arm_features: Float32Array
) -> tuple[CandidateMoments, Float32Array]:
    """The moments of every row of `arm_values`, and `project_covariance`."""
    state, rows = state_ref.state, np.arange(len(arm_values))
    moments = compute_candidate_moments(state, context, arm_values, arm_features, rows)
    return moments, project_covariance(state.posterior, context, 0.0)
