"""Maximizing a score over a space, with few calls on large batches of points."""

from collections.abc import Callable

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.optimize.spaces.space import Space

type Score = Callable[[FloatArray], FloatArray]
type Predicate = Callable[[FloatArray], BoolArray]

MAX_EXHAUSTIVE_SIZE = 5000  # a space up to this size is scored at every point
LOCAL_SEARCH_COUNT = 3

# Random points of each kind. More find the maximum more often, in proportionally more time.
_ISOTROPIC_COUNT, _CORRELATED_COUNT, _MUTATED_COUNT, _UNIFORM_COUNT = 36, 20, 20, 20
_STEP_SIZES = np.r_[0, np.geomspace(0.002, 0.6, 8)]  # of a line search, in units of `scales`


def maximize_score(
    space: Space,
    score: Score,
    is_allowed: Predicate,
    start_points: FloatArray,
    lengthscales: FloatArray,
    rng: np.random.Generator,
    round_count: int = 1,
) -> FloatArray:
    """A few points of high score, best first, which are allowed if any evaluated point was.

    `start_points` are in descending order of merit. Each round samples around the best points so
    far, and then takes two gradient steps.
    """
    if space.size <= MAX_EXHAUSTIVE_SIZE:
        return select_best_allowed(space.points, score(space.points), is_allowed, rng)

    def score_allowed(points: FloatArray) -> FloatArray:
        return np.where(is_allowed(points), score(points), -np.inf)

    scales = np.minimum(2 * lengthscales, 1)
    # The best points line up along a valley, so their covariance preconditions the search.
    deviations = start_points[: 2 * space.dim + 4]
    deviations = (deviations - deviations.mean(axis=0)) / np.sqrt(len(deviations))
    points = start_points[:0]
    for _ in range(round_count):
        points = _sample_candidates(
            space, np.vstack([points, start_points]), scales, deviations, rng
        )
        points = points[np.argsort(-score_allowed(points), kind="stable")[:LOCAL_SEARCH_COUNT]]
        for is_preconditioned in False, True:
            directions = _estimate_gradients(score, points, scales)
            if is_preconditioned:
                directions = directions / scales @ deviations.T @ deviations / scales
            directions *= scales / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300)
            step_sizes = _STEP_SIZES * np.exp(rng.uniform(-0.4, 0.4))
            lines = points[:, None] + step_sizes[:, None] * directions[:, None]
            line_points = space.snap(lines.reshape(-1, space.dim))
            scores = score_allowed(line_points).reshape(len(points), -1)
            points = line_points.reshape(lines.shape)[np.arange(len(points)), scores.argmax(axis=1)]
        points = points[np.argsort(-scores.max(axis=1), kind="stable")]
    return points


def select_best_allowed(
    points: FloatArray, scores: FloatArray, is_allowed: Predicate, rng: np.random.Generator
) -> FloatArray:
    """The allowed point of highest score as one row, with ties broken at random."""
    permutation = rng.permutation(len(points))
    order = permutation[np.argsort(-scores[permutation])]
    for indices in np.split(order, [16, 256]):  # `is_allowed` is slow, and rarely false
        if len(indices) and (allowed := indices[is_allowed(points[indices])]).size:
            return points[allowed[:1]]
    return points[order[:1]]


def _sample_candidates(
    space: Space,
    start_points: FloatArray,
    scales: FloatArray,
    deviations: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Start points, perturbations of them, copies with one parameter resampled, uniform points."""
    isotropic = rng.normal(size=(_ISOTROPIC_COUNT, space.dim)) * scales
    correlated = rng.normal(size=(_CORRELATED_COUNT, len(deviations))) @ deviations
    steps = np.vstack([isotropic, correlated])
    steps *= np.exp(rng.uniform(-3.7, 0, (len(steps), 1)))
    ranks = len(start_points) * rng.random(len(steps) + _MUTATED_COUNT) ** 4
    origins = start_points[ranks.astype(int)]
    mutated_parameters = rng.integers(len(space.parameters), size=(_MUTATED_COUNT, 1))
    is_mutated = space.parameter_indices == mutated_parameters
    mutated = np.where(is_mutated, rng.random(is_mutated.shape), origins[len(steps) :])
    local = [start_points[: LOCAL_SEARCH_COUNT + 1], origins[: len(steps)] + steps, mutated]
    return np.vstack([space.snap(np.vstack(local)), space.sample(rng, _UNIFORM_COUNT)])


def _estimate_gradients(score: Score, points: FloatArray, scales: FloatArray) -> FloatArray:
    """Forward differences in units of `scales`, set to 0 where they point out of the cube."""
    offsets = 1e-5 * scales * np.eye(len(scales) + 1, len(scales), -1)
    scores = score((points[:, None] + offsets).reshape(-1, len(scales))).reshape(len(points), -1)
    gradients = scores[:, 1:] - scores[:, :1]
    gradients[np.where(gradients > 0, points >= 1, points <= 0)] = 0
    return gradients
