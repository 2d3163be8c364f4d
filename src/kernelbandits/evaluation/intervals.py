"""Intervals for a sum of independent terms that may be few, sparse or heavy-tailed.

They are quantiles of the Bayesian bootstrap, which multiplies each term by an exponential
variable. A prior adds half a pseudo-observation on each side, for extremes that the log has not
seen. For counts of rare events this is Jeffreys' interval, and for many light-tailed terms it is
the normal one. A saddlepoint approximation replaces sampling.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from kernelbandits._internal.typing import FloatArray

_PRIOR_SHAPE = 0.5
_TILT_RANGE = 1e-3, 1e9  # per standard deviation; smaller tilts lose precision


class Tail(NamedTuple):
    """The sizes of an unseen term on one side, both nonnegative."""

    typical: float
    extreme: float  # used for the bound on this side, so that each bound errs outward

    def scale(self, factor: float) -> Tail:
        return Tail(factor * self.typical, factor * self.extreme)


def estimate_tails(power_sums: FloatArray) -> tuple[Tail, Tail]:
    """Lower and upper tail, from (2, 4) sums of powers 1 to 4 of negative and positive residuals.

    Only the excess over the opposite tail counts, since Student's t covers symmetric residuals.
    The ratio of the two highest sums is near the largest residual of a heavy tail. A sample seldom
    holds the extremes of such a tail, so that ratio is doubled, and the typical size is halved.
    """
    ratios = power_sums[:, 1:] / np.maximum(power_sums[:, :-1], np.finfo(float).tiny)
    lower, upper = np.maximum(ratios - ratios[::-1], 0)
    return Tail(lower[0] / 2, 2 * lower[2]), Tail(upper[0] / 2, 2 * upper[2])


def compute_margins(
    terms: FloatArray, lower_tail: Tail, upper_tail: Tail, confidence: float
) -> FloatArray:
    """The distances from the estimate to both bounds. `terms` are centered."""
    z_score = ndtri((1 + confidence) / 2)
    lower = _compute_quantile(-terms, lower_tail.extreme, upper_tail.typical, z_score)
    upper = _compute_quantile(terms, upper_tail.extreme, lower_tail.typical, z_score)
    return np.maximum([lower, upper], 0.0)


def _compute_quantile(terms: FloatArray, above: float, below: float, z_score: float) -> float:
    """The upper quantile at `z_score`, by Barndorff-Nielsen's r* formula."""
    sizes = np.append(terms, [above, -below])
    shapes = np.append(np.ones(len(terms)), [_PRIOR_SHAPE] * 2)
    if not 0 < (scale := np.sqrt(shapes @ sizes**2)) < np.inf:
        return float(scale)
    sizes /= scale

    def evaluate_tilt(log_tilt: float) -> tuple[float, float]:
        """The point at which the tilted distribution is centered, and its normal score."""
        tilt = np.exp(log_tilt)
        tilted_sizes = sizes / (1 - tilt * sizes)
        point = shapes @ tilted_sizes
        root = np.sqrt(2 * (tilt * point + shapes @ np.log1p(-tilt * sizes)))
        wald = tilt * np.sqrt(shapes @ tilted_sizes**2)
        return point, root + np.log(wald / root) / root

    low, high = np.log(_TILT_RANGE)
    if sizes.max() > 0:
        high = min(high, np.log((1 - 1e-6) / sizes.max()))  # the pole of the cumulant function
    if evaluate_tilt(low)[1] >= z_score:
        log_tilt = low
    elif evaluate_tilt(high)[1] <= z_score:
        log_tilt = high
    else:
        log_tilt = brentq(lambda x: np.arcsinh(evaluate_tilt(x)[1] - z_score), low, high, xtol=1e-7)
    return float(scale * evaluate_tilt(log_tilt)[0])
