"""The metric, smoothness, amplitude and noise of a kernel, estimated by maximum a posteriori."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.gaussian_process.posterior import JITTER, invert_gram_factor
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape, check_state

# Normal priors for values of standard deviation 1, as (mean, sd) of the log variance, the log ridge
# (the noise variance over the signal variance) and the logit roughness.
_SCALAR_PRIOR_MEANS, _SCALAR_PRIOR_SDS = np.transpose([(0.0, 2.0), (-3.5, 3.5), (-2.0, 2.0)])
_MEAN_LOG_LENGTHSCALE_SD = 0.8
# Log lengthscales differ from their mean by Student's t, because some parameters have no effect.
_LENGTHSCALE_SPREAD, _DEGREES_OF_FREEDOM = 0.45, 3
_SHEAR_SD = 0.15  # larger finds oblique valleys sooner, and overfits more
_MAX_SHEARED_COORDINATES = 12  # the number of shear coefficients is quadratic in this
_MATCH_WEIGHT = 0.4  # of the kernel of low-order effects, which is not estimated
_MAX_EVALUATIONS = 14  # per fit, which starts from the previous estimate


@storable("learnt-kernel", version=1)
@dataclass(frozen=True)
class LearnedKernel:
    """A mixture of Matérn 5/2 and Matérn 1/2, with weight `roughness` on the latter.

    Its distance is the Euclidean one between points that are multiplied by `metric`. If there are
    `match_weights`, it is mixed with a kernel of the share of categories that two points have in
    common, which models main effects and pairwise interactions.
    """

    metric: Annotated[FloatArray, Shape("dim", "dim")]
    roughness: float
    match_weights: Annotated[FloatArray, Shape("dim")] | None = None

    def __call__(self, X: FloatArray, Y: FloatArray) -> FloatArray:
        r, smoothness = cdist(X @ self.metric, Y @ self.metric), 1 - self.roughness
        # (1 + r (smoothness + smoothness r / 3)) exp(-r), in place: this dominates a step's time.
        matern = smoothness / 3 * r
        matern += smoothness
        matern *= r
        matern += 1
        matern *= np.exp(np.negative(r, out=r), out=r)
        return _mix_match_kernel(matern, X, Y, self.match_weights)

    @cached_property
    def lengthscales(self) -> FloatArray:
        """The step along each coordinate that has distance 1."""
        return 1 / np.linalg.norm(self.metric, axis=1)


@storable("hyperparameters", version=1)
class Hyperparameters:
    """`vector` holds the log lengthscales, the three scalars of the prior, and the shear.

    The coordinates of a parameter share a lengthscale. The shear mixes the coordinates of scalar
    parameters before they are scaled, so that the kernel can follow an oblique valley.
    """

    _prior_log_lengthscales: Annotated[FloatArray, Shape("parameter_count")]
    _parameter_indices: Annotated[IntArray, Shape("dim"), Range(0, "parameter_count")]
    _sheared_coordinates: Annotated[IntArray, Shape(None), Range(0, "dim")]
    _match_weights: Annotated[FloatArray, Shape("dim")] | None
    vector: Annotated[FloatArray, Shape(None)]

    def __init__(
        self, parameter_indices: IntArray, prior_lengthscales: FloatArray, is_coarse: bool
    ) -> None:
        """`parameter_indices` maps each coordinate to its entry in `prior_lengthscales`.

        A coarse space has no shear, and its categories have low-order effects.
        """
        self._parameter_indices = parameter_indices
        self._prior_log_lengthscales = np.log(prior_lengthscales)
        is_category = np.bincount(parameter_indices) > 1
        is_one_hot, category_count = is_category[parameter_indices], is_category.sum()
        self._match_weights = (
            is_one_hot / category_count if is_coarse and category_count > 1 else None
        )
        scalars = np.flatnonzero(~is_one_hot)
        is_sheared = not is_coarse and len(scalars) <= _MAX_SHEARED_COORDINATES
        self._sheared_coordinates = scalars if is_sheared else scalars[:0]
        self.vector = self._get_prior_means()

    def validate_state(self) -> None:
        check_state(len(self.vector) == len(self._get_prior_means()), "vector has a wrong length")

    @property
    def kernel(self) -> LearnedKernel:
        metric = self._build_metric(self.vector)
        roughness = float(expit(self.vector[self._parameter_count + 2]))
        return LearnedKernel(metric, roughness, self._match_weights)

    @property
    def amplitude(self) -> float:
        return math.exp(self.vector[self._parameter_count] / 2)

    @property
    def ridge(self) -> float:
        return math.exp(self.vector[self._parameter_count + 1])

    def fit(
        self, points: FloatArray, values: FloatArray, counts: FloatArray, noise: float | None
    ) -> None:
        """Take a few quasi-Newton steps. A known standard deviation `noise` is not estimated."""
        means, count = self._get_prior_means(), self._parameter_count
        bounds = np.column_stack([means - 6, means + 6])
        bounds[count + 1 : count + 3] = (math.log(JITTER), 5), (-12, 6)
        bounds[count + 3 :] = -20, 20
        self.vector = minimize(
            self.compute_loss,
            self.vector,
            args=(points, values, counts, noise),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"maxfun": _MAX_EVALUATIONS, "ftol": 1e-3},
        ).x
        if noise is not None:
            self.vector[count + 1] = _compute_log_ridge(noise, self.vector[count])

    def compute_loss(
        self,
        vector: FloatArray,
        points: FloatArray,
        values: FloatArray,
        counts: FloatArray,
        noise: float | None,
    ) -> tuple[float, FloatArray]:
        """The negative log posterior of `vector`, and its gradient."""
        count = self._parameter_count
        if noise is not None:
            vector = vector.copy()
            vector[count + 1] = _compute_log_ridge(noise, vector[count])
        metric = self._build_metric(vector)
        loss, metric_gradient, scalar_gradient = _compute_negative_log_likelihood(
            points, values, counts, metric, self._match_weights, vector[count : count + 3]
        )
        prior_loss, gradient = self._compute_negative_log_prior(vector)
        gradient[:count] -= np.bincount(self._parameter_indices, (metric_gradient * metric).sum(0))
        gradient[count : count + 3] += scalar_gradient
        gradient[count + 3 :] += (
            _SHEAR_SD * (metric_gradient * metric.diagonal())[self._shear_indices]
        )
        if noise is not None:
            gradient[count] -= gradient[count + 1] * (vector[count + 1] > math.log(JITTER))
            gradient[count + 1] = 0
        return loss + prior_loss, gradient

    @property
    def _parameter_count(self) -> int:
        return len(self._prior_log_lengthscales)

    @cached_property
    def _shear_indices(self) -> tuple[IntArray, IntArray]:
        coordinates = self._sheared_coordinates
        rows, columns = np.nonzero(coordinates[:, None] != coordinates)
        return coordinates[rows], coordinates[columns]

    def _get_prior_means(self) -> FloatArray:
        shear = np.zeros(len(self._shear_indices[0]))
        return np.concatenate([self._prior_log_lengthscales, _SCALAR_PRIOR_MEANS, shear])

    def _build_metric(self, vector: FloatArray) -> FloatArray:
        shear = np.eye(len(self._parameter_indices))
        shear[self._shear_indices] = _SHEAR_SD * vector[self._parameter_count + 3 :]
        return shear * np.exp(-vector[self._parameter_indices])

    def _compute_negative_log_prior(self, vector: FloatArray) -> tuple[float, FloatArray]:
        count = self._parameter_count
        deviations = vector[:count] - self._prior_log_lengthscales
        mean = deviations.sum() / count
        deviations -= mean
        scale = _DEGREES_OF_FREEDOM * _LENGTHSCALE_SPREAD**2
        denominators = scale + deviations**2
        slopes = (_DEGREES_OF_FREEDOM + 1) * deviations / denominators
        slopes += (mean / _MEAN_LOG_LENGTHSCALE_SD**2 - slopes.sum()) / count
        scalars = (vector[count : count + 3] - _SCALAR_PRIOR_MEANS) / _SCALAR_PRIOR_SDS
        shear = vector[count + 3 :]
        loss = (mean / _MEAN_LOG_LENGTHSCALE_SD) ** 2 + scalars @ scalars + shear @ shear
        loss += (_DEGREES_OF_FREEDOM + 1) * np.log(denominators / scale).sum()
        return loss / 2, np.concatenate([slopes, scalars / _SCALAR_PRIOR_SDS, shear])


def _mix_match_kernel(
    matern: FloatArray, X: FloatArray, Y: FloatArray, match_weights: FloatArray | None
) -> FloatArray:
    if match_weights is None:
        return matern
    shares = (X * match_weights) @ Y.T
    return (1 - _MATCH_WEIGHT) * matern + _MATCH_WEIGHT / 3 * shares * (1 + 2 * shares)


def _compute_log_ridge(noise: float, log_variance: float) -> float:
    return math.log(max(noise**2 / math.exp(log_variance), JITTER))


def _compute_negative_log_likelihood(
    points: FloatArray,
    values: FloatArray,
    counts: FloatArray,
    metric: FloatArray,
    match_weights: FloatArray | None,
    scalars: FloatArray,
) -> tuple[float, FloatArray, FloatArray]:
    """The loss with the constant mean profiled out, and its gradients in `metric` and `scalars`."""
    variance, ridge, roughness = math.exp(scalars[0]), math.exp(scalars[1]), expit(scalars[2])
    scaled_points = points @ metric
    r = cdist(scaled_points, scaled_points)
    decay = np.exp(-r)
    smooth_term = r * (1 + r / 3) * decay
    gram = _mix_match_kernel(decay + (1 - roughness) * smooth_term, points, points, match_weights)
    factor = invert_gram_factor(gram, ridge / counts)
    precision = factor.T @ factor
    row_sums = precision.sum(axis=0)
    residuals = values - row_sums @ values / row_sums.sum()
    weights = precision @ residuals
    squared_norm = weights @ residuals / variance

    # Twice the gradient in the correlation matrix.
    sensitivity = precision - np.outer(weights, weights / variance)
    ridge_gradient = ridge * (sensitivity.diagonal() / counts).sum()
    if match_weights is not None:
        sensitivity *= 1 - _MATCH_WEIGHT
    slopes = (1 - roughness) / 3 * (1 + r) + roughness / np.where(r > 0, r, np.inf)
    coupling = sensitivity * slopes * decay  # `slopes * decay` is -k'(r) / r
    point_gradients = coupling @ scaled_points - coupling.sum(axis=1)[:, None] * scaled_points
    scalar_gradient = np.array(
        [
            len(values) - squared_norm,
            ridge_gradient,
            -roughness * (1 - roughness) * np.vdot(sensitivity, smooth_term),
        ]
    )
    loss = (squared_norm + len(values) * scalars[0]) / 2 - np.log(factor.diagonal()).sum()
    return loss, points.T @ point_gradients, scalar_gradient / 2
