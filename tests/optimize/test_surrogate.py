import numpy as np
import pytest
from scipy.optimize import approx_fprime

from kernelbandits.kernels import Matern
from kernelbandits.models.gaussian_process.hyperparameters import Hyperparameters, LearnedKernel
from kernelbandits.optimize.output_transform import create_tail_transform
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.optimize.surrogate import DEFAULT_CELL_COUNT, Surrogate


def fit_surrogate(points, results, noise=None):
    model = Surrogate(Space([(0, 1)] * points.shape[1]), noise)
    for point, result in zip(points, results, strict=True):
        model.add(point, result)
    return model


def sample_gaussian_process(kernel, points, rng):
    return np.linalg.cholesky(kernel(points) + 1e-9 * np.eye(len(points))) @ rng.normal(
        size=len(points)
    )


def test_learned_kernel_is_matern_mixture():
    X = np.random.default_rng(0).random((10, 2))
    smooth, rough = Matern(2.5, lengthscale=5**0.5)(X / [2, 3]), Matern(0.5)(X / [2, 3])
    assert LearnedKernel(np.diag([1 / 2, 1 / 3]), 0.3)(X, X) == pytest.approx(
        0.7 * smooth + 0.3 * rough
    )


@pytest.mark.parametrize("is_coarse", [False, True])
@pytest.mark.parametrize("noise", [None, 0.2])
def test_gradient_matches_finite_differences(noise, is_coarse):
    rng = np.random.default_rng(0)
    hyperparameters = Hyperparameters(np.array([0, 1, 1, 2, 3, 3]), np.full(4, 0.4), is_coarse)
    data = rng.random((25, 6)), rng.normal(size=25), rng.integers(1, 4, 25), noise
    vector = hyperparameters.vector + rng.normal(0, 0.5, len(hyperparameters.vector))
    expected = approx_fprime(vector, lambda v: hyperparameters.compute_loss(v, *data)[0])
    assert hyperparameters.compute_loss(vector, *data)[1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("noise", [9, 0.04])
def test_fit_recovers_noise_and_irrelevant_parameter(noise):
    rng = np.random.default_rng(0)
    X = rng.random((150, 2))
    model = fit_surrogate(X, 30 * np.sin(5 * X[:, 0]) + rng.normal(0, noise, 150))
    assert model.noise == pytest.approx(noise, rel=0.3)
    assert model.lengthscales[1] > 3 * model.lengthscales[0]


def test_fit_recovers_roughness():
    rng = np.random.default_rng(0)
    X = rng.random((120, 1))
    rough, smooth = (
        fit_surrogate(
            X, sample_gaussian_process(Matern(nu, lengthscale=0.2), X, rng)
        ).posterior.kernel.roughness
        for nu in (0.5, 4)
    )
    assert rough > 0.1 and smooth < 0.001


def test_intervals_cover_and_halved_intervals_fail():
    rng, scores = np.random.default_rng(0), []
    for _ in range(10):
        X = rng.random((100, 2))
        f = 50 + 7 * sample_gaussian_process(Matern(2.5, lengthscale=0.3), X, rng)
        mean, sd = fit_surrogate(X[:50], f[:50] + rng.normal(size=50)).predict(X[50:])
        scores.append(np.abs(f[50:] - mean) / sd)
    assert 0.88 < np.mean(np.array(scores) < 1.96) < 0.99
    assert np.mean(np.array(scores) < 1.96 / 2) < 0.88


def test_cell_merging_bounds_size_and_retains_information():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 2))
    f = -4 * ((X - 0.4) ** 2).sum(axis=1)
    results = f + rng.normal(0, 0.2, 2000)
    model = fit_surrogate(X, results)
    assert len(model.posterior) < DEFAULT_CELL_COUNT
    assert model.posterior.counts.sum() == 2000
    few = fit_surrogate(X[:DEFAULT_CELL_COUNT], results[:DEFAULT_CELL_COUNT])
    assert np.std(model.predict(X)[0] - f) < 0.7 * np.std(few.predict(X)[0] - f)


def test_tail_transform_compresses_outlier_and_inverts():
    results = np.array([3.0, 4, 5, 6, 7, -1e12])
    transform = create_tail_transform(results, np.ones(6)).standardize(results)
    values = transform.apply(results)
    assert values[4] - values[0] > 0.05
    assert transform.invert(values) == pytest.approx(results)


def test_learned_transform_undoes_exponential_warp():
    X = np.random.default_rng(0).random((60, 2))
    latent = np.sin(4 * X[:, 0]) + np.cos(3 * X[:, 1])
    results = -np.exp(3 * latent)
    values = fit_surrogate(X, results).transform.apply(results)
    assert np.corrcoef(values, -latent)[0, 1] > 0.9 > 0.75 > np.corrcoef(results, -latent)[0, 1]


def test_shear_aligns_with_oblique_valley():
    X = np.random.default_rng(0).random((80, 2))
    metric = fit_surrogate(X, np.sin(6 * (X[:, 0] + X[:, 1]))).posterior.kernel.metric
    assert np.linalg.norm([1, 1] @ metric) > 3 * np.linalg.norm([1, -1] @ metric)
