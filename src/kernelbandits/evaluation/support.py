"""Whether a log holds enough of a candidate's choices to estimate its value."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray

# Lower limits support more estimates, with intervals that depend more on the rewards' distribution.
MIN_EFFECTIVE_CLUSTER_COUNT = 5
WEIGHT_TOLERANCE = 3.5  # standard errors by which the mean weight may differ from 1


class SupportLimits(NamedTuple):
    min_effective_sample_size: float
    min_weight_tolerance: float


STATED_LIMITS = SupportLimits(30, 0.005)  # logs often round their propensities
# Calibrated weights have no unseen tail, so fewer rows suffice. The tolerance is the share of the
# choices to which the reward model may extrapolate, with an interval that allows for that.
ESTIMATED_LIMITS = SupportLimits(5, 0.2)


class Support(NamedTuple):
    effective_sample_size: float  # Kish's
    effective_cluster_count: float
    imputed_share: float  # of the choices that only the reward model covers
    unsupported_share: float  # of the choices for which any reward is possible
    warning: str | None


def assess_support(
    weights: FloatArray, row_counts: FloatArray, squared_weight_sum: float, is_estimated: bool
) -> Support:
    """`weights` and `row_counts` are sums over independent buckets of rows.

    Importance weights have mean 1 if the log tried everything that the candidate chooses. What
    estimated weights lack of that counts as one more row, which has no reward.
    """
    limits = ESTIMATED_LIMITS if is_estimated else STATED_LIMITS
    row_count, weight_sum = row_counts.sum(), weights.sum()
    mean_weight = weight_sum / row_count
    imputed_weight = max(row_count - weight_sum, 0.0) if is_estimated else 0.0
    sample_size, cluster_count = (
        (weight_sum + imputed_weight) ** 2 / (squares + imputed_weight**2) if squares else 0.0
        for squares in (squared_weight_sum, weights @ weights)
    )
    standard_error = np.linalg.norm(weights - mean_weight * row_counts) / row_count
    margin = max(WEIGHT_TOLERANCE * standard_error, limits.min_weight_tolerance)
    unsupported_share, warning = 1.0, None
    if sample_size < limits.min_effective_sample_size:
        warning = (
            f"too few logged rows took the same choices: the effective sample size is "
            f"{sample_size:.1f}, and an estimate needs {limits.min_effective_sample_size}"
        )
    elif cluster_count < MIN_EFFECTIVE_CLUSTER_COUNT:
        warning = (
            f"too few groups took the same choices: their effective number is "
            f"{cluster_count:.1f}, and an estimate needs {MIN_EFFECTIVE_CLUSTER_COUNT}"
        )
    elif mean_weight < 1 - margin:
        unsupported_share = min(1 - mean_weight + margin, 1.0)
        warning = (
            f"about {1 - mean_weight:.0%} of the choices are ones that the log never or hardly "
            f"ever tried{'' if is_estimated else ', unless its propensities are too high'}"
        )
    elif mean_weight > 1 + margin:
        warning = (
            f"the importance weights average {mean_weight:.2f} instead of 1, so the propensities "
            "are too low, or rows were filtered by arm or reward"
        )
    else:
        unsupported_share = 0.0
    imputed_share = imputed_weight / row_count
    return Support(
        float(sample_size), float(cluster_count), imputed_share, unsupported_share, warning
    )
