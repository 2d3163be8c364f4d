"""Problems that check the default policy, which is not tuned on them."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

from benchmarks.problems.rewards import (
    add_gaussian_noise,
    draw_binary_rewards,
    shuffle_labelled_table,
)

ROUND_COUNT = 3000


def make_bump(rng):
    """Each arm pays near its own centre in the same three columns."""
    x = rng.uniform(-1, 1, (ROUND_COUNT, 15))
    joint = x[:, None, rng.choice(15, 3, replace=False)]
    distance = ((joint - rng.uniform(-0.7, 0.7, (3, 3))) ** 2).sum(2)
    return add_gaussian_noise(rng, x, 2 * np.exp(-distance / 0.6), 0.3)


def make_correlated(rng):
    """Sixty noisy readings of five hidden factors, on which the rewards depend."""
    factors = rng.normal(size=(ROUND_COUNT, 5))
    x = factors[:, rng.integers(5, size=60)] + rng.normal(0, 0.6, (ROUND_COUNT, 60))
    a, b, c, d, _ = factors.T
    return add_gaussian_noise(
        rng, x, np.stack([a + 0.5 * d, np.sin(1.5 * b), 0.5 * (c**2 - 1)], 1), 0.5
    )


def make_spend(rng):
    """Most customers spend nothing, and the rest a log-normal amount."""
    z = rng.normal(size=(8000, 30))
    a, b, c, d = z[:, rng.choice(30, 4, replace=False)].T
    lifts = np.stack([0 * a, 1.1 * np.tanh(b), 1.3 * (c > 0.3) - 0.6], 1)
    purchase_rates = expit(-2 + 0.5 * a[:, None] + lifts)
    mean_amounts = 40 * np.exp(0.3 * d[:, None])
    amounts = mean_amounts * rng.lognormal(
        -0.32, 0.8, purchase_rates.shape
    )  # the factor has mean 1
    z[:, :15] = np.round(np.exp(3 + z[:, :15]), 2)
    return (
        z,
        purchase_rates * mean_amounts,
        amounts * (rng.random(purchase_rates.shape) < purchase_rates),
    )


def make_prices(rng):
    """Twelve prices. A customer buys if the price is below a valuation that two columns set."""
    x = rng.random((5000, 20))
    a, b = x[:, rng.choice(20, 2, replace=False)].T
    price = np.linspace(10, 65, 12)
    valuations = 15 + 35 * a**2 + 15 * (b > 0.6)
    _, probabilities, bought = draw_binary_rewards(rng, x, (valuations[:, None] - price) / 5)
    return x, price * probabilities, price * bought


def make_segments(rng):
    """Conversions in which a category decides which number matters."""
    n = 6000
    frame = pd.DataFrame(rng.normal(size=(n, 12)), columns=[f"x{j}" for j in range(12)])
    for name, size in {"channel": 3, "region": 10, "device": 4}.items():
        frame[name] = rng.choice([f"{name} {level}" for level in range(size)], n)
    channel, region = (pd.factorize(frame[name], sort=True)[0] for name in ("channel", "region"))
    driver = frame[["x0", "x1", "x2"]].to_numpy()[np.arange(n), channel]
    logits = -1 + np.outer(driver, [1.0, -1.0, 0.0]) + rng.normal(0, 0.5, (10, 3))[region]
    return draw_binary_rewards(rng, frame, logits)


def make_network(rng):
    """A random network with one hidden layer on six of the columns."""
    x = rng.normal(size=(ROUND_COUNT, 25))
    inputs = x[:, rng.choice(25, 6, replace=False)]
    hidden = np.maximum(inputs @ rng.normal(0, 0.5, (6, 12)) + rng.normal(0, 0.5, 12), 0)
    return add_gaussian_noise(rng, x, (hidden - hidden.mean(0)) @ rng.normal(0, 0.4, (12, 4)), 0.4)


def make_tags(rng):
    """Rare flags, of which each arm responds to a dozen."""
    x = rng.random((ROUND_COUNT, 120)) < rng.uniform(0.02, 0.2, 120)
    weights = rng.normal(0, 1, (120, 3)) * (rng.random((120, 3)) < 0.1)
    return add_gaussian_noise(rng, x, x @ weights, 0.7)


def make_breast_cancer(rng):
    """Wisconsin diagnoses (Wolberg, Street and Mangasarian, UCI), as bundled with scikit-learn."""
    return shuffle_labelled_table(rng, *load_breast_cancer(return_X_y=True))


HELD_OUT = {
    "bump-k3-d15": make_bump,
    "correlated-k3-d60": make_correlated,
    "spend-k3-d30": make_spend,
    "prices-k12-d20": make_prices,
    "segments-k3-d15": make_segments,
    "network-k4-d25": make_network,
    "tags-k3-d120": make_tags,
    "breast-cancer": make_breast_cancer,
}
