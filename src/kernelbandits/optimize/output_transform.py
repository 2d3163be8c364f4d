"""Monotone transforms from results to the standardized values that the model fits."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.storage import storable

# The Box-Cox transforms that are compared. Softness is relative to the gap from best to median.
_SOFTNESSES, _POWERS = map(np.ravel, np.meshgrid([0.1, 0.3, 1, 3], [0, 0.5, 1, 1.5, 2]))
_MAX_EXPONENT = 300  # keeps the square of a transformed value finite


@storable("result-scale", version=1)
@dataclass(frozen=True)
class OutputTransform:
    """Linear above `knee`, and below it a Box-Cox transform of the gap over `softness`.

    Power 0 is logarithmic, so that one huge penalty cannot flatten the other results.
    """

    center: float = 0.0
    scale: float = 1.0
    knee: float = -math.inf
    softness: float = 1.0
    power: float = 0.0

    def standardize(self, results: FloatArray) -> OutputTransform:
        """The transform of this shape that gives `results` mean 0 and standard deviation 1."""
        warped = replace(self, center=0.0, scale=1.0).apply(results)
        # The magnitude is the only estimate of the scale that equal results give.
        scale = float(warped.std()) if np.ptp(warped) else abs(float(results[0]))
        return replace(self, center=float(warped.mean()), scale=scale or 1.0)

    def apply(self, results: Any) -> Any:
        gaps = _apply_box_cox(
            np.log1p(np.maximum(self.knee - results, 0) / self.softness), self.power
        )
        return (np.maximum(results, self.knee) - self.softness * gaps - self.center) / self.scale

    def invert(self, values: Any) -> Any:
        warped = values * self.scale + self.center
        gaps = np.expm1(self._recover_log_gaps(warped))
        return np.maximum(warped, self.knee) - self.softness * gaps

    def _recover_log_gaps(self, warped: Any) -> Any:
        gaps = np.maximum((self.knee - warped) / self.softness, 0)
        return np.log1p(self.power * gaps) / self.power if self.power else np.minimum(gaps, 500)


def create_tail_transform(results: FloatArray, weights: FloatArray) -> OutputTransform:
    """A transform that is linear for all results except outliers on the low side."""
    if not (gap := _measure_gap(results, weights, 0.25)):
        return OutputTransform()
    return OutputTransform(knee=float(results.max()) - 2 * gap, softness=gap)


def select_transform(
    results: FloatArray, weights: FloatArray, posterior: Posterior
) -> OutputTransform:
    """The Box-Cox transform of highest marginal likelihood under the kernel of `posterior`."""
    best = float(results.max())
    if not (gap := _measure_gap(results, weights, 0.5) or float(np.ptp(results))):
        return OutputTransform()
    log_gaps = np.log1p((best - results) / gap / _SOFTNESSES[:, None])
    warped = _SOFTNESSES[:, None] * _apply_box_cox(log_gaps, np.maximum(_POWERS, 1e-9)[:, None])
    squared_norms = posterior.compute_residual_norms(warped) + 1e-300
    log_jacobians = (_POWERS - 1) * log_gaps.mean(axis=1)
    # The prior is normal in the log of the slope ratio between the best and the median result.
    log_priors = -(((_POWERS - 1) * np.log1p(1 / _SOFTNESSES)) ** 2)
    index = np.argmax((len(results) - 1) * (log_jacobians - np.log(squared_norms) / 2) + log_priors)
    softness = gap * float(_SOFTNESSES[index])
    return OutputTransform(knee=best, softness=softness, power=float(_POWERS[index]))


def _measure_gap(results: FloatArray, weights: FloatArray, level: float) -> float:
    """The distance from the weighted quantile at `level` to the maximum."""
    quantile = np.quantile(results, level, weights=weights, method="inverted_cdf")
    return float(results.max() - quantile)


def _apply_box_cox(logarithms: Any, power: Any) -> Any:
    if np.ndim(power) or power:
        return np.expm1(np.minimum(power * logarithms, _MAX_EXPONENT)) / power
    return logarithms
