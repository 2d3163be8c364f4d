"""From each candidate's moments to its probability: upper confidence bounds, softened at ties."""

import math
from typing import Any

from kernelbandits._internal.jit import WITHOUT_ALLOCATION, jit_entry_point, jit_internal
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.models.drift.detector import DriftDetector, compute_rise_odds
from kernelbandits.models.online import write_moments
from kernelbandits.models.protocols import ActionBatch, Moments

# In standard deviations. Larger values find a better arm sooner, and pull worse arms more often.
_BASE_UCB_COEFFICIENT = 0.15  # small, because varying contexts do most of the exploration
_UNDERSAMPLED_UCB_COEFFICIENT = 0.8  # for an arm with fewer pulls than the mean
_SOFTMAX_TEMPERATURE = 0.05

# A large batch is decided before any of its rewards arrive, so a new arm's probability is scaled
# down until it has this many pulls, or this fraction of the mean pull count.
_FULL_PROBABILITY_PULL_COUNT = 16
_FULL_PROBABILITY_PULL_RATIO = 8

# A confidence bound tries an arm only where the best arm is weak, which may be where no arm pays.
# An undersampled arm therefore gets this many pulls in any context as the rounds grow e-fold.
_FORCED_PULL_COUNT = 3

# The probability of a probe, per unit of the odds that an arm has improved. More finds a change in
# an unplayed arm sooner, and costs regret where nothing changes.
_PROBE_RATE = 0.1
_MAX_PROBED_ODDS = 10.0


@jit_internal
def _compute_probability_scale(pull_count: float, mean_pull_count: float) -> float:
    full_count = min(_FULL_PROBABILITY_PULL_COUNT, mean_pull_count / _FULL_PROBABILITY_PULL_RATIO)
    return min((pull_count + 1) / full_count, 1.0)


@jit_internal
def _write_probabilities(
    moments: Moments,
    arms: IntArray,
    pull_counts: FloatArray,
    forces_exploration: bool,
    out: FloatArray,
) -> None:
    means, variances = moments
    mean_pull_count = 1.0
    for pull_count in pull_counts:
        mean_pull_count += pull_count / len(pull_counts)
    optimistic = greedy = 0
    greedy_scale = 0.0
    for index, arm in enumerate(arms):
        deficit = math.sqrt(2 * max(math.log(mean_pull_count / (pull_counts[arm] + 1)), 0.0))
        coefficient = _BASE_UCB_COEFFICIENT + _UNDERSAMPLED_UCB_COEFFICIENT * deficit
        out[index] = means[index] + coefficient * math.sqrt(variances[index])
        scale = _compute_probability_scale(pull_counts[arm], mean_pull_count)
        if scale > greedy_scale or (scale == greedy_scale and means[index] > means[greedy]):
            greedy, greedy_scale = index, scale
        optimistic = index if out[index] > out[optimistic] else optimistic
    max_bound, total = out[optimistic], 0.0
    for index in range(len(arms)):
        temperature = _SOFTMAX_TEMPERATURE * math.sqrt(
            variances[index] + variances[optimistic] + 1e-300
        )
        gap = (max_bound - out[index]) / temperature
        out[index] = math.exp(-gap) if gap < 12.0 else 0.0
        total += out[index]
    if forces_exploration:
        forced_mass = total * min(_FORCED_PULL_COUNT / mean_pull_count, 0.5) / len(pull_counts)
        for index, arm in enumerate(arms):
            if pull_counts[arm] + 1 < mean_pull_count / 4:
                out[index] += forced_mass
                total += forced_mass
    withheld = 0.0
    for index, arm in enumerate(arms):
        scale = _compute_probability_scale(pull_counts[arm], mean_pull_count)
        withheld += out[index] / total * (1 - scale)
        out[index] *= scale / total
    out[greedy] += withheld


@jit_entry_point(**WITHOUT_ALLOCATION)
def write_probabilities(
    moments: Moments,
    actions: ActionBatch,
    pull_counts: FloatArray,
    forces_exploration: bool,
    out: FloatArray,
) -> None:
    """Write each candidate's probability."""
    for row in range(len(actions.offsets) - 1):
        span = slice(actions.offsets[row], actions.offsets[row + 1])
        row_moments = Moments(moments.mean[span], moments.reducible_variance[span])
        arms = actions.arm_indices[span]
        _write_probabilities(row_moments, arms, pull_counts, forces_exploration, out[span])


@jit_entry_point(nogil=False)
def write_row_probabilities(
    state_ref: Any,
    row: FloatArray,
    mask: BoolArray,
    round_count: int,
    out: FloatArray,
) -> None:
    """Moments, probabilities and drift probes for one context, in a single compiled call."""
    state, count = state_ref.state, 0
    for arm in range(len(mask)):
        state.arm_indices[count], out[arm] = arm, 0.0
        count += mask[arm]
    arms, workspace = state.arm_indices[:count], state.arm_workspace
    moments, probabilities = (
        Moments(workspace[2, :count], workspace[3, :count]),
        workspace[4, :count],
    )
    write_moments(state, row, arms, moments)
    _write_probabilities(
        moments, arms, state.additive.pull_counts, state.has_unknown_sizes, probabilities
    )
    _add_drift_probes(
        state.detector, moments.mean, arms, state.has_unknown_sizes, round_count, probabilities
    )
    for index, arm in enumerate(arms):
        out[arm] = probabilities[index]


@jit_internal
def _add_drift_probes(
    detector: DriftDetector,
    means: FloatArray,
    arms: IntArray,
    has_unknown_sizes: bool,
    round_count: int,
    out: FloatArray,
) -> None:
    """Mix in each arm in proportion to the odds that its reward has risen.

    Where rewards are at most 1, a rise matters only as far as the best arm is below that.
    """
    headroom = 1.0
    for mean in means:
        headroom = headroom if has_unknown_sizes else min(headroom, max(1.0 - mean, 0.0))
    total = 0.0
    for index, arm in enumerate(arms):
        odds = compute_rise_odds(detector, arm, round_count)
        out[index] += _PROBE_RATE * headroom * min(odds, _MAX_PROBED_ODDS) / len(arms)
        total += out[index]
    for index in range(len(arms)):
        out[index] /= total


@jit_entry_point(**WITHOUT_ALLOCATION)
def add_drift_probes(
    detector: DriftDetector,
    moments: Moments,
    actions: ActionBatch,
    has_unknown_sizes: bool,
    round_count: int,
    out: FloatArray,
) -> None:
    for row in range(len(actions.offsets) - 1):
        span = slice(actions.offsets[row], actions.offsets[row + 1])
        means, arms = moments.mean[span], actions.arm_indices[span]
        _add_drift_probes(detector, means, arms, has_unknown_sizes, round_count, out[span])
