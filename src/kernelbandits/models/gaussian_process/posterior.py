"""An exact Gaussian process posterior, updated one observation at a time."""

import copy
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from kernelbandits._internal.linalg import invert_cholesky
from kernelbandits._internal.typing import FloatArray
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape, check_state

type Covariance = Callable[[FloatArray, FloatArray], FloatArray]

JITTER = 1e-9  # added to the diagonal, which keeps it positive definite for coincident points


@storable("gp-posterior", version=1)
class Posterior:
    """mu(x) = k_x' (K + ridge I)^-1 y and s(x)^2 = 1 - k_x' (K + ridge I)^-1 k_x.

    It maintains W, the inverse of the Cholesky factor, which gains one row per observation. A row
    may represent the mean of `count` observations. The moments on `grid` are updated incrementally.
    """

    kernel: Any  # a `Covariance`
    ridge: Annotated[float, Range()]
    grid: Annotated[FloatArray, Shape("grid_size", "dim")]
    information_gain: float  # (1/2) ln det(I + K / ridge) over the observations given to `add`
    points: Annotated[FloatArray, Shape("row_count", "dim")]
    values: Annotated[FloatArray, Shape("row_count")]
    counts: Annotated[FloatArray, Shape("row_count"), Range()]
    grid_mean: Annotated[FloatArray, Shape("grid_size")]
    _grid_variance: Annotated[FloatArray, Shape("grid_size")]
    _inverse_factor: Annotated[FloatArray, Shape("capacity", "capacity")]
    _whitened_values: Annotated[FloatArray, Shape("row_count")]  # W y
    _whitened_grid: Annotated[FloatArray, Shape("capacity", "grid_size")]  # W k(points, grid)
    _next_pooling_size: int

    def __init__(self, kernel: Covariance, ridge: float, grid: FloatArray) -> None:
        self.kernel, self.ridge, self.grid = kernel, ridge, grid
        self.information_gain = 0.0
        self.reset(grid[:0], np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.values)

    def validate_state(self) -> None:
        check_state(callable(self.kernel), "kernel must be a covariance function")
        check_state(len(self) <= len(self._inverse_factor), "the factor must cover every row")

    def reset(self, points: FloatArray, values: FloatArray, counts: FloatArray) -> None:
        """Replace the data. Each value is the mean of the matching count of observations."""
        self.points, self.values, self.counts = points, values, counts
        self._inverse_factor = invert_gram_factor(self.kernel(points, points), self.ridge / counts)
        self._whitened_values = self._inverse_factor @ values
        self._next_pooling_size = 2 * len(self) + 64
        self.set_grid(self.grid)

    def set_grid(self, grid: FloatArray) -> None:
        self.grid = grid
        self._whitened_grid = np.zeros((len(self._inverse_factor), len(grid)))
        whitened = self._whitened_grid[: len(self)]
        if whitened.size:
            whitened[:] = self._get_inverse_factor() @ self.kernel(self.points, grid)
        self.grid_mean = self._whitened_values @ whitened
        self._grid_variance = 1 - (whitened**2).sum(axis=0)

    def add(self, point: FloatArray, value: float, count: float = 1.0) -> None:
        n, noise = len(self), self.ridge / count
        if n == len(self._inverse_factor):
            growth = n // 2 + 16
            self._inverse_factor = np.pad(self._inverse_factor, (0, growth))
            self._whitened_grid = np.pad(self._whitened_grid, ((0, growth), (0, 0)))
        factor = self._get_inverse_factor()
        whitened = factor @ self.kernel(self.points, point[None])[:, 0]
        variance = max(1 - whitened @ whitened, 0.0)
        pivot = math.sqrt(variance + noise + JITTER)
        standardized_innovation = (value - whitened @ self._whitened_values) / pivot

        self._inverse_factor[n, :n] = -(whitened @ factor) / pivot
        self._inverse_factor[n, n] = 1 / pivot
        self._whitened_values = np.append(self._whitened_values, standardized_innovation)
        self.points = np.vstack([self.points, point])
        self.values, self.counts = np.append(self.values, value), np.append(self.counts, count)
        self.information_gain += math.log1p(variance / noise) / 2
        if len(self.grid):
            prior = self.kernel(point[None], self.grid)[0]
            row = self._whitened_grid[n] = (prior - whitened @ self._whitened_grid[:n]) / pivot
            self.grid_mean = self.grid_mean + standardized_innovation * row
            self._grid_variance -= row**2
        if len(self) >= self._next_pooling_size:
            self.pool_duplicates()

    def pool_duplicates(self) -> None:
        """Merge the rows of each distinct point, which leaves the posterior unchanged."""
        points, indices = np.unique(self.points, axis=0, return_inverse=True)
        counts = np.bincount(indices.ravel(), self.counts)
        self.reset(points, np.bincount(indices.ravel(), self.counts * self.values) / counts, counts)

    @property
    def grid_sd(self) -> FloatArray:
        return np.sqrt(np.maximum(self._grid_variance, 0))

    def predict(self, points: FloatArray, prior_mean: float = 0.0) -> tuple[FloatArray, FloatArray]:
        """The mean and standard deviation at each point."""
        factor = self._get_inverse_factor()
        whitened = self.kernel(points, self.points) @ factor.T
        mean = prior_mean + whitened @ (self._whitened_values - prior_mean * factor.sum(axis=1))
        return mean, np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", whitened, whitened), JITTER))

    def predict_grid(self, prior_mean: float) -> tuple[FloatArray, FloatArray]:
        """`predict(grid, prior_mean)` in time linear in the number of rows."""
        weight_sums = self._get_inverse_factor().sum(axis=1) @ self._whitened_grid[: len(self)]
        sd = np.sqrt(np.maximum(self._grid_variance, JITTER))
        return self.grid_mean + prior_mean * (1 - weight_sums), sd

    def compute_residual_norms(self, values: FloatArray) -> FloatArray:
        """The squared Mahalanobis norm of each row of `values`, about its best constant mean."""
        factor = self._get_inverse_factor()
        whitened, ones = values @ factor.T, factor.sum(axis=1)
        return ((whitened - np.outer(whitened @ ones / (ones @ ones), ones)) ** 2).sum(axis=1)

    def compute_fitted_values(self, prior_mean: float) -> FloatArray:
        """The mean at each of `points`, in quadratic time."""
        factor = self._get_inverse_factor()
        weights = (factor @ (self.values - prior_mean)) @ factor
        return self.values - (self.ridge / self.counts + JITTER) * weights

    def estimate_constant_mean(self) -> float:
        """The generalized least squares estimate of a constant prior mean."""
        whitened_ones = self._get_inverse_factor().sum(axis=1)
        return float(whitened_ones @ self._whitened_values / (whitened_ones @ whitened_ones))

    def condition_on_pending(
        self, points: FloatArray, count: float = 1.0, prior_mean: float = 0.0
    ) -> Posterior:
        """A copy that has observed its own mean at `points`: only the variance changes."""
        if not len(points):
            return self
        conditioned = copy.copy(self)
        for name in "_inverse_factor", "_whitened_grid", "_grid_variance":  # `add` mutates these
            setattr(conditioned, name, getattr(self, name).copy())
        for point, mean in zip(points, self.predict(points, prior_mean)[0], strict=True):
            conditioned.add(point, mean, count)
        return conditioned

    def _get_inverse_factor(self) -> FloatArray:
        return self._inverse_factor[: len(self), : len(self)]


def invert_gram_factor(gram: FloatArray, noise: FloatArray) -> FloatArray:
    """The lower-triangular W with W' W = (gram + diag(noise))^-1."""
    # The upper factor in LAPACK's column-major order is the lower one in row-major order.
    return invert_cholesky((gram + np.diag(noise + JITTER)).T, lower=False)


def compute_greedy_information_gain(posterior: Posterior, n: int) -> FloatArray:
    """The gain after each of n maximum-variance grid points: at least (1 - 1/e) gamma_n."""
    gains = np.empty(n)
    for t in range(n):
        posterior.add(posterior.grid[posterior.grid_sd.argmax()], 0.0)
        gains[t] = posterior.information_gain
    return gains
