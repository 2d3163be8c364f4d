"""The variance that a sparse model adds to its predictions for the terms that it omits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_internal
from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.terms.definitions import Term, TermPosterior
from kernelbandits.storage import storable

_PROBIT_NOISE_VARIANCE = 2.0  # about the variance of one site


@storable("additive-omitted-variance", version=1)
class OmittedTermVariance(NamedTuple):
    """An effect is omitted because it is weak, or because its arm has had too few pulls."""

    weak_effect_variance: float = 1.0  # times 1 / pulls: effects indistinguishable from noise
    typical_effect_variance: float = 0.0  # of one arm's effects, judging by the selected terms
    detection_pull_count: float = 1.0  # needed to detect effects of the typical size


def estimate_omitted_variance(
    posteriors: Mapping[Term, TermPosterior],
    noise_variance: float | None,
    arm_counts: FloatArray,
    column_count: int,
) -> OmittedTermVariance:
    """`noise_variance` is None for binary rewards. Until terms are selected, few are expected."""
    terms_per_arm, arm_variances = 0.0, np.zeros(len(arm_counts))
    for term, posterior in posteriors.items():
        if inclusion := posterior.get_thresholded_inclusion():
            terms_per_arm += inclusion / len(arm_counts)
            arm_variances[list(term.scope)] += inclusion * posterior.variances.sum()
    typical = float(np.average(np.minimum(arm_variances, 1.0), weights=arm_counts)) + 1e-9
    search_cost = float(np.log(2 + column_count))
    # Averaged with the rewards' total variance, 1, as few rows can underestimate the noise.
    weak = (1 + (noise_variance or 1.0)) / 2 * (0.15 + 0.3 * min(terms_per_arm, 2) * search_cost)
    noise_ratio = (noise_variance or _PROBIT_NOISE_VARIANCE) / typical
    return OmittedTermVariance(weak, 0.7 * typical, 3 * search_cost * (1 + noise_ratio))


@jit_internal(forceinline=True)
def compute_omitted_variance(omitted: OmittedTermVariance, pull_count: float) -> float:
    weak, typical, detection_pull_count = omitted
    return weak / (pull_count + 1) + typical / (1 + (pull_count / detection_pull_count) ** 4)
