"""Trials that test whether the model has settled on a local maximum.

Once most trials cluster around one peak, they determine the hyperparameters, and the model no
longer describes the rest of the space. Each function here bounds the rest under other assumptions,
and returns the gain over the best cell that its bound allows at each of `points`.
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.hyperparameters import LearnedKernel
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.output_transform import create_tail_transform
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.optimize.surrogate import Surrogate
from kernelbandits.parameters import Choice

# The coarse model. Lengths are on the unit cube, over the root of the dimension.
_CLUSTER_RADIUS, _LENGTHSCALE = 0.05, 0.09
_ROUGHNESS, _RIDGE = 0.2, 0.02
_WIDTH = 2.0  # of its bound: more escapes local maxima sooner, at more cumulative regret
_MIN_CLUSTER_COUNT = 4  # results per dimension at the best peak, before a probe is due

_SWAP_RADIUS = 0.1  # an option counts as tried at the best cell if a trial is this close
_MIN_SWAP_SD = 0.5  # in amplitudes
_LIPSCHITZ_CONSTANT, _MIN_LIPSCHITZ_GAIN = 20.0, 0.4  # relative to the range of the function


def may_be_trapped(model: Surrogate) -> bool:
    """Whether results cluster at the best cell, and the fit is finer than the coarse model."""
    posterior, dim = model.posterior, model.posterior.points.shape[1]
    log_lengthscale = -np.linalg.slogdet(posterior.kernel.metric)[1] / dim
    if log_lengthscale > math.log(_LENGTHSCALE * math.sqrt(dim)):
        return False
    best_cell = posterior.points[posterior.compute_fitted_values(0.0).argmax()]
    is_near = cdist(posterior.points, best_cell[None])[:, 0] < _CLUSTER_RADIUS * math.sqrt(dim)
    return bool(posterior.counts @ is_near >= _MIN_CLUSTER_COUNT * dim)


def compute_coarse_gains(model: Surrogate, points: FloatArray, pending: FloatArray) -> FloatArray:
    """Under a Gaussian process with fixed hyperparameters, on the best cell of each cluster."""
    posterior, dim = model.posterior, points.shape[1]
    means = posterior.compute_fitted_values(posterior.estimate_constant_mean())
    radius = _CLUSTER_RADIUS * math.sqrt(dim)
    are_distant = cdist(posterior.points, posterior.points) >= radius
    is_uncovered, kept = np.ones(len(means), bool), []
    for index in np.argsort(-means).tolist():
        if is_uncovered[index]:
            kept.append(index)
            is_uncovered &= are_distant[index]
    results, counts = model.transform.invert(means[kept]), np.ones(len(kept))
    values = create_tail_transform(results, counts).standardize(results).apply(results)

    kernel = LearnedKernel(np.eye(dim) / (_LENGTHSCALE * math.sqrt(dim)), _ROUGHNESS)
    coarse = Posterior(kernel, _RIDGE, points[:0])
    coarse.reset(posterior.points[kept], values, counts)
    mean, sd = coarse.condition_on_pending(pending).predict(points)
    is_new = cdist(points, np.vstack([coarse.points, pending])).min(axis=1) >= radius
    return np.where(is_new, mean + _WIDTH * sd - values.max(), -np.inf)


def list_option_swaps(model: Surrogate, space: Space) -> FloatArray:
    """Copies of the best cell with one categorical parameter set to each of its options."""
    best_cell = model.posterior.points[model.posterior.compute_fitted_values(0.0).argmax()]
    blocks = []
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Choice):
            blocks.append(np.tile(best_cell, (parameter.size, 1)))
            blocks[-1][:, space.slices[name]] = parameter.list_coordinates()
    return space.snap(np.vstack(blocks))


def compute_swap_gains(model: Surrogate, points: FloatArray, distances: FloatArray) -> FloatArray:
    """Under a wide bound, for the points that have no trial nearby.

    Options that have performed alike get a long lengthscale, which then hides an untried one.
    """
    prior_mean = model.posterior.estimate_constant_mean()
    mean, sd = model.posterior.predict(points, prior_mean)
    bounds = mean + _WIDTH * model.amplitude * np.maximum(sd, _MIN_SWAP_SD)
    gains = bounds - model.posterior.compute_fitted_values(prior_mean).max()
    return np.where(distances > _SWAP_RADIUS * math.sqrt(points.shape[1]), gains, -np.inf)


def compute_lipschitz_gains(
    model: Surrogate, points: FloatArray, distances: FloatArray
) -> FloatArray:
    """Under continuity alone, less a margin. `distances` are to the nearest known point."""
    prior_mean = model.posterior.estimate_constant_mean()
    means = model.posterior.compute_fitted_values(prior_mean)
    bonus = _LIPSCHITZ_CONSTANT / math.sqrt(points.shape[1]) * distances - _MIN_LIPSCHITZ_GAIN
    return model.posterior.predict(points, prior_mean)[0] + np.ptp(means) * bonus - means.max()
