"""The directions of a low-rank bilinear effect, by regression with a nuclear-norm penalty."""

import numpy as np

from kernelbandits._internal.typing import Float32Array, FloatArray

MAX_RANK = 12
_MAX_ITERATION_COUNT = 12
_NOISE_MARGIN = 1.2  # the penalty, in units of the largest singular value that noise gives


def fit_low_rank(
    contexts: Float32Array, arms: Float32Array, precisions: FloatArray, targets: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """`U, s, V` such that `targets` are about `sum(s * (contexts @ U) * (arms @ V), axis=1)`.

    Accelerated proximal gradient. The penalty is the spectral norm of the gradient under random
    signs of the residuals, so pure noise gives rank 0, and the penalty falls as the fit improves.
    """
    weights, responses = precisions.astype(np.float32), targets.astype(np.float32)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(targets))

    def predict(matrix: Float32Array) -> Float32Array:
        return np.vecdot(contexts @ matrix, arms)

    def correlate(residuals: Float32Array) -> Float32Array:
        return contexts.T @ (arms * (weights * residuals)[:, None])

    matrix = previous = np.zeros((contexts.shape[1], arms.shape[1]), np.float32)
    curvature = penalty = 0.0
    for iteration in range(_MAX_ITERATION_COUNT):
        point = matrix + np.float32(iteration / (iteration + 3)) * (matrix - previous)
        residuals = responses - predict(point)
        gradient = correlate(residuals)
        if iteration % 3 == 0:
            penalty = _NOISE_MARGIN * float(np.linalg.norm(correlate(signs * residuals), 2))
            along_gradient = weights @ predict(gradient) ** 2 / (np.sum(gradient**2) + 1e-20)
            curvature = max(curvature, 1.3 * float(along_gradient), 1e-12)
        left, values, right = np.linalg.svd(point + gradient / curvature, full_matrices=False)
        values = values[:MAX_RANK] - np.float32(penalty / curvature)
        rank = np.count_nonzero(values > 0)
        left, values, right = left[:, :rank], values[:rank], right[:rank]
        previous, matrix = matrix, (left * values) @ right
        if not rank:
            break
    return left.astype(float), values.astype(float), right.T.astype(float)
