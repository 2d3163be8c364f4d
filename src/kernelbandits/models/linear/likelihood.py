"""Each reward as a Gaussian site on the latent function: a precision and a target.

Rewards that take two values get a probit link, by expectation propagation. Others are Gaussian,
with outliers clipped only as far as that leaves the mean unchanged.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from kernelbandits._internal.jit import jit_entry_point, jit_internal
from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.storage import storable

type Sites = tuple[FloatArray, FloatArray]

_MIN_CLIP_DEVIATIONS = 2.5  # robust standard deviations; fewer discard more of a normal tail
_MAX_CLIP_BIAS = 2.0  # standard errors by which clipping may move the mean
_MAX_OUTLIER_COUNT = 3  # the largest residuals, which the test for skew does not trust
_SKEWED_TAIL_FACTOR = 2.0  # more counts the end of a long tail in full, and an outlier for more


@storable("likelihood", version=1)
class Likelihood(NamedTuple):
    """The expected reward is `center + scale * link(latent)`."""

    is_binary: bool
    center: float
    scale: float
    max_residual: float = math.inf  # in latent units; larger residuals are clipped
    tolerance: float = 0.0  # a binary likelihood's event is a reward further than this from center

    def is_event(self, rewards: Any) -> Any:
        return abs(rewards - self.center) > self.tolerance

    def has_same_events(self, other: Likelihood) -> bool:
        if self.is_binary and other.is_binary:
            return (self.center, self.tolerance) == (other.center, other.tolerance)
        return self.is_binary == other.is_binary

    def compute_sites(self, rewards: FloatArray, means: FloatArray) -> Sites:
        """The sites of rewards whose latent function is known to be close to `means`."""
        if not self.is_binary:
            residuals = (rewards - self.center) / self.scale - means
            return np.ones(len(means)), means + residuals.clip(
                -self.max_residual, self.max_residual
            )
        precisions, targets, zeros = np.zeros((3, len(means)))
        update_probit_sites(self.is_event(rewards), means, zeros, zeros, precisions, targets)
        return precisions, targets

    def compute_expected_rewards(
        self, means: FloatArray, variances: FloatArray | float = 0.0
    ) -> FloatArray:
        linked = ndtr(means / np.sqrt(1 + variances)) if self.is_binary else means
        return self.center + self.scale * linked


def fit_likelihood(
    rewards: FloatArray, distinct_rewards: list[float], min_clip: float = 0.0
) -> Likelihood:
    """`distinct_rewards` holds the first three different rewards of the stream."""
    if len(distinct_rewards) == 2:
        low, high = sorted(distinct_rewards)
        return Likelihood(True, low, high - low)
    median = float(np.partition(rewards, len(rewards) // 2)[len(rewards) // 2])
    offsets = rewards - median
    limit = find_unbiased_clip(offsets, min_clip) if len(rewards) > 2 else math.inf
    clipped = np.clip(offsets, -limit, limit)
    magnitude = np.abs(clipped).max() or np.abs(offsets).max() or abs(median) or 1.0
    scale = magnitude * ((clipped / magnitude).std() or 1.0)
    return Likelihood(False, median + float(clipped.mean()), float(scale))


def find_unbiased_clip(residuals: FloatArray, min_clip: float = 0.0) -> float:
    """The smallest threshold at which the clipped excess could sum to zero by chance.

    Isolated outliers and symmetric heavy tails are clipped. A long one-sided tail, such as rare
    large purchases, contributes to the mean and raises the threshold above itself.
    """
    magnitudes = np.abs(residuals)
    rank = int(0.9 * (len(magnitudes) - 1) + 0.5)
    limit = max(_MIN_CLIP_DEVIATIONS * np.partition(magnitudes, rank)[rank] / 1.645, min_clip)
    if limit == 0.0:
        limit = magnitudes[magnitudes > 0].min(initial=math.inf)
    tail, is_skewed = residuals, False
    while len(tail := tail[np.abs(tail) > limit]) > _MAX_OUTLIER_COUNT:
        # Winsorized, since one outlier would dominate the variance and hide the skew.
        excess = np.abs(tail) - limit
        bound = np.partition(excess, -_MAX_OUTLIER_COUNT - 1)[-_MAX_OUTLIER_COUNT - 1]
        excess = np.sign(tail) * np.minimum(excess / bound, 1.0)
        if excess.sum() ** 2 <= _MAX_CLIP_BIAS**2 * (excess @ excess):
            break
        limit, is_skewed = 1.5 * limit, True
    return float(limit * (_SKEWED_TAIL_FACTOR if is_skewed else 1))


@jit_internal
def compute_probit_site(is_success: bool, mean: float, variance: float) -> tuple[float, float]:
    """The precision and target that give N(mean, variance) the moments of the exact posterior."""
    sign, deviation = (1.0 if is_success else -1.0), math.sqrt(1.0 + variance)
    z = min(max(sign * mean / deviation, -25.0), 6.0)
    hazard = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2))
    shrinkage = hazard * (z + hazard)
    precision = shrinkage / (1.0 + variance * (1.0 - shrinkage))
    return precision, mean + sign * deviation / (z + hazard)


@jit_entry_point
def update_probit_sites(
    is_success: BoolArray,
    means: FloatArray,
    variances: FloatArray,
    weights: FloatArray,
    precisions: FloatArray,
    targets: FloatArray,
) -> None:
    """One parallel step of expectation propagation, in place on `precisions` and `targets`."""
    for row in range(len(means)):
        leverage = min(weights[row] * precisions[row] * variances[row], 0.95)
        cavity_mean = means[row] - leverage / (1.0 - leverage) * (targets[row] - means[row])
        precisions[row], targets[row] = compute_probit_site(
            is_success[row], cavity_mean, variances[row] / (1.0 - leverage)
        )
