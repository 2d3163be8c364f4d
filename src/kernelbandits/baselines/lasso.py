"""The lasso that the LASSO Bandit fits, on powers of scaled features."""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.baselines.encoder import FeatureEncoder
from kernelbandits.storage import Range, Shape, storable

_RELATIVE_TOLERANCE = 5e-3  # on the KKT conditions, as a fraction of the penalty
_MAX_SWEEPS = 2000
_MAX_WORKING_SETS = 100
_MIN_WORKING_SET_GROWTH = 32  # more need fewer KKT checks, and a larger Gram matrix


@storable("lasso", version=1)
class Lasso(NamedTuple):
    """f = intercept + sum of weights * u^powers, for u = (vector[features] - centers) * scales."""

    intercept: float
    features: Annotated[IntArray, Shape("term_count"), Range()]
    powers: Annotated[IntArray, Shape("term_count"), Range(1)]
    centers: Annotated[FloatArray, Shape("term_count")]
    scales: Annotated[FloatArray, Shape("term_count")]
    weights: Annotated[FloatArray, Shape("term_count")]

    def compute_terms(self, vectors: FloatArray) -> FloatArray:
        scaled = (vectors.take(self.features, axis=1) - self.centers) * self.scales
        # High powers extrapolate badly beyond the observed range, and could overflow.
        return self.weights * np.where(self.powers > 1, scaled.clip(-1, 1), scaled) ** self.powers

    def predict(self, vectors: FloatArray) -> FloatArray:
        return self.intercept + self.compute_terms(vectors).sum(axis=1)


def fit_lasso(
    encoder: FeatureEncoder,
    vectors: FloatArray,
    y: FloatArray,
    lam: float,
    degree: int,
    warm_start: Lasso | None,
) -> Lasso:
    """Minimize |y - b - X w|^2 / rows + lam |w|_1.

    X holds the indicators, and the powers up to `degree` of the numbers scaled to [-1, 1].
    """
    numeric = np.flatnonzero(encoder.is_numeric)
    centers = (encoder.minima + encoder.maxima) / 2 * encoder.is_numeric
    scales = encoder.compute_unit_scales() * np.where(encoder.is_numeric, 2.0, 1.0)
    blocks = [((vectors - centers) * scales).T]
    for _ in range(1, degree):
        blocks.append(blocks[0][numeric] * (blocks[-1] if blocks[1:] else blocks[0][numeric]))
    design = np.ascontiguousarray(np.vstack(blocks))
    features = np.append(np.arange(len(encoder)), np.tile(numeric, degree - 1))
    powers = np.repeat(np.arange(1, degree + 1), [len(block) for block in blocks])

    initial_weights = np.zeros((len(encoder), degree + 1))
    if warm_start is not None:
        initial_weights[warm_start.features, warm_start.powers] = warm_start.weights
    weights, means = initial_weights[features, powers], design.mean(axis=1)
    design -= means[:, None]
    _solve_lasso(design, y - y.mean(), lam / 2, weights)

    support = np.flatnonzero(weights)
    intercept, used = float(y.mean() - weights @ means), features[support]
    return Lasso(intercept, used, powers[support], centers[used], scales[used], weights[support])


def _solve_lasso(design: FloatArray, y: FloatArray, alpha: float, weights: FloatArray) -> None:
    """Coordinate descent on a working set of the support and the largest KKT violations.

    On these wide designs, scikit-learn's warm-started `Lasso` takes up to several times as long.
    """
    tolerance = _RELATIVE_TOLERANCE * alpha
    for _ in range(_MAX_WORKING_SETS):
        support = np.flatnonzero(weights)
        negative_gradient = design @ (y - weights[support] @ design[support]) / len(y)
        violations = np.where(
            weights,
            np.abs(negative_gradient - alpha * np.sign(weights)),
            np.abs(negative_gradient) - alpha,
        )
        if (max_violation := violations.max(initial=0.0)) <= 2 * tolerance:
            break
        size = max(len(support) * 3 // 2, len(support) + _MIN_WORKING_SET_GROWTH)
        working_set = np.argsort(np.where(weights, -np.inf, -violations))[:size]
        rows, working_weights = design[working_set], weights[working_set]
        # The subproblem needs little accuracy while large violations remain outside it.
        inner_tolerance = max(tolerance, max_violation / 30)
        gram = rows @ rows.T / len(y)
        _run_sweeps(gram, negative_gradient[working_set], alpha, inner_tolerance, working_weights)
        weights[working_set] = working_weights


@jit_entry_point
def _run_sweeps(
    gram: FloatArray,
    negative_gradient: FloatArray,
    alpha: float,
    tolerance: float,
    weights: FloatArray,
) -> None:
    for _ in range(_MAX_SWEEPS):
        max_step = 0.0
        for j in range(len(weights)):
            target = negative_gradient[j] + gram[j, j] * weights[j]
            excess = abs(target) - alpha
            change = (np.sign(target) * excess / gram[j, j] if excess > 0 else 0.0) - weights[j]
            if change != 0.0:
                weights[j] += change
                max_step = max(max_step, abs(change) * gram[j, j])
                for i in range(len(weights)):
                    negative_gradient[i] -= change * gram[j, i]
        if max_step <= tolerance / 2:
            break
