"""The compiled path between refits: moments for one context, and the update for one row."""

import math
from typing import Any, NamedTuple

from numba import types
from numba.experimental import structref

from kernelbandits._internal.jit import (
    StructProxy,
    borrow_arrays,
    jit_entry_point,
    jit_internal,
)
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.terms.features import (
    FeatureMap,
    FeatureWorkspace,
    write_features,
)
from kernelbandits.models.additive.terms.omitted_variance import (
    OmittedTermVariance,
    compute_omitted_variance,
)
from kernelbandits.models.linear.likelihood import Likelihood, compute_probit_site
from kernelbandits.models.linear.posterior import (
    Posterior,
    compute_arm_mean,
    compute_own_variance,
    compute_shared_variance,
    condition_on_row,
    write_shared_terms,
)
from kernelbandits.models.protocols import Moments
from kernelbandits.observations.buffer import RowAttributes, write_attributes

_CUSUM_THRESHOLD = 80.0  # on squared standardized residuals; a lower one refits more often
# The probit link is linearised between the mean and this many standard deviations above it.
_SECANT_DEVIATIONS = 1.0
# A binary outcome predicted by a larger probit margin waits for the next refit, which saves time.
_MAX_INFORMATIVE_MARGIN = 3.7


type Observation = tuple[bool, float, float]
"""Whether an early refit is needed, the prediction for a row, and the row's (clipped) target.

A refit is needed if residuals have been large for a while, or if the arm has far more rows than its
terms were selected on.
"""


class AdditiveState(NamedTuple):
    """References to the arrays that a round reads and writes."""

    feature_map: FeatureMap
    posterior: Posterior
    likelihood: Likelihood
    noise_variances: FloatArray
    omitted_variance: OmittedTermVariance
    pull_counts: FloatArray
    pull_counts_at_refit: FloatArray
    cusum_statistic: FloatArray  # one item
    buffer_values: FloatArray
    buffer_attributes: RowAttributes
    features: FloatArray
    posterior_workspace: FloatArray
    feature_workspace: FeatureWorkspace


@structref.register
class _AdditiveRefType(types.StructRef):
    pass


class AdditiveRef(StructProxy):
    """An `AdditiveState` behind one pointer, which Python passes to compiled code far faster.

    Functions that take one hold the GIL, so that threads can share its workspaces.
    """


structref.define_proxy(AdditiveRef, _AdditiveRefType, ["state", "owner"])


@jit_entry_point
def create_state_ref(state: AdditiveState) -> AdditiveRef:
    return AdditiveRef(borrow_arrays(state), state)


@jit_internal(fastmath=True)
def _evaluate_normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2.0))


@jit_internal
def write_target_moments(
    state: AdditiveState, row: FloatArray, arms: IntArray, out: Moments
) -> None:
    """Of an event's probability under a binary likelihood, and otherwise of the reward."""
    posterior, likelihood, features = state.posterior, state.likelihood, state.features
    write_features(state.feature_map, row, state.feature_workspace, features)
    write_shared_terms(posterior, features, state.posterior_workspace)
    for index, arm in enumerate(arms):
        mean = compute_arm_mean(posterior, features, arm, state.posterior_workspace)
        variance = compute_own_variance(posterior, features, arm, state.posterior_workspace)
        variance += compute_omitted_variance(state.omitted_variance, state.pull_counts[arm])
        if likelihood.is_binary:
            out.mean[index] = _evaluate_normal_cdf(mean)
            bound = _evaluate_normal_cdf(mean + _SECANT_DEVIATIONS * math.sqrt(variance))
            out.reducible_variance[index] = ((bound - out.mean[index]) / _SECANT_DEVIATIONS) ** 2
        else:
            out.mean[index] = likelihood.center + likelihood.scale * mean
            out.reducible_variance[index] = likelihood.scale**2 * variance


@jit_internal
def _observe_row(state: AdditiveState, row: FloatArray, index: int) -> Observation:
    posterior, likelihood, attributes = state.posterior, state.likelihood, state.buffer_attributes
    features, workspace = state.features, state.posterior_workspace
    write_features(state.feature_map, row, state.feature_workspace, features)
    arm = attributes.arm_indices[index]
    reward = (attributes.rewards[index] - likelihood.center) / likelihood.scale
    write_shared_terms(posterior, features, workspace)
    mean = compute_arm_mean(posterior, features, arm, workspace)
    is_event = abs(attributes.rewards[index] - likelihood.center) > likelihood.tolerance
    if likelihood.is_binary and (mean if is_event else -mean) > _MAX_INFORMATIVE_MARGIN:
        attributes.site_precisions[index], attributes.site_targets[index] = 0.0, mean
        return False, 1.0 * is_event, 1.0 * is_event
    own_variance = compute_own_variance(posterior, features, arm, workspace)
    variance = own_variance + compute_shared_variance(posterior, features, arm, workspace)
    if likelihood.is_binary:
        prediction = _evaluate_normal_cdf(mean / math.sqrt(1.0 + variance))
        observed = 1.0 * is_event
        precision, target = compute_probit_site(is_event, mean, variance)
        attributes.site_precisions[index], attributes.site_targets[index] = precision, target
        residual, noise = target - mean, 1.0 / precision
    else:
        noise = state.noise_variances[arm]
        limit = max(likelihood.max_residual, 3.0 * math.sqrt(noise + variance))
        residual = min(max(reward - mean, -limit), limit)
        prediction = likelihood.center + likelihood.scale * mean
        observed = prediction + likelihood.scale * residual
    condition_on_row(posterior, arm, workspace, residual, noise + own_variance, noise + variance)
    cusum = max(state.cusum_statistic[0] + min(residual**2 / (noise + variance), 9.0) - 1.5, 0.0)
    state.cusum_statistic[0] = cusum
    has_doubled = state.pull_counts[arm] > 2 * state.pull_counts_at_refit[arm] + 16
    return cusum > _CUSUM_THRESHOLD or has_doubled, prediction, observed


@jit_entry_point(nogil=False)
def observe_row(state_ref: Any, row: FloatArray, index: int) -> Observation:
    """Condition on the buffer's row `index`, whose dense values are `row`, and store its site."""
    return _observe_row(state_ref.state, row, index)


@jit_internal(forceinline=True)
def append_and_observe_row(
    state: AdditiveState, row: FloatArray, index: int, arm: int, reward: float, round_index: int
) -> Observation:
    """`observe_row` after storing the row at `index`, which a dense buffer must have allocated."""
    stored = state.buffer_values[index]
    for column in range(len(row)):
        stored[column] = row[column]
    write_attributes(state.buffer_attributes, index, arm, reward, round_index)
    state.pull_counts[arm] += 1
    return _observe_row(state, stored, index)
