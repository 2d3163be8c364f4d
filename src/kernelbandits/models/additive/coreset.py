"""A weighted subset of the rows that yields nearly the same posterior, which bounds the memory."""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.terms.fitted_model import FittedModel
from kernelbandits.models.linear.gram import WeightedRows
from kernelbandits.observations.buffer import RowAttributes

_UNIFORM_PRIORITY = 0.3  # times the mean leverage; more keeps rows that later terms may need


def sample_coreset(
    model: FittedModel, rows: WeightedRows, size: int, seed: int
) -> tuple[IntArray, FloatArray]:
    """About `size` rows, sampled by leverage, and the inclusion probability of each."""
    leverages = rows.weights * model.predict_played_arms(rows.values, rows.rows_by_arm, True)[1]
    priorities = leverages + _UNIFORM_PRIORITY * leverages.mean()
    probabilities = _compute_inclusion_probabilities(priorities, size)
    # Systematic sampling keeps each row with its probability, and exactly `size` rows.
    strata = np.floor(probabilities.cumsum() + np.random.default_rng(seed).random())
    sampled = np.flatnonzero(np.diff(strata, prepend=0))
    return sampled, probabilities[sampled]


def _compute_inclusion_probabilities(priorities: FloatArray, size: int) -> FloatArray:
    """Probabilities that sum to `size`, proportional to `priorities` where they are under 1."""
    if len(priorities) <= size:
        return np.ones(len(priorities))
    ascending = np.sort(priorities)
    scales = (size - np.arange(len(ascending))[::-1]) / ascending.cumsum()
    return np.minimum(priorities * scales[(scales * ascending <= 1).nonzero()[0][-1]], 1.0)


def reweight_coreset(
    model: FittedModel,
    rows: WeightedRows,
    inclusion_probabilities: FloatArray,
    attributes: RowAttributes,
) -> None:
    """Change `attributes` in place, so that a refit on `rows` recovers the posterior of `model`.

    Precisions and sampling weights are divided by `inclusion_probabilities`. Each target becomes
    the fitted value plus `sqrt(inclusion_probability)` times its residual under a fit to these rows
    alone, so that a refit can still detect terms that `model` lacks.
    """
    roots = np.sqrt(inclusion_probabilities)
    grams = model.compute_gram_matrices(rows._replace(weights=rows.weights / roots))
    fitted, subset_fitted = (
        each.predict_played_arms(rows.values, rows.rows_by_arm, False)[0]
        for each in (model, model.solve_weights(grams))
    )
    targets, likelihood = fitted + roots * (rows.targets - subset_fitted), model.likelihood
    attributes.site_targets[:] = (
        targets if likelihood.is_binary else likelihood.compute_expected_rewards(targets)
    )
    attributes.site_precisions[:] /= inclusion_probabilities
    attributes.sampling_weights[:] /= inclusion_probabilities
