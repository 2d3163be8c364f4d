"""A weighted subset of the rows that yields nearly the same posterior, which bounds the memory."""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.catalog.fitted_model import FittedModel, RowFeatures
from kernelbandits.models.catalog.gram import build_design, split_rows
from kernelbandits.models.catalog.layouts import Products
from kernelbandits.models.catalog.sites import TrainingRows
from kernelbandits.observations.buffer import RowAttributes

_SCALING_ITERATION_COUNT = 20


def reduce_rows(
    model: FittedModel, rows: TrainingRows, attributes: RowAttributes, size: int, seed: int
) -> IntArray:
    """Sample at most `size` rows, and change their `attributes` so that they represent all.

    A sampled row's precision is divided by its inclusion probability. Its target becomes the fit
    plus a residual that is shrunk to match, and from which the projection on the model's features
    is removed. A refit then finds the same weights, and can still detect terms that `model` lacks.
    """
    probabilities = rows.weights / rows.weights.max()
    for _ in range(_SCALING_ITERATION_COUNT):
        probabilities = np.minimum(probabilities * size / probabilities.sum(), 1.0)
    strata = np.floor(probabilities.cumsum() + np.random.default_rng(seed).random())
    sampled = np.flatnonzero(np.diff(strata, prepend=0))
    probabilities = probabilities[sampled]

    features = model.compute_row_features(rows.contexts[sampled], rows.arms[sampled])
    fitted = model.compute_means(features)
    residuals = (rows.targets[sampled] - fitted) * np.sqrt(probabilities)
    precisions = rows.precisions[sampled] / probabilities
    targets = fitted + residuals - _regress(model, features, precisions, residuals)
    link, is_changed = rows.link, probabilities < 1
    targets = targets if link.is_binary else link.offset + link.scale * targets
    attributes.site_targets[sampled[is_changed]] = targets[is_changed]
    attributes.site_precisions[sampled] /= probabilities
    attributes.sampling_weights[sampled] /= probabilities
    return sampled


def _regress(
    model: FittedModel, features: RowFeatures, precisions: FloatArray, targets: FloatArray
) -> FloatArray:
    """The ridge regression of `targets` on the features of the model."""
    size, ones = len(model.posterior.mean), np.ones(len(targets))
    products = Products(*model.posterior[:2], np.arange(size))
    blocks = list(split_rows(np.arange(len(targets))))
    gram = np.zeros((size + 1, size + 1))
    for block in blocks:
        design = build_design(*features[:2], products, block, np.sqrt(precisions), targets)
        gram += design.T @ design
    information = gram[:-1, :-1] + np.diag(1e-4 * gram.diagonal()[:-1] + 1.0)
    weights = np.linalg.solve(information, gram[:-1, -1])
    designs = (build_design(*features[:2], products, block, ones, ones) for block in blocks)
    return np.concatenate([design[:, :-1] @ weights for design in designs])
