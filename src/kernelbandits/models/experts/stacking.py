"""Convex weights for several predictors, which minimise their squared one-step-ahead error."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point, jit_internal
from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.storage import Range, Shape, storable

_WINDOW_FRACTION = 1 / 3  # of all rows; a shorter window follows the experts' learning curves
_MIN_WINDOW = 30
_MAX_WINDOW = 4000
_RIDGE_ROW_COUNT = 0.5  # pulls the weights toward equality, as this many rows of error would


class Expert(IntEnum):
    ADDITIVE = 0
    GAUSSIAN_PROCESS = 1
    FOREST = 2


@storable("expert-stack", version=1)
class Stack(NamedTuple):
    weights: Annotated[FloatArray, Shape(len(Expert))]
    min_weights: Annotated[FloatArray, Shape(len(Expert))]  # of active experts
    is_active: Annotated[BoolArray, Shape(len(Expert))]
    error_products: Annotated[FloatArray, Shape(len(Expert), len(Expert))]  # a decaying sum
    row_weight: Annotated[FloatArray, Shape(1), Range()]  # the number of rows in that sum

    def select_experts(self, is_active: BoolArray) -> Stack:
        """A copy whose weights are optimal among the experts that `is_active` marks."""
        floors = self.min_weights * is_active
        weights = floors + (1 - floors.sum()) * is_active / is_active.sum()
        stack = Stack(
            weights, floors, is_active, self.error_products.copy(), self.row_weight.copy()
        )
        _optimize_weights(stack)
        return stack

    def estimate_noise_ratio(self, target_variance: float) -> float:
        """The unexplained fraction of `target_variance`, or a guess while errors are few."""
        if self.row_weight.item() < 20:
            return 0.6
        error = self.weights @ self.error_products @ self.weights / self.row_weight.item()
        return min(float(error) / (target_variance + 1e-9), 1.0)

    def compute_log_likelihood_gain(self, baseline: Stack) -> float:
        """Of these weights over those of `baseline`, under Gaussian errors."""
        error, baseline_error = (
            w @ self.error_products @ w for w in (self.weights, baseline.weights)
        )
        return (
            0.5 * self.row_weight.item() * float(np.log((baseline_error + 1e-9) / (error + 1e-9)))
        )


def create_stack(errors: FloatArray, is_active: BoolArray) -> Stack:
    """From each expert's error on held-out rows, as (experts, rows)."""
    stack = Stack(
        np.zeros(len(Expert)),
        np.zeros(len(Expert)),
        is_active,
        errors @ errors.T,
        np.full(1, errors.shape[1], float),
    )
    return stack.select_experts(is_active)


@jit_internal
def _sweep_weights(stack: Stack) -> None:
    """Exact line searches that move weight between each pair of active experts."""
    weights, products = stack.weights, stack.error_products
    ridge = _RIDGE_ROW_COUNT * products[0, 0] / (stack.row_weight[0] + 1e-9) + 1e-12
    for first in range(len(weights)):
        for second in range(first):
            if stack.is_active[first] and stack.is_active[second]:
                slope = ridge * (weights[first] - weights[second])
                for other in range(len(weights)):
                    slope += (products[first, other] - products[second, other]) * weights[other]
                curvature = products[first, first] + products[second, second] + 2 * ridge
                step = slope / (curvature - 2 * products[first, second])
                step = max(step, stack.min_weights[second] - weights[second])
                step = min(step, weights[first] - stack.min_weights[first])
                weights[first] -= step
                weights[second] += step


@jit_entry_point
def _optimize_weights(stack: Stack) -> None:
    for _ in range(20):
        _sweep_weights(stack)


@jit_internal
def update_stack(stack: Stack, errors: FloatArray, row_count: int) -> None:
    decay = 1 - 1 / min(_WINDOW_FRACTION * row_count + _MIN_WINDOW, _MAX_WINDOW)
    stack.row_weight[0] = decay * stack.row_weight[0] + 1
    for first in range(len(errors)):
        for second in range(len(errors)):
            product = decay * stack.error_products[first, second] + errors[first] * errors[second]
            stack.error_products[first, second] = product
    _sweep_weights(stack)
