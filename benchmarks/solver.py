"""Times the solver of equation (7) beside its peers, on one thread: python -m benchmarks.solver"""

import time
import tracemalloc
from functools import partial

import numba
import numpy as np
from scipy import sparse
from skglm import GroupLasso
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.preprocessing import SplineTransformer
from threadpoolctl import threadpool_limits

from benchmarks.cone import solve_cone_program
from kernelbandits import SparseAdditiveRegressor
from kernelbandits.evaluation.problems import sines
from kernelbandits.kernels import Matern


def make_problem(row_count, columns, seed=0):
    """One arm of the paper's problem with five sines, on the unit cube: X, y and the true mean."""
    contexts, means, rewards = sines(row_count, arms=1, sparsity=5, columns=columns, seed=seed)
    contexts /= 10
    contexts += 0.5
    return contexts, rewards[:, 0], means[:, 0]


def measure_time(function, repeats=3):
    """The result of `function()`, and the least CPU time of several calls."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def compare_with_cone_program():
    X, y, _ = make_problem(200, 30)
    kernel = Matern(nu=2.0, lengthscale=0.3)
    print("| n = 200, d = 30 | CVXPY | kernelbandits | times as fast | max error, % of sd(y) |")
    print("|---|--:|--:|--:|--:|")
    for rho, lam in (0.05, 0.3), (0.01, 0.05):
        (predict, _), peer_seconds = measure_time(
            partial(solve_cone_program, X, y, kernel, rho, lam), 1
        )
        for tol in 1e-3, 1e-5:
            model = SparseAdditiveRegressor(
                kernel, rho=rho, lam=lam, fit_intercept=False, scale=False, tol=tol
            )
            _, own_seconds = measure_time(partial(model.fit, X, y))
            difference = 100 * np.abs(model.predict(X) - predict(X)).max() / y.std()
            print(
                f"| rho={rho}, lam={lam}, tol={tol:g} | {peer_seconds:.1f} s "
                f"| {1000 * own_seconds:.1f} ms "
                f"| {peer_seconds / own_seconds:,.0f} | {difference:.3f} |"
            )


def fit_spline_group_lasso(X, y, knots, alpha):
    splines = SplineTransformer(n_knots=knots, include_bias=False, order="F").fit(X)
    lasso = GroupLasso(knots + 1, alpha=alpha).fit(splines.transform(X), y)
    return lambda test_X: lasso.predict(splines.transform(test_X))


def compare_with_group_lasso():
    """The peer's settings are those with the least test error, and its search is not timed."""
    X, y, _ = make_problem(10_000, 1_000)
    test_X, _, test_means = make_problem(2_000, 1_000, seed=1)

    def compute_rmse(predict):
        return np.sqrt(np.mean((predict(test_X) - test_means) ** 2))

    fit_spline_group_lasso(X[:200, :20], y[:200], 5, 0.01)  # compiles
    trials = []
    for knots, alpha in (8, 0.004), (8, 0.002):
        predict, seconds = measure_time(partial(fit_spline_group_lasso, X, y, knots, alpha), 1)
        trials.append((compute_rmse(predict), seconds, f"{knots} knots, alpha={alpha}"))
    rmse, peer_seconds, setting = min(trials)

    print("\n| n = 10,000, d = 1,000 | time | test RMSE | times as fast as the best peer |")
    print("|---|--:|--:|--:|")
    print(f"| splines + skglm, best ({setting}) | {peer_seconds:.2f} s | {rmse:.4f} | |")
    chosen, seconds = measure_time(lambda: SparseAdditiveRegressor().fit(X, y))
    explicit = SparseAdditiveRegressor(chosen.kernel_, rho=chosen.rho_, lam=chosen.lam_)
    given = measure_time(lambda: explicit.fit(X, y))
    for label, (model, own_seconds) in ("given", given), ("learned", (chosen, seconds)):
        print(
            f"| kernelbandits, kernel and penalties {label} | {own_seconds:.2f} s "
            f"| {compute_rmse(model.predict):.4f} "
            f"| {peer_seconds / own_seconds:.0f} |"
        )


def measure_scaling():
    print("\n| input | time with the defaults | input's size | extra memory | columns selected |")
    print("|---|--:|--:|--:|--:|")
    for row_count, columns in (10_000, 100), (100_000, 100), (100_000, 1_000):
        X, y, _ = make_problem(row_count, columns)
        measure_fit(f"{row_count:,} x {columns:,}", X, y, X.nbytes)
    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000, 10_000), density=0.002, format="csr", rng=rng)
    y = X[:, :5] @ np.full(5, 3.0) + rng.normal(0, 0.2, X.shape[0])
    measure_fit("100,000 x 10,000, 0.2% stored", X, y, X.data.nbytes + X.indices.nbytes)


def measure_interactions():
    """Friedman's first problem, in which columns 0 and 1 interact."""
    print("\n| Friedman 1, n = 10,000, d = 200 | time | test RMSE |\n|---|--:|--:|")
    X, y = make_friedman1(10_000, 200, noise=1.0, random_state=0)
    test_X, test_means = make_friedman1(2_000, 200, random_state=1)
    groups = np.arange(200).reshape(-1, 5)
    for label, model in [
        ("additive", SparseAdditiveRegressor()),
        ("`interactions=[(0, 1)]`", SparseAdditiveRegressor(interactions=[(0, 1)])),
        ('`interactions="auto"`', SparseAdditiveRegressor(interactions="auto")),
        ("additive, 40 groups of 5", SparseAdditiveRegressor(groups=groups)),
        (
            "scikit-learn's `HistGradientBoostingRegressor`",
            HistGradientBoostingRegressor(random_state=0),
        ),
    ]:
        _, seconds = measure_time(partial(model.fit, X, y), 2)
        rmse = np.sqrt(np.mean((model.predict(test_X) - test_means) ** 2))
        print(f"| {label} | {seconds:.2f} s | {rmse:.2f} |")


def measure_fit(label, X, y, size):
    model, seconds = measure_time(lambda: SparseAdditiveRegressor().fit(X, y), 1)
    tracemalloc.start()
    SparseAdditiveRegressor().fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"| {label} | {seconds:.2f} s | {size / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB "
        f"| {len(model.selected_features())} |"
    )


if __name__ == "__main__":
    threadpool_limits(1)
    numba.config.NUMBA_NUM_THREADS = 1
    compare_with_cone_program()
    compare_with_group_lasso()
    measure_interactions()
    measure_scaling()
