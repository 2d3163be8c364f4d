"""The SPARKLE paper's two illustrations: support gaps (3.2) and shrinking regions (4.2)."""

import numpy as np
import polars as pl

from kernelbandits.evaluation.problems import HALF_WIDTH, NOISE_VARIANCE, bowl
from kernelbandits.kernels import Matern
from kernelbandits.policies.sparkle import Sparkle
from kernelbandits.reproduce.sparkle_runs import (
    C3,
    FROM_ZERO,
    SCALING_C1,
    get_constants,
    simulate_by_epochs,
)

INTERVAL_LENGTH = 0.25  # g is 0 on [0, 1/4], and 1 on an equal interval that starts at:
SECOND_INTERVAL_STARTS = {"wide gap": 0.75, "narrow gap": 0.3}
REGIONS = ("exploration", "exploitation of arm 1", "exploitation of arm 2")
_SAMPLE_COUNT, _HORIZON, _GRID_SIZE = 40, 10_000, 81


def fit_support_gaps(draw_count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Kernel ridge fits to 40 noisy samples of each g: (gap, draw, x, fit, error), and samples.

    `error` is null outside the support. The paper names no kernel or ridge; this uses Matérn
    with nu = 2 and lengthscale 0.3, and the noise variance.
    """
    kernel, grid = Matern(nu=2.0, lengthscale=0.3), np.arange(101) / 100
    fits, samples = [], []
    for gap, start in SECOND_INTERVAL_STARTS.items():
        truth = np.select(
            [grid <= INTERVAL_LENGTH, (grid >= start) & (grid <= start + INTERVAL_LENGTH)],
            [0, 1],
            np.nan,
        )
        for draw in range(draw_count):
            rng = np.random.default_rng(draw)
            g = rng.integers(2, size=_SAMPLE_COUNT)
            x = g * start + rng.uniform(0, INTERVAL_LENGTH, _SAMPLE_COUNT)
            y = g + rng.normal(0, NOISE_VARIANCE**0.5, _SAMPLE_COUNT)
            fit = kernel(grid, x) @ np.linalg.solve(
                kernel(x) + NOISE_VARIANCE * np.eye(_SAMPLE_COUNT), y
            )
            keys = {"gap": gap, "draw": draw}
            fits.append(pl.DataFrame(keys | {"x": grid, "fit": fit, "error": abs(fit - truth)}))
            samples.append(pl.DataFrame(keys | {"x": x, "y": y}))
    return pl.concat(fits).fill_nan(None), pl.concat(samples)


def compute_regions() -> pl.DataFrame:
    """The entry of `REGIONS` for each epoch and grid point: (epoch, x1, x2, region)."""
    policy = Sparkle(2, _HORIZON, sparsity=2, c3=C3, seed=1, **get_constants(FROM_ZERO, SCALING_C1))
    contexts, _, rewards = bowl(_HORIZON)
    simulate_by_epochs(policy, contexts, rewards)
    axis = np.linspace(-HALF_WIDTH, HALF_WIDTH, _GRID_SIZE)
    x1, x2 = (side.ravel() for side in np.meshgrid(axis, axis))
    frames = []
    for number, q in enumerate(range(policy.first_q, policy.epoch + 1), start=1):
        candidates = policy.candidates(np.column_stack([x1, x2]), epoch=q)
        region = np.take(
            REGIONS, np.where(candidates.all(axis=1), 0, 1 + candidates.argmax(axis=1))
        )
        frames.append(pl.DataFrame({"epoch": number, "x1": x1, "x2": x2, "region": region}))
    return pl.concat(frames)
