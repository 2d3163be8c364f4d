"""Fitting each arm's own effects to the residuals of the shared terms."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.arm_effects import (
    Intercepts,
    Smoother,
    create_disabled_smoother,
    select_smoother,
)
from kernelbandits.models.catalog.fitted_model import FittedModel
from kernelbandits.models.catalog.screening import compute_log_bayes_factors
from kernelbandits.models.catalog.sites import TrainingRows
from kernelbandits.models.catalog.terms import CONSTANT, RESERVED_COLUMN, Term, TermPosterior

# The prior variance of the arms' intercepts has a log-normal prior on this grid.
_VARIANCES = 2.0 ** np.arange(-12, 2)
_LOG_VARIANCE_PRIOR = -0.5 * (np.log(_VARIANCES / 0.1) / 2.0) ** 2
_INITIAL_VARIANCE = 0.2
_MAX_SMOOTHED_ROW_COUNT = 4096  # the most recent; more cost time in every decision
_MAX_SMOOTHER_INPUT_COUNT = 16


class ArmGroups(NamedTuple):
    """The rows by arm. A numeric arm's rows form one group, whose intercept is 0."""

    keys: FloatArray
    arm_indices: IntArray  # of each row
    precisions: FloatArray  # the total of each arm's rows
    prior_variance: float

    @staticmethod
    def create(rows: TrainingRows, previous: FittedModel | None) -> ArmGroups:
        keys, arm_indices = np.unique(rows.arms[:, RESERVED_COLUMN], return_inverse=True)
        variance = previous.effects.intercepts.prior_variance if previous else _INITIAL_VARIANCE
        precisions = np.bincount(arm_indices, rows.precisions)
        return ArmGroups(keys, arm_indices, precisions, 0.0 if rows.is_numeric else variance)

    @property
    def intercept_variances(self) -> FloatArray:
        """The posterior variances, given the shared weights."""
        return self.prior_variance / (1 + self.prior_variance * self.precisions)


def fit_intercepts(
    rows: TrainingRows,
    groups: ArmGroups,
    scores: FloatArray,
    noise_ratio: float,
    terms: Mapping[Term, TermPosterior],
) -> Intercepts:
    """`scores` are each arm's sum of precisions times the residuals of the shared `terms`."""
    if rows.is_numeric:
        return Intercepts(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), 0.0, 0.0)
    precisions = groups.precisions / noise_ratio
    gains = compute_log_bayes_factors(scores / noise_ratio, precisions, _VARIANCES[:, None])
    log_posterior = gains.sum(axis=1) + _LOG_VARIANCE_PRIOR
    variance = float(np.average(_VARIANCES, weights=np.exp(log_posterior - log_posterior.max())))
    return Intercepts(
        groups.keys,
        groups.intercept_variances * scores,
        variance / (1 + variance * precisions),
        np.bincount(groups.arm_indices, rows.pull_counts),
        variance,
        _estimate_omitted_variance(terms),
    )


def _estimate_omitted_variance(terms: Mapping[Term, TermPosterior]) -> float:
    """The variance of the context effects that single arms have shown, per such arm."""
    own_terms = [
        term
        for term, posterior in terms.items()
        if term.arm.column == RESERVED_COLUMN and term.context != CONSTANT
        if posterior.confidence > 0.5
    ]
    total = 4 * sum(float(terms[term].variances.sum()) for term in own_terms)  # indicators are 2
    return total / (len({term.arm for term in own_terms}) + 1)


def fit_smoother(
    rows: TrainingRows,
    groups: ArmGroups,
    residuals: FloatArray,
    context_features: Float32Array,
    first_component: int,
    component_variances: FloatArray,
) -> Smoother:
    """The inputs are the context's principal components, among `context_features`."""
    variances = component_variances[:_MAX_SMOOTHER_INPUT_COUNT]
    if rows.is_numeric or rows.link.is_binary or not len(variances):
        return create_disabled_smoother()
    recent = np.flatnonzero(rows.is_original)[-_MAX_SMOOTHED_ROW_COUNT:]
    features = first_component + np.arange(len(variances))
    scales = np.sqrt(variances / variances.sum()).astype(np.float32)
    inputs = context_features[recent, first_component : features[-1] + 1] * scales
    arm_indices, residuals = groups.arm_indices[recent], residuals[recent]
    if not (best := select_smoother(arm_indices, inputs, residuals)):
        return create_disabled_smoother()
    scale, ridge = np.float32(best[0] ** -0.5), best[1]
    return Smoother(arm_indices, inputs * scale, residuals, features, scales * scale, ridge)
