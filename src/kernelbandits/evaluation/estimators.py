"""Off-policy estimates and their paired intervals. In the notation of `scores`:

ips = mean(w r)    snips = sum(w r) / sum(w)    dm = mean(d)    dr = mean(d + w (r - q))

`ips` is `dr` with a reward model of 0, and `snips` takes the mean reward as its model.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.intervals import Tail, compute_margins, estimate_tails
from kernelbandits.evaluation.results import Estimate
from kernelbandits.evaluation.scores import ScoreSums
from kernelbandits.evaluation.support import Support, assess_support

METHODS = ("ips", "snips", "dm", "dr")
_WILSON_FACTOR = 1.53  # without any event, it raises the 95% bound from Jeffreys' to Wilson's


class Linearization(NamedTuple):
    """A candidate's estimate as a sum of independent terms."""

    value: float
    center: float  # of the interval; for dm this is the value of dr
    influences: FloatArray  # each bucket's term in the error of `center`
    weight_deviations: FloatArray  # each bucket's term in the error of the mean weight
    unseen_weight: float  # the weight that one more matching row would have in the mean
    instability: float  # the variance that the choice of training rows adds
    is_estimated: bool  # whether the weights are
    support: Support


class Estimator:
    """`is_estimated` has a flag for each weighting in `sums`, in order of preference."""

    def __init__(
        self, sums: ScoreSums, is_estimated: list[bool], method: str, confidence: float
    ) -> None:
        self._sums, self._is_estimated = sums, is_estimated
        self._method, self._confidence = method, confidence
        log, scale = sums.log, sums.reward_scale
        self._range = (
            log.min_reward - sums.costs.max().item(),
            log.max_reward - sums.costs.min().item(),
        )
        self._residual_sd = scale * np.sqrt(sums.residual_powers[:, 1].sum() / log.row_count)
        lower, upper = estimate_tails(sums.residual_powers)
        self._tails = lower.scale(scale), upper.scale(scale)
        if log.is_binary:
            rate = log.mean_reward
            self._tails = (
                Tail(rate, _WILSON_FACTOR * rate),
                Tail(1 - rate, _WILSON_FACTOR * (1 - rate)),
            )

    def linearize(self, mixture: Mapping[int, float]) -> Linearization:
        """A mixture of candidates, under the first weighting that supports it."""
        results = [self._linearize(mixture, index) for index in range(len(self._is_estimated))]
        return next((result for result in results if not result.support.warning), results[0])

    def estimate_value(self, candidate: Linearization) -> Estimate:
        minimum, maximum = self._range
        if candidate.support.unsupported_share == 1:
            return Estimate(candidate.value, minimum, maximum, candidate.support.warning)
        lower, upper = (tail.scale(candidate.unseen_weight) for tail in self._tails)
        margins = self._compute_margins(lower, upper, candidate)
        low, high = candidate.center - margins[0], candidate.center + margins[1]
        if candidate.support.warning:
            # ips imputes a reward of 0 for the choices that the log lacks.
            reward_span = np.ptp([minimum, maximum, 0.0 if self._method == "ips" else minimum])
            margin = candidate.support.unsupported_share * reward_span
            low, high = np.fmax(low - margin, minimum), np.fmin(high + margin, maximum)
        low, high = np.clip(
            [np.fmin(low, candidate.value), np.fmax(high, candidate.value)], *self._range
        )
        return Estimate(candidate.value, float(low), float(high), candidate.support.warning)

    def estimate_lift(self, candidate: Linearization, baseline: Linearization) -> Estimate:
        """The value of `candidate` less that of `baseline`."""
        value = candidate.value - baseline.value
        if warning := candidate.support.warning or baseline.support.warning:
            first, second = self.estimate_value(candidate), self.estimate_value(baseline)
            return Estimate(value, first.low - second.high, first.high - second.low, warning)
        # An unseen reward moves the lift one way under `candidate` and the other under `baseline`.
        lower, upper = (
            max(own.scale(candidate.unseen_weight), opposite.scale(baseline.unseen_weight))
            for own, opposite in (self._tails, self._tails[::-1])
        )
        margins = self._compute_margins(lower, upper, candidate, baseline)
        center, span = candidate.center - baseline.center, self._range[1] - self._range[0]
        bounds = [min(center - margins[0], value), max(center + margins[1], value)]
        low, high = np.clip(bounds, -span, span).tolist()
        return Estimate(value, low, high, None)

    def _linearize(self, mixture: Mapping[int, float], weighting: int) -> Linearization:
        sums, row_count = self._sums, self._sums.log.row_count
        indices, shares = np.array(list(mixture)), np.array(list(mixture.values()))
        predictions, weights, residuals = (
            matrix[:, indices] @ shares
            for matrix in (
                sums.predictions,
                sums.weights[weighting],
                sums.weighted_residuals[weighting],
            )
        )
        # Each row has one logged arm, so the weights of two single arms have no cross term.
        squared_weight_sum = sums.squared_weights[weighting, indices] @ shares**2
        is_estimated = self._is_estimated[weighting]
        support = assess_support(weights, sums.row_counts, squared_weight_sum, is_estimated)

        denominators = weights if self._method == "snips" else sums.row_counts
        denominator = denominators.sum() or np.nan
        prediction, correction = predictions.sum() / row_count, residuals.sum() / denominator
        influences = (predictions - prediction * sums.row_counts) / row_count
        influences += (residuals - correction * denominators) / denominator
        center = float(prediction + correction)
        rule_instabilities = sums.instabilities[weighting][:, indices[indices < sums.rule_count]]
        return Linearization(
            value=float(np.clip(prediction if self._method == "dm" else center, *self._range)),
            center=center,
            influences=influences[sums.row_counts > 0],
            weight_deviations=(weights - weights.sum() / row_count * sums.row_counts) / row_count,
            unseen_weight=squared_weight_sum / (weights.sum() or np.inf) / denominator,
            instability=np.sum((rule_instabilities / row_count) ** 2),
            is_estimated=is_estimated,
            support=support,
        )

    def _compute_margins(self, lower: Tail, upper: Tail, *candidates: Linearization) -> FloatArray:
        """The distances to both bounds, for one candidate or for the difference of two."""
        signs, level = np.array([1, -1])[: len(candidates)], (1 + self._confidence) / 2
        # The reward model's mean error on imputed choices is taken to be one residual in size.
        imputed_share = np.linalg.norm([c.support.imputed_share for c in candidates])
        imputed_terms = self._residual_sd * imputed_share * np.array([1, -1]) / np.sqrt(2)
        terms = np.append(signs @ [c.influences for c in candidates], imputed_terms)
        margins = compute_margins(terms, lower, upper, self._confidence)
        if any(candidate.is_estimated for candidate in candidates):
            # A few large weights dominate, and a learning policy abandons an arm after unlucky
            # rewards. Their own residuals then misstate the noise, but the pooled ones do not.
            weight_sd = np.linalg.norm(signs @ [c.weight_deviations for c in candidates])
            pooled_sd = self._residual_sd * np.hypot(weight_sd, imputed_share)
            margins = np.maximum(margins, ndtri(level) * pooled_sd)

        cluster_count = min(candidate.support.effective_cluster_count for candidate in candidates)
        margins *= stdtrit(max(cluster_count - 1, 1), level) / ndtri(level)
        # Each fold trains the policy that is scored on the others, so their errors covary: by no
        # more than the policy's instability, and by at most the variance itself.
        variance, instability = terms @ terms, sum(c.instability for c in candidates)
        return margins * np.sqrt(1 + min(instability / variance, 1) if variance else 1)


def validate_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
