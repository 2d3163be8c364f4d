"""The terms that one refit scores exactly: those of the last fit, and newly proposed ones."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.screening.joint_kernel import (
    build_joint_kernel,
    compute_kernel_statistics,
)
from kernelbandits.models.additive.screening.proposals import TermProposer
from kernelbandits.models.additive.screening.score_statistics import ScreeningData
from kernelbandits.models.additive.screening.thresholds import optimize_threshold
from kernelbandits.models.additive.terms.definitions import (
    MAX_RANK,
    PAIR_RANK,
    Factor,
    FactorKind,
    ScopeKind,
    Term,
    TermFamily,
    TermPosterior,
    get_scope_signs,
)
from kernelbandits.models.additive.terms.features import JointKernel
from kernelbandits.models.additive.terms.fitted_model import FittedModel
from kernelbandits.models.additive.terms.prior import TermPrior

_MIN_RELATIVE_EFFECT = 0.25  # an arm with less of the largest arm's effect counts as unaffected
_MIN_UNAFFECTED_FRACTION = 0.2  # of a shared curve's arms, at which the curve is split
_MIN_ROWS_PER_ARM_FOR_PAIRS = 12  # with fewer, only a full search screens pairs
_INITIAL_CURVE_RANK = 7  # a higher rank fits rough curves sooner, and slows each refit
_DENSE_WEIGHT_COUNT = 320  # per arm up to three arms, and fewer beyond; the cost is quadratic
# Pair screening costs products times rows.
_PARTIAL_SEARCH_SIZE = 2**11
_FULL_SEARCH_COST = 2**27


class WorkingSet(NamedTuple):
    ranks: dict[Term, int]  # in sweep order
    initial_posteriors: dict[Term, TermPosterior]
    prior: TermPrior
    kernel: JointKernel
    dense_factors: list[Factor]  # those that a dense term spans


def build_working_set(
    model: FittedModel,
    values: FloatArray,
    data: ScreeningData,
    arm_counts: FloatArray,
    is_full_search: bool,
    is_sparse_only: bool,
) -> WorkingSet:
    """A full search screens far more pairs, and proposes the joint kernel again."""
    posteriors = {
        optimize_threshold(term, posterior, values, data)
        if term.family == TermFamily.STEP and posterior.get_thresholded_inclusion() > 0.5
        else term: posterior
        for term, posterior in _split_shared_curves(model).items()
        if not (is_sparse_only and term.family >= TermFamily.JOINT)
    }
    proposer, row_count = TermProposer(data, arm_counts, posteriors), len(values)
    curve_ranks = dict(proposer.propose_curves())
    dense_count = int(_DENSE_WEIGHT_COUNT * min(1, (3 / len(arm_counts)) ** 0.5))
    dense_indices = proposer.find_high_variance_factors(dense_count)
    terms = [*posteriors, *proposer.propose_slopes(), *curve_ranks, *proposer.propose_steps()]
    if is_full_search:
        product_count = min(max(_FULL_SEARCH_COST // row_count, 2**13), 2**16)
        terms += proposer.propose_pairs(product_count, row_count)
    elif row_count > _MIN_ROWS_PER_ARM_FOR_PAIRS * len(arm_counts):
        terms += proposer.propose_pairs(_PARTIAL_SEARCH_SIZE, _PARTIAL_SEARCH_SIZE)
    if 3 < len(dense_indices) < row_count and not is_sparse_only:
        terms += proposer.propose_dense_terms(dense_indices)
    kernel = JointKernel()
    has_joint_term = any(term.family == TermFamily.JOINT for term in posteriors)
    if has_joint_term or (is_full_search and not is_sparse_only):
        kernel = build_joint_kernel(model, values, data)
        if kernel.inputs:
            terms += proposer.propose_joint_terms(compute_kernel_statistics(kernel, values, data))

    def choose_rank(term: Term) -> int:
        match term.family:
            case TermFamily.CURVE:
                grown = len(posteriors[term].variances) + 2 if term in posteriors else 0
                return min(max(grown, curve_ranks.get(term, 0), _INITIAL_CURVE_RANK), MAX_RANK)
            case TermFamily.PAIR:
                return PAIR_RANK ** [term.first.kind, term.second.kind].count(FactorKind.SPLINE)
            case TermFamily.JOINT:
                return len(kernel.projection)
            case TermFamily.DENSE:
                return len(dense_indices)
        return 1

    # Multivariate terms come last, so that they are scored on the residuals of the others.
    terms.sort(key=lambda term: term.family >= TermFamily.JOINT)
    ranks = {term: rank for term in terms if (rank := choose_rank(term))}
    has_dense_term = any(term.family == TermFamily.DENSE for term in terms)
    dense_factors = [*map(proposer.statistics.get_factor, dense_indices)] if has_dense_term else []
    return WorkingSet(ranks, posteriors, proposer.prior, kernel, dense_factors)


def _split_shared_curves(model: FittedModel) -> dict[Term, TermPosterior]:
    """Replace a shared curve that several arms cancel by own curves of the other arms.

    Coordinate ascent cannot do this, as each of those terms is needed while the other is present.
    """
    posteriors = dict(model.term_posteriors)
    weights, slices = model.compute_weights(), model.get_feature_slices()
    for term, posterior in model.term_posteriors.items():
        if (
            term.family == TermFamily.CURVE
            and term.scope_kind != ScopeKind.OWN
            and term in posteriors
            and posterior.get_thresholded_inclusion() > 0.9
        ):
            norms = np.linalg.norm(weights[:, slices[term.basis]], axis=1)
            in_scope = get_scope_signs(term.scope, len(norms)) != 0
            is_affected = norms > _MIN_RELATIVE_EFFECT * norms[in_scope].max()
            if (~is_affected[in_scope]).mean() >= _MIN_UNAFFECTED_FRACTION:
                posteriors = {t: each for t, each in posteriors.items() if t.basis != term.basis}
                for arm in np.flatnonzero(is_affected).tolist():
                    posteriors[term._replace(scope=(arm,))] = posterior
    return posteriors
