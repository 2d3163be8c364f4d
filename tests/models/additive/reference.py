"""Dense NumPy references that share no code with the compiled feature map or the posterior."""

import numpy as np

from kernelbandits.models.additive.terms.definitions import SPLINE_MODES, FactorKind


def compute_codes(quantizer, slot, cells):
    """The node of each number, by interpolation between the knots; 255 where it is missing."""
    knots = quantizer.knots[:, slot]
    lengths = np.append(0, np.diff(knots) * quantizer.slopes[:, slot])
    nodes = np.interp(cells, knots, quantizer.origin[slot] + lengths.cumsum())
    return np.where(np.isnan(cells), 255, np.minimum(np.floor(nodes + 0.5), 253)).astype(int)


def compute_factor_modes(feature_map, factor, rank, values):
    """(rows, rank), with the first mode centred on the mean that the map has stored."""
    if factor.kind == FactorKind.CONSTANT:
        return np.ones((len(values), 1))
    cells, slot = values[:, factor.column], feature_map.columns.tolist().index(factor.column)
    indicators = {
        FactorKind.LEVEL: cells == factor.value,
        FactorKind.STEP: cells > factor.value,
        FactorKind.MISSING: np.isnan(cells),
    }
    if factor.kind in indicators:
        modes = 2.0 * indicators[factor.kind][:, None]
    else:
        modes = SPLINE_MODES[compute_codes(feature_map.quantizer, slot, cells), :rank]
    rows = np.column_stack([feature_map.factors, feature_map.constants]).tolist()
    modes[:, 0] -= next(row[3] for row in rows if row[:3] == [factor.kind, slot, factor.value])
    if factor.kind == FactorKind.LEVEL:
        modes[~np.isin(cells, feature_map.quantizer.levels)] = 0
    return modes


def compute_kernel_inputs(feature_map, kernel, values):
    inputs = [compute_factor_modes(feature_map, factor, 1, values) for factor in kernel.inputs]
    return np.hstack(inputs) * kernel.input_scales


def compute_rational_quadratic(left, right):
    return 1 / (1 + ((left[:, None] - right) ** 2).sum(axis=2))


def compute_features(feature_map, bases, kernel, values):
    blocks = []
    for (first, second), (_, rank, _, second_rank) in zip(bases, feature_map.bases, strict=True):
        if first.kind == FactorKind.KERNEL:
            points = compute_kernel_inputs(feature_map, kernel, values)
            matrix = compute_rational_quadratic(points, kernel.landmarks.T)
            blocks.append(matrix @ kernel.projection[:rank].T)
        else:
            left = compute_factor_modes(feature_map, first, rank, values)
            right = compute_factor_modes(feature_map, second, second_rank, values)
            blocks.append((right[:, :, None] * left[:, None]).reshape(len(values), -1))
    return np.hstack(blocks)


def compute_joint_design(model, values, arms):
    """One column for each shared weight, then for each arm's own weights."""
    features = compute_features(model.feature_map, model.bases, model.kernel, values)
    posterior = model.posterior
    shared = features[:, posterior.shared_features] * posterior.shared_signs[arms]
    own = [
        features[:, posterior.own_features[arm, :count]] * (arms == arm)[:, None]
        for arm, count in enumerate(posterior.own_counts)
    ]
    return np.hstack([shared, *own])


def solve_dense_posterior(model, values, arms, rewards, row_weights=1.0):
    """The mean and covariance of all weights under a Gaussian likelihood."""
    design = compute_joint_design(model, values, arms)
    prior_variances = np.concatenate([model.shared_prior_variances, *model.own_prior_variances])
    weighted = design.T * row_weights / model.noise_variances[arms]
    covariance = np.linalg.inv(weighted @ design + np.diag(1 / prior_variances))
    targets = (rewards - model.likelihood.center) / model.likelihood.scale
    return covariance @ weighted @ targets, covariance
