"""Stacking weights against a general constrained optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize

from kernelbandits.models.experts.stacking import create_stack


@pytest.mark.parametrize("scales", [(1, 1, 1), (0.2, 1, 3), (2, 0.1, 0.5)])
@pytest.mark.parametrize("floor", [0.0, 0.5])
def test_weights_minimise_the_squared_error_on_the_simplex(scales, floor):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=5000) + rng.normal(size=(3, 5000)) * np.c_[list(scales)]
    stack, floors = create_stack(errors, np.ones(3, bool)), np.array([0, floor, 0])
    stack = stack._replace(min_weights=floors).select_experts(stack.is_active)
    expected = minimize(
        lambda weights: np.mean((weights @ errors) ** 2),
        np.full(3, 1 / 3),
        bounds=[(low, 1) for low in floors],
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-10,
    )
    np.testing.assert_allclose(stack.weights, expected.x, atol=5e-3)
