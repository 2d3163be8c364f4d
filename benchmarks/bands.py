"""How often AdaptiveSparkle's 95% bands cover, and how many pure-noise columns it selects.

python -m benchmarks.bands
"""

import numpy as np

import kernelbandits as kb

SEEDS = range(100, 150)
GRID = np.linspace(-0.95, 0.95, 20)
SHAPES = {
    "line": lambda x: x,
    "sine": lambda x: np.sin(3 * x),
    "bump": lambda x: np.exp(-8 * x**2),
    "corner": lambda x: 2 * np.abs(x) - 1,
    "faint sine": lambda x: 0.25 * np.sin(3 * x),
    "none": lambda x: 0 * x,
}
LOGS = [("Gaussian", 300), ("Gaussian", 3000), ("0/1", 1000), ("0/1", 6000), ("Revenue", 12_000)]


def compute_mean_reward(kind, effect):
    return {"Gaussian": effect, "0/1": 0.4 + 0.3 * effect, "Revenue": 2 + 1.5 * effect}[kind]


def draw_rewards(rng, kind, means):
    """Revenue is a sale in 0.5% to 3.5% of rows, of a log-normal amount with mean 100."""
    if kind == "Revenue":
        amounts = 100 * rng.lognormal(-0.32, 0.8, len(means))
        return amounts * (rng.random(len(means)) < means / 100)
    return rng.normal(means, 0.5) if kind == "Gaussian" else rng.random(len(means)) < means


def train_policy(shape, kind, row_count, column_count, seed):
    """After a uniform log in which the first column acts on the second arm."""
    rng = np.random.default_rng(seed)
    x, arms = rng.uniform(-1, 1, (row_count, column_count)), rng.integers(2, size=row_count)
    mean = compute_mean_reward(kind, arms * shape(x[:, 0]))
    rewards = draw_rewards(rng, kind, mean)
    policy = kb.AdaptiveSparkle(2)
    policy.learn_many(x, arms, rewards)
    return policy


def measure_coverage(shape, kind, row_count):
    truth = compute_mean_reward(kind, shape(GRID))
    curves = [train_policy(shape, kind, row_count, 5, seed).curve(0, GRID) for seed in SEEDS]
    return np.mean([(curve.low[:, 1] <= truth) & (truth <= curve.high[:, 1]) for curve in curves])


def count_selected(kind, row_count):
    policies = (train_policy(SHAPES["none"], kind, row_count, 200, seed) for seed in SEEDS)
    return np.mean([len(policy.selected_features()) for policy in policies])


if __name__ == "__main__":
    print("| Effect |", *(f"{kind}, {row_count:,} rows |" for kind, row_count in LOGS))
    print("|---|" + "--:|" * len(LOGS))
    for name, shape in SHAPES.items():
        print(
            f"| {name} |", *(f"{measure_coverage(shape, *log):.0%} |" for log in LOGS), flush=True
        )
    print(
        "| Columns selected of 200, all noise |", *(f"{count_selected(*log):.2f} |" for log in LOGS)
    )
