"""One kernel over all relevant columns, for effects that no sum of curves and pairs can fit."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kernelbandits._internal.typing import Float32Array, FloatArray
from kernelbandits.models.additive.screening.score_statistics import ScreeningData
from kernelbandits.models.additive.terms.definitions import CONSTANT_FACTOR, Factor, FactorKind
from kernelbandits.models.additive.terms.features import (
    FeatureMap,
    JointKernel,
    build_feature_map,
    evaluate_rational_quadratic,
)
from kernelbandits.models.additive.terms.fitted_model import FittedModel
from kernelbandits.tables.quantizer import Quantizer

_MAX_INPUT_COUNT = 96  # each row costs inputs times landmarks
_MAX_LANDMARK_COUNT = 160  # more fit finer detail, at a quadratic cost per row
_LANDMARK_SHIFT = 0.15  # a larger one hides rows better, and covers the extremes less
_SCREENING_ROW_COUNT = 4096  # more rows detect a weaker joint effect
_VARIANCE_ROW_COUNT = 256  # enough to estimate a feature's variance


def _compute_kernel_matrix(points: FloatArray, landmarks: FloatArray) -> FloatArray:
    squared_distances = points.T @ (-2 * landmarks)
    squared_distances += (landmarks**2).sum(axis=0)
    squared_distances += (points**2).sum(axis=0)[:, None]
    return evaluate_rational_quadratic(squared_distances)


def _map_inputs(inputs: Sequence[Factor], values: FloatArray, quantizer: Quantizer) -> FeatureMap:
    ranks = {(factor, CONSTANT_FACTOR): 1 for factor in inputs}
    return build_feature_map(ranks, JointKernel(), quantizer, values)


def compute_input_relevance(kernel: JointKernel, weights: FloatArray) -> FloatArray:
    """The variance that each input causes, from gradients at the landmarks, averaged over arms."""
    points = kernel.landmarks
    derivatives = 2 * _compute_kernel_matrix(points, points) ** 2
    mean_squares = np.zeros(len(points))
    for coefficients in weights[weights.any(axis=1)] @ kernel.projection[: weights.shape[1]]:
        gradients = (points * coefficients) @ derivatives - points * (coefficients @ derivatives)
        mean_squares += (gradients**2).mean(axis=1)
    return mean_squares * points.var(axis=1) / len(weights)


def _compute_factor_relevance(model: FittedModel, values: FloatArray) -> dict[Factor, float]:
    """The variance that each simple factor causes.

    Uncertain terms are excluded: a kernel scaled by their noise would fit that noise again.
    """
    rows = np.arange(0, len(values), -(-len(values) // _VARIANCE_ROW_COUNT))
    weights, features = model.compute_weights(), model.feature_map.compute_design(values, rows)
    variances = (weights**2).mean(axis=0) * features[:, :-1].var(axis=0)
    probable_bases = {
        term.basis
        for term, posterior in model.term_posteriors.items()
        if posterior.get_thresholded_inclusion() > 0.8
    }
    relevance: dict[Factor, float] = defaultdict(float)
    for basis, span in model.get_feature_slices().items():
        if basis[0].kind == FactorKind.KERNEL:
            input_relevance = compute_input_relevance(model.kernel, weights[:, span])
            for factor, variance in zip(model.kernel.inputs, input_relevance, strict=True):
                relevance[factor] += variance
        elif basis in probable_bases:
            for factor in basis:
                if factor.kind in (FactorKind.SPLINE, FactorKind.STEP):
                    factor = Factor(FactorKind.LINEAR, factor.column)
                if factor.kind != FactorKind.CONSTANT:
                    relevance[factor] += variances[span].sum()
    return relevance


def build_joint_kernel(model: FittedModel, values: FloatArray, data: ScreeningData) -> JointKernel:
    """A kernel whose lengthscales are shortest along the factors most relevant to `model`.

    Rows with large residuals are likelier landmarks. It is empty with under two relevant factors.
    """
    relevance = _compute_factor_relevance(model, values)
    min_relevance = 1e-4 * max(relevance.values(), default=0.0)
    inputs = [factor for factor in relevance if relevance[factor] > min_relevance]
    inputs = sorted(inputs, key=lambda factor: -relevance[factor])[:_MAX_INPUT_COUNT]
    if len(inputs) < 2:
        return JointKernel()
    landmark_count = int(min(_MAX_LANDMARK_COUNT, len(values), 5 * len(values) ** 0.5))
    rng = np.random.default_rng(len(values))
    keys = rng.exponential(size=len(values))
    keys /= np.sqrt(np.abs(data.weighted_residuals)) + 1e-9
    rows = np.argpartition(keys, landmark_count - 1)[:landmark_count]
    # Each landmark is moved toward a random row, so that the model itself holds no row.
    input_map, others = _map_inputs(inputs, values, data.quantizer), rng.permutation(len(values))
    own, other = (input_map.compute_design(values, each) for each in (rows, others[: len(rows)]))
    points = (own[:, :-1] + _LANDMARK_SHIFT * (other[:, :-1] - own[:, :-1])).T
    variances = points.var(axis=1)
    precisions = (np.array([relevance[factor] for factor in inputs]) / (variances + 0.02)) ** 0.6
    scales = np.sqrt(0.5 * precisions / (precisions @ variances + 1e-12))
    landmarks = np.ascontiguousarray(points * scales[:, None])
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_kernel_matrix(landmarks, landmarks))
    retained = np.flatnonzero(eigenvalues > 1e-7 * eigenvalues[-1])[::-1]
    projection = (eigenvectors[:, retained] / np.sqrt(eigenvalues[retained])).T
    return JointKernel(tuple(inputs), scales, landmarks, np.ascontiguousarray(projection))


def compute_kernel_statistics(
    kernel: JointKernel, values: FloatArray, data: ScreeningData
) -> Float32Array:
    """(2, arms, features): scores and information, without the nearly linear leading features."""
    projection = kernel.projection[min(len(kernel.inputs) + 1, len(kernel.projection) // 4) :]
    input_map = _map_inputs(kernel.inputs, values, data.quantizer)
    statistics = np.zeros((2, len(data.rows_by_arm), len(projection)), np.float32)
    for arm, rows in enumerate(data.subsample_rows(_SCREENING_ROW_COUNT).rows_by_arm):
        points = (input_map.compute_design(values, rows)[:, :-1] * kernel.input_scales).T
        matrix = _compute_kernel_matrix(points, kernel.landmarks)
        statistics[0, arm] = projection @ (data.weighted_residuals[rows] @ matrix)
        step = len(rows) // _VARIANCE_ROW_COUNT + 1
        squares = (matrix[::step] @ projection.T) ** 2
        statistics[1, arm] = step * data.precisions[rows[::step]] @ squares
    return statistics
