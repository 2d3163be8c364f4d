"""Selects terms from a working set by coordinate ascent on the exact marginal likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernelbandits._internal.linalg import take_submatrix
from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.selection.marginal_likelihood import update_term_variances
from kernelbandits.models.additive.terms.definitions import (
    FactorKind,
    Term,
    TermFamily,
    TermPosterior,
    get_scope_signs,
    get_spectra,
)
from kernelbandits.models.additive.terms.prior import TermPrior
from kernelbandits.models.linear.gram import marginalize_active_weights, marginalize_weights

_NOISE_PSEUDO_ROW_COUNT = 4.0  # more rows pool the arms' noise variances more strongly
_KNOWN_NOISE_PSEUDO_ROW_COUNT = 1e9
_MIN_NOISE_VARIANCE = 1e-4  # keeps the Gram matrices well conditioned on noiseless rewards
_MAX_SWEEP_COUNT = 3  # more sweeps converge further, and slow each refit
# By TermFamily: the probability below which a term is not worth the cost of its weights.
_MIN_INCLUSION_PROBABILITIES = np.array([0.0, 0.03, 0.1, 0.08, 0.15, 0.5, 0.1])


class TermBlock:
    """Terms that are swept together: one arm's own, or the shared ones. An intercept is last."""

    def __init__(
        self,
        ranks: Mapping[Term, int],
        initial_posteriors: Mapping[Term, TermPosterior],
        prior: TermPrior,
        intercept_variance: float,
    ) -> None:
        self.terms = list(ranks)
        self.sizes = np.array([*ranks.values(), 1])
        self.starts = self.sizes.cumsum() - self.sizes
        self.variances = np.zeros(self.starts[-1] + 1)
        self.variances[-1] = intercept_variance
        for term, start in zip(self.terms, self.starts.tolist(), strict=False):
            if term in initial_posteriors:
                initial = initial_posteriors[term].variances[: ranks[term]]
                self.variances[start : start + len(initial)] = initial
        spectra = [get_spectra(t.first.kind, t.second.kind, rank) for t, rank in ranks.items()]
        intercept_spectra = get_spectra(FactorKind.CONSTANT, FactorKind.CONSTANT, 1)
        self._spectra = np.concatenate([*spectra, intercept_spectra], axis=1)
        self._odds = prior.compute_option_odds(self.terms)
        self._option_probabilities = np.zeros_like(self._odds)
        self._term_statistics = np.zeros((len(ranks), 2))
        self._min_probabilities = _MIN_INCLUSION_PROBABILITIES[[term.family for term in ranks]]
        self.is_new_multivariate = np.array(
            [term.family >= TermFamily.JOINT and term not in initial_posteriors for term in ranks],
            bool,
        )

    def get_weight_signs(self, arm_count: int) -> FloatArray:
        """(arms, weights): the sign with which each weight enters each arm."""
        scopes = [*(term.scope for term in self.terms), ()]
        signs = {scope: get_scope_signs(scope, arm_count) for scope in set(scopes)}
        return np.array([signs[scope] for scope in scopes]).T.repeat(self.sizes, axis=1)

    def sweep_terms(
        self,
        gram: FloatArray,
        row_count: float,
        prior_squares: float,
        defer_multivariate: bool = False,
    ) -> tuple[int, float]:
        """Returns the number of terms added or removed, and the best rescaling of the noise."""
        gram = marginalize_active_weights(gram, self.variances)
        changed_count = update_term_variances(
            gram,
            self.starts,
            self._spectra,
            self._odds,
            np.maximum(self._min_probabilities, defer_multivariate * self.is_new_multivariate),
            row_count,
            prior_squares,
            self.variances,
            self._option_probabilities,
            self._term_statistics,
        )
        return changed_count, (max(gram[-1, -1], 0.0) + prior_squares) / row_count

    def get_term_posteriors(self) -> dict[Term, TermPosterior]:
        """The selected terms, each without its trailing weights of zero variance."""
        indices = np.where(self.variances > 0, np.arange(len(self.variances)), -1)
        stops = np.maximum.accumulate(indices)[self.starts[1:] - 1] + 1
        spans = enumerate(zip(self.starts[:-1].tolist(), stops.tolist(), strict=True))
        return {
            self.terms[index]: TermPosterior(
                self.variances[start:stop].copy(),
                self._option_probabilities[index],
                *self._term_statistics[index].tolist(),
            )
            for index, (start, stop) in spans
            if stop > start
        }


@dataclass(frozen=True)
class CoordinateAscent:
    """Updates the blocks' variances and `noise_variances` in place.

    Each arm's Gram matrix is over [own, shared, response]. A block is swept with all other weights
    integrated out, never held fixed, so that a term gets no credit for what another can explain.
    """

    own_blocks: Sequence[TermBlock]
    shared_block: TermBlock
    gram_matrices: Sequence[FloatArray]
    arm_counts: FloatArray
    noise_variances: FloatArray
    is_noise_known: bool

    def select_terms(self) -> int:
        """Returns the number of terms that were added or removed."""
        total_changed_count = 0
        for sweep in range(_MAX_SWEEP_COUNT):
            # A shared multivariate term would absorb effects that the arms' own terms fit better.
            defer = not sweep and bool(self.shared_block.is_new_multivariate.any())
            changed_count = self._sweep_blocks(defer)
            total_changed_count += changed_count
            if not changed_count and not defer:
                break
        return total_changed_count

    def _marginalize_own(self, arm: int, gram: FloatArray) -> FloatArray:
        variances, noise = self.own_blocks[arm].variances, self.noise_variances[arm]
        active, rest = np.flatnonzero(variances), np.arange(len(variances), len(gram))
        return marginalize_weights(gram, active, variances[active] / noise, rest) / noise

    def _sweep_blocks(self, defer_multivariate: bool) -> int:
        shared, counts, noise = self.shared_block, self.arm_counts, self.noise_variances
        pseudo_rows = (
            _KNOWN_NOISE_PSEUDO_ROW_COUNT if self.is_noise_known else _NOISE_PSEUDO_ROW_COUNT
        )
        parts = [self._marginalize_own(arm, gram) for arm, gram in enumerate(self.gram_matrices)]
        total = sum(parts[1:], parts[0])
        changed_count, _ = shared.sweep_terms(
            total, counts.sum() + pseudo_rows, pseudo_rows, defer_multivariate
        )

        active = np.flatnonzero(shared.variances)
        retained = np.append(active, len(shared.variances))
        total = take_submatrix(total, retained, retained)
        # Without rows, half of the rewards' variance is taken for noise.
        pooled_noise = counts @ noise + _NOISE_PSEUDO_ROW_COUNT / 2
        pooled_noise /= counts.sum() + _NOISE_PSEUDO_ROW_COUNT
        for arm, block in enumerate(self.own_blocks):
            others = total - take_submatrix(parts[arm], retained, retained)
            own_count = len(block.variances)
            indices = np.concatenate([np.arange(own_count), own_count + retained])
            arm_gram = take_submatrix(self.gram_matrices[arm], indices, indices)
            gram = _marginalize_shared(arm_gram / noise[arm], others, shared.variances[active])
            prior_squares = pseudo_rows * (
                1.0 if self.is_noise_known else pooled_noise / noise[arm]
            )
            block_changes, rescaling = block.sweep_terms(
                gram, counts[arm] + pseudo_rows, prior_squares
            )
            if not self.is_noise_known:
                noise[arm] = max(noise[arm] * rescaling, _MIN_NOISE_VARIANCE)
            has_noise_changed = not 0.7 < rescaling < 1.4 and noise[arm] > _MIN_NOISE_VARIANCE
            changed_count += block_changes + has_noise_changed
            if arm < len(self.own_blocks) - 1:
                total = others + self._marginalize_own(arm, arm_gram)
        return changed_count


def _marginalize_shared(gram: FloatArray, others: FloatArray, variances: FloatArray) -> FloatArray:
    """Integrate the shared weights out of an arm's `gram`, given the other arms' Gram matrix."""
    own_count, shared = len(gram) - len(others), np.arange(len(variances))
    gram[own_count:, own_count:] += others
    retained = np.append(np.arange(own_count), -1)
    result = marginalize_weights(gram, own_count + shared, variances, retained)
    result[-1, -1] -= marginalize_weights(others, shared, variances, np.array([-1]))[0, 0]
    return result
