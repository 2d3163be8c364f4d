"""The prior odds of each term, estimated from all the other terms (empirical Bayes)."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import (
    AMPLITUDES,
    SHAPE_COUNT,
    ScopeKind,
    Term,
    TermFamily,
    TermPosterior,
)

_THRESHOLDS_PER_COLUMN = 16  # the number of effectively different steps

# These three are indexed by TermFamily. Larger values find true terms sooner, and false ones too.
_EXPECTED_TERMS_PER_SCOPE = np.array([0.0, 1.0, 0.2, 1.0, 0.15, 0.02, 1.0])
_ODDS_ON_USED_COLUMN = np.array([0.0, 0.2, 0.06 / _THRESHOLDS_PER_COLUMN, 0.2, 0.0, 0.0, 0.0])
_SHAPE_PROBABILITIES = np.array(
    [[1, 0, 0, 0]] * 3 + [[0.4, 0.3, 0.2, 0.1], [0.5, 0.3, 0.2, 0], [0.5, 0.5, 0, 0], [1, 0, 0, 0]]
)

# Log-normal about a tenth of the rewards' variance.
_AMPLITUDE_PROBABILITIES = np.exp(-0.5 * (np.log(AMPLITUDES / 0.1) / 2.2) ** 2)
_AMPLITUDE_PROBABILITIES /= _AMPLITUDE_PROBABILITIES.sum()
# Spreads each selected term's amplitude over the adjacent grid points.
_AMPLITUDE_SMOOTHER = np.exp(-1.2 * np.subtract.outer(*[np.arange(len(AMPLITUDES))] * 2) ** 2)
_AMPLITUDE_SMOOTHER /= _AMPLITUDE_SMOOTHER.sum(axis=1, keepdims=True)
_PSEUDO_TERM_COUNT = 2  # a larger count adapts shapes and amplitudes more slowly


class TermPrior:
    """Rates, shapes and amplitudes for each family, from the terms that the last refit selected.

    Args:
        posteriors: Those terms.
        simple_factor_count: The table's number of linear, level and missing-value factors.
        spline_column_count: Its number of columns that can have a curve.
        scope_counts: The number of scopes of each `ScopeKind`.
    """

    def __init__(
        self,
        posteriors: Mapping[Term, TermPosterior],
        simple_factor_count: int,
        spline_column_count: int,
        scope_counts: IntArray,
    ) -> None:
        self._inclusions = {
            term: inclusion
            for term, posterior in posteriors.items()
            if (inclusion := posterior.get_thresholded_inclusion())
        }
        term_counts = np.zeros((len(TermFamily), len(ScopeKind)))
        option_counts = np.zeros((len(TermFamily), SHAPE_COUNT, len(AMPLITUDES)))
        self.column_use_counts: Counter[int] = Counter()
        for term, inclusion in self._inclusions.items():
            term_counts[term.family, term.scope_kind] += inclusion
            option_counts[term.family] += posteriors[term].option_probabilities
            if inclusion > 0.5:
                self.column_use_counts.update(term.columns)
        shapes = option_counts.sum(axis=2) + _PSEUDO_TERM_COUNT * _SHAPE_PROBABILITIES
        amplitudes = option_counts.sum(axis=1) @ _AMPLITUDE_SMOOTHER
        amplitudes += _PSEUDO_TERM_COUNT * _AMPLITUDE_PROBABILITIES
        self.option_probabilities = shapes[:, :, None] * amplitudes[:, None, :]
        self.option_probabilities /= self.option_probabilities.sum(axis=(1, 2), keepdims=True)

        # A kind of scope that has many terms is more likely to get another.
        scope_counts = np.maximum(scope_counts, 1)
        scope_pseudocounts = np.array([1, 0.6, 1.2 / max(scope_counts[ScopeKind.OWN] - 1, 1)])
        terms_per_scope = term_counts.sum(axis=0) / scope_counts + scope_pseudocounts
        self._scope_weights = terms_per_scope / terms_per_scope.max() * scope_pseudocounts.max()

        # A wider table is expected to have more slopes, above all on indicators.
        simple, spline = simple_factor_count, spline_column_count
        expected = _EXPECTED_TERMS_PER_SCOPE.copy()
        expected[TermFamily.SLOPE] *= max(1, (simple - spline + 0.03 * spline) ** 0.5)
        possible = [1, simple, spline * _THRESHOLDS_PER_COLUMN, spline, simple**2 / 2, 1, 1]
        self._present_counts = term_counts + expected[:, None] * self._scope_weights * scope_counts
        self._absent_counts = np.maximum(np.outer(possible, scope_counts) - term_counts, 0) + 0.5
        self._partner_count = max(simple, 1)

    def penalize_family(self, family: TermFamily, log_factor: float) -> None:
        """Lower the log odds of every term of `family` by `log_factor`."""
        self._absent_counts[family] *= np.exp(log_factor)

    def compute_odds(
        self,
        family: int | IntArray,
        scope_kind: IntArray,
        used_column_count: int | IntArray,
        own_inclusion: float | FloatArray = 0.0,
    ) -> FloatArray:
        """The prior odds of a term, `used_column_count` of whose columns other terms use.

        `own_inclusion` is the term's own contribution to the counts, which is subtracted.
        """
        odds = self._present_counts[family, scope_kind] - own_inclusion
        odds = odds / (self._absent_counts[family, scope_kind] + own_inclusion)
        total_used = len(self.column_use_counts) + 1
        pair_odds = _EXPECTED_TERMS_PER_SCOPE[TermFamily.PAIR] * np.where(
            used_column_count > 1,
            2 / total_used**2,
            used_column_count / (total_used * self._partner_count),
        )
        single_odds = _ODDS_ON_USED_COLUMN[family] * used_column_count
        extra_odds = np.where(family == TermFamily.PAIR, pair_odds, single_odds)
        return odds + self._scope_weights[scope_kind] * extra_odds

    def compute_option_odds(self, terms: Sequence[Term]) -> FloatArray:
        """(terms, shapes, amplitudes): the odds of each option against the term's absence."""
        inclusions = [self._inclusions.get(term, 0.0) for term in terms]
        attributes = [
            (
                term.family,
                term.scope_kind,
                sum(self.column_use_counts[column] > (inclusion > 0.5) for column in term.columns),
            )
            for term, inclusion in zip(terms, inclusions, strict=True)
        ]
        family, scope_kind, used_column_count = np.array(attributes, np.int64).reshape(-1, 3).T
        odds = self.compute_odds(family, scope_kind, used_column_count, np.array(inclusions))
        return self.option_probabilities[family] * odds[:, None, None]
