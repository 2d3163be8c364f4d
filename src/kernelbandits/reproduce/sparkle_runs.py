"""The simulations of section 6 of the SPARKLE paper: what is run, and running it in parallel."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from math import log
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from kernelbandits.baselines import KernelRidgeBandit, KnnUcb, LassoBandit, Uniform
from kernelbandits.datasets import Dataset
from kernelbandits.evaluation.problems import sines
from kernelbandits.evaluation.simulation import simulate
from kernelbandits.policies.adaptive import AdaptiveSparkle
from kernelbandits.policies.base import Policy
from kernelbandits.policies.sparkle import Sparkle

# Section 4 of the e-companion.
SCALING_C1, COMPARISON_C1, C3 = 7e-5, 1.5e-5, 0.01

FIRST_SEED = 100  # smaller seeds are for tests and for the choice of defaults

PRINTED, FROM_ZERO, BASE_TEN, DEFAULTS = "as printed", "q from 0", "base-10 logs", "defaults"
READINGS = (PRINTED, FROM_ZERO, BASE_TEN, DEFAULTS)

SPARKLE, LASSO, ADAPTIVE, UNIFORM = "SPARKLE", "LASSO Bandit", "AdaptiveSparkle", "uniform"
EPOCH_POLICIES = (SPARKLE, "additive KRR", "naive KRR")  # these depend on the reading
OTHER_POLICIES = (LASSO, "kNN-UCB", ADAPTIVE, UNIFORM)


class Setting(NamedTuple):
    """One of the paper's simulated problems."""

    K: int
    s: int
    d: int
    T: int

    def __str__(self) -> str:
        return f"K={self.K}, s={self.s}, d={self.d}"


# The paper's text gives what each sweep holds fixed, but not the values swept.
SWEEPS = {
    "d": [Setting(2, 2, d, 500) for d in (10, 20, 50, 100, 200, 500)],
    "T": [Setting(2, 2, 20, T) for T in (500, 1000, 1500, 2000, 3000, 5000)],
    "s": [Setting(2, s, 20, 1500) for s in range(1, 9)],
}
COMPARISONS = [Setting(2, 5, 30, 300), Setting(5, 2, 100, 300), Setting(2, 2, 500, 300)]


class Run(NamedTuple):
    """One policy on one problem. `sparsity` and `c1` are the paper's for that experiment."""

    problem: Setting | Dataset
    policy: str
    reading: str | None
    sparsity: int = 5
    c1: float = COMPARISON_C1


def get_constants(reading: str | None, c1: float) -> dict[str, Any]:
    """Arguments for Algorithm 1 under one reading of the text, whose C1 is `c1`."""
    if reading == DEFAULTS:
        return {}
    return {
        "c1": c1 / log(10) ** 2 if reading == BASE_TEN else c1,
        "first_q": 0 if reading == FROM_ZERO else 1,
        "reward_unit": 1.0,
        "intercept": False,
    }


def create_policy(run: Run, arms: int, horizon: int, seed: int) -> Policy:
    if run.policy in EPOCH_POLICIES:
        common = {"sparsity": run.sparsity, "seed": seed, **get_constants(run.reading, run.c1)}
        if run.policy != SPARKLE:
            return KernelRidgeBandit(arms, horizon, additive=run.policy == "additive KRR", **common)
        if run.reading != DEFAULTS:
            common["c3"] = C3
        return Sparkle(arms, horizon, **common)
    if run.policy == LASSO:
        return LassoBandit(arms, degree=10 if isinstance(run.problem, Setting) else 1, seed=seed)
    policy_classes: dict[str, Any] = {
        "kNN-UCB": KnnUcb,
        ADAPTIVE: AdaptiveSparkle,
        UNIFORM: Uniform,
    }
    return policy_classes[run.policy](arms, seed=seed)


def compute_regret_curve(run: Run, seed: int) -> np.ndarray:
    """Cumulative regret. The seed draws a simulated problem, or shuffles a real one."""
    contexts: Any
    if isinstance(run.problem, Setting):
        K, s, d, T = run.problem
        contexts, means, rewards = sines(T, arms=K, sparsity=s, columns=d, seed=seed)
    else:
        order = np.random.default_rng(seed).permutation(len(run.problem.rewards))
        contexts, rewards = run.problem.contexts[order], run.problem.rewards[order]
        means = rewards
    # A separate seed makes the draws of arms independent of the contexts.
    policy = create_policy(run, rewards.shape[1], len(rewards), seed + 1_000_000)
    if isinstance(policy, Sparkle):
        arms = simulate_by_epochs(policy, contexts, rewards)
    else:
        arms = simulate(policy, contexts, rewards).arms
    return np.cumsum(means.max(axis=1) - means[np.arange(len(arms)), arms])


def simulate_by_epochs(policy: Sparkle, contexts: Any, rewards: np.ndarray) -> np.ndarray:
    """The arms that `simulate` would choose, computed with one batch per epoch."""
    policy.schema.encode_table(contexts, learn=True)  # one row cannot determine the column types
    arms = np.empty(len(rewards), int)
    while (start := policy.rounds) < len(arms):
        rows = np.arange(start, min(start + policy.rounds_left, len(arms)))
        arms[rows] = policy.choose_many(contexts[rows]).arm
        policy.learn_many(contexts[rows], arms[rows], rewards[rows, arms[rows]])
    return arms


def simulate_runs(
    runs: list[Run], seeds: int, executor: Any, progress: Callable[[int], object]
) -> list[np.ndarray]:
    """Each run's (seeds, rounds) regret curves, which do not depend on the executor."""
    tasks = [(run, seed) for run in runs for seed in range(FIRST_SEED, FIRST_SEED + seeds)]
    if executor is None:
        results = (compute_regret_curve(*task) for task in tasks)
    else:
        futures = [executor.submit(compute_regret_curve, *task) for task in tasks]
        results = (future.result() for future in futures)
    curves = []
    for curve in results:
        curves.append(curve)
        progress(len(curves))
    return [np.array(curves[start : start + seeds]) for start in range(0, len(curves), seeds)]


@contextmanager
def open_process_pool(jobs: int | None = None) -> Iterator[Executor | None]:
    """A pool of single-threaded processes, by default one per core up to 8; None for one job."""
    jobs = jobs or min(os.cpu_count() or 1, 8)
    if jobs == 1:
        yield None
        return
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _limit_threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)  # after an error, queued tasks are discarded


def _limit_threads() -> None:
    threadpool_limits(1)
