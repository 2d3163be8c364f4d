"""Equation (7) in one term, with the other terms held fixed.

The term's basis is rotated so that its empirical Gram matrix is diag(d). With r the residual of
the other terms and g = 2 Phi' r / n, equation (7) reduces to

    minimize  theta' diag(d) theta - g' theta + rho |theta| + lam |sqrt(d) theta|.
"""

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray

_MAX_NEWTON_STEPS = 100
_NEWTON_TOLERANCE = 1e-12


@jit_entry_point
def minimize_term(g: FloatArray, d: FloatArray, rho: float, lam: float, theta: FloatArray) -> float:
    """Write the exact minimizer into `theta`, and return its empirical norm.

    Without lam, theta_i = g_i t / (2 d_i t + rho), where t = |theta| is the root of
    h(t) = sum (g_i / (2 d_i t + rho))^2 = 1. Since h^-1/2 is concave, Newton's method converges
    monotonically from below. lam then soft-thresholds the empirical norm. Requires g_i = 0
    wherever d_i = 0.
    """
    squared_gradient_norm, max_curvature = 0.0, 0.0
    for i in range(len(g)):
        squared_gradient_norm += g[i] * g[i]
        max_curvature = max(max_curvature, d[i])
        theta[i] = 0.0
    if np.sqrt(squared_gradient_norm) <= rho:
        return 0.0

    t = (np.sqrt(squared_gradient_norm) - rho) / (2 * max_curvature)
    for _ in range(_MAX_NEWTON_STEPS):
        h, slope = 0.0, 0.0
        for i in range(len(g)):
            if d[i] > 0.0:
                inverse = 1.0 / (2 * d[i] * t + rho)
                theta[i] = g[i] * inverse
                h += theta[i] * theta[i]
                slope += theta[i] * theta[i] * 2 * d[i] * inverse
        if h - 1.0 < _NEWTON_TOLERANCE:
            break
        t += h * (np.sqrt(h) - 1.0) / slope

    norm = 0.0
    for i in range(len(g)):
        norm += d[i] * theta[i] * theta[i]
    norm = t * np.sqrt(norm)
    thresholded_norm = max(norm - lam / 2, 0.0)
    for i in range(len(g)):
        theta[i] *= t * thresholded_norm / norm if thresholded_norm > 0.0 else 0.0
    return thresholded_norm


@jit_entry_point
def compute_entry_norms(g: FloatArray, d: FloatArray, rho: FloatArray, lam: float) -> FloatArray:
    """The empirical norm of each inactive term after one update: zero where zero is optimal."""
    norms, theta = np.empty(len(d)), np.empty(d.shape[1])
    for term in range(len(d)):
        norms[term] = minimize_term(g[term], d[term], rho[term], lam, theta)
    return norms
