"""Acquisition functions: the value of a trial, from the predictive moments of each outcome.

Moments are in the units of each model's `transform`, with one row per outcome.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr

from kernelbandits._internal.typing import FloatArray
from kernelbandits.optimize.outcomes import Outcome
from kernelbandits.optimize.pareto import find_front, partition_improvement_region
from kernelbandits.optimize.surrogate import Surrogate

# A reference point farther below the front puts more trials at the extremes of the front.
_RELATIVE_REFERENCE_MARGIN = 0.2  # of the front's range
_MIN_TRADE_OFF = 0.05  # the smallest gain per unit of loss for which a row counts towards it
_MAX_BOX_COUNT = 1500  # bounds the cost with four or more objectives
_MAX_BLOCK_SIZE = 1_000_000  # points times boxes


class Moments(NamedTuple):
    means: FloatArray
    sds: FloatArray


class Acquisition(Protocol):
    def __call__(self, moments: Moments) -> FloatArray: ...


class UpperBound(NamedTuple):
    """The mean plus `width` times the standard deviation of its change after a result."""

    width: float
    noise_variance: float

    def __call__(self, moments: Moments) -> FloatArray:
        variance = moments.sds[0] ** 2
        return moments.means[0] + self.width * variance / np.sqrt(variance + self.noise_variance)


class ExpectedImprovement:
    """The log of the expected hypervolume improvement, times a power of the feasibility.

    With one objective this is the ordinary expected improvement. Outcomes are independent, so the
    expected volume gained within a box is a product over the objectives.
    """

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        models: Sequence[Surrogate],
        incumbents: FloatArray,
        reference_margin: float,
        feasibility_exponent: float = 1.0,
    ) -> None:
        """`incumbents` has a column of transformed values for each known or pending point."""
        self._outcomes, self._models = outcomes, models
        self._feasibility_exponent = feasibility_exponent
        self._targets = [
            None if outcome.target is None else model.transform.apply(outcome.target)
            for outcome, model in zip(outcomes, models, strict=True)
            if outcome.is_objective
        ]
        pairs = zip(self._targets, incumbents, strict=False)
        utilities = np.column_stack([v if t is None else -np.abs(v - t) for t, v in pairs])
        point_masses = Moments(incumbents, np.full_like(incumbents, 1e-12))
        is_feasible = compute_log_feasibility(outcomes, models, point_masses) > -1
        front = utilities[is_feasible][find_front(utilities[is_feasible])]
        if not len(front):  # any feasible point is an improvement
            self._boxes = None
        elif len(self._targets) == 1:
            self._boxes = front[:1], np.full((1, 1), np.inf)
        else:
            reference = _choose_reference(front, reference_margin)
            self._boxes = partition_improvement_region(front, reference, _MAX_BOX_COUNT)
        # Boxes share their edges, so each distinct edge is evaluated once.
        corners: Any = np.stack(self._boxes, axis=1).T if self._boxes else []
        self._edges = [np.unique(edges, return_inverse=True) for edges in corners]

    def __call__(self, moments: Moments) -> FloatArray:
        log_feasibility = compute_log_feasibility(self._outcomes, self._models, moments)
        if not self._boxes:
            return log_feasibility
        block_size = _MAX_BLOCK_SIZE // len(self._boxes[0])
        volumes = [
            self._compute_volumes(
                Moments(*(part[:, start : start + block_size] for part in moments))
            )
            for start in range(0, moments.means.shape[1], block_size)
        ]
        return (
            np.log(np.concatenate(volumes) + 1e-300) + self._feasibility_exponent * log_feasibility
        )

    def _compute_volumes(self, moments: Moments) -> FloatArray:
        volumes = np.ones(1)
        for target, (edges, indices), mean, sd in zip(
            self._targets, self._edges, *moments, strict=False
        ):
            excess: Any
            if target is None:
                excess = _compute_expected_excess(mean - edges[:, None], sd)
            else:
                # (radius - |y - target|)+ is a second difference of hinge functions.
                offset, radii = -np.abs(mean - target), np.maximum(-edges, 0)[:, None]
                excess = sum(
                    weight * _compute_expected_excess(offset + shift * radii, sd)
                    for weight, shift in ((1, 1), (-2, 0), (1, -1))
                )
            volumes = volumes * np.maximum(excess[indices[0]] - excess[indices[1]], 0)
        return volumes.sum(axis=0)


def _choose_reference(front: FloatArray, min_margin: float) -> FloatArray:
    """A point below the part of `front` whose trade-offs are bounded.

    A row that gains almost nothing in one objective for a large loss in another would otherwise
    pull the reference down, and the trials after it.
    """
    mixed = front + _MIN_TRADE_OFF * front.sum(axis=1, keepdims=True)
    core = front[find_front(mixed)]
    margins = np.maximum(_RELATIVE_REFERENCE_MARGIN * np.ptp(core, axis=0), min_margin)
    return core.min(axis=0) - margins


def compute_log_feasibility(
    outcomes: Sequence[Outcome], models: Sequence[Surrogate], moments: Moments
) -> FloatArray:
    """The log probability that every outcome is within its bounds."""
    total = np.zeros(moments.means.shape[1])
    for outcome, model, mean, sd in zip(outcomes, models, *moments, strict=True):
        if not outcome.is_bounded:
            continue
        bounds = sorted([outcome.sign * outcome.low, outcome.sign * outcome.high])
        low, high = (b if math.isinf(b) else model.transform.apply(b) for b in bounds)
        # Reflected so that the nearer bound is the upper one, where the logarithm is accurate.
        margins = (high - mean) / sd, (mean - low) / sd
        inside, beyond = log_ndtr(np.minimum(*margins)), log_ndtr(-np.maximum(*margins))
        total += inside + np.log(-np.expm1(np.minimum(beyond - inside, -1e-12)))
    return total


def _compute_expected_excess(mean: FloatArray, sd: FloatArray) -> FloatArray:
    """E max(Y, 0) for a normal Y, plus a tiny polynomial tail that never underflows."""
    z = np.maximum(mean / sd, -1e30)
    excess = z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return sd * (excess + 1e-12 / (1 - np.minimum(z, 0)) ** 2)
