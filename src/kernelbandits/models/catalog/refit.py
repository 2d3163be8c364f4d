"""One refit: select terms by marginal likelihood, and solve for the posterior."""

from itertools import pairwise

import numpy as np

from kernelbandits._internal.linalg import take_submatrix
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.catalog import selection
from kernelbandits.models.catalog.fitted_model import FittedModel, FittedModelState
from kernelbandits.models.catalog.gram import compute_gram_matrices
from kernelbandits.models.catalog.layouts import Products
from kernelbandits.models.catalog.online import DISCOVERY_COST, Posterior
from kernelbandits.models.catalog.own_effects import ArmGroups, fit_intercepts, fit_smoother
from kernelbandits.models.catalog.shift import Shift
from kernelbandits.models.catalog.sites import (
    INITIAL_NOISE_VARIANCE,
    MIN_NOISE_VARIANCE,
    TrainingRows,
)
from kernelbandits.models.catalog.terms import INTERCEPT, KERNEL, LINEAR, SLOPE, Term
from kernelbandits.models.catalog.working_set import Columns, WorkingSet
from kernelbandits.models.linear.gram import compute_inverse_cholesky

_NOISE_PRIOR_ROW_COUNT = 2.0
_KNOWN_NOISE_ROW_COUNT = 1e9  # the probit link fixes the scale
_MIN_RESOLVE_GAIN = 3.0  # in log marginal likelihood; a smaller one waits for the next refit
_OMITTED_AMPLITUDE = 3.0  # more makes the first rounds try more kinds of arm


def refit_model(
    previous: FittedModel | None, rows: TrainingRows, columns: Columns, is_wide: bool
) -> FittedModelState:
    """`rows` has the residuals of `previous`. New dense terms may enter only if `is_wide`."""
    groups = ArmGroups.create(rows, previous)
    working = WorkingSet(previous.terms if previous else {}, rows, groups, columns, is_wide)
    rows, products = working.rows, working.index.list_products(working.layouts)
    gram, explained = compute_gram_matrices(
        *working.features,
        products,
        rows.precisions,
        rows.targets,
        groups.arm_indices,
        groups.intercept_variances,
    )
    sizes = [layout.spectra.shape[1] for layout in working.layouts.values()]
    spans = {
        term: slice(*bounds)
        for term, bounds in zip(working.terms, pairwise(np.cumsum([0, *sizes])), strict=True)
    }
    variances, weights = _select_terms(working, spans, gram - explained)
    terms = {
        term: working.terms[term]._replace(variances=np.trim_zeros(variances[span], "b"))
        for term, span in spans.items()
        if variances[span].any()
    }

    residuals = _compute_residuals(working, products, weights.mean)
    arm_scores = np.bincount(groups.arm_indices, rows.precisions * residuals)
    residuals -= (groups.intercept_variances * arm_scores)[groups.arm_indices]
    noise_ratio = _estimate_noise_ratio(rows, groups, residuals, weights, variances)
    components = (
        working.index.starts[0][LINEAR],
        working.dictionaries[0].get_block(LINEAR).variances,
    )
    smoother = fit_smoother(rows, groups, residuals, working.features[0], *components)

    # The online posterior has one weight for each product in use, in the order of the arm features.
    kept = np.flatnonzero(variances[products.weight_indices])
    kept = kept[np.argsort(products.arm_features[kept], kind="stable")]
    weight_indices, active = products.weight_indices[kept], weights.active
    context_outputs, context_features = np.unique(
        np.append(products.context_features[kept], smoother.input_features), return_inverse=True
    )
    arm_outputs, arm_features = np.unique(products.arm_features[kept], return_inverse=True)
    information = take_submatrix(gram, active, active) / noise_ratio
    factor = compute_inverse_cholesky(information, variances[active])
    factor = factor.take(np.searchsorted(active, weight_indices), axis=1)
    slope_features = np.flatnonzero(arm_outputs == working.index.starts[1].get(SLOPE, -1))
    term_indices = np.repeat(np.cumsum([term in terms for term in spans]) - 1, sizes)
    return FittedModelState(
        link=rows.link,
        context_basis=working.bases[0].select_outputs(context_outputs),
        arm_basis=working.bases[1].select_outputs(arm_outputs),
        posterior=Posterior(
            context_features[: len(kept)],
            arm_features,
            weights.mean[weight_indices],
            factor.T @ factor,
            float(rows.noise_variance * noise_ratio),
            float(rows.max_residual),
            _compute_omitted_covariance(working, arm_outputs, noise_ratio),
        ),
        intercepts=fit_intercepts(rows, groups, arm_scores, noise_ratio, terms),
        smoother=smoother._replace(input_features=context_features[len(kept) :]),
        shift=Shift(int(slope_features[0]), working.slope_scale)
        if len(slope_features)
        else Shift(),
        terms=terms,
        term_indices=term_indices[weight_indices],
    )


def _select_terms(
    working: WorkingSet, spans: dict[Term, slice], gram: FloatArray
) -> tuple[FloatArray, selection.WeightPosterior]:
    """The weights' prior variances, and their posterior. Updates `working.terms`."""
    rows, terms, variances = working.rows, working.terms, np.zeros(len(gram) - 1)
    for term, span in spans.items():
        known = terms[term].variances[: span.stop - span.start]
        variances[span][: len(known)] = known
    if sparse_terms := [term for term in terms if term.is_sparse and term != INTERCEPT]:
        prior_squares = _NOISE_PRIOR_ROW_COUNT * INITIAL_NOISE_VARIANCE / rows.noise_variance
        confidences = selection.select_sparse_terms(
            gram,
            variances,
            [working.layouts[term] for term in sparse_terms],
            working.sparse_prior.compute_term_odds(sparse_terms),
            rows.effective_row_count,
            selection.NoisePrior(_KNOWN_NOISE_ROW_COUNT, _KNOWN_NOISE_ROW_COUNT)
            if rows.link.is_binary
            else selection.NoisePrior(_NOISE_PRIOR_ROW_COUNT, prior_squares),
        )
        for term, confidence in zip(sparse_terms, confidences.tolist(), strict=True):
            terms[term] = terms[term]._replace(confidence=confidence)
    weights, updated = selection.solve_weights(gram, variances), variances.copy()
    gain = selection.update_dense_terms(terms, working.layouts, spans, weights, updated)
    if gain < _MIN_RESOLVE_GAIN:
        return variances, weights
    return updated, selection.solve_weights(gram, updated)


def _compute_residuals(working: WorkingSet, products: Products, weights: FloatArray) -> FloatArray:
    contexts, arms = working.features
    matrix = np.zeros((contexts.shape[1], arms.shape[1]), np.float32)
    np.add.at(matrix, products[:2], weights[products.weight_indices].astype(np.float32))
    return working.rows.targets - np.vecdot(contexts @ matrix, arms)


def _estimate_noise_ratio(
    rows: TrainingRows,
    groups: ArmGroups,
    residuals: FloatArray,
    weights: selection.WeightPosterior,
    prior_variances: FloatArray,
) -> float:
    """The new noise variance over the previous one."""
    if rows.link.is_binary:
        return 1.0
    active = weights.active
    degrees_of_freedom = float(np.sum(1 - weights.variances[active] / prior_variances[active]))
    degrees_of_freedom += float(groups.intercept_variances @ groups.precisions)
    squares = rows.weights @ residuals**2 + _NOISE_PRIOR_ROW_COUNT * INITIAL_NOISE_VARIANCE
    row_count = max(rows.effective_row_count - degrees_of_freedom, 0) + _NOISE_PRIOR_ROW_COUNT
    return max(float(squares / row_count), MIN_NOISE_VARIANCE) / rows.noise_variance


def _compute_omitted_covariance(
    working: WorkingSet, arm_outputs: IntArray, noise_ratio: float
) -> FloatArray:
    """See `Posterior.omitted_covariance`. Its weights are on the arms' kernel features."""
    shares = working.dictionaries[1].get_block(KERNEL).variances
    ranks = arm_outputs - working.index.starts[1].get(KERNEL, len(working.features[1].T))
    used = np.flatnonzero((ranks >= 0) & (ranks < len(shares)))
    features = working.features[1].take(arm_outputs[used], axis=1)
    precisions = working.rows.precisions / (noise_ratio * DISCOVERY_COST)
    information = features.T @ (features * precisions[:, None])
    factor = compute_inverse_cholesky(information, _OMITTED_AMPLITUDE * shares[ranks[used]])
    covariance = np.zeros((len(arm_outputs), len(arm_outputs)))
    covariance[np.ix_(used, used)] = factor.T @ factor
    return covariance
