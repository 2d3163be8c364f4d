"""The exploration rule against the formula in docs/model.md."""

import numpy as np
import pytest

from kernelbandits.models.protocols import ActionBatch, Moments
from kernelbandits.policies.exploration import write_probabilities


def compute_reference(means, variances, pulls, forces_exploration):
    mean_pulls = 1 + pulls.mean()
    coefficients = 0.15 + 0.8 * np.sqrt(2 * np.maximum(np.log(mean_pulls / (pulls + 1)), 0))
    bounds = means + coefficients * np.sqrt(variances)
    gaps = (bounds.max() - bounds) / (0.05 * np.sqrt(variances + variances[bounds.argmax()]))
    probabilities = np.exp(-gaps) / np.exp(-gaps).sum()
    if forces_exploration:
        probabilities += (pulls + 1 < mean_pulls / 4) * min(3 / mean_pulls, 0.5) / len(pulls)
        probabilities /= probabilities.sum()
    scales = np.minimum((pulls + 1) / min(16, mean_pulls / 8), 1)
    probabilities *= scales
    probabilities[np.where(scales == scales.max(), means, -np.inf).argmax()] += (
        1 - probabilities.sum()
    )
    return probabilities


@pytest.mark.parametrize("forces_exploration", [False, True])
def test_probabilities_match_the_documented_formula(forces_exploration):
    rng, actions = np.random.default_rng(0), ActionBatch.from_masks(np.ones((1, 5), bool))
    for _ in range(200):
        pulls = np.floor(np.exp(rng.uniform(-1, 7, 5)))
        moments, probabilities = Moments(rng.normal(0, 0.1, 5), 1 / (pulls + 1)), np.empty(5)
        write_probabilities(moments, actions, pulls, forces_exploration, probabilities)
        expected = compute_reference(*moments, pulls, forces_exploration)
        np.testing.assert_allclose(probabilities, expected, atol=1e-4)
