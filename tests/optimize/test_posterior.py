import numpy as np
import pytest

from kernelbandits.kernels import Matern
from kernelbandits.models.gaussian_process.posterior import Posterior

KERNEL, RIDGE = Matern(1.5, lengthscale=0.3), 0.01


@pytest.fixture
def trained():
    """A posterior told 200 results at 30 distinct points, and those data."""
    rng = np.random.default_rng(0)
    points, values = rng.random((30, 2))[rng.integers(30, size=200)], rng.normal(size=200)
    posterior = Posterior(KERNEL, RIDGE, rng.random((20, 2)))
    for point, value in zip(points, values, strict=True):
        posterior.add(point, value)
    return posterior, points, values


def test_posterior_matches_dense_formulas(trained):
    posterior, points, values = trained
    assert len(posterior) < 100  # repeats were pooled
    inverse = np.linalg.inv(KERNEL(points) + RIDGE * np.eye(200))
    cross = KERNEL(posterior.grid, points)
    sd = np.sqrt(1 - np.einsum("ij,jk,ik->i", cross, inverse, cross))
    assert posterior.grid_mean == pytest.approx(cross @ inverse @ values, abs=1e-5)
    assert posterior.grid_sd == pytest.approx(sd, abs=1e-6)
    shifted = 2 + cross @ inverse @ (values - 2)
    assert np.allclose(posterior.predict(posterior.grid, 2), [shifted, sd], atol=1e-5)
    assert np.allclose(posterior.predict_grid(2), [shifted, sd], atol=1e-5)
    assert posterior.compute_fitted_values(2) == pytest.approx(
        posterior.predict(posterior.points, 2)[0]
    )
    assert posterior.estimate_constant_mean() == pytest.approx(
        inverse.sum(0) @ values / inverse.sum(), abs=1e-5
    )
    assert posterior.information_gain == pytest.approx(
        np.linalg.slogdet(np.eye(200) + KERNEL(points) / RIDGE)[1] / 2, rel=1e-5
    )


def test_conditioning_on_pending_changes_only_variance_of_copy(trained):
    posterior = trained[0]
    before = posterior.grid_sd
    future = posterior.condition_on_pending(posterior.grid[:3])
    assert future.grid_mean == pytest.approx(posterior.grid_mean)
    assert (future.grid_sd[:3] < np.minimum(before[:3], np.sqrt(RIDGE))).all()
    assert np.array_equal(posterior.grid_sd, before)
