"""A fitted model's predictions and the effect of each column.

All are in units of the target: an event's probability under a binary likelihood, else the reward.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.screening.joint_kernel import compute_input_relevance
from kernelbandits.models.additive.terms.definitions import FactorKind, TermFamily, get_scope_signs
from kernelbandits.models.additive.terms.fitted_model import FittedModel

type Columns = tuple[int, ...]
"""One column, a pair, or none for the joint kernel."""

_UNDETECTED_WEIGHT_COUNT = 2  # widens a band without a curve; more covers weaker curves
_MIN_SELECTED_INCLUSION = 0.9  # a lower one lists more true and more false columns
_MIN_RELATIVE_IMPORTANCE = 0.15  # for a column that only a multivariate term uses


def apply_link(
    model: FittedModel, means: FloatArray, variances: FloatArray | float = 0.0
) -> FloatArray:
    """The expected target of a latent function with these moments."""
    likelihood = model.likelihood
    if likelihood.is_binary:
        return ndtr(means / np.sqrt(1 + variances))
    return likelihood.center + likelihood.scale * means


def predict_targets(model: FittedModel, values: FloatArray) -> FloatArray:
    features, weights = model.feature_map.compute_features(values), model.compute_weights()
    if not model.likelihood.is_binary:
        return apply_link(model, features @ weights.T)
    variances = [model.posterior.compute_variances(features, arm) for arm in range(len(weights))]
    return apply_link(model, features @ weights.T, np.transpose(variances))


def _compute_latent_terms(model: FittedModel, features: FloatArray) -> dict[Columns, FloatArray]:
    """Each term's part of the latent functions, in the shape of `features @ weights.T`."""
    weights, terms = model.compute_weights(), dict[Columns, FloatArray]()
    for basis, span in model.get_feature_slices().items():
        if basis[0].kind != FactorKind.CONSTANT:
            columns = tuple(sorted(factor.column for factor in basis if factor.column >= 0))
            terms[columns] = terms.get(columns, 0.0) + features[..., span] @ weights[:, span].T
    return terms


def compute_contributions(
    model: FittedModel, row: FloatArray, background_rows: FloatArray
) -> tuple[FloatArray, dict[Columns, FloatArray]]:
    """A prediction as a baseline, that of the mean of `background_rows`, plus terms.

    Under a link the terms are scaled by the slope of its secant, so that they still add up.
    """
    mean_features = model.feature_map.compute_features(background_rows).mean(axis=0)
    offsets = model.feature_map.compute_features(row[None])[0] - mean_features
    likelihood, weights = model.likelihood, model.compute_weights()
    start, change = weights @ mean_features, weights @ offsets
    change = np.where(np.abs(change) < 1e-6, 1e-6, change)
    link = partial(apply_link, model)
    slope = (
        (link(start + change) - link(start)) / change if likelihood.is_binary else likelihood.scale
    )
    terms = {key: slope * term for key, term in _compute_latent_terms(model, offsets).items()}
    return predict_targets(model, row[None])[0] - sum(terms.values()), terms


def compute_column_variances(model: FittedModel, background_rows: FloatArray) -> FloatArray:
    """The variance of each column's effect on the latent function, averaged over arms."""
    features, weights = model.feature_map.compute_features(background_rows), model.compute_weights()
    variances = np.zeros(background_rows.shape[1])
    for columns, term in _compute_latent_terms(model, features).items():
        variances[list(columns)] += term.var(axis=0).mean()
    for basis, span in model.get_feature_slices().items():
        if basis[0].kind == FactorKind.KERNEL:
            inputs = [factor.column for factor in model.kernel.inputs]
            np.add.at(variances, inputs, compute_input_relevance(model.kernel, weights[:, span]))
    return variances


def compute_importance(model: FittedModel, background_rows: FloatArray) -> FloatArray:
    """The standard deviation of each selected column's effect, as a root mean square over arms."""
    variances = compute_column_variances(model, background_rows)
    probable_terms = [
        term
        for term, posterior in model.term_posteriors.items()
        if posterior.get_thresholded_inclusion() > _MIN_SELECTED_INCLUSION
    ]
    is_selected = np.zeros(len(variances), dtype=bool)
    is_selected[[column for term in probable_terms for column in term.columns]] = True
    if any(term.family >= TermFamily.JOINT for term in probable_terms):
        is_selected |= variances > _MIN_RELATIVE_IMPORTANCE**2 * variances.max(initial=0.0)
    latent = model.feature_map.compute_features(background_rows) @ model.compute_weights().T
    link = partial(apply_link, model)
    return np.mean(link(latent + 0.5) - link(latent - 0.5)) * np.sqrt(variances) * is_selected


def compute_partial_dependence(
    model: FittedModel, slots: Any, grid: FloatArray, background_rows: FloatArray, level: float
) -> FloatArray:
    """(3, grid, arms): the mean reward of `background_rows` at each value of a column; its band.

    `slots` holds the column's index, and is empty if the screening of a sparse table omitted it.
    """
    weights, rows, arm_count = model.compute_weights(), background_rows.copy(), model.arm_count

    def compute_variances(features: FloatArray) -> FloatArray:
        mean = features.mean(axis=0, keepdims=True)
        return np.array([model.posterior.compute_variances(mean, a)[0] for a in range(arm_count)])

    # Where no curve was selected, one may exist that is too weak to detect.
    features = model.feature_map.compute_features(background_rows)
    undetected = _UNDETECTED_WEIGHT_COUNT * compute_variances(features)
    for term, posterior in model.term_posteriors.items():
        if term.family == TermFamily.CURVE and term.first.column in slots:
            in_scope = get_scope_signs(term.scope, arm_count) != 0
            undetected[in_scope] *= 1 - posterior.get_thresholded_inclusion()
    result = np.empty((3, len(grid), arm_count))
    for index, value in enumerate(grid):
        rows[:, slots] = value
        features = model.feature_map.compute_features(rows)
        half_widths = ndtri(0.5 + level / 2) * np.sqrt(compute_variances(features) + undetected)
        latent = features @ weights.T + np.outer([0, -1, 1], half_widths)[:, None]
        result[:, index] = apply_link(model, latent).mean(axis=1)
    return result
