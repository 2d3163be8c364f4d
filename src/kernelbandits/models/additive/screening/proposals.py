"""From the score statistics of all columns to the few terms that are worth scoring exactly."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.screening.interactions import compute_pair_statistics
from kernelbandits.models.additive.screening.score_statistics import (
    SCREENED_MODE_COUNT,
    ScreeningData,
    compute_score_statistics,
)
from kernelbandits.models.additive.terms.definitions import (
    AMPLITUDES,
    Factor,
    FactorKind,
    Scope,
    ScopeKind,
    Term,
    TermFamily,
    TermPosterior,
    get_scope_signs,
)
from kernelbandits.models.additive.terms.prior import TermPrior

# Lower thresholds and larger counts miss fewer terms, and enlarge the working set.
_MIN_PROPOSAL_LOG_ODDS = {
    TermFamily.SLOPE: -3.0,
    TermFamily.CURVE: -4.0,
    TermFamily.STEP: -2.0,
    TermFamily.PAIR: -1.5,
    TermFamily.JOINT: -2.5,
    TermFamily.DENSE: -2.5,
}
_PROPOSALS_PER_SCOPE = {
    TermFamily.SLOPE: 40,
    TermFamily.CURVE: 3,
    TermFamily.STEP: 2,
    TermFamily.PAIR: 2,
}
_UNCONDITIONAL_SLOPE_COUNT = 4  # proposed at any odds, since other terms may mask their effect
_MIN_SLOPE_AMPLITUDE = 0.004  # a smaller one lets more noise pass the screen
_OPPOSED_ARM_COUNT = 3  # the most pulled arms, each pair of which is an opposed scope
_CURVE_RANKS = (2, 3, 5, 8, SCREENED_MODE_COUNT)
_MAX_PAIRED_FACTOR_COUNT = 256  # the cost of pair screening is quadratic in this


def compute_max_log_bayes_factor(chi_squared: np.ndarray, weight_count: int = 1) -> np.ndarray:
    """The log Bayes factor of orthogonal weights, maximised over their prior variance."""
    ratio = np.maximum(chi_squared / weight_count, 1)
    return 0.5 * weight_count * (ratio - 1 - np.log(ratio))


class TermProposer:
    """Proposes terms in the common scope, the opposed scopes and each arm's own scope."""

    def __init__(
        self, data: ScreeningData, arm_counts: FloatArray, posteriors: Mapping[Term, TermPosterior]
    ) -> None:
        self._data, self.statistics = data, compute_score_statistics(data)
        arm_count = len(arm_counts)
        self._dense_log_bayes_factors = {
            term.scope: posterior.log_bayes_factor
            for term, posterior in posteriors.items()
            if term.family == TermFamily.DENSE
        }
        most_pulled = sorted(np.argsort(-arm_counts, kind="stable")[:_OPPOSED_ARM_COUNT].tolist())
        shared: list[Scope] = [(), *combinations(most_pulled, 2)] if arm_count > 1 else []
        self._scopes = [*shared, *((arm,) for arm in range(arm_count))]
        self._shared_scope_count = len(shared)
        self._signs = np.array([get_scope_signs(s, arm_count) for s in self._scopes], np.float32)
        self._scope_kinds = np.array([Term(scope).scope_kind for scope in self._scopes])
        self.prior = TermPrior(
            posteriors,
            len(self.statistics.factor_kinds) + data.omitted_column_count,
            len(self.statistics.spline_columns) + data.omitted_column_count,
            np.bincount(self._scope_kinds, minlength=len(ScopeKind)),
        )
        self._is_column_used = np.zeros(data.codes.shape[1], np.int64)
        self._is_column_used[[*self.prior.column_use_counts]] = 1
        self._score, self._information = self._sum_by_scope(self.statistics.simple_statistics)
        self._chi_squared = self._score**2 / (self._information + 1)

    def _sum_by_scope(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores and information for each scope, from those for each arm."""
        score, information = statistics.reshape(2, statistics.shape[1], -1)
        shape = (len(self._scopes), *statistics.shape[2:])
        return (self._signs @ score).reshape(shape), (self._signs**2 @ information).reshape(shape)

    def _get_prior_log_odds(self, family: TermFamily, columns: IntArray) -> FloatArray:
        odds = self.prior.compute_odds(family, self._scope_kinds[:, None], np.arange(2))
        return np.log(odds)[:, self._is_column_used[columns]]

    def _find_best(
        self, log_odds: np.ndarray, count: int, min_log_odds: float
    ) -> Iterator[tuple[int, int]]:
        """The scope index and entry index of up to `count` entries per scope, the likeliest first.

        An entry is skipped in the shared scopes if the arms' own terms explain it better.
        """
        count = min(count, log_odds.shape[1])
        if not count or log_odds.max() <= min_log_odds:
            return
        shared, own = log_odds[: self._shared_scope_count], log_odds[self._shared_scope_count :]
        separate = np.maximum(own, 0).sum(axis=0) + np.minimum(own.max(axis=0), 0)
        shared[shared < separate] = -np.inf
        entries = np.argpartition(log_odds, -count)[:, -count:]
        values = log_odds[np.arange(len(log_odds))[:, None], entries].ravel()
        order = np.argsort(-values, kind="stable")[: np.count_nonzero(values > min_log_odds)]
        for index in order.tolist():
            yield index // count, entries.item(index)

    def _find_probable(self, family: TermFamily, log_odds: np.ndarray) -> Iterator[tuple[int, int]]:
        limits = _PROPOSALS_PER_SCOPE[family], _MIN_PROPOSAL_LOG_ODDS[family]
        return self._find_best(log_odds, *limits)

    def propose_slopes(self) -> Iterator[Term]:
        growth = np.maximum(self._chi_squared, 1 + _MIN_SLOPE_AMPLITUDE * self._information)
        log_odds = 0.5 * (self._chi_squared * (1 - 1 / growth) - np.log(growth))
        log_odds += self._get_prior_log_odds(TermFamily.SLOPE, self.statistics.factor_columns)
        for scope, index in [
            *self._find_probable(TermFamily.SLOPE, log_odds),
            *self._find_best(log_odds, _UNCONDITIONAL_SLOPE_COUNT, -np.inf),
        ]:
            yield Term(self._scopes[scope], self.statistics.get_factor(index))

    def propose_curves(self) -> Iterator[tuple[Term, int]]:
        """Each with the number of modes that maximises its Bayes factor."""
        columns = self.statistics.spline_columns
        score, information = self._sum_by_scope(self.statistics.curve_statistics)
        cumulative = (score**2 / (information + 1)).cumsum(axis=-1)
        gains = np.array(
            [compute_max_log_bayes_factor(cumulative[..., rank - 1], rank) for rank in _CURVE_RANKS]
        )
        log_odds = gains.max(axis=0) + self._get_prior_log_odds(TermFamily.CURVE, columns)
        for scope, index in self._find_probable(TermFamily.CURVE, log_odds):
            factor = Factor(FactorKind.SPLINE, columns.item(index))
            yield Term(self._scopes[scope], factor), _CURVE_RANKS[gains[:, scope, index].argmax()]

    def propose_steps(self) -> Iterator[Term]:
        columns = self.statistics.spline_columns
        score, information = self._sum_by_scope(self.statistics.step_statistics)
        gains = compute_max_log_bayes_factor(score**2 / (information + 1))
        log_odds = gains + self._get_prior_log_odds(TermFamily.STEP, columns)
        for scope, index in self._find_probable(TermFamily.STEP, log_odds):
            column, code = columns.item(index), self.statistics.step_codes[index]
            threshold = self._data.quantizer.get_values(column, np.array([code, code + 1])).mean()
            yield Term(self._scopes[scope], Factor(FactorKind.STEP, column, float(threshold)))

    def propose_pairs(self, product_count: int, row_count: int) -> Iterator[Term]:
        """Screen about `product_count` products of the best factors, on `row_count` rows."""
        statistics = self.statistics
        is_used = self._is_column_used[statistics.factor_columns]
        priority = self._chi_squared.max(axis=0) + 1e3 * is_used
        factor_count = min(_MAX_PAIRED_FACTOR_COUNT, product_count // 8)
        factors = np.argsort(-priority, kind="stable")[:factor_count]
        if len(factors) < 2:
            return
        left_count = min(len(factors), product_count // len(factors))
        data = self._data.subsample_rows(row_count)
        score, information = self._sum_by_scope(
            compute_pair_statistics(data, statistics, factors, left_count)
        )
        columns, is_used = statistics.factor_columns[factors], is_used[factors]
        odds = self.prior.compute_odds(TermFamily.PAIR, self._scope_kinds[:, None], np.arange(3))
        log_odds = compute_max_log_bayes_factor(score**2 / (information + 1))
        log_odds += np.log(odds, dtype=np.float32)[:, is_used[:left_count, None] + is_used]
        is_redundant = np.tri(left_count, len(factors), dtype=bool)
        is_redundant |= columns[:left_count, None] == columns
        log_odds = np.where(is_redundant, -np.inf, log_odds).reshape(len(log_odds), -1)
        for scope, index in self._find_probable(TermFamily.PAIR, log_odds):
            sides = [statistics.get_factor(factors[side]) for side in divmod(index, len(factors))]
            sides = [
                side._replace(kind=FactorKind.SPLINE)
                if side.kind == FactorKind.LINEAR and side.column in statistics.spline_columns
                else side
                for side in sides
            ]
            yield Term(self._scopes[scope], *sorted(sides))

    def find_high_variance_factors(self, count: int) -> IntArray:
        """Simple factors chosen without the rewards, so that their Bayes factor is unbiased."""
        is_eligible = self.statistics.factor_columns < self._data.unsupervised_column_count
        variances = self.statistics.simple_statistics[1].sum(axis=0) * is_eligible
        return np.argsort(-variances, kind="stable")[: min(count, np.count_nonzero(variances))]

    def propose_dense_terms(self, factors: IntArray) -> list[Term]:
        """Many small slopes at once. A term with more weights must have higher odds."""
        gains = _compute_diffuse_gains(self._score[:, factors], self._information[:, factors])
        # The half corrects for correlated factors, which these gains count more than once.
        log_priors = np.log(self.prior.option_probabilities[TermFamily.DENSE, 0, :, None])
        gains = np.logaddexp.reduce(0.5 * gains + log_priors)
        # Dense effects tend to occur in all arms or none, so evidence against them is pooled.
        best_known = map(self._dense_log_bayes_factors.get, self._scopes, gains, strict=True)
        own = np.fromiter(best_known, float)[self._scope_kinds == ScopeKind.OWN]
        penalty = np.clip(-own.sum() - max(3, 0.7 * len(own)), 0, 2.5)
        self.prior.penalize_family(TermFamily.DENSE, penalty)
        min_log_odds = _MIN_PROPOSAL_LOG_ODDS[TermFamily.DENSE] + len(factors) / 70
        min_log_odds += 1.5 * (self._scope_kinds != ScopeKind.OWN)
        return self._propose_in_scopes(Factor(FactorKind.DENSE_LINEAR), gains, min_log_odds)

    def propose_joint_terms(self, statistics: np.ndarray) -> list[Term]:
        gains = _compute_diffuse_gains(*self._sum_by_scope(statistics)).max(axis=0)
        min_log_odds = _MIN_PROPOSAL_LOG_ODDS[TermFamily.JOINT]
        return self._propose_in_scopes(Factor(FactorKind.KERNEL), gains, min_log_odds)

    def _propose_in_scopes(
        self, factor: Factor, gains: np.ndarray, min_log_odds: np.ndarray | float
    ) -> list[Term]:
        odds = self.prior.compute_odds(Term((), factor).family, self._scope_kinds, 0)
        scopes = np.flatnonzero(gains + np.log(odds) > min_log_odds)
        return [Term(self._scopes[scope], factor) for scope in scopes]


def _compute_diffuse_gains(score: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(amplitudes, scopes): the log Bayes factor of many orthogonal weights of equal variance."""
    amplitudes = AMPLITUDES.astype(np.float32)[:, None, None]
    growth = 1 + amplitudes * information
    return 0.5 * (amplitudes * score**2 / growth - np.log(growth)).sum(axis=-1)
