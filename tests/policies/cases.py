"""The policies that the contract tests cover, and a log to train them on."""

from functools import cache, partial

import numpy as np
import pandas as pd

import kernelbandits as kb
from kernelbandits import baselines

POLICY_FACTORIES = {
    "adaptive": kb.AdaptiveSparkle,
    "adaptive-drifting": partial(kb.AdaptiveSparkle, half_life=500),
    "sparkle": partial(kb.Sparkle, horizon=400),
    "lasso": baselines.LassoBandit,
    "knn-ucb": baselines.KnnUcb,
    "lin-ucb": baselines.LinUcb,
    "kernel-ridge": partial(baselines.KernelRidgeBandit, horizon=400),
    "kernel-ridge-naive": partial(baselines.KernelRidgeBandit, horizon=400, additive=False),
    "uniform": baselines.Uniform,
}
ARMS = ["low", "mid", "high"]
ROW_COUNT = 300


def make_log(row_count, seed):
    """Uniform arms. `high` is best at a high age, `low` at a low age; "north" adds 1 to all."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, row_count),
            "spend": np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(3, 2, row_count)),
            "city": rng.choice(["north", "south"], row_count),
            "member": rng.random(row_count) < 0.5,
        }
    )
    means = (
        np.outer((frame.age - 50) / 30, [-1, 0, 1]) + (frame.city == "north").to_numpy()[:, None]
    )
    arm_indices = rng.integers(3, size=row_count)
    rewards = means[np.arange(row_count), arm_indices] + rng.normal(0, 0.1, row_count)
    return frame, np.array(ARMS)[arm_indices], rewards, means


FRAME, LOGGED_ARMS, REWARDS, _ = make_log(ROW_COUNT, 0)
TEST_FRAME, _, _, TEST_MEANS = make_log(100, 1)
CONTEXTS = TEST_FRAME.to_dict("records")


@cache
def get_trained_policy(name):
    policy = POLICY_FACTORIES[name](ARMS, seed=0)
    policy.learn_many(FRAME, LOGGED_ARMS, REWARDS)
    return policy
