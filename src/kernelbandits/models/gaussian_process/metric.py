"""The metric and hyperparameters that all arms' Gaussian processes share, from a sample of rows."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from kernelbandits._internal.linalg import invert_cholesky
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.gaussian_process.online import evaluate_inverse_multiquadric

_TOTAL_VARIANCE = 1.8  # of the points; a larger one is a shorter lengthscale
_MIN_STRETCH = 0.3  # of an irrelevant direction; a lower one trusts the pilot fit more
_MIN_COVARIANCE_SHRINKAGE = 0.2  # a lower one whitens directions of smaller variance
_PILOT_ROW_COUNT = 96  # per arm; the pilot fit's cost is cubic in it
_EXCLUSIVE_NOISE_RATIO = 0.02  # low, since their rewards are nearly a function of the context
# Arms count as exclusive if the lift near other arms' successes is below this fraction of the lift
# near the arm's own, by this many standard errors. Lower bars detect it sooner, and falsely.
_MAX_RIVAL_LIFT = 0.55
_MIN_EXCLUSIVITY_SCORE = 1.0
_MIN_CHANCE_RATIO = 1.5
_MAX_AXIS_COUNT = 48  # more keep more of a wide table; the cost of a row is proportional
_VARIANCE_ROW_COUNT = 512
_MAX_SAMPLED_ARM_COUNT = 32
_NEIGHBOR_ROW_COUNT = 400  # more detect exclusive arms sooner, at a quadratic cost
_NOISE_RATIOS = np.array([0.03, 0.12, 0.5, 2.0])  # noise over signal variance


def _normalize_projection(inputs: Float32Array, projection: np.ndarray) -> Float32Array:
    projection = np.ascontiguousarray(projection, np.float32)
    total_variance = (inputs[-_VARIANCE_ROW_COUNT:] @ projection).var(axis=0).sum() + 1e-9
    return projection * np.float32(np.sqrt(_TOTAL_VARIANCE / total_variance))


def _reduce_dimension(inputs: Float32Array, scales: FloatArray) -> np.ndarray:
    """`diag(scales)`, followed for many inputs by their principal subspace (power iteration)."""
    if len(scales) <= _MAX_AXIS_COUNT:
        return np.diag(scales)
    sample = inputs[:: len(inputs) // (2 * _VARIANCE_ROW_COUNT) + 1] * scales.astype(np.float32)
    sample -= sample.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((len(scales), _MAX_AXIS_COUNT), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(sample.T @ (sample @ basis) + 1e-3 * len(sample) * basis)[0]
    return scales[:, None] * basis


def _compute_squared_distances(left: Float32Array, right: Float32Array) -> Float32Array:
    distances = np.vecdot(left, left)[:, None] + np.vecdot(right, right) - 2 * left @ right.T
    return np.maximum(distances, 0, out=distances)


def detect_exclusive_arms(points: Float32Array, arms: IntArray, successes: FloatArray) -> bool:
    """Whether an arm fails near other arms' successes far more often than near its own."""
    rows = np.arange(min(len(arms), _NEIGHBOR_ROW_COUNT))  # the first rows explore the most
    positives = np.flatnonzero(successes)
    positives = positives[:: len(positives) // _NEIGHBOR_ROW_COUNT + 1]
    if len(positives) < 2:
        return False
    distances = _compute_squared_distances(points[rows], points[positives])
    distances[rows[:, None] == positives] = np.inf
    is_own = arms[positives[distances.argmin(axis=1)]] == arms[rows]
    # A lift is the successes over those expected from each arm's overall rate.
    arm_rates = np.bincount(arms[rows], successes[rows]) / np.maximum(np.bincount(arms[rows]), 1)
    observed, expected = (
        np.bincount(is_own, each, 2) for each in (successes[rows], arm_rates[arms[rows]])
    )
    rival_lift, own_lift = (observed + 1) / (expected + 1)
    score = (expected[0] - observed[0]) / np.sqrt(expected[0] + 1)
    # With one paying arm per context, the arm that paid nearby must beat a random choice.
    beats_chance = observed[1] > _MIN_CHANCE_RATIO * is_own.sum() / np.count_nonzero(
        np.bincount(arms)
    )
    return bool(
        beats_chance and rival_lift < _MAX_RIVAL_LIFT * own_lift and score > _MIN_EXCLUSIVITY_SCORE
    )


def _compute_whitening(inputs: Float32Array, arms: IntArray) -> FloatArray:
    """The inverse root of the pooled within-arm covariance, shrunk toward the identity."""
    membership = (arms == np.unique(arms)[:, None]).astype(np.float32)
    residuals = inputs - membership.T @ (membership @ inputs / membership.sum(axis=1)[:, None])
    covariance, size = (residuals.T @ residuals).astype(float), inputs.shape[1]
    shrinkage = _MIN_COVARIANCE_SHRINKAGE + 2 * size / (2 * size + len(arms) - len(membership))
    covariance *= size / (covariance.trace() + 1e-9)
    return invert_cholesky(covariance + shrinkage * np.eye(size)).T


def fit_metric(
    inputs: Float32Array,
    arms: IntArray,
    targets: FloatArray,
    residuals: FloatArray,
    initial_scales: FloatArray,
    can_be_exclusive: bool,
) -> tuple[Float32Array, float, bool]:
    """The projection from inputs to points, the noise ratio, and whether the arms are exclusive.

    The projection whitens exclusive arms' successes, as linear discriminant analysis does. It then
    stretches the directions in which a pilot fit changes (the average gradient outer product).
    """
    projection = _normalize_projection(inputs, _reduce_dimension(inputs, initial_scales))
    points = inputs @ projection
    if is_exclusive := can_be_exclusive and detect_exclusive_arms(points, arms, targets):
        whitening = _compute_whitening(points[targets > 0], arms[targets > 0])
        projection = _normalize_projection(inputs, projection @ whitening)
        points = inputs @ projection
    noise_ratios = np.array([_EXCLUSIVE_NOISE_RATIO]) if is_exclusive else _NOISE_RATIOS
    response = targets if is_exclusive else residuals
    noise_ratio, gradients = _fit_pilot(points, arms, response, noise_ratios)
    energies, directions = np.linalg.eigh((gradients.T @ gradients).astype(float))
    relevance = np.sqrt(np.maximum(energies, 0))
    stretches = np.sqrt(relevance / (relevance.mean() + 1e-30) + _MIN_STRETCH)
    projection = _normalize_projection(inputs, projection @ directions * stretches)
    return projection, noise_ratio, is_exclusive


def _fit_pilot(
    all_points: Float32Array,
    arms: IntArray,
    response: FloatArray,
    noise_ratios: FloatArray,
) -> tuple[float, np.ndarray]:
    """Exact fits to a few rows per arm: the likeliest noise ratio, and the gradient at each row."""
    arm_counts = np.bincount(arms)
    sampled_arms = np.argsort(-arm_counts, kind="stable")[:_MAX_SAMPLED_ARM_COUNT]
    log_determinants, squares = np.zeros((2, len(noise_ratios)))
    fits = []
    for arm in sampled_arms[arm_counts[sampled_arms] > 0]:
        rows = np.flatnonzero(arms == arm)[:: -(-arm_counts[arm] // _PILOT_ROW_COUNT)]
        points = all_points[rows]
        kernel = evaluate_inverse_multiquadric(_compute_squared_distances(points, points))
        coefficients = np.empty((len(noise_ratios), len(rows)), np.float32)
        for index, ratio in enumerate(noise_ratios):
            factor = cho_factor(kernel + ratio * np.eye(len(rows)), check_finite=False)
            coefficients[index] = cho_solve(factor, response[rows], check_finite=False)
            log_determinants[index] += 2 * np.log(factor[0].diagonal()).sum()
        squares += coefficients @ response[rows]
        fits.append((points, kernel * kernel * kernel, coefficients))
    row_count = sum(len(points) for points, _, _ in fits)
    best = np.argmin(log_determinants + row_count * np.log(np.maximum(squares, 1e-9)))
    gradients = [
        derivative * coefficients[best] @ points
        - (derivative @ coefficients[best])[:, None] * points
        for points, derivative, coefficients in fits
    ]
    return float(noise_ratios[best]), np.concatenate(gradients)
