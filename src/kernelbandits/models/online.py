"""The compiled path of the whole model: moments for one context, and the update for one row.

The stack predicts a target: the probability of an event under a binary likelihood, and otherwise
the reward. With events, the reward is `baseline + probability * (size - baseline)`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref

from kernelbandits._internal.jit import (
    WITHOUT_ALLOCATION,
    StructProxy,
    borrow_arrays,
    jit_entry_point,
    jit_internal,
)
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.additive.online import (
    AdditiveState,
    append_and_observe_row,
    write_target_moments,
)
from kernelbandits.models.additive.terms.features import FeatureWorkspace, write_features
from kernelbandits.models.drift.detector import DriftDetector, detect_change
from kernelbandits.models.experts.fitting import Experts
from kernelbandits.models.experts.forest import predict_forest, update_leaves
from kernelbandits.models.experts.stacking import Expert, Stack, update_stack
from kernelbandits.models.gaussian_process.online import observe_point, write_scores
from kernelbandits.models.protocols import ActionBatch, Moments

_ADDITIVE, _PROCESS, _FOREST = map(int, Expert)
# Flags in the result of `learn_row`.
NEEDS_REFIT, HAS_CHANGED, HAS_SIZE, SIZES_NEED_REFIT = 1, 2, 4, 8

_MIN_WEIGHT = 0.02  # a decision skips an expert below this
# An arm without events may pay this many times more for one than the others do. A larger factor
# finds rarer and larger rewards, and pulls an arm that never pays more often.
_UNKNOWN_SIZE_FACTOR = 14.0


class EnsembleState(NamedTuple):
    """References to the arrays that a round reads and writes."""

    additive: AdditiveState
    sizes: AdditiveState  # valid if `has_size_model`
    experts: Experts
    stack: Stack
    detector: DriftDetector
    baseline_rewards: FloatArray
    event_counts: FloatArray
    has_size_model: bool
    has_unknown_sizes: bool
    features: FloatArray
    feature_workspace: FeatureWorkspace
    inputs: Float32Array
    point: Float32Array
    process_workspace: Float32Array
    process_scores: FloatArray  # (3, arms)
    errors: FloatArray
    arm_workspace: FloatArray  # (5, arms); `write_moments` uses the first two rows
    arm_indices: IntArray  # a workspace for the allowed arms


@structref.register
class _EnsembleRefType(types.StructRef):
    pass


class EnsembleRef(StructProxy):
    """An `EnsembleState` behind one pointer; see `AdditiveRef`."""


structref.define_proxy(EnsembleRef, _EnsembleRefType, ["state", "owner"])


@jit_entry_point
def create_ensemble_ref(state: EnsembleState) -> EnsembleRef:
    return EnsembleRef(borrow_arrays(state), state)


@jit_internal(forceinline=True, fastmath=True)
def _write_inputs(state: EnsembleState, row: FloatArray) -> None:
    experts, inputs, point = state.experts, state.inputs, state.point
    write_features(experts.input_map, row, state.feature_workspace, state.features)
    for axis in range(len(point)):
        point[axis] = 0
    for index in range(len(inputs)):
        value = inputs[index] = np.float32(state.features[index])
        projection_row = experts.projection[index]
        for axis in range(len(point)):
            point[axis] += value * projection_row[axis]


@jit_internal(forceinline=True)
def _add_experts(
    state: EnsembleState, row: FloatArray, arms: IntArray, is_optimistic: bool, targets: FloatArray
) -> None:
    """Turn the additive model's `targets` into the stack's."""
    experts, weights = state.experts, state.stack.weights
    has_process = weights[_PROCESS] > _MIN_WEIGHT and len(experts.processes.points) > 0
    has_forest = weights[_FOREST] > _MIN_WEIGHT and len(experts.forests.roots) > 0
    if not (has_process or has_forest):
        return
    _write_inputs(state, row)
    if has_process:
        write_scores(experts.processes, state.point, state.process_workspace, state.process_scores)
    for index, arm in enumerate(arms):
        slot = experts.arm_slots[arm]
        additive = (targets[index] - experts.target_offset) / experts.target_scale
        change = 0.0
        if slot >= 0 and has_process:
            change += weights[_PROCESS] * (
                state.process_scores[int(is_optimistic), slot] - additive
            )
        if slot >= 0 and has_forest:
            forest = predict_forest(experts.forests, slot, state.inputs)
            change += weights[_FOREST] * (forest - additive)
        targets[index] += experts.target_scale * change


@jit_internal(forceinline=True)
def write_moments(
    state: EnsembleState,
    row: FloatArray,
    arms: IntArray,
    out: Moments,
) -> None:
    """In reward units. The mean includes the optimism of the Gaussian processes."""
    (means, variances), additive = out, state.additive
    write_target_moments(additive, row, arms, out)
    _add_experts(state, row, arms, np.bool_(True), means)
    if not additive.likelihood.is_binary:
        return
    size_moments = Moments(state.arm_workspace[0], state.arm_workspace[1])
    if state.has_size_model:
        write_target_moments(state.sizes, row, arms, size_moments)
    for index, arm in enumerate(arms):
        probability = means[index]
        size, size_variance = additive.likelihood.center + additive.likelihood.scale, 0.0
        if state.has_size_model:
            size, size_variance = size_moments.mean[index], size_moments.reducible_variance[index]
        gain = size - state.baseline_rewards[arm]
        means[index] = state.baseline_rewards[arm] + probability * gain
        if state.has_unknown_sizes:
            gain *= 1 + _UNKNOWN_SIZE_FACTOR / (1 + state.event_counts[arm]) ** 2
        variances[index] = variances[index] * (gain**2 + size_variance)
        variances[index] += probability**2 * size_variance


@jit_entry_point(**WITHOUT_ALLOCATION)
def write_batch_moments(
    state: EnsembleState,
    values: FloatArray,
    actions: ActionBatch,
    out: Moments,
) -> None:
    for row in range(len(values)):
        span = slice(actions.offsets[row], actions.offsets[row + 1])
        moments, arms = (
            Moments(out.mean[span], out.reducible_variance[span]),
            actions.arm_indices[span],
        )
        write_moments(state, values[row], arms, moments)


@jit_entry_point(**WITHOUT_ALLOCATION)
def add_batch_experts(
    state: EnsembleState, values: FloatArray, arms: IntArray, targets: FloatArray
) -> None:
    for row in range(len(values)):
        _add_experts(state, values[row], arms, np.bool_(False), targets[row])


@jit_internal(forceinline=True)
def _observe_outcome(
    state: EnsembleState,
    row: FloatArray,
    arm: int,
    prediction: float,
    target: float,
    round_index: int,
) -> bool:
    experts, stack, errors = state.experts, state.stack, state.errors
    is_binary = state.additive.likelihood.is_binary
    if is_binary:
        state.event_counts[arm] += target
    slot = experts.arm_slots[arm]
    if slot >= 0 and (stack.is_active[_PROCESS] or stack.is_active[_FOREST]):
        _write_inputs(state, row)
        standardized = (target - experts.target_offset) / experts.target_scale
        for expert in range(len(errors)):
            errors[expert] = (target - prediction) / experts.target_scale
        if stack.is_active[_PROCESS]:
            errors[_PROCESS] = standardized - observe_point(
                experts.processes, slot, state.point, standardized, state.process_workspace
            )
        if stack.is_active[_FOREST] and len(experts.forests.roots):
            forest = update_leaves(experts.forests, slot, state.inputs, standardized)
            errors[_FOREST] = standardized - forest
        prediction = target
        for expert in range(len(errors)):
            prediction -= stack.weights[expert] * errors[expert] * experts.target_scale
        update_stack(stack, errors, round_index)
    if is_binary:
        prediction = min(max(prediction, 0.0), 1.0)
    return math.isfinite(prediction) and detect_change(
        state.detector, arm, prediction, target, is_binary, round_index
    )


@jit_entry_point(nogil=False)
def observe_outcome(
    state_ref: Any, row: FloatArray, arm: int, prediction: float, target: float, round_index: int
) -> bool:
    """Update the experts after the additive model. Returns whether the arm's rewards changed."""
    return _observe_outcome(state_ref.state, row, arm, prediction, target, round_index)


@jit_entry_point(nogil=False)
def learn_row(
    state_ref: Any,
    row: FloatArray,
    arm: int,
    reward: float,
    round_index: int,
    row_count: int,
    size_count: int,
) -> int:
    """Update every part with one row. Both buffers, which hold so many rows, need a free one."""
    state = state_ref.state
    needs_refit, prediction, target = append_and_observe_row(
        state.additive, row, row_count, arm, reward, round_index
    )
    flags = NEEDS_REFIT * needs_refit
    flags += HAS_CHANGED * _observe_outcome(state, row, arm, prediction, target, round_index)
    if state.has_size_model and target:
        observation = append_and_observe_row(state.sizes, row, size_count, arm, reward, round_index)
        flags += HAS_SIZE + SIZES_NEED_REFIT * observation[0]
    return flags
