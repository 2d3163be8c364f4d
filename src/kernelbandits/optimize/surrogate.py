"""The model of one outcome: a Gaussian process on a bounded number of cells."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from scipy.spatial.distance import cdist

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.hyperparameters import Hyperparameters
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.cells import limit_cells
from kernelbandits.optimize.output_transform import (
    OutputTransform,
    create_tail_transform,
    select_transform,
)
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range

DEFAULT_CELL_COUNT = 160

# Prior lengthscales over the root of the parameter count. Longer ones generalize sooner, and
# overlook more. An experimenter spaces the levels of a coarse space so that they resolve effects.
_CONTINUOUS_LENGTHSCALE, _COARSE_LENGTHSCALE, _CATEGORICAL_LENGTHSCALE = 0.09, 0.16, 0.3
_REFIT_GROWTH = 1.15  # the factor by which the data grow between refits
_REFIT_THRESHOLD = 6  # a result this many standard deviations from the mean forces a refit
_MIN_TRANSFORM_CELLS = 8  # fewer cannot identify a transform
_CLUSTER_RADIUS = 0.02  # on the unit cube
# These set the coverage of `predict`, which benchmarks/optimiser_coverage.py measures.
_COARSE_VARIANCE_WEIGHT, _NEAR_INFLATION, _FAR_INFLATION, _MIN_RELATIVE_SPREAD = (
    0.85,
    0.4,
    0.7,
    0.15,
)

type TransformKind = Literal["learned", "tail", "linear"]


@storable("surrogate", version=1)
class Surrogate:
    """`posterior` fits the values of `transform`. Its deviations are relative to `amplitude`."""

    max_cell_count: Annotated[int, Range(64, 1001)]
    count: Annotated[int, Range()]
    posterior: Posterior
    transform: OutputTransform
    _transform_kind: TransformKind
    _hyperparameters: Hyperparameters
    _known_noise: float | None
    _is_coarse: bool
    _next_refit_count: float
    _variance_weights: tuple[float, float, float]  # of s², s⁴ and the ridge, in `predict`

    def __init__(
        self,
        space: Space,
        noise: float | None,
        max_cell_count: int = DEFAULT_CELL_COUNT,
        transform_kind: TransformKind = "learned",
    ) -> None:
        self.max_cell_count, self.count = max_cell_count, 0
        self.transform, self._transform_kind = OutputTransform(), transform_kind
        self._known_noise, self._next_refit_count = noise, 0.0
        self._variance_weights, self._is_coarse = (1.0, 0.0, 0.0), space.is_coarse
        numeric_lengthscale = _COARSE_LENGTHSCALE if space.is_coarse else _CONTINUOUS_LENGTHSCALE
        lengthscales = np.where(space.is_categorical, _CATEGORICAL_LENGTHSCALE, numeric_lengthscale)
        self._hyperparameters = Hyperparameters(
            space.parameter_indices,
            lengthscales * math.sqrt(len(lengthscales)),
            space.is_coarse,
        )
        self.posterior = self._create_posterior(space.dim)

    @property
    def lengthscales(self) -> FloatArray:
        return self.posterior.kernel.lengthscales

    @property
    def amplitude(self) -> float:
        return self._hyperparameters.amplitude

    @property
    def noise(self) -> float:
        """The standard deviation of a result at a typical tried point, in the user's units."""
        if self._known_noise is not None:
            return self._known_noise
        means = self.posterior.compute_fitted_values(self.posterior.estimate_constant_mean())
        sd = self.amplitude * math.sqrt(self.posterior.ridge)
        return float(self._invert_deviations(np.median(means), sd))

    def add(self, point: FloatArray, result: float) -> None:
        self.count += 1
        posterior, value = self.posterior, float(self.transform.apply(result))
        is_out_of_scale = abs(value) > _REFIT_THRESHOLD or (value and not posterior.values.any())
        if self.count >= self._next_refit_count or is_out_of_scale:
            self._refit(
                np.vstack([posterior.points, point]),
                np.append(self.transform.invert(posterior.values), result),
                np.append(posterior.counts, 1.0),
            )
        else:
            posterior.add(point, value)
        limit_cells(self.posterior, self.max_cell_count, self.amplitude)

    def predict(
        self, points: FloatArray, includes_noise: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """The mean and standard deviation at each point, in the user's units."""
        mean, sd = self.posterior.predict(points, self.posterior.estimate_constant_mean())
        near, far, noise = self._variance_weights
        variance = near * sd**2 + far * sd**4 + noise * includes_noise * self.posterior.ridge
        sd = self.amplitude * np.sqrt(variance)
        return self.transform.invert(mean), self._invert_deviations(mean, sd)

    def _invert_deviations(self, mean: Any, sd: Any) -> Any:
        """Half the width of the interval `mean` ± `sd` in the user's units."""
        return (self.transform.invert(mean + sd) - self.transform.invert(mean - sd)) / 2

    def _create_posterior(self, dim: int) -> Posterior:
        hyperparameters = self._hyperparameters
        return Posterior(hyperparameters.kernel, hyperparameters.ridge, np.empty((0, dim)))

    def _refit(self, points: FloatArray, results: FloatArray, counts: FloatArray) -> None:
        self._next_refit_count = self.count * _REFIT_GROWTH + 1
        self.transform = self._fit_transform(points, results, counts).standardize(results)
        values = self.transform.apply(results)
        if values.any():
            noise = None if self._known_noise is None else self._known_noise / self.transform.scale
            self._hyperparameters.fit(points, values, counts, noise)
        self.posterior = self._create_posterior(points.shape[1])
        self.posterior.reset(points, values, counts)
        self._variance_weights = _calibrate_variance(points, self._is_coarse)

    def _fit_transform(
        self, points: FloatArray, results: FloatArray, counts: FloatArray
    ) -> OutputTransform:
        if self._transform_kind == "linear":
            return OutputTransform()
        # Weight each point by the distance to its nearest neighbor, so that points clustered at
        # the optimum do not dominate the quantiles.
        distances = (cdist(points, points) + np.eye(len(points))).min(axis=1)
        weights = np.clip(distances, 1e-9, _CLUSTER_RADIUS)
        if self._transform_kind == "tail" or len(points) < _MIN_TRANSFORM_CELLS:
            return create_tail_transform(results, weights)
        posterior = self._create_posterior(points.shape[1])
        posterior.reset(points, np.zeros(len(points)), counts)
        return select_transform(results, weights, posterior)


def _calibrate_variance(points: FloatArray, is_coarse: bool) -> tuple[float, float, float]:
    """Points that cluster at the optimum understate the variation elsewhere, so inflate it."""
    if is_coarse:
        return _COARSE_VARIANCE_WEIGHT, 0.0, _COARSE_VARIANCE_WEIGHT
    relative_spread = max(12 * float(points.var(axis=0).mean()), _MIN_RELATIVE_SPREAD)
    clustering = max(1 / relative_spread - 1, 0.0)  # 0 for uniform points
    return 1 + _NEAR_INFLATION * min(clustering, 1), _FAR_INFLATION * clustering, 1.0
