"""The terms that one refit compares: the previous ones, and the best proposals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.catalog import dense_terms, screening
from kernelbandits.models.catalog.dictionary import REFERENCE_ROW_COUNT, Dictionary, take_evenly
from kernelbandits.models.catalog.layouts import (
    Dictionaries,
    FeatureIndex,
    TermLayout,
    lay_out_term,
)
from kernelbandits.models.catalog.low_rank import fit_low_rank
from kernelbandits.models.catalog.own_effects import ArmGroups
from kernelbandits.models.catalog.selection import (
    MIN_DENSE_LOG_BAYES_FACTOR,
    compute_dense_variances,
)
from kernelbandits.models.catalog.sites import TrainingRows
from kernelbandits.models.catalog.terms import (
    CONSTANT,
    INTERCEPT,
    LATENT,
    RESERVED_COLUMN,
    SLOPE,
    Term,
    TermPosterior,
)

# More proposals find terms in fewer refits, and make each refit slower.
_MAX_SPARSE_PROPOSAL_COUNT = 8
_MAX_DENSE_PROPOSAL_COUNT = 2
# A dense term needs this share of the best sparse proposal's log odds. It would otherwise absorb,
# with many weights, what that proposal is about to explain.
_MIN_RELATIVE_DENSE_GAIN = 0.6
_MAIN_EFFECT_RELEVANCE = 0.3  # in the joint kernel, relative to a column of an interaction
_INTERCEPT_VARIANCE = 4.0
_MIN_LOW_RANK_ROW_COUNT = 40
_MIN_LOW_RANK_WIDTH = 6  # of each side
_MIN_SLOPE = 0.2  # the root mean square below which a numeric arm's curve has nothing to shift


class Columns(NamedTuple):
    """What a refit needs to know about the columns, besides the rows with rewards."""

    context_categorical: BoolArray
    arm_categorical: BoolArray
    catalog_values: FloatArray


class WorkingSet:
    """`terms` and `layouts` list the sparse terms, then the dense ones, then the intercept.

    New dense terms are proposed only if `is_wide`. `rows` differs from the argument by a numeric
    arm's shift, and `features` are its context's and its arm's under `bases`.
    """

    layouts: dict[Term, TermLayout]

    def __init__(
        self,
        previous_terms: Mapping[Term, TermPosterior],
        rows: TrainingRows,
        groups: ArmGroups,
        columns: Columns,
        is_wide: bool,
    ) -> None:
        catalog_values, slopes = (
            take_evenly(columns.catalog_values, REFERENCE_ROW_COUNT),
            np.zeros(0),
        )
        if rows.is_numeric:
            rows, slopes = _linearize_shift(rows, catalog_values)
        self.rows, self.slope_scale = rows, float(np.sqrt(slopes @ slopes / len(rows.arms)))
        relevance = _compute_column_relevance(previous_terms, rows)
        self.dictionaries = (
            Dictionary(rows.contexts, rows.contexts[:0], columns.context_categorical, relevance[0]),
            Dictionary(rows.arms, catalog_values, columns.arm_categorical, relevance[1]),
        )
        if self.slope_scale > _MIN_SLOPE:
            self.dictionaries[1].slopes = slopes / self.slope_scale
        if is_wide or any(LATENT in term.factors for term in previous_terms):
            _fit_latent_directions(self.dictionaries, rows)

        # In a narrow refit, sparse terms may compete for what dense interactions now explain.
        residuals = rows.residuals + (not is_wide) * rows.bilinear_fit
        weights = _compute_screening_weights(rows, residuals, groups)
        context_side, arm_side = map(screening.ScreeningSide.create, self.dictionaries)
        self.sparse_prior = screening.SparsePrior(previous_terms, (context_side, arm_side))
        proposals = screening.propose_sparse_terms(
            (context_side, arm_side), self.sparse_prior, weights, _MAX_SPARSE_PROPOSAL_COUNT
        )
        terms = {
            term: previous_terms.get(term, TermPosterior(np.zeros(0), 0.0))
            for term in [*previous_terms, *proposals]
            if term.is_sparse and term != INTERCEPT
        }
        dense_sizes = {
            term: size
            for term, size in dense_terms.list_dense_terms(self.dictionaries)
            if is_wide or term in previous_terms or term in dense_terms.DEFAULT_TERMS
        }
        self._compute_features(dict.fromkeys([*terms, INTERCEPT], 1) | dense_sizes)
        dense = {term: previous_terms[term] for term in dense_sizes if term in previous_terms}
        if is_wide:
            min_gain = _MIN_RELATIVE_DENSE_GAIN * max(proposals.values(), default=0.0)
            dense |= self._propose_dense_terms(previous_terms, weights, min_gain)
        terms |= self._truncate_dense_terms(dense)
        terms[INTERCEPT] = TermPosterior(np.array([_INTERCEPT_VARIANCE]), 1.0)
        self.terms = {term: posterior for term, posterior in terms.items() if term in self.layouts}
        self.layouts = {term: self.layouts[term] for term in self.terms}

    def _compute_features(self, max_sizes: Mapping[Term, int]) -> None:
        contexts, arms = self.dictionaries
        layouts = (lay_out_term(term, self.dictionaries, size) for term, size in max_sizes.items())
        self.layouts = {term: each for term, each in zip(max_sizes, layouts, strict=True) if each}
        # The constant comes first, for screening, and the smoother needs the context's components.
        terms = [INTERCEPT, dense_terms.CONTEXT_LINES, *self.layouts]
        self.index = FeatureIndex(terms, self.dictionaries)
        self.bases = (
            contexts.create_basis(self.index.starts[0]),
            arms.create_basis(self.index.starts[1]),
        )
        self.features = (
            self.bases[0].compute_features(self.rows.contexts),
            self.bases[1].compute_features(self.rows.arms),
        )
        if SLOPE in self.index.starts[1]:
            self.features[1][:, self.index.starts[1][SLOPE]] = arms.slopes

    def _propose_dense_terms(
        self,
        previous_terms: Mapping[Term, TermPosterior],
        weights: screening.ScreeningWeights,
        min_gain: float,
    ) -> dict[Term, TermPosterior]:
        scores, information = screening.compute_score_statistics(*self.features, weights)
        gains, posteriors = {}, {}
        for term, layout in self.layouts.items():
            if not term.is_sparse and term not in previous_terms:
                products = self.index.locate_features(term, layout)
                gains[term], posteriors[term] = dense_terms.screen_dense_term(
                    layout, scores[products], information[products]
                )
        best = sorted(gains, key=lambda term: -gains[term])[:_MAX_DENSE_PROPOSAL_COUNT]
        min_gain = max(min_gain, MIN_DENSE_LOG_BAYES_FACTOR)
        return {term: posteriors[term] for term in best if gains[term] > min_gain}

    def _truncate_dense_terms(self, terms: dict[Term, TermPosterior]) -> dict[Term, TermPosterior]:
        """Cut each layout to its informative weights, and return the terms that have any."""
        layouts, total_precision = self.layouts, float(self.rows.precisions.sum())
        terms, truncated = {term: terms[term] for term in terms if term in layouts}, {}
        dense_terms.apply_min_amplitudes(terms, layouts, total_precision, self.rows.weights.sum())
        for term, posterior in terms.items():
            size = dense_terms.count_informative_weights(layouts[term], posterior, total_precision)
            if size:
                layout = layouts[term] = layouts[term].take_weights(np.arange(size))
                variances = compute_dense_variances(layout, posterior.amplitude, posterior.exponent)
                truncated[term] = posterior._replace(variances=variances)
        return truncated


def _linearize_shift(rows: TrainingRows, grid: FloatArray) -> tuple[TrainingRows, FloatArray]:
    """The rows of a Gauss-Newton step, and their slopes. Shifts `grid` in place, at random."""
    arms, targets, slopes, is_shifted = rows.arms.copy(), rows.targets, np.zeros(0), False
    if rows.shifted is not None:
        _, slopes, shifts = rows.shifted
        arms[:, -1] -= shifts
        grid[:, -1] -= np.random.default_rng(0).choice(shifts, len(grid))
        targets, is_shifted = targets + slopes * shifts, bool(shifts.any())
    if not is_shifted:
        # The arm's value would duplicate its coordinate, and take terms that cannot shift.
        arms[:, 1:-1] = grid[:, 1:-1] = 0.0
    return rows._replace(arms=arms, targets=targets), slopes


def _compute_column_relevance(
    terms: Mapping[Term, TermPosterior], rows: TrainingRows
) -> list[FloatArray]:
    variances = [np.zeros(rows.contexts.shape[1]), np.zeros(rows.arms.shape[1])]
    for term, posterior in terms.items():
        if term.is_sparse and posterior.confidence > 0.5:
            weight = _MAIN_EFFECT_RELEVANCE if CONSTANT in term.factors else 1.0
            for side, factor in zip(variances, term.factors, strict=True):
                if factor.column > RESERVED_COLUMN:
                    side[factor.column] += weight * posterior.variances.sum()
    return [np.sqrt(side) for side in variances]


def _fit_latent_directions(dictionaries: Dictionaries, rows: TrainingRows) -> None:
    """Only where the full bilinear term, which needs no search, has too many weights."""
    contexts, arms = dictionaries
    widths = [len(side.linear_lookups.columns) for side in dictionaries]
    is_needed = widths[0] * widths[1] > dense_terms.MAX_SIZES[dense_terms.BILINEAR]
    if (
        is_needed
        and min(widths) >= _MIN_LOW_RANK_WIDTH
        and len(rows.arms) >= _MIN_LOW_RANK_ROW_COUNT
    ):
        contexts.latent_directions, singular_values, arms.latent_directions = fit_low_rank(
            contexts.compute_centered_lines(),
            arms.compute_centered_lines(),
            rows.precisions,
            rows.residuals + rows.bilinear_fit,
        )
        contexts.latent_variances = arms.latent_variances = singular_values


def _compute_screening_weights(
    rows: TrainingRows, residuals: FloatArray, groups: ArmGroups
) -> screening.ScreeningWeights:
    """The precisions are rescaled so that the scores of pure noise have unit variance."""
    precisions, prior = rows.precisions, rows.precisions.mean()
    scale = (precisions.sum() + prior) / (np.sum((precisions * residuals) ** 2) + prior)
    precisions *= min(scale, 1e3)
    arm_precisions = (
        precisions / (1 + groups.prior_variance * groups.precisions)[groups.arm_indices]
    )
    arrays = precisions * residuals, precisions, arm_precisions
    return screening.ScreeningWeights._make(array.astype(np.float32) for array in arrays)
