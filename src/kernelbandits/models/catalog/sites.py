"""The kept rewards as Gaussian observations of the latent function."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.catalog.arm_effects import smooth_rows
from kernelbandits.models.catalog.fitted_model import FittedModel
from kernelbandits.models.catalog.link import Link
from kernelbandits.models.catalog.shift import ShiftedArms
from kernelbandits.models.catalog.terms import KERNEL, LATENT, LINEAR, RESERVED_COLUMN
from kernelbandits.models.linear.likelihood import find_unbiased_clip, update_probit_sites
from kernelbandits.observations.buffer import RowAttributes

MIN_NOISE_VARIANCE = 1e-3  # of the rewards' variance; less would need sums in float64
INITIAL_NOISE_VARIANCE = 0.5


class TrainingRows(NamedTuple):
    """Each row observes `targets` with a variance of `noise_variance / weights`."""

    contexts: FloatArray
    arms: FloatArray
    link: Link
    noise_variance: float
    max_residual: float
    weights: FloatArray
    targets: FloatArray
    residuals: FloatArray  # under the previous model
    bilinear_fit: FloatArray  # the part of that model's fit that a low-rank term could replace
    pull_counts: FloatArray  # the pulls that each row represents, after decay
    effective_row_count: float
    shifted: ShiftedArms | None  # of a numeric arm, under the previous model
    is_original: BoolArray  # false for a row of the coreset, whose target is not its reward

    @property
    def precisions(self) -> FloatArray:
        return self.weights / self.noise_variance

    @property
    def is_numeric(self) -> bool:
        return bool(np.isnan(self.arms[0, RESERVED_COLUMN]))


def build_training_rows(
    model: FittedModel | None,
    link: Link,
    contexts: FloatArray,
    arms: FloatArray,
    attributes: RowAttributes,
    decay: FloatArray,
) -> TrainingRows:
    """Also updates the probit sites in `attributes`. `model` has a link of the same kind."""
    (means, bilinear_fit), independence = np.zeros((2, len(arms))), np.ones(len(arms))
    noise_variance, max_residual, shifted = INITIAL_NOISE_VARIANCE, np.inf, None
    if model is not None:
        features = model.compute_row_features(contexts, arms)
        means = model.compute_means(features)
        is_bilinear = np.array(
            [{*term.factors} <= {LINEAR, LATENT, KERNEL} for term in model.terms]
        )
        if is_bilinear.any():
            bilinear_fit = model.sum_terms(features, is_bilinear[model.term_indices])
        if np.isnan(arms[0, RESERVED_COLUMN]) and not link.slope:
            shifted = model.shift_arms(features.contexts, arms)
        if model.has_smoother:
            # Rows that the smoother finds alike share a part of their noise.
            ridge = model.effects.smoother.ridge
            remaining_shares = smooth_rows(model.effects, features[2], features.contexts)[1]
            neighbor_weights = np.maximum(ridge / remaining_shares - ridge - 1, 0.0)
            independence = 1 / (1 + neighbor_weights / (1 + ridge))

    precisions, targets = attributes.site_precisions, attributes.site_targets
    if link.is_binary:
        variances = np.ones(len(arms)) if model is None else model.compute_variances(features)
        single = np.flatnonzero(attributes.sampling_weights == 1)
        sites, is_success = (precisions[single], targets[single]), attributes.rewards != link.offset
        update_probit_sites(*(x[single] for x in (is_success, means, variances, decay)), *sites)
        precisions[single], targets[single] = sites
        residuals, noise_variance = targets - means, 1.0
    else:
        if model is not None:
            ratio = model.link.scale / link.scale
            means = ratio * means + (model.link.offset - link.offset) / link.scale
            bilinear_fit *= ratio
            shifted = shifted and shifted._replace(slopes=ratio * shifted.slopes)
            noise_variance = max(model.posterior.noise_variance * ratio**2, MIN_NOISE_VARIANCE)
        roots = np.sqrt(precisions)
        residuals = roots * ((targets - link.offset) / link.scale - means)
        max_residual = find_unbiased_clip(residuals)
        residuals = residuals.clip(-max_residual, max_residual) / roots
    return TrainingRows(
        contexts,
        arms,
        link,
        noise_variance,
        max_residual,
        precisions * decay * independence,
        means + residuals,
        residuals,
        bilinear_fit,
        attributes.sampling_weights * decay,
        float(decay @ independence),
        shifted,
        attributes.sampling_weights == 1,
    )
