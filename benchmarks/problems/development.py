"""Problems of further shapes, on which the default policy was developed."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from benchmarks.problems.rewards import (
    add_gaussian_noise,
    draw_binary_rewards,
    shuffle_labelled_table,
)

ROUND_COUNT = 3000


def make_steps(rng):
    """Each arm's reward jumps at thresholds of three columns."""
    x = rng.uniform(0, 100, (ROUND_COUNT, 40))
    columns = rng.choice(40, (3, 3), replace=False)
    above = x[:, columns] > rng.uniform(20, 80, (3, 3))
    jumps = rng.choice([-1, 1], (3, 3)) * rng.uniform(0.5, 1.2, (3, 3))
    return add_gaussian_noise(rng, x, ((above - above.mean(0)) * jumps).sum(2), 0.5)


def make_dense_linear(rng):
    """Every column has a small linear effect on every arm."""
    x = rng.normal(size=(ROUND_COUNT, 40))
    return add_gaussian_noise(rng, x, x @ rng.normal(0, 40**-0.5, (40, 4)), 1.0)


def make_categories(rng):
    """Text columns with unevenly common levels. Two change the best arm, one shifts all arms."""
    sizes = [3, 12, 30, 2, 5, 8, 20, 4]
    levels = [rng.choice(size, ROUND_COUNT, p=rng.dirichlet(np.full(size, 2.0))) for size in sizes]
    frame = pd.DataFrame({f"c{j}": [f"level {v}" for v in c] for j, c in enumerate(levels)})
    frame[["age", "tenure"]] = rng.uniform(18, 80, (ROUND_COUNT, 2))
    means = rng.normal(0, 0.5, (3, 4))[levels[0]] + rng.normal(0, 0.5, (12, 4))[levels[1]]
    means += rng.normal(0, 1, (30, 1))[levels[2]]
    means[:, 0] += (frame["age"].to_numpy() - 50) / 40
    return add_gaussian_noise(rng, frame, means, 0.7)


def make_pairs(rng):
    """Products of two columns, neither of which has an effect of its own."""
    x = rng.uniform(-1, 1, (ROUND_COUNT, 20))
    a, b, c, d = x[:, rng.choice(20, 4, replace=False)].T
    return add_gaussian_noise(rng, x, np.stack([2 * a * b, np.sign(c) * np.sin(2 * d)], 1), 0.4)


def make_rare_clicks(rng):
    """About one click in a hundred."""
    x = rng.normal(size=(30_000, 15))
    a, b, c, d = x[:, rng.choice(15, 4, replace=False)].T
    lifts = np.stack([0.8 * b, 0.9 * np.tanh(2 * c), 1.2 * (d > 0.5) - 0.3], 1)
    return draw_binary_rewards(rng, x, -5 + 0.4 * a[:, None] + lifts)


def make_outliers(rng):
    """Rewards in the thousands, of which one in fifty is an outlier."""
    x = rng.normal(size=(ROUND_COUNT, 50))
    a, b, c, d = x[:, rng.choice(50, 4, replace=False)].T
    means = 5000 + 100 * np.stack([a + 0.5 * b, np.abs(c) - 0.8, np.tanh(2 * d) - 0.5 * a], 1)
    sd = np.where(rng.random(means.shape) < 0.02, 1500, 50)
    return add_gaussian_noise(rng, x, means, sd)


def make_no_signal(rng):
    """No column matters: an ordinary five-armed bandit."""
    means = np.tile(rng.permutation([0.0, 0.1, 0.2, 0.3, 0.5]), (ROUND_COUNT, 1))
    return add_gaussian_noise(rng, rng.normal(size=(ROUND_COUNT, 50)), means, 1.0)


def make_many_arms(rng):
    """Thirty arms, each with its own level and its own slopes on the same two columns."""
    x = rng.normal(size=(5000, 12))
    slopes = rng.normal(0, 0.4, (2, 30))
    means = rng.normal(0, 0.4, 30) + x[:, :2] @ slopes + np.sin(2 * x[:, [2]])
    return add_gaussian_noise(rng, x[:, rng.permutation(12)], means, 0.5)


def make_digits(rng):
    """Handwritten digits (Alpaydin and Kaynak, UCI), as bundled with scikit-learn."""
    return shuffle_labelled_table(rng, *load_digits(return_X_y=True))


DEVELOPMENT = {
    "steps-k3-d40": make_steps,
    "dense-linear-k4-d40": make_dense_linear,
    "categories-k4-d10": make_categories,
    "pairs-k2-d20": make_pairs,
    "rare-clicks-k3-d15": make_rare_clicks,
    "outliers-k3-d50": make_outliers,
    "no-signal-k5-d50": make_no_signal,
    "many-arms-k30-d12": make_many_arms,
    "digits": make_digits,
}
