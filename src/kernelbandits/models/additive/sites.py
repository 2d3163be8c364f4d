"""Updating the buffered rows' Gaussian sites under the current model."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.terms.fitted_model import FittedModel, create_intercept_model
from kernelbandits.models.linear.gram import WeightedRows, group_rows_by_arm
from kernelbandits.models.linear.hurdle import fit_hurdle_likelihood
from kernelbandits.models.linear.likelihood import (
    find_unbiased_clip,
    fit_likelihood,
    update_probit_sites,
)
from kernelbandits.observations.buffer import RowAttributes

_MIN_ROWS_FOR_ARM_CLIP = 20  # with fewer, an arm's clip is too noisy to apply to later rows
_MIN_SIZE_CLIP = 5.0  # times the typical size of an event; residuals below it count in full


def update_likelihood(
    model: FittedModel, rows: RowAttributes, distinct_rewards: list[float], models_sizes: bool
) -> FittedModel:
    """The model in the rewards' current kind and units; only intercepts if those changed much."""
    old, new = model.likelihood, None
    if models_sizes:
        new = fit_likelihood(rows.rewards, [], _MIN_SIZE_CLIP * abs(np.median(rows.rewards)))
    elif len(distinct_rewards) > 2:
        new = fit_hurdle_likelihood(rows.rewards, rows.sampling_weights, old)
    new = new or fit_likelihood(rows.rewards, distinct_rewards)
    if not new.has_same_events(old):
        if new.is_binary:
            rows.sampling_weights[:] = 1.0
        rows.site_precisions[:] = 0.0 if new.is_binary else rows.sampling_weights
        rows.site_targets[:] = rows.rewards
        return create_intercept_model(new, model.arm_count)
    if new.is_binary:
        return model._replace(likelihood=new)
    has_moved = abs(new.center - old.center) > new.scale or not 0.1 < new.scale / old.scale < 10
    return create_intercept_model(new, model.arm_count) if has_moved else model.convert_units(new)


def update_sites(
    model: FittedModel,
    values: FloatArray,
    rows: RowAttributes,
    row_weights: FloatArray,
    models_sizes: bool,
) -> tuple[FittedModel, WeightedRows, FloatArray]:
    """The model with a new bound on residuals, the rows with new sites, and their residuals."""
    likelihood, rows_by_arm = model.likelihood, group_rows_by_arm(rows.arm_indices, model.arm_count)
    means, variances = model.predict_played_arms(values, rows_by_arm, likelihood.is_binary)
    if likelihood.is_binary:
        single = np.flatnonzero(rows.sampling_weights == 1)
        sites = rows.site_precisions[single], rows.site_targets[single]
        is_success = likelihood.is_event(rows.rewards[single])
        update_probit_sites(
            is_success, means[single], variances[single], row_weights[single], *sites
        )
        rows.site_precisions[single], rows.site_targets[single] = sites
        residuals = rows.site_targets - means
    else:
        root_precisions = np.sqrt(rows.site_precisions)
        targets = (rows.site_targets - likelihood.center) / likelihood.scale
        residuals = root_precisions * (targets - means)
        min_clip = models_sizes * _MIN_SIZE_CLIP * abs(likelihood.center) / likelihood.scale
        # An arm whose residuals are more dispersed than the others' gets its own clip.
        max_residual = pooled_clip = find_unbiased_clip(residuals, min_clip)
        for arm_rows in filter(len, rows_by_arm):
            clip = pooled_clip
            if np.abs(residuals[arm_rows]).max() > pooled_clip:
                clip = max(find_unbiased_clip(residuals[arm_rows]), pooled_clip)
                residuals[arm_rows] = np.clip(residuals[arm_rows], -clip, clip)
            if len(arm_rows) >= _MIN_ROWS_FOR_ARM_CLIP:
                max_residual = max(max_residual, clip)
        residuals /= root_precisions
        model = model._replace(likelihood=likelihood._replace(max_residual=max_residual))
    weights = rows.site_precisions * row_weights
    return model, WeightedRows(values, rows_by_arm, weights, means + residuals), residuals
