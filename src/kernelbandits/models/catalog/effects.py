"""What a fitted model says about each column, in reward units.

Contexts have the position as their first column, and arms their key.
"""

import numpy as np
from scipy.special import ndtri

from kernelbandits._internal.typing import Float32Array, FloatArray
from kernelbandits.models.catalog.arm_table import ArmTable
from kernelbandits.models.catalog.basis import Basis
from kernelbandits.models.catalog.fitted_model import FittedModel, RowFeatures
from kernelbandits.models.catalog.link import compute_expected_rewards
from kernelbandits.models.catalog.online import predict_candidates
from kernelbandits.models.catalog.terms import CONSTANT, RESERVED_COLUMN, RESERVED_LEVELS, Term
from kernelbandits.tables.quantizer import NODE_COUNT

OWN_EFFECT = Term(CONSTANT, RESERVED_LEVELS)
"""Stands for each arm's intercept and smoother."""

_MIN_CONFIDENCE = 0.9
_MIN_RELATIVE_IMPORTANCE = 0.15  # of the largest, for a column that only dense terms use
_MIN_CLEAR_CHANGE = 4.0  # in posterior variances; less selects more columns by chance
_MAX_SHIFTED_CONTEXT_COUNT = 64  # each takes a call of its own
_MAX_AVERAGED_CELL_COUNT = 2**18  # contexts times arms, at one point of a curve


def synthesize_rows(basis: Basis, width: int, row_count: int) -> FloatArray:
    """Rows that cover the range of each column in use, for a model without kept rows."""
    rows, rng, quantizer = (
        np.full((row_count, width), np.nan),
        np.random.default_rng(0),
        basis.quantizer,
    )
    for slot, column in enumerate(basis.columns):
        values = quantizer.get_values(slot, np.arange(NODE_COUNT))
        if len(values := values[~np.isnan(values)]):
            rows[:, column] = rng.choice(values, row_count)
    return rows


def predict_table(model: FittedModel, contexts: FloatArray, arms: ArmTable) -> FloatArray:
    """(contexts, arms) expected rewards."""
    rewards = np.empty((len(contexts), len(arms.values)))
    for index, context in enumerate(model.context_basis.compute_features(contexts)):
        means, variances = _compute_moments(model, context, arms, model.link.is_binary)
        rewards[index] = compute_expected_rewards(model.link, arms.values, means, variances)
    return rewards


def _compute_moments(
    model: FittedModel, context: Float32Array, arms: ArmTable, needs_variances: bool
) -> tuple[FloatArray, FloatArray | float]:
    features = arms.get_features(model)
    moments, covariance = predict_candidates(model.state_ref, context, arms.values, features)
    if not needs_variances:
        return moments.means, 0.0
    shared_variances = np.vecdot(moments.features @ covariance, moments.features).clip(min=0)
    return moments.means, shared_variances + moments.intercept_variances


def compute_contributions(
    model: FittedModel, context: FloatArray, arms: ArmTable
) -> tuple[FloatArray, dict[Term, FloatArray]]:
    """Each arm's prediction as a baseline plus terms, which the link's secant scales to rewards."""
    context_features = model.context_basis.compute_features(context[None])[0]
    features = arms.get_features(model)
    means = _compute_moments(model, context_features, arms, False)[0]
    weights = {
        term: context_features @ model.build_weight_matrix(model.term_indices == index)
        for index, term in enumerate(model.terms)
    }
    terms = {term: features @ each for term, each in weights.items()}
    remainder = means - sum(terms.values())
    if model.shift.feature >= 0:  # each term of the shift gets its share of the shift's effect
        shifts = {term: each[model.shift.feature] for term, each in weights.items()}
        total_shift = sum(shifts.values()) or 1.0
        terms = {term: terms[term] + remainder * shifts[term] / total_shift for term in terms}
    elif model.effects.intercepts.prior_variance:
        terms[OWN_EFFECT] = remainder
    # The intercept and the effect of position 0 belong to the baseline.
    terms = {
        term: values
        for term, values in terms.items()
        if term.arm != CONSTANT or (term.context != CONSTANT and term.context.column != 0)
    }
    rise = sum(terms.values(), np.zeros(len(means)))
    rise = np.where(np.abs(rise) < 1e-6, 1e-6, rise)
    high, low = compute_expected_rewards(model.link, arms.values, np.array([means, means - rise]))
    terms = {term: values * (high - low) / rise for term, values in terms.items()}
    return predict_table(model, context[None], arms)[0] - sum(terms.values()), terms


def compute_importance(
    model: FittedModel, contexts: FloatArray, arms: FloatArray, other_arms: FloatArray
) -> list[FloatArray]:
    """For each side, the standard deviation of each selected column's effect on paired rows.

    It is the change of the prediction, over the root of 2, when that column alone takes its values
    from another context or from `other_arms`.
    """
    sides, order = [contexts.copy(), arms.copy()], np.random.default_rng(0).permutation(len(arms))
    confident = [term for term, each in model.terms.items() if each.confidence > _MIN_CONFIDENCE]

    def predict_pairs() -> tuple[FloatArray, FloatArray, float]:
        """The rewards, the latent means, and the mean latent variance."""
        rows = model.compute_row_features(sides[0], sides[1])
        means, sample = model.compute_means(rows), RowFeatures._make(each[::8] for each in rows)
        rewards = compute_expected_rewards(model.link, sides[1], means)
        return rewards, means, float(model.compute_variances(sample).mean())

    rewards, means, variance = predict_pairs()
    importances, is_sparse = [np.zeros(values.shape[1]) for values in sides], []
    for side, basis in enumerate((model.context_basis, model.arm_basis)):
        values, original = sides[side], sides[side].copy()
        named_columns = [
            term.factors[side].column for term in confident if term.factors[side] != CONSTANT
        ]
        is_sparse.append(np.isin(np.arange(values.shape[1]), named_columns))
        has_dense_term = -1 in named_columns
        for column in basis.columns[basis.columns != RESERVED_COLUMN]:
            # A numeric arm's value and its coordinate are one column to the user.
            columns = slice(None) if side and np.isnan(arms[0, RESERVED_COLUMN]) else column
            values[:, columns] = (other_arms if side else original[order])[:, columns]
            new_rewards, new_means, new_variance = predict_pairs()
            values[:, columns] = original[:, columns]
            # Where a dense term has no rows, its predictions revert to the prior and so change too.
            change = np.mean((new_means - means) ** 2)
            is_supported = has_dense_term and change > 2 * (new_variance - variance)
            # Terms that can replace each other all lack confidence, however clear their effect.
            is_clear = change > _MIN_CLEAR_CHANGE * new_variance
            if is_supported or is_clear or is_sparse[side][column]:
                importances[side][column] = np.sqrt(np.mean((new_rewards - rewards) ** 2) / 2)
    threshold = _MIN_RELATIVE_IMPORTANCE * max(each.max() for each in importances)
    return [
        each * (mask | (each > threshold))
        for each, mask in zip(importances, is_sparse, strict=True)
    ]


def compute_context_curve(
    model: FittedModel,
    column: int,
    grid: FloatArray,
    contexts: FloatArray,
    arms: ArmTable,
    level: float,
) -> FloatArray:
    """(3, grid, arms): the mean reward over `contexts` at each value of `column`, and its band."""
    features, matrix = arms.get_features(model), model.build_weight_matrix()
    contexts = contexts[: max(_MAX_AVERAGED_CELL_COUNT // max(len(features), 1), 8)].copy()
    bands = np.empty((3, len(grid), len(features)))
    for index, value in enumerate(grid):
        contexts[:, column] = value
        context_features = model.context_basis.compute_features(contexts)
        average = context_features.mean(axis=0)
        means, variances = _compute_moments(model, average, arms, True)
        if model.shift.feature < 0:
            means = means + (context_features - average) @ matrix @ features.T
        else:
            sample = context_features[:_MAX_SHIFTED_CONTEXT_COUNT]
            means = np.array([_compute_moments(model, each, arms, False)[0] for each in sample])
        bands[:, index] = _average_band(model, arms.values, means, variances, level).mean(axis=1)
    return bands


def compute_arm_curve(
    model: FittedModel, contexts: FloatArray, arm_sets: list[FloatArray], level: float
) -> FloatArray:
    """(3, sets): the mean reward of `contexts` paired with the arms of each set, and its band."""
    posterior, covariance, bands = model.posterior, model.get_covariance(), []
    pairs = np.arange(max(len(contexts), len(arm_sets[0])))
    contexts = contexts[pairs % len(contexts)]
    for arm_set in arm_sets:
        arms = arm_set[pairs % len(arm_set)]
        rows = model.compute_row_features(contexts, arms)
        average = (rows.contexts.T @ rows.arms)[posterior[:2]] / len(pairs)
        variance = max(float(average @ covariance @ average), 0.0)
        bands.append(_average_band(model, arms, model.compute_means(rows), variance, level).mean(1))
    return np.transpose(bands)


def _average_band(
    model: FittedModel,
    arms: FloatArray,
    means: FloatArray,
    variances: FloatArray | float,
    level: float,
) -> FloatArray:
    """(3, *means.shape): the rewards at `means`, and at the ends of their average's interval."""
    margin = ndtri(0.5 + level / 2) * np.sqrt(variances)
    latent = np.array([means, means - margin, means + margin])
    rewards = compute_expected_rewards(model.link, arms, latent)
    rewards[1:].sort(axis=0)  # a negative amount reverses them
    return rewards


def estimate_noise(model: FittedModel, contexts: FloatArray, arms: ArmTable) -> FloatArray:
    """The standard deviation of each arm's reward about its prediction."""
    link = model.link
    if not link.is_binary:
        return np.full(len(arms.values), link.scale * np.sqrt(model.posterior.noise_variance))
    row_count = max(_MAX_AVERAGED_CELL_COUNT // max(len(arms.values), 1), 8)
    gains = predict_table(model, contexts[:row_count], arms) - link.offset
    amounts = compute_expected_rewards(link, arms.values, np.array(np.inf)) - link.offset
    return np.sqrt(np.mean(gains * (amounts - gains), axis=0).clip(min=0))
