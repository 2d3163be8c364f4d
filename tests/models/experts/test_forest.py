"""The forests against scikit-learn's extremely randomized trees."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from kernelbandits.models.experts.forest import fit_forests, observe_rows


def test_holdout_error_is_close_to_scikit_learn():
    inputs = np.random.default_rng(0).uniform(-1, 1, (3000, 8)).astype(np.float32)
    targets = 1.0 * (inputs[:, :3] > [0.0, -0.3, 0.2]).all(axis=1)
    rows_by_arm = [np.arange(0), np.arange(1500)]
    forests = fit_forests(inputs[:1500], rows_by_arm, targets[:1500], np.ones(8), noise_ratio=0.0)
    forests.validate_state()
    predictions = np.empty(1500)
    observe_rows(forests, np.ones(1500, int), inputs[1500:], targets[1500:], predictions)
    reference = ExtraTreesRegressor(16, random_state=0).fit(inputs[:1500], targets[:1500])
    reference_error = np.mean((reference.predict(inputs[1500:]) - targets[1500:]) ** 2)
    assert (
        np.mean((predictions - targets[1500:]) ** 2) < 1.5 * reference_error < 0.2 * targets.var()
    )
