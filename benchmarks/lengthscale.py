"""Test error with a learned and with constant lengthscales: python -m benchmarks.lengthscale"""

import numpy as np
from threadpoolctl import threadpool_limits

from kernelbandits import SparseAdditiveRegressor
from kernelbandits.kernels import Matern

SEED_COUNT, COLUMN_COUNT, TEST_ROW_COUNT = 3, 40, 1000
KERNELS = {"learned": None} | {
    f"{x:g}": Matern(2.0, lengthscale=x) for x in (0.075, 0.15, 0.3, 0.6)
}
FUNCTIONS = {
    "linear": lambda X: X[:, :3] @ [4, 3, 2],
    "logarithm": lambda X: np.log(X[:, :2] + 0.05).sum(axis=1),
    "step": lambda X: 2.0 * (X[:, 0] > 0.6) + np.sin(4 * X[:, 1]),
    "sin(10 x)": lambda X: 2 * np.sin(10 * X[:, :2]).sum(axis=1),
    "sin(30 x)": lambda X: 2 * np.sin(30 * X[:, 0]) + 2 * X[:, 1],
}


def compute_error(function, row_count, kernel, seed):
    """The RMSE against the noise-free function, relative to its standard deviation."""
    rng = np.random.default_rng([seed, row_count, 1])
    X, test = (rng.uniform(size=(count, COLUMN_COUNT)) for count in (row_count, TEST_ROW_COUNT))
    model = SparseAdditiveRegressor(kernel).fit(X, function(X) + rng.normal(0, 0.3, row_count))
    return np.sqrt(1 - model.score(test, function(test)))


if __name__ == "__main__":
    threadpool_limits(1)
    print(f"| function, rows | {' | '.join(KERNELS)} |\n|---|{'--:|' * len(KERNELS)}")
    for name, function in FUNCTIONS.items():
        for row_count in 60, 1000:
            errors = [
                np.mean(
                    [compute_error(function, row_count, kernel, seed) for seed in range(SEED_COUNT)]
                )
                for kernel in KERNELS.values()
            ]
            print(f"| {name}, {row_count:,} | {' | '.join(f'{error:.3f}' for error in errors)} |")
