"""Equation (7) against CVXPY's solution of the paper's cone program."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from kernelbandits import SparseAdditiveRegressor, kernels
from kernelbandits.models.penalized import solver
from kernelbandits.models.penalized.block_update import minimize_term
from kernelbandits.models.penalized.design import build_column_blocks
from kernelbandits.models.penalized.unit_grid import UnitGrid

CONE_PROGRAM_PATH = Path(__file__).parents[3] / "benchmarks" / "cone.py"
MATERN = kernels.Matern(nu=2.0, lengthscale=0.3)


def solve_cone_program(*arguments):
    pytest.importorskip("cvxpy", reason="CVXPY is not installed: it has no build for Python 3.15")
    return runpy.run_path(str(CONE_PROGRAM_PATH))["solve_cone_program"](*arguments)


def make_sample(row_count, column_count, seed=0):
    """The third column repeats the first, and the fourth is constant."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, column_count))
    X[:, 2], X[:, 3] = X[:, 0], 0.5
    return X, 1 + np.sin(7 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.2, row_count)


def create_unscaled_regressor(kernel, rho, lam, **settings):
    settings = {"fit_intercept": False} | settings
    return SparseAdditiveRegressor(kernel, rho=rho, lam=lam, scale=False, **settings)


@pytest.mark.parametrize(
    ("kernel", "shape", "span", "rho", "lam", "intercept"),
    [
        (MATERN, (80, 5), 1, 0.01, 0.05, False),
        (MATERN, (50, 6), 1, 1e-4, 1e-3, False),
        (MATERN, (50, 6), 1, 0.1, 0.0, False),
        (MATERN, (20, 35), 1, 0.003, 0.1, False),
        (MATERN, (20, 35), 1, 0.03, 0.002, True),
        (MATERN, (50, 5), [1, 30, 1, 1, 1000], 0.01, 0.02, False),
        (kernels.Matern(nu=0.5, lengthscale=0.3), (40, 5), 1, 0.01, 0.02, False),
        (kernels.SquaredExponential(lengthscale=0.2), (40, 5), 1, 0.001, 0.02, True),
        (kernels.RationalQuadratic(alpha=1.0, lengthscale=0.3), (40, 5), 10, 0.01, 0.02, False),
        (kernels.GammaExponential(gamma=1.3, lengthscale=0.4), (40, 5), 1, 0.03, 0.02, False),
        (kernels.PiecewisePolynomial(q=1, dim=1, lengthscale=0.5), (40, 5), 1, 0.01, 0.1, False),
        (kernels.Dirichlet(order=3, lengthscale=0.3), (40, 5), 1, 0.01, 0.02, False),
    ],
)
def test_fitted_values_match_cone_program(kernel, shape, span, rho, lam, intercept):
    X, y = make_sample(*shape)
    X *= span
    expected = solve_cone_program(X, y, kernel, rho, lam, intercept)[0](X)

    def compute_error(rho, lam, **settings):
        model = create_unscaled_regressor(
            kernel, rho, lam, fit_intercept=intercept, **settings
        ).fit(X, y)
        return np.abs(model.predict(X) - expected).max() / y.std()

    assert compute_error(rho, lam) < 0.01
    assert compute_error(rho, lam, tol=1e-5) < 0.001
    assert compute_error(2 * rho, 2 * lam) > 0.01  # a planted fault


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_extrapolation_matches_representer_theorem(tol):
    X, y = make_sample(50, 4)
    X = X[:, :2]
    new = np.random.default_rng(1).uniform(-0.5, 1.5, (40, 2))
    expected = solve_cone_program(X, y, MATERN, 0.01, 0.02)[0](new)
    model = create_unscaled_regressor(MATERN, 0.01, 0.02, tol=tol).fit(X, y)
    np.testing.assert_allclose(model.predict(new), expected, atol=0.01 * y.std())


def test_rank_increases_for_high_frequency_signal():
    X = np.random.default_rng(0).uniform(size=(3000, 3))
    y = np.sin(70 * X[:, 1])
    model = SparseAdditiveRegressor(rho=1e-5, lam=0.02).fit(X, y)
    assert model.selected_features()[0] == 1
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize(("rho", "lam"), [(0.0, 0.0), (0.3, 0.0), (0.0, 0.5), (0.2, 0.4), (9, 0)])
def test_term_update_is_minimizer_at_any_scale(rho, lam, scale):
    g, d = np.array([1.0, -0.5, 0.05, 0.0]), np.array([0.8, 0.1, 0.01, 0.0])

    def compute_objective(theta):
        squares = d @ theta**2
        return squares - g @ theta + rho * np.linalg.norm(theta) + lam * np.sqrt(squares)

    theta = np.empty(4)
    minimize_term(g * scale, d, rho * scale, lam * scale, theta)
    assert compute_objective(theta / scale) <= minimize(compute_objective, np.ones(4)).fun + 1e-9


def test_warm_start_reduces_sweep_count():
    X, y = make_sample(100, 30)

    def create_solver():
        grid = UnitGrid(X, np.zeros(30, bool), MATERN)
        return solver.Solver(build_column_blocks(X, grid, is_centered=True), y - y.mean(), tol=1e-3)

    cold, warm = create_solver(), create_solver()
    cold.solve(0.005, 0.05)
    warm.solve(0.005, 0.051)
    before = warm.sweep_count
    warm.solve(0.005, 0.05)
    assert warm.sweep_count - before < cold.sweep_count
    assert warm.violation < warm.target_error
    np.testing.assert_allclose(warm.residual, cold.residual, atol=0.005)


def test_sweep_limit_warns(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_SWEEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        create_unscaled_regressor(MATERN, 1e-4, 1e-3).fit(*make_sample(30, 40))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("groups", "pairs", "row_count"),
    [
        ([[0, 1, 3], [4, 5]], [], 50),
        ([[0, 1], [1, 4, 5], [0, 2]], [], 80),
        ([], [(0, 1), (1, 4), (4, 5)], 50),
        ([[0, 5]], [(0, 4), (1, 4)], 80),
    ],
    ids=["groups", "overlapping-groups", "pairs", "groups-and-pairs"],
)
def test_groups_and_pairs_match_cone_program(groups, pairs, row_count, intercept):
    X, y = make_sample(row_count + 20, 6)
    X[:, 5] = X[:, 5] > 0.6
    y += 2 * np.sin(4 * X[:, 1]) * np.cos(5 * X[:, 4]) + X[:, 4] * X[:, 5]
    training = X[:row_count], y[:row_count]
    expected = solve_cone_program(*training, MATERN, 0.01, 0.03, intercept, groups, pairs)[0](X)

    def compute_error(**settings):
        model = create_unscaled_regressor(MATERN, 0.01, 0.03, fit_intercept=intercept, **settings)
        return np.abs(model.fit(*training).predict(X) - expected).max() / y.std()

    assert compute_error(groups=groups, interactions=pairs) < 0.01
    assert compute_error(groups=groups, interactions=pairs, tol=1e-4) < 0.002
    assert compute_error() > 0.05


def test_scaled_groups_and_pairs_match_cone_program():
    """All values lie on nodes, so the quantizer is exact."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.permutation([*range(0, 253, 3), 253]) / 253 for _ in range(4)])
    X = np.column_stack([X, rng.integers(2, size=len(X))])  # a binary column has its own basis
    y = np.sin(5 * X[:, 0]) * X[:, 1] + X[:, 2] + X[:, 4] + rng.normal(0, 0.1, len(X))
    terms = {"groups": [[2, 3]], "interactions": [(0, 1), (0, 4)]}
    expected = solve_cone_program(X, y, MATERN, 0.005, 0.02, True, *terms.values())[0](X)
    model = SparseAdditiveRegressor(MATERN, rho=0.005, lam=0.02, **terms).fit(X, y)
    np.testing.assert_allclose(model.predict(X), expected, atol=0.005 * y.std())
