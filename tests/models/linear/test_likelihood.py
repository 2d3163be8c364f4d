"""The probit likelihood against quadrature, and the treatment of outliers."""

import numpy as np
import pytest
from numba import njit
from scipy.stats import norm

from kernelbandits.models.linear.likelihood import (
    compute_probit_site,
    find_unbiased_clip,
    update_probit_sites,
)

GRID = np.linspace(-15, 15, 30_001)


def compute_moments(density):
    return np.average(GRID, weights=density), float(np.cov(GRID, aweights=density, ddof=0))


def test_probit_site_matches_exact_moments():
    compute_site = njit(lambda *arguments: compute_probit_site(*arguments))
    for is_success, mean, variance in [(True, -2.3, 0.2), (False, -2.3, 0.2), (False, 1.0, 3.0)]:
        density = norm.pdf(GRID, mean, variance**0.5) * norm.cdf(GRID if is_success else -GRID)
        precision, target = compute_site(is_success, mean, variance)
        posterior_variance = 1 / (1 / variance + precision)
        posterior_mean = posterior_variance * (mean / variance + precision * target)
        assert (posterior_mean, posterior_variance) == pytest.approx(compute_moments(density))


@pytest.mark.parametrize("success_count", [1, 12])
def test_expectation_propagation_matches_quadrature(success_count):
    is_success, prior_variance = np.arange(40) < success_count, 2.0
    precisions, targets = np.zeros((2, 40))
    for _ in range(30):
        variance = 1 / (1 / prior_variance + precisions.sum())
        mean = variance * precisions @ targets
        moments = np.full(40, mean), np.full(40, variance)
        update_probit_sites(is_success, *moments, np.ones(40), precisions, targets)
    likelihood = norm.cdf(GRID) ** success_count * norm.cdf(-GRID) ** (40 - success_count)
    exact_mean, exact_variance = compute_moments(
        likelihood * norm.pdf(GRID, 0, prior_variance**0.5)
    )
    assert (mean, variance**0.5) == pytest.approx((exact_mean, exact_variance**0.5), rel=0.05)


def test_outliers_are_clipped_but_a_skewed_tail_is_not():
    rng = np.random.default_rng(2)
    noise = rng.normal(size=5000)
    assert find_unbiased_clip(np.append(noise, 1e6)) < 4
    purchases = noise + (rng.random(5000) < 0.02) * rng.uniform(50, 150, 5000)
    limit = find_unbiased_clip(purchases)
    assert np.clip(purchases, -limit, limit).mean() > 0.95 * purchases.mean()
