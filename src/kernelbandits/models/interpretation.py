"""The effect of each column on the whole model's predictions, in reward units.

The additive model's terms are exact. The other experts have no terms, so a column's effect on them
is the change of their prediction when its value is replaced by those of background rows.
"""

from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive import effects
from kernelbandits.models.additive.effects import Columns
from kernelbandits.models.experts.stacking import Expert
from kernelbandits.models.predictor import Predictor
from kernelbandits.tables.quantizer import NODE_COUNT

# More rows give steadier effects, at a cost per column of one prediction per row.
_REPLACEMENT_ROW_COUNT = 32
_PERMUTATION_ROW_COUNT = 128
_MIN_EXPERT_GAIN = 4.0  # in log-likelihood; below it the experts may be fitting noise
# A column that only the experts use needs an effect of this fraction of the largest, and of so many
# standard errors of the mean reward. Lower values list more columns, true and false.
_MIN_RELATIVE_IMPORTANCE = 0.2
_MIN_STANDARD_ERRORS = 5.0


def _predict_expert_part(predictor: Predictor, values: FloatArray) -> FloatArray:
    weight = predictor.ensemble.stack.weights[Expert.ADDITIVE]
    additive_part = weight * effects.predict_targets(predictor.additive.model, values)
    return predictor.predict_targets(values) - additive_part


def _subsample_rows(rows: FloatArray, count: int) -> FloatArray:
    return rows[:: len(rows) // count or 1][:count].copy()


def compute_contributions(
    predictor: Predictor, row: FloatArray, background_rows: FloatArray
) -> tuple[FloatArray, dict[Columns, FloatArray]]:
    """A prediction as a baseline plus terms. The key `()` holds what no column explains alone."""
    weight = predictor.ensemble.stack.weights[Expert.ADDITIVE]
    _, additive_terms = effects.compute_contributions(
        predictor.additive.model, row, background_rows
    )
    terms = {columns: weight * term for columns, term in additive_terms.items()}
    if weight < 1:
        donors = _subsample_rows(background_rows, _REPLACEMENT_ROW_COUNT)
        (prediction,) = _predict_expert_part(predictor, row[None])
        remainder = prediction - _predict_expert_part(predictor, background_rows).mean(axis=0)
        for column in np.flatnonzero(compute_importance(predictor, background_rows)).tolist():
            replaced = np.tile(row, (len(donors), 1))
            replaced[:, column] = donors[:, column]
            effect = prediction - _predict_expert_part(predictor, replaced).mean(axis=0)
            terms[column,], remainder = terms.get((column,), 0.0) + effect, remainder - effect
        terms[()] = terms.get((), 0.0) + remainder
    (gains,) = predictor.predict_gains(row[None])
    terms = {columns: gains * term for columns, term in terms.items()}
    if predictor.sizes:
        rates = predictor.predict_targets(background_rows).mean(axis=0)
        _, size_terms = effects.compute_contributions(predictor.sizes.model, row, background_rows)
        for columns, term in size_terms.items():
            terms[columns] = terms.get(columns, 0.0) + rates * term
    return predictor.predict_rewards(row[None])[0] - sum(terms.values()), terms


def compute_importance(predictor: Predictor, background_rows: FloatArray) -> FloatArray:
    """The standard deviation of each selected column's effect, as a root mean square over arms."""
    ensemble = predictor.ensemble
    importance = effects.compute_importance(predictor.additive.model, background_rows)
    if ensemble.get_expert_share(_MIN_EXPERT_GAIN):
        rows = _subsample_rows(background_rows, _PERMUTATION_ROW_COUNT)
        predictions, permuted = predictor.predict_targets(rows), np.zeros(len(importance))
        for column in ensemble.experts.input_map.columns:
            changed = rows.copy()
            changed[:, column] = np.roll(rows[:, column], len(rows) // 2)
            permuted[column] = np.sqrt(
                np.mean((predictor.predict_targets(changed) - predictions) ** 2) / 2
            )
        standard_error = ensemble.estimate_error_deviation() / np.sqrt(
            predictor.additive.pull_counts.sum()
        )
        threshold = max(
            _MIN_RELATIVE_IMPORTANCE * permuted.max(), _MIN_STANDARD_ERRORS * standard_error
        )
        is_selected = (importance > 0) | (permuted > threshold)
        importance = np.where(permuted > 0, permuted * is_selected, importance)
    importance *= np.abs(predictor.predict_gains(background_rows)).mean()
    if predictor.sizes:
        rate = predictor.predict_targets(background_rows).mean()
        size_importance = effects.compute_importance(predictor.sizes.model, background_rows)
        importance = np.hypot(importance, rate * size_importance)
    return importance


def compute_partial_dependence(
    predictor: Predictor, slots: Any, grid: FloatArray, background_rows: FloatArray, level: float
) -> FloatArray:
    """(3, grid, arms): the mean reward of `background_rows` at each value of a column; its band.

    The band combines the additive model's, the size model's, and the experts' disagreement.
    """
    arguments = slots, grid, background_rows, level
    additive_mean, *bounds = effects.compute_partial_dependence(
        predictor.additive.model, *arguments
    )
    targets, gains, means = np.empty((3, *additive_mean.shape))
    rows = background_rows.copy()
    for index, value in enumerate(grid):
        rows[:, slots] = value
        row_targets, row_gains = predictor.predict_targets(rows), predictor.predict_gains(rows)
        targets[index], gains[index] = row_targets.mean(axis=0), row_gains.mean(axis=0)
        means[index] = predictor.baseline_rewards + (row_targets * row_gains).mean(axis=0)
    disagreement = (targets - additive_mean) * predictor.ensemble.has_experts
    widths = np.hypot(np.subtract(bounds, additive_mean), disagreement) * np.abs(gains)
    widths = np.where(gains < 0, widths[::-1], widths)
    if predictor.sizes:
        size_mean, _, size_high = effects.compute_partial_dependence(
            predictor.sizes.model, *arguments
        )
        # Sizes are positive and skewed, so their interval is symmetric in the logarithm.
        ratios = np.exp(
            (size_high - size_mean) / (np.abs(size_mean) + size_high - size_mean + 1e-300)
        )
        widths = np.hypot(widths, np.abs(targets * gains) * np.array([1 - 1 / ratios, ratios - 1]))
    return np.array([means, means - widths[0], means + widths[1]])


def estimate_noise(predictor: Predictor, background_rows: FloatArray) -> FloatArray:
    """The standard deviation of each arm's reward about its prediction."""
    model, sizes = predictor.additive.model, predictor.sizes
    if not model.likelihood.is_binary:
        variances = model.noise_variances * predictor.ensemble.compute_error_ratio()
        return model.likelihood.scale * np.sqrt(variances)
    rates, gains = (
        predictor.predict_targets(background_rows),
        predictor.predict_gains(background_rows),
    )
    size_variances = sizes.model.likelihood.scale**2 * sizes.model.noise_variances if sizes else 0.0
    return np.sqrt(np.mean(rates * ((1 - rates) * gains**2 + size_variances), axis=0))


def synthesize_rows(predictor: Predictor, column_count: int, row_count: int) -> FloatArray:
    """Background rows for a model that keeps none: independent draws over each column's range."""
    rows = predictor.additive.select_dense_columns(np.full((row_count, column_count), np.nan))
    feature_maps = [predictor.ensemble.experts.input_map, predictor.additive.model.feature_map]
    feature_maps += [predictor.sizes.model.feature_map] if predictor.sizes else []
    rng = np.random.default_rng(0)
    for feature_map in feature_maps:
        for slot, column in enumerate(feature_map.columns):
            values = feature_map.quantizer.get_values(slot, np.arange(NODE_COUNT))
            if len(values := values[~np.isnan(values)]):
                rows[:, column] = rng.choice(values, row_count)
    return rows
