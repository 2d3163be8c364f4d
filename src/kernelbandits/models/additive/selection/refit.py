"""One iteration of term selection: screen the residuals, build a working set, and sweep it."""

from collections.abc import Sequence

import numpy as np

from kernelbandits._internal.linalg import take_submatrix
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.additive.screening.score_statistics import ScreeningData
from kernelbandits.models.additive.selection.coordinate_ascent import CoordinateAscent, TermBlock
from kernelbandits.models.additive.selection.working_set import WorkingSet, build_working_set
from kernelbandits.models.additive.terms.definitions import (
    COMMON_INTERCEPT_VARIANCE,
    CONSTANT_FACTOR,
    Basis,
    ScopeKind,
    Term,
    TermFamily,
)
from kernelbandits.models.additive.terms.features import build_feature_map
from kernelbandits.models.additive.terms.fitted_model import FittedModel
from kernelbandits.models.additive.terms.omitted_variance import estimate_omitted_variance
from kernelbandits.models.linear.gram import WeightedRows
from kernelbandits.models.linear.posterior import Posterior, solve_posterior


def refit_terms(
    model: FittedModel,
    rows: WeightedRows,
    data: ScreeningData,
    arm_counts: FloatArray,
    is_full_search: bool,
    is_sparse_only: bool,
    intercept_variance: float,
) -> tuple[FittedModel, int]:
    """A model that fits `rows` better, and the number of terms that were added or removed."""
    working_set = build_working_set(
        model, rows.values, data, arm_counts, is_full_search, is_sparse_only
    )
    blocks = _create_blocks(working_set, len(arm_counts), intercept_variance)
    *own_blocks, shared_block = blocks
    signs = shared_block.get_weight_signs(len(own_blocks))
    ranks, (*own_features, shared_features) = _assign_features(
        working_set, working_set.ranks, blocks
    )
    feature_map = build_feature_map(ranks, working_set.kernel, data.quantizer, rows.values)
    grams = [
        rows.compute_gram_matrix(feature_map, arm, features, shared_features, signs[arm])
        for arm, features in enumerate(own_features)
    ]
    noise, is_binary = model.noise_variances.copy(), model.likelihood.is_binary
    ascent = CoordinateAscent(own_blocks, shared_block, grams, arm_counts, noise, is_binary)
    changed_term_count = ascent.select_terms()

    posteriors = shared_block.get_term_posteriors()
    for block in own_blocks:
        posteriors |= block.get_term_posteriors()
    term_ranks = {
        term: working_set.ranks[term] if term.family == TermFamily.PAIR else len(each.variances)
        for term, each in posteriors.items()
    }
    ranks, features = _assign_features(working_set, term_ranks, blocks)
    scaled_grams = [gram / variance for gram, variance in zip(grams, noise, strict=True)]
    pooled_noise = None if is_binary else float(np.average(noise, weights=arm_counts))
    column_count = data.codes.shape[1] + data.omitted_column_count
    refitted = FittedModel(
        model.likelihood,
        noise,
        estimate_omitted_variance(posteriors, pooled_noise, arm_counts, column_count),
        posteriors,
        working_set.kernel,
        list(ranks),
        build_feature_map(ranks, working_set.kernel, data.quantizer, rows.values),
        *_solve_active_weights(blocks, features, signs, scaled_grams),
    )
    return refitted, changed_term_count


def _create_blocks(
    working_set: WorkingSet, arm_count: int, own_intercept_variance: float
) -> list[TermBlock]:
    """Each arm's own terms, then the shared ones."""
    groups: list[dict[Term, int]] = [{} for _ in range(arm_count + 1)]
    for term, rank in working_set.ranks.items():
        groups[term.scope[0] if term.scope_kind == ScopeKind.OWN else arm_count][term] = rank
    intercept_variances = [own_intercept_variance] * arm_count + [COMMON_INTERCEPT_VARIANCE]
    return [
        TermBlock(ranks, working_set.initial_posteriors, working_set.prior, variance)
        for ranks, variance in zip(groups, intercept_variances, strict=True)
    ]


def _solve_active_weights(
    blocks: Sequence[TermBlock],
    features: Sequence[IntArray],
    signs: FloatArray,
    gram_matrices: Sequence[FloatArray],
) -> tuple[FloatArray, list[FloatArray], Posterior]:
    """The shared and own prior variances of the selected weights, and their posterior."""
    active = [np.flatnonzero(block.variances) for block in blocks]
    *own_priors, shared_priors = (b.variances[a] for b, a in zip(blocks, active, strict=True))
    *own_features, shared_features = (f[a] for f, a in zip(features, active, strict=True))
    active_grams = []
    for arm, gram in enumerate(gram_matrices):
        indices = np.concatenate([active[arm], len(features[arm]) + active[-1], [-1]])
        active_grams.append(take_submatrix(gram, indices, indices))
    signs = signs.take(active[-1], axis=1)
    posterior = solve_posterior(
        active_grams, shared_features, signs, shared_priors, own_features, own_priors
    )
    return shared_priors, own_priors, posterior


def _assign_features(
    working_set: WorkingSet, term_ranks: dict[Term, int], blocks: Sequence[TermBlock]
) -> tuple[dict[Basis, int], list[IntArray]]:
    """The rank of each basis that the terms need, and the feature of each weight of each block.

    Terms of different scopes share a basis. A dense term uses the bases of single slopes, which
    directly follow the intercept's.
    """
    dense_rank = max((r for t, r in term_ranks.items() if t.family == TermFamily.DENSE), default=0)
    single_factors = [CONSTANT_FACTOR, *working_set.dense_factors[:dense_rank]]
    ranks = {(factor, CONSTANT_FACTOR): 1 for factor in single_factors}
    for term, rank in term_ranks.items():
        if term.family != TermFamily.DENSE:
            ranks[term.basis] = max(ranks.get(term.basis, 0), rank)
    starts = dict(zip(ranks, np.cumsum([0, *ranks.values()]).tolist(), strict=False))
    features = []
    for block in blocks:
        first_features = np.array([*(starts.get(term.basis, 1) for term in block.terms), 0])
        offsets = (first_features - block.starts).repeat(block.sizes)
        features.append(offsets + np.arange(len(block.variances)))
    return ranks, features
