"""Proposing sparse terms, from the correlation of the residuals with products of features."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.basis import look_up_features
from kernelbandits.models.catalog.dictionary import Dictionary, Lookups, concatenate_lookups
from kernelbandits.models.catalog.terms import (
    CONSTANT,
    SLOPE,
    Factor,
    FactorKind,
    Term,
    TermPosterior,
)
from kernelbandits.tables.quantizer import MISSING_CODE, OTHER_CODE

_MAX_CURVE_FEATURE_COUNT = 512  # of one side; a wide table is screened with fewer modes a column
_MAX_INDICATOR_COUNT = 256  # of one side, the most frequent
_MIN_LEVEL_ROW_COUNT = 4
_MODE_VARIANCES = np.array([0.4, 0.3, 0.2, 0.1])
_MIN_PROPOSAL_LOG_ODDS = -4.0  # low, because screening understates a term that overlaps others
_BLOCK_ROW_COUNT = 2048
# A pair with a numeric arm can imitate a shift, but it needs many more weights, and more pairs.
_SHIFT_ODDS, _NUMERIC_PAIR_ODDS = 2.0, 0.01


class ScreeningSide(NamedTuple):
    """The constant, the first modes of each curve, then indicators: one factor after another."""

    dictionary: Dictionary
    lookups: Lookups
    starts: IntArray  # each factor's first feature
    columns: IntArray  # each factor's column
    codes: IntArray  # each factor's code, or -1 for a curve or the constant
    curve_variances: FloatArray  # each feature's share of a curve's variance
    line_variances: FloatArray  # and of a straight line's

    @staticmethod
    def create(dictionary: Dictionary) -> ScreeningSide:
        curves = np.flatnonzero(dictionary.curve_ranks)
        mode_count = np.clip(_MAX_CURVE_FEATURE_COUNT // max(len(curves), 1), 1, 4)
        ranks = np.minimum(dictionary.curve_ranks[curves], mode_count)
        curve_starts = ranks.cumsum() - ranks
        modes = np.arange(ranks.sum()) - curve_starts.repeat(ranks)

        counts = dictionary.code_counts * dictionary.categorical[:, None]
        counts[:, MISSING_CODE], counts[:, OTHER_CODE] = dictionary.code_counts[:, MISSING_CODE], 0
        max_count = len(dictionary.codes) - _MIN_LEVEL_ROW_COUNT
        columns, codes = np.nonzero((counts >= _MIN_LEVEL_ROW_COUNT) & (counts <= max_count))
        frequent = np.argsort(-counts[columns, codes], kind="stable")[:_MAX_INDICATOR_COUNT]
        columns, codes = columns[frequent], codes[frequent]
        if len(dictionary.slopes):
            columns, codes = np.append(columns, SLOPE.column), np.append(codes, OTHER_CODE)
        ones = np.ones(len(codes))
        shares = _MODE_VARIANCES[modes] / _MODE_VARIANCES.cumsum()[ranks - 1].repeat(ranks)
        return ScreeningSide(
            dictionary,
            concatenate_lookups(
                dictionary.create_mode_lookups(curves.repeat(ranks), modes),
                dictionary.create_indicator_lookups(columns, codes),
            ),
            np.concatenate([[0], 1 + curve_starts, 1 + len(modes) + np.arange(len(codes))]),
            np.concatenate([[-1], curves, columns]),
            np.concatenate([np.full(1 + len(curves), -1), codes]),
            np.concatenate([[1.0], shares, ones]),
            np.concatenate([[1.0], modes == 0, ones]),
        )

    def center_curves(self, weights: Float32Array) -> ScreeningSide:
        """Center on the observations, so that a pair is not credited with a main effect."""
        step = -(-len(weights) // 256)
        means = weights[::step] @ self.compute_features(slice(None, None, step))[:, 1:]
        is_curve = self.dictionary.curve_ranks[self.lookups.columns] > 1
        shifts = is_curve * means / weights[::step].sum() / self.lookups.scales
        return self._replace(lookups=self.lookups._replace(centers=self.lookups.centers + shifts))

    def compute_features(self, rows: slice) -> Float32Array:
        codes, slopes = np.ascontiguousarray(self.dictionary.codes[rows]), self.dictionary.slopes
        features = look_up_features(codes, *self.lookups)
        if len(slopes):
            features[:, -1] = slopes[rows]
        return features

    def get_factor(self, index: int) -> Factor:
        column, code = int(self.columns[index]), self.codes[index]
        if code == OTHER_CODE:
            return SLOPE
        if code == MISSING_CODE:
            return Factor(FactorKind.MISSING, column)
        if code >= 0:
            level = float(self.dictionary.quantizer.get_values(column, code))
            return Factor(FactorKind.LEVEL, column, level)
        return Factor(FactorKind.CURVE, column) if index else CONSTANT


class SparsePrior:
    """The prior odds of sparse terms. A column that one term uses is likelier in another."""

    def __init__(
        self, posteriors: Mapping[Term, TermPosterior], sides: tuple[ScreeningSide, ScreeningSide]
    ) -> None:
        self._confidences = {
            term: each.confidence for term, each in posteriors.items() if term.is_sparse
        }
        # The last entry of each array over columns is that of the constant, whose column is -1.
        sizes = [len(side.dictionary.categorical) + 1 for side in sides]
        self._factor_counts = [
            np.maximum(np.bincount(side.columns % size, minlength=size), 1)
            for side, size in zip(sides, sizes, strict=True)
        ]
        self._has_slope = len(sides[1].dictionary.slopes) > 0
        self._totals = [len(side.columns) for side in sides]
        self._uses = [np.zeros(size) for size in sizes]
        self._found = np.zeros((2, 2))  # by whether each side has a column
        for term, confidence in self._confidences.items():
            self._found[int(term.context.column >= 0), int(term.arm.column >= 0)] += confidence
            for uses, factor in zip(self._uses, term.factors, strict=True):
                uses[factor.column] += confidence * (factor.column >= 0)

    def compute_odds(
        self, context_columns: IntArray, arm_columns: IntArray, own: FloatArray | float = 0.0
    ) -> FloatArray:
        """The columns broadcast. `own` is a term's confidence, which must not support itself."""
        columns = context_columns, arm_columns
        odds = 1.0 + self._found[(context_columns >= 0) * 1, (arm_columns >= 0) * 1] - own
        for side, (uses, column) in enumerate(zip(self._uses, columns, strict=True)):
            reuse = (uses[column] - own) / self._factor_counts[side][column]
            reuse /= np.maximum(uses.sum() - own, 0.0) + 1.0
            odds = odds * np.where(column >= 0, 0.6 / self._totals[side] + 0.5 * reuse, 1.0)
        if self._has_slope:
            is_shift, is_pair = arm_columns == SLOPE.column, np.minimum(*columns) >= 0
            odds *= np.where(is_shift, _SHIFT_ODDS, np.where(is_pair, _NUMERIC_PAIR_ODDS, 1.0))
        return np.clip(odds, 1e-12, 1.0)

    def compute_term_odds(self, terms: list[Term]) -> FloatArray:
        columns = np.array([[term.context.column, term.arm.column] for term in terms])
        own = np.array([self._confidences.get(term, 0.0) for term in terms])
        return self.compute_odds(columns[:, 0], columns[:, 1], own)


class ScreeningWeights(NamedTuple):
    weighted_residuals: Float32Array
    precisions: Float32Array
    # What remains of `precisions` for a function of the arm alone, beside the arms' intercepts.
    arm_precisions: Float32Array


def compute_score_statistics(
    contexts: Float32Array, arms: Float32Array, weights: ScreeningWeights
) -> tuple[Float32Array, Float32Array]:
    """The score and information of each product. The first context feature is the constant."""
    scores, squared_arms = contexts.T @ (arms * weights.weighted_residuals[:, None]), arms * arms
    information = (contexts * contexts).T @ (squared_arms * weights.precisions[:, None])
    information[0] = weights.arm_precisions @ squared_arms
    return scores, information


def propose_sparse_terms(
    sides: tuple[ScreeningSide, ScreeningSide],
    prior: SparsePrior,
    weights: ScreeningWeights,
    max_count: int,
) -> dict[Term, float]:
    """The terms with the highest log posterior odds, if all features were orthogonal."""
    contexts, arms = (side.center_curves(weights.precisions) for side in sides)
    scores, information = np.zeros(
        (2, len(contexts.line_variances), len(arms.line_variances)), np.float32
    )
    for start in range(0, len(weights.precisions), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        block_scores, block_information = compute_score_statistics(
            contexts.compute_features(rows),
            arms.compute_features(rows),
            ScreeningWeights._make(array[rows] for array in weights),
        )
        scores += block_scores
        information += block_information

    log_bayes_factors = np.full((len(contexts.starts), len(arms.starts)), -np.inf)
    lines = np.outer(contexts.line_variances, arms.line_variances).astype(np.float32)
    curves = np.outer(contexts.curve_variances, arms.curve_variances).astype(np.float32)
    for variances in (0.05 * lines, 0.02 * curves, 0.3 * curves):
        gains = compute_log_bayes_factors(scores, information, variances)
        gains = np.add.reduceat(np.add.reduceat(gains, contexts.starts), arms.starts, axis=1)
        np.maximum(log_bayes_factors, gains, out=log_bayes_factors)
    odds = prior.compute_odds(contexts.columns[:, None], arms.columns)
    log_odds = (log_bayes_factors + np.log(odds)).ravel()
    log_odds[0] = -np.inf  # the intercept
    if len(arms.dictionary.slopes):
        log_odds[len(arms.starts) - 1] = -np.inf  # a constant shift
    best = np.flatnonzero(log_odds > _MIN_PROPOSAL_LOG_ODDS)
    best = best[np.argsort(-log_odds[best], kind="stable")[:max_count]]
    triples = zip(*np.divmod(best, len(arms.starts)), log_odds[best].tolist(), strict=True)
    return {
        Term(contexts.get_factor(first), arms.get_factor(second)): term_log_odds
        for first, second, term_log_odds in triples
    }


def compute_log_bayes_factors(
    scores: np.ndarray, information: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Of each weight alone having a prior variance of `variances` instead of 0."""
    growth = 1 + variances * information
    return 0.5 * (scores**2 * variances / growth - np.log(growth))
