"""Problems whose rewards change over time."""

import numpy as np

from benchmarks.problems.rewards import add_gaussian_noise, draw_binary_rewards

ROUND_COUNT = 16_000
PROGRESS = np.linspace(0, 1, ROUND_COUNT)[:, None]


def make_swap(rng):
    """Halfway through, two arms exchange their curves. A third keeps its own."""
    x = rng.uniform(-1, 1, (ROUND_COUNT, 10))
    means = np.column_stack([np.sin(3 * x[:, 0]), x[:, 1] - x[:, 0], 0.6 * x[:, 2]])
    return add_gaussian_noise(rng, x, np.where(PROGRESS < 0.5, means, means[:, [1, 0, 2]]), 0.5)


def make_click_swap(rng):
    """Halfway through, the order of four arms' click rates reverses."""
    x = rng.normal(size=(ROUND_COUNT, 5))
    logits = np.array([-2.0, -1.6, -1.2, -0.7]) + 0.4 * x[:, :1]
    return draw_binary_rewards(rng, x, np.where(PROGRESS < 0.5, logits, logits[:, ::-1]))


def make_rotation(rng):
    """The direction that separates two arms turns slowly through 180 degrees."""
    x = rng.normal(size=(ROUND_COUNT, 8))
    lift = np.cos(np.pi * PROGRESS) * x[:, :1] + np.sin(np.pi * PROGRESS) * x[:, 1:2]
    return add_gaussian_noise(rng, x, 0.5 * lift * [1, -1], 0.7)


def make_unplayed_rise(rng):
    """Halfway through, the worst arm, which is no longer played, becomes the best."""
    x = rng.normal(size=(ROUND_COUNT, 5))
    means = np.where(PROGRESS < 0.5, [0.6, 0.3, 0.0], [0.6, 0.3, 1.1]) + 0.3 * x[:, :1]
    return add_gaussian_noise(rng, x, means, 0.5)


def make_repeated_changes(rng):
    """Every 2,000 rounds, one of three arms gets new slopes."""
    x = rng.normal(size=(ROUND_COUNT, 6))
    slopes, means = rng.normal(0, 0.5, (2, 3)), np.empty((ROUND_COUNT, 3))
    for rows in np.split(np.arange(ROUND_COUNT), 8):
        means[rows] = x[rows, :2] @ slopes
        slopes[:, rng.integers(3)] = rng.normal(0, 0.5, 2)
    return add_gaussian_noise(rng, x, means, 0.5)


DRIFTING = {
    "swap-k3-d10": make_swap,
    "click-swap-k4-d5": make_click_swap,
    "rotation-k2-d8": make_rotation,
    "unplayed-rise-k3-d5": make_unplayed_rise,
    "repeated-changes-k3-d6": make_repeated_changes,
}
