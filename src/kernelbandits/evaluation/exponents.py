"""The regret exponents of section 5 of the SPARKLE paper, and its estimate of the margin.

Throughout, `smoothness` is the Sobolev order m, and `margin` is the alpha of the margin condition
P(0 < |f_i - f_j| <= delta) <= C delta^alpha.
"""

import numpy as np
from numpy.typing import ArrayLike

from kernelbandits._internal.validation import require_integer, require_positive


def upper_exponent(smoothness: float, margin: float) -> float:
    """Theorem 5.8: SPARKLE's regret is at most about T to this power, times log d.

    >>> round(upper_exponent(2.5, 0.76), 2)
    0.41
    """
    m = _validate_smoothness(smoothness)
    if not 0 <= margin <= 1:
        raise ValueError(f"Theorem 5.8 needs a margin between 0 and 1, not {margin!r}")
    return 1 - (2 * m - 1) * (1 + margin) / (4 * m + 2)


def sparsity_exponent(smoothness: float) -> float:
    """Theorem 5.8: the power of the sparsity s0 in the same bound."""
    m = _validate_smoothness(smoothness)
    return 1 + (6 * m + 1) / (2 * m * (2 * m - 1))


def lower_exponent(smoothness: float, margin: float, dim: int = 1) -> float:
    """No policy's regret is below T to this power on every problem.

    `dim=1` is Theorem 5.9, for additive rewards in any dimension. Otherwise it is Theorem 5.10,
    for rewards that depend jointly on `dim` columns.
    """
    require_positive("smoothness", smoothness)
    require_integer("dim", dim, at_least=1)
    require_positive("margin", margin, at_most=dim / smoothness)
    return 1 - smoothness * (1 + margin) / (2 * smoothness + dim)


def estimate_margin(gaps: ArrayLike, largest: float = 1.0) -> float:
    """The slope of log P(0 < |gap| <= delta) on log delta, over 100 equal steps up to `largest`.

    `gaps` are the differences between two arms' mean rewards at random contexts.
    """
    require_positive("largest", largest)
    magnitudes = np.abs(np.asarray(gaps, dtype=float)).ravel()
    deltas = np.linspace(0.01, 1, 100) * largest
    counts = np.searchsorted(np.sort(magnitudes[magnitudes > 0]), deltas, side="right")
    if np.count_nonzero(counts) < 2:
        raise ValueError(f"too few gaps lie between 0 and largest={largest:g} to fit a slope")
    return float(np.polyfit(np.log(deltas[counts > 0]), np.log(counts[counts > 0]), 1)[0])


def _validate_smoothness(smoothness: float) -> float:
    if not 1.5 < smoothness < np.inf:
        raise ValueError(f"Theorem 5.8 needs a finite smoothness above 1.5, not {smoothness!r}")
    return smoothness
