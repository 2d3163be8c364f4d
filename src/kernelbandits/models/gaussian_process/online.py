"""One Gaussian process per arm, on a bounded set of inducing points, updated row by row.

A novel row adds an inducing point, so the posterior is exact until an arm's set is full. Any
other row is averaged into its nearest point. All arms share the metric and the hyperparameters.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from kernelbandits._internal.jit import WITHOUT_ALLOCATION, jit_entry_point, jit_internal
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.storage import Range, Shape, check_state, storable

_MIN_NOVELTY = 0.25  # posterior over noise variance; rows below it are merged, which saves points
# Where arms are mutually exclusive:
_MAX_INFORMATIVE_MEAN = 0.8  # a success predicted above this is skipped, which saves points
_MIN_RIVAL_MEAN = 0.05  # another arm predicted above this gets a failure; lower fills its points
_EXACT_VARIANCE_COUNT = 2  # the best arms, whose variance is computed; the others get a bound
_CLEAR_LEAD = 0.3  # over every other score, at which the best arm needs no exact variance

# The rows of a workspace that follow the arms' kernel vectors.
_WHITENED, _NEW_ROW = -2, -1


@storable("arm-gaussian-processes", version=1)
class ArmProcesses(NamedTuple):
    """The prior variance is 1. An arm uses the first `point_counts[arm]` entries of each array."""

    points: Annotated[Float32Array, Shape("arm_count", None, "capacity")]
    point_counts: Annotated[IntArray, Shape("arm_count"), Range(0, "capacity + 1")]
    coefficients: Annotated[Float32Array, Shape("arm_count", "capacity")]
    merged_counts: Annotated[Float32Array, Shape("arm_count", "capacity")]
    # The inverse Cholesky factor of the kernel matrix plus noise, as packed lower-triangular rows.
    inverse_factors: Annotated[Float32Array, Shape("arm_count", None)]
    prior_means: Annotated[FloatArray, Shape("arm_count")]
    noise_variance: float
    optimism: float  # the posterior standard deviations that a score adds to the mean
    displacement: float  # the typical distance between a row and its inducing point
    is_exclusive: bool  # whether one arm's success (1) implies the others' failure (0)

    def validate_state(self) -> None:
        capacity = self.points.shape[2]
        packed_size = capacity * (capacity + 1) // 2
        check_state(self.inverse_factors.shape[1] == packed_size, "the size of the factors")

    def allocate_workspace(self) -> Float32Array:
        return np.empty((len(self.points) + 2, self.points.shape[2]), np.float32)


def create_processes(
    prior_means: FloatArray,
    input_count: int,
    capacity: int = 0,
    noise_variance: float = 1.0,
    optimism: float = 0.0,
    is_exclusive: bool = False,
    displacement: float = 0.0,
) -> ArmProcesses:
    arm_count = len(prior_means)
    return ArmProcesses(
        points=np.zeros((arm_count, input_count, capacity), np.float32),
        point_counts=np.zeros(arm_count, np.int64),
        coefficients=np.zeros((arm_count, capacity), np.float32),
        merged_counts=np.zeros((arm_count, capacity), np.float32),
        inverse_factors=np.zeros((arm_count, capacity * (capacity + 1) // 2), np.float32),
        prior_means=prior_means,
        noise_variance=noise_variance,
        optimism=optimism,
        displacement=displacement,
        is_exclusive=is_exclusive,
    )


@register_jitable(fastmath=True, error_model="numpy")
def evaluate_inverse_multiquadric(squared_distance: Any) -> Any:
    """The kernel. Its heavy tail mixes lengthscales, and it needs no exponential."""
    return np.float32(1) / np.sqrt(np.float32(1) + squared_distance)


@jit_internal(fastmath=True)
def predict_mean(
    processes: ArmProcesses, arm: int, point: Float32Array, workspace: Float32Array
) -> float:
    """The posterior mean. Leaves the kernel vector in `workspace[arm]`."""
    kernel, points = workspace[arm, : processes.point_counts[arm]], processes.points[arm]
    for index in range(len(kernel)):
        kernel[index] = 0
    for axis in range(len(points)):
        coordinates, coordinate = points[axis], point[axis]
        for index in range(len(kernel)):
            difference = coordinates[index] - coordinate
            kernel[index] += difference * difference
    total, coefficients = np.float32(0), processes.coefficients[arm]
    for index in range(len(kernel)):
        kernel[index] = evaluate_inverse_multiquadric(kernel[index])
        total += kernel[index] * coefficients[index]
    return processes.prior_means[arm] + total


@jit_internal(fastmath=True)
def _compute_variance(processes: ArmProcesses, arm: int, workspace: Float32Array) -> float:
    """After `predict_mean`. Leaves the whitened kernel vector in `workspace[_WHITENED]`."""
    kernel, whitened, explained = workspace[arm], workspace[_WHITENED], 0.0
    for index in range(processes.point_counts[arm]):
        start = index * (index + 1) // 2
        factor_row, total = processes.inverse_factors[arm, start : start + index + 1], np.float32(0)
        for column in range(len(factor_row)):
            total += factor_row[column] * kernel[column]
        whitened[index] = total
        explained += float(total * total)
    return max(1.0 - explained, 0.0)


@jit_internal(fastmath=True)
def _add_transposed_product(
    factor: Float32Array, vector: Float32Array, start: int, stop: int, out: Float32Array
) -> None:
    """Add `factor[start:stop].T @ vector[start:stop]` to `out`."""
    for index in range(start, stop):
        offset, scale = index * (index + 1) // 2, vector[index]
        factor_row = factor[offset : offset + index + 1]
        for column in range(len(factor_row)):
            out[column] += scale * factor_row[column]


@jit_internal
def _find_nearest(processes: ArmProcesses, arm: int, workspace: Float32Array) -> tuple[int, float]:
    """The nearest point's index, and the variance given that point alone: an upper bound."""
    kernel, nearest, largest = workspace[arm], 0, np.float32(0)
    for index in range(processes.point_counts[arm]):
        if kernel[index] > largest:
            nearest, largest = index, kernel[index]
    return nearest, 1.0 - float(largest) ** 2 / (1.0 + processes.noise_variance)


@jit_internal(fastmath=True)
def _condition_arm(
    processes: ArmProcesses, arm: int, point: Float32Array, residual: float, workspace: Float32Array
) -> None:
    """Condition on `residual` at `point`, after `predict_mean`."""
    count, noise = processes.point_counts[arm], processes.noise_variance
    factor, coefficients = processes.inverse_factors[arm], processes.coefficients[arm]
    whitened, new_row = workspace[_WHITENED], workspace[_NEW_ROW]
    variance = _compute_variance(processes, arm, workspace) if count < len(coefficients) else 0.0
    if variance > _MIN_NOVELTY * noise or (not count and len(coefficients)):
        for index in range(count):
            new_row[index] = 0
        _add_transposed_product(factor, whitened, np.int64(0), count, new_row)
        new_row[count], pivot = -1, math.sqrt(variance + noise)
        for index in range(count + 1):
            factor[count * (count + 1) // 2 + index] = -new_row[index] / pivot
            coefficients[index] -= residual * new_row[index] / pivot**2
        for axis in range(processes.points.shape[1]):
            processes.points[arm, axis, count] = point[axis]
        processes.merged_counts[arm, count] = 1
        processes.point_counts[arm] = count + 1
    elif count:
        # The nearest point's target moves toward its own fitted value plus `residual`.
        nearest, _ = _find_nearest(processes, arm, workspace)
        processes.merged_counts[arm, nearest] += 1
        change = (residual - noise * coefficients[nearest]) / processes.merged_counts[arm, nearest]
        for index in range(nearest, count):
            whitened[index] = change * factor[index * (index + 1) // 2 + nearest]
        _add_transposed_product(factor, whitened, nearest, count, coefficients)


@jit_internal
def observe_point(
    processes: ArmProcesses, arm: int, point: Float32Array, target: float, workspace: Float32Array
) -> float:
    """Condition on one observation, and return the mean that was predicted for it.

    `point` is first displaced in place, so that no inducing point is a learnt row.
    """
    width = processes.displacement * math.sqrt(12 / max(len(point), 1))
    for axis in range(len(point)):
        point[axis] += width * ((point[axis] * 7919.0 + 0.618 * axis) % 1.0 - 0.5)
    mean = predict_mean(processes, arm, point, workspace)
    is_exclusive_success = processes.is_exclusive and target > 0.5
    if is_exclusive_success and mean > _MAX_INFORMATIVE_MEAN:
        return mean
    _condition_arm(processes, arm, point, target - mean, workspace)
    for rival in range(len(processes.points) if is_exclusive_success else 0):
        if rival != arm:
            rival_mean = predict_mean(processes, rival, point, workspace)
            if rival_mean > _MIN_RIVAL_MEAN:
                _condition_arm(processes, rival, point, -rival_mean, workspace)
    return mean


@jit_internal
def write_scores(
    processes: ArmProcesses, point: Float32Array, workspace: Float32Array, out: FloatArray
) -> None:
    """Write each arm's mean to `out[0]`, and its score to `out[1]`. `out[2]` is a workspace."""
    means, scores, is_exact = out[0], out[1], out[2]
    for arm in range(len(means)):
        means[arm], is_exact[arm] = predict_mean(processes, arm, point, workspace), False
        variance_bound = _find_nearest(processes, arm, workspace)[1]
        scores[arm] = means[arm] + processes.optimism * math.sqrt(variance_bound)
    while True:
        best_bounded = -1
        for arm in range(len(means)):
            if not is_exact[arm] and (best_bounded < 0 or scores[arm] > scores[best_bounded]):
                best_bounded = arm
        if best_bounded < 0:
            return
        rank = 0
        is_clear_leader = True
        for arm in range(len(means)):
            rank += scores[arm] > scores[best_bounded]
            is_clear_leader &= (
                arm == best_bounded or scores[arm] + _CLEAR_LEAD < means[best_bounded]
            )
        if rank >= _EXACT_VARIANCE_COUNT or is_clear_leader:
            return
        deviation = math.sqrt(_compute_variance(processes, best_bounded, workspace))
        scores[best_bounded] = means[best_bounded] + processes.optimism * deviation
        is_exact[best_bounded] = True


@jit_entry_point(**WITHOUT_ALLOCATION)
def observe_points(
    processes: ArmProcesses,
    arms: IntArray,
    points: Float32Array,
    targets: FloatArray,
    workspace: Float32Array,
    predictions: FloatArray,
) -> None:
    for row in range(len(arms)):
        predictions[row] = observe_point(processes, arms[row], points[row], targets[row], workspace)
