"""Bounds the size of a posterior by merging rows into cells.

Each result starts as its own cell. The pairs whose difference matters least are merged first, so
cells stay fine near the maximum and become coarse elsewhere.
"""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.gaussian_process.posterior import Posterior

_MERGE_BATCH_SIZE = 32  # more merges at once amortize the refactorization, at a coarser resolution
_MIN_RELEVANT_VARIANCE = 1e-7  # of the difference between two cells


def limit_cells(posterior: Posterior, max_cell_count: int, amplitude: float) -> None:
    if len(posterior) >= max_cell_count:
        posterior.pool_duplicates()
        if len(posterior) > max_cell_count - _MERGE_BATCH_SIZE // 2:
            _merge_cells(posterior, amplitude)


def _merge_cells(posterior: Posterior, amplitude: float) -> None:
    points, values, counts = posterior.points, posterior.values, posterior.counts
    prior_mean = posterior.estimate_constant_mean()
    means = posterior.compute_fitted_values(prior_mean)
    first, second = _find_cheapest_pairs(_compute_merge_costs(posterior, means / amplitude))
    weights = counts[first] / (counts[first] + counts[second])
    centers = points[second] + weights[:, None] * (points[first] - points[second])
    # Averaging residuals instead of values keeps the curvature from biasing the merged cell.
    residuals = values - means
    pooled_residuals = weights * residuals[first] + (1 - weights) * residuals[second]
    kept = np.setdiff1d(np.arange(len(values)), [first, second])
    posterior.reset(
        np.vstack([points[kept], centers]),
        np.append(values[kept], posterior.predict(centers, prior_mean)[0] + pooled_residuals),
        np.append(counts[kept], counts[first] + counts[second]),
    )


def _compute_merge_costs(posterior: Posterior, means: FloatArray) -> FloatArray:
    """The prior variance of each pair's difference, over its noise plus its squared regret."""
    noise = posterior.ridge / posterior.counts + _MIN_RELEVANT_VARIANCE
    regrets = means.max() - means
    tolerances = np.add.outer(noise, noise) + np.minimum.outer(regrets, regrets) ** 2
    return (1 - posterior.kernel(posterior.points, posterior.points)) / tolerances


def _find_cheapest_pairs(costs: FloatArray) -> IntArray:
    """Disjoint pairs of a cell and its cheapest partner, as two rows of indices."""
    np.fill_diagonal(costs, np.inf)
    partners = costs.argmin(axis=1)
    paired: list[int] = []
    for cell in np.argsort(costs.min(axis=1), kind="stable")[: 2 * _MERGE_BATCH_SIZE].tolist():
        if cell not in paired and partners[cell] not in paired:
            paired += cell, int(partners[cell])
    return np.reshape(paired, (-1, 2)).T
