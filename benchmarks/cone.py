"""Equation (7) as the paper solves it: a second-order cone program. The solver's oracle."""

import cvxpy as cp
import numpy as np


def solve_cone_program(X, y, kernel, rho, lam, intercept=False, groups=(), pairs=()):
    """Return a function that predicts from new rows, and the optimal objective.

    By the representer theorem each term is K beta, for the term's own kernel matrix K. With
    K = L L' and a = L' beta, its RKHS norm is |a|. This equivalent form is faster and better
    conditioned for an interior-point method.
    """

    def evaluate_kernel(column, new, is_centered):
        """k(new, X) in one column, optionally with the feature map centered on X."""
        gram = kernel(new[:, column], X[:, column])
        if is_centered:
            gram = gram - kernel(X[:, column]).mean(axis=0)
            gram = gram - gram.mean(axis=1, keepdims=True)
        return gram

    def list_term_kernels(new):
        sums = [sum(evaluate_kernel(j, new, False) for j in group) for group in all_groups]
        return sums + [
            evaluate_kernel(j, new, True) * evaluate_kernel(k, new, True) for j, k in pairs
        ]

    grouped = {column for group in groups for column in group}
    all_groups = [*groups, *([column] for column in range(X.shape[1]) if column not in grouped)]
    weights = [np.sqrt(len(group)) for group in all_groups] + [1.0] * len(pairs)
    roots, inverse_roots = [], []
    for gram in list_term_kernels(X):
        values, vectors = np.linalg.eigh(gram)
        is_retained = values > 1e-12 * values[-1]
        roots.append(vectors[:, is_retained] * np.sqrt(values[is_retained]))
        inverse_roots.append(vectors[:, is_retained] / np.sqrt(values[is_retained]))
    means = [root.mean(axis=0) * intercept for root in roots]
    constant = y.mean() * intercept

    variables = [cp.Variable(root.shape[1]) for root in roots]
    terms = [(root - mean) @ a for root, mean, a in zip(roots, means, variables, strict=True)]
    objective = cp.sum_squares(y - constant - sum(terms)) / len(y) + sum(
        weight * (rho * cp.norm(a) + lam * cp.norm(term) / np.sqrt(len(y)))
        for weight, a, term in zip(weights, variables, terms, strict=True)
    )
    optimum = cp.Problem(cp.Minimize(objective)).solve(solver=cp.CLARABEL)

    def predict(new):
        parts = zip(list_term_kernels(new), inverse_roots, means, variables, strict=True)
        return constant + sum((gram @ inverse - mean) @ a.value for gram, inverse, mean, a in parts)

    return predict, optimum
