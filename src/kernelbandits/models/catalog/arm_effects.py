"""Each arm's departure from the shared terms: an intercept, and a smoother of its residuals.

Arms are identified by a hash of their name, so the model holds nothing for an arm without rewards.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from kernelbandits._internal.jit import REASSOCIATE, jit_entry_point, jit_inlined, jit_internal
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.storage import Range, Shape, check_state, storable

NO_ARM = -1
_MAX_NEIGHBOR_COUNT = 96  # of one arm, the most recent; more cost time in every decision
_BANDWIDTHS = np.array([0.002, 0.03, 0.15, 0.6])  # squared distances, whose mean is 2
_RIDGES = np.array([0.05, 0.2, 0.6, 2.0, 6.0])
_MIN_SMOOTHER_GAIN = 12.0  # a lower one enables smoothers that only cost time


@storable("catalog-intercepts", version=1)
class Intercepts(NamedTuple):
    """The posterior of each arm's intercept, given the shared weights."""

    keys: Annotated[FloatArray, Shape("arm_count"), Range(0, 2**48)]
    means: Annotated[FloatArray, Shape("arm_count")]
    variances: Annotated[FloatArray, Shape("arm_count"), Range()]
    pull_counts: Annotated[FloatArray, Shape("arm_count"), Range()]
    prior_variance: Annotated[float, Range()]
    omitted_variance: Annotated[float, Range()]  # of effects that a rarely pulled arm may yet show


@storable("catalog-smoother", version=1)
class Smoother(NamedTuple):
    """Estimates `sum(k * residuals) / (sum(k) + ridge)` over an arm's rows, for a kernel k.

    It finds what an arm does in contexts that recur. It is disabled if it has no inputs.
    """

    arm_indices: Annotated[IntArray, Shape("row_count"), Range()]
    inputs: Annotated[Float32Array, Shape("row_count", "input_count")]
    residuals: Annotated[FloatArray, Shape("row_count")]
    input_features: Annotated[IntArray, Shape("input_count"), Range()]  # of the context
    input_scales: Annotated[Float32Array, Shape("input_count")]
    ridge: Annotated[float, Range(1e-6)]


def create_disabled_smoother() -> Smoother:
    indices, inputs = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
    return Smoother(indices, inputs, np.zeros(0), indices, np.zeros(0, np.float32), 1.0)


class ArmEffects(NamedTuple):
    """The arrays of `intercepts` and `smoother` have spare entries after the first `counts`."""

    intercepts: Intercepts
    smoother: Smoother
    counts: IntArray
    hash_table: IntArray  # arm indices by key, with open addressing
    last_rows: IntArray  # each arm's latest row in the smoother
    previous_rows: IntArray  # each row's predecessor with the same arm

    @staticmethod
    def allocate(intercepts: Intercepts, smoother: Smoother, spare_count: int) -> ArmEffects:
        arm_count, row_count = len(intercepts.keys), len(smoother.residuals)
        check_state((smoother.arm_indices < arm_count).all(), "a residual's arm is out of range")

        def extend(array: Any) -> np.ndarray:
            return np.concatenate([array, np.zeros((spare_count, *array.shape[1:]), array.dtype)])

        effects = ArmEffects(
            Intercepts._make([*map(extend, intercepts[:4]), *map(float, intercepts[4:])]),
            Smoother._make([*map(extend, smoother[:3]), *smoother[3:5], float(smoother.ridge)]),
            np.array([arm_count, row_count]),
            np.full(2 << (arm_count + spare_count).bit_length(), NO_ARM),
            np.full(arm_count + spare_count, -1),
            np.zeros(row_count + spare_count, np.int64),
        )
        _build_indices(effects)
        return effects

    def trim(self) -> tuple[Intercepts, Smoother]:
        arm_count, row_count = self.counts
        intercepts, smoother = self.intercepts, self.smoother
        return (
            Intercepts._make([*(array[:arm_count] for array in intercepts[:4]), *intercepts[4:]]),
            Smoother._make([*(array[:row_count] for array in smoother[:3]), *smoother[3:]]),
        )


@jit_internal(forceinline=True)
def _find_bucket(hash_table: IntArray, keys: FloatArray, key: float) -> int:
    mask = len(hash_table) - 1
    bucket = np.int64(key) & mask
    while hash_table[bucket] != NO_ARM and keys[hash_table[bucket]] != key:
        bucket = (bucket + 1) & mask
    return int(bucket)


@jit_internal(forceinline=True)
def find_arm(effects: ArmEffects, key: float) -> int:
    """The arm's index, or `NO_ARM`. A numeric arm's key is NaN."""
    if np.isnan(key):
        return NO_ARM
    return effects.hash_table[_find_bucket(effects.hash_table, effects.intercepts.keys, key)]


@jit_entry_point
def find_arms(effects: ArmEffects, keys: FloatArray) -> IntArray:
    indices = np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        indices[row] = find_arm(effects, key)
    return indices


@jit_internal
def insert_arm(effects: ArmEffects, key: float) -> int:
    arm, intercepts = effects.counts[0], effects.intercepts
    intercepts.keys[arm], intercepts.variances[arm] = key, intercepts.prior_variance
    effects.hash_table[_find_bucket(effects.hash_table, intercepts.keys, key)] = arm
    effects.counts[0] += 1
    return arm


@jit_internal
def append_residual(effects: ArmEffects, arm: int, inputs: Float32Array, residual: float) -> None:
    row, smoother = effects.counts[1], effects.smoother
    for index in range(len(inputs)):
        smoother.inputs[row, index] = inputs[index]
    smoother.arm_indices[row], smoother.residuals[row] = arm, residual
    effects.previous_rows[row] = effects.last_rows[arm]
    effects.last_rows[arm] = row
    effects.counts[1] += 1


@jit_entry_point
def _build_indices(effects: ArmEffects) -> None:
    keys = effects.intercepts.keys
    for arm in range(effects.counts[0]):
        effects.hash_table[_find_bucket(effects.hash_table, keys, keys[arm])] = arm
    for row in range(effects.counts[1]):
        arm = effects.smoother.arm_indices[row]
        effects.previous_rows[row] = effects.last_rows[arm]
        effects.last_rows[arm] = row


@jit_inlined
def compute_smoother_inputs(smoother: Smoother, context: Float32Array) -> Float32Array:
    inputs = np.empty(len(smoother.input_scales), np.float32)
    for index in range(len(inputs)):
        inputs[index] = context[smoother.input_features[index]] * smoother.input_scales[index]
    return inputs


@jit_internal(fastmath=REASSOCIATE)
def _compute_squared_distance(first: Float32Array, second: Float32Array) -> float:
    total = np.float32(0.0)
    for index in range(len(first)):
        total += (first[index] - second[index]) ** 2
    return float(total)


@jit_internal
def _evaluate_kernel(squared_distance: float) -> float:
    return 1.0 / (1.0 + squared_distance) ** 3


@jit_internal(forceinline=True)
def smooth_residuals(effects: ArmEffects, arm: int, inputs: Float32Array) -> tuple[float, float]:
    """The estimate, and the share of its prior variance that remains."""
    smoother, row = effects.smoother, effects.last_rows[arm]
    total_weight, total = smoother.ridge, 0.0
    for _ in range(_MAX_NEIGHBOR_COUNT):
        if row < 0:
            break
        weight = _evaluate_kernel(_compute_squared_distance(inputs, smoother.inputs[row]))
        total_weight, total = total_weight + weight, total + weight * smoother.residuals[row]
        row = effects.previous_rows[row]
    return total / total_weight, smoother.ridge / total_weight


@jit_entry_point
def smooth_rows(effects: ArmEffects, arms: IntArray, contexts: Float32Array) -> FloatArray:
    """(2, rows): `smooth_residuals` for paired rows of arm indices and context features."""
    results = np.zeros((2, len(arms)))
    for row, arm in enumerate(arms):
        results[1, row] = 1.0
        if arm != NO_ARM:
            inputs = compute_smoother_inputs(effects.smoother, contexts[row])
            results[0, row], results[1, row] = smooth_residuals(effects, arm, inputs)
    return results


def select_smoother(
    arms: IntArray, inputs: Float32Array, residuals: FloatArray
) -> tuple[float, float] | None:
    """The bandwidth and ridge that best predict each residual from the arm's earlier ones."""
    order = np.argsort(arms, kind="stable")
    squares, log_variances = _score_smoothers(arms[order], inputs[order], residuals[order])
    # Twice the gain in log predictive density, with the scale of the noise profiled out.
    gains = len(arms) * np.log((residuals @ residuals + 1e-12) / (squares + 1e-12)) - log_variances
    bandwidth, ridge = np.unravel_index(gains.argmax(), gains.shape)
    if gains.max() < _MIN_SMOOTHER_GAIN:
        return None
    return float(_BANDWIDTHS[bandwidth]), float(_RIDGES[ridge])


@jit_entry_point
def _score_smoothers(
    sorted_arms: IntArray, inputs: Float32Array, residuals: FloatArray
) -> FloatArray:
    """For each option, the sum of standardized squared errors, and the log of their variances."""
    scores, sums = np.zeros((2, len(_BANDWIDTHS), len(_RIDGES))), np.empty((2, len(_BANDWIDTHS)))
    for row in range(len(residuals)):
        sums[:] = 0.0
        for earlier in range(row - 1, max(row - _MAX_NEIGHBOR_COUNT, 0) - 1, -1):
            if sorted_arms[earlier] != sorted_arms[row]:
                break
            squared_distance = _compute_squared_distance(inputs[row], inputs[earlier])
            for option in range(len(_BANDWIDTHS)):
                weight = _evaluate_kernel(squared_distance / _BANDWIDTHS[option])
                sums[0, option] += weight
                sums[1, option] += weight * residuals[earlier]
        for option in range(len(_BANDWIDTHS)):
            for index, ridge in enumerate(_RIDGES):
                total_weight = sums[0, option] + ridge
                variance = (ridge + ridge / total_weight) / (1 + ridge)
                error = residuals[row] - sums[1, option] / total_weight
                scores[0, option, index] += error**2 / variance
                scores[1, option, index] += np.log(np.float32(variance))
    return scores
