"""Replaying a table as a bandit: the policy observes only the rewards of the arms it chooses."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_integer
from kernelbandits.evaluation.arm_spaces import CandidateSpace, index_arms
from kernelbandits.evaluation.reward_tables import encode_reward_table
from kernelbandits.policies.arms import Arm, Arms
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.schema import Encoded

_BLOCK_CELL_COUNT = 2**16  # a larger block takes more memory and reports progress less often


@dataclass(frozen=True)
class Simulation:
    """One replay. The arrays have one entry per round, in the order played.

    For slates `arms`, `rewards` and `probabilities` have a column for each position. The constant
    choice is then a tuple; with candidates it is an index into each row's set.
    """

    regret: FloatArray = field(repr=False)  # cumulative, against each row's best choice
    arms: np.ndarray = field(repr=False)
    rewards: FloatArray = field(repr=False)
    probabilities: FloatArray = field(repr=False)  # of the chosen arms
    rows: IntArray = field(repr=False)  # indices into the table
    constant_regret: FloatArray = field(repr=False)  # cumulative, of always playing `constant_arm`
    constant_arm: Arm | tuple[Arm, ...]  # the best constant choice in hindsight
    constant_mistake_rate: float
    mistake_rate: float  # the share of rounds in which another choice was better
    selected_features: list[Any]
    seconds: float


def simulate(
    policy: Policy,
    contexts: Any,
    rewards: Any,
    *,
    means: Any = None,
    candidates: Any = None,
    count: int | None = None,
    shuffle: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Simulation:
    """Let the policy choose and learn on each row in turn. It keeps what it learns.

    Args:
        policy: Any policy.
        contexts: Any table that `Policy.choose_many` takes.
        rewards: Each arm's reward in each row: (rows, arms) in the order of `policy.arms`, or a
            table with a column named after each arm.
        means: The rewards without their noise, if known, on which regret is then measured.
        candidates: Each row's candidates. Rewards are then in candidate order, with any padding.
        count: The length of a slate. Rewards that depend on the position are (rows, arms, count).
        shuffle: A seed by which to shuffle the rows. By default they are played in order.
        progress: Called periodically with the number of rounds played.

    >>> from kernelbandits.baselines import LinUcb
    >>> x = np.random.default_rng(0).normal(size=(500, 3))
    >>> run = simulate(LinUcb(["down", "up"]), x, np.column_stack([x[:, 0] < 0, x[:, 0] > 0]))
    >>> run.regret.shape, run.mistake_rate < 0.1
    ((500,), True)
    """
    contexts, rewards, means, candidates = align_rows(
        contexts=contexts, rewards=rewards, means=means, candidates=candidates
    )
    schema = policy.schema.copy()
    values = schema.encode_table(contexts, learn=True)
    if not (row_count := values.shape[0]):
        raise ValueError("a simulation needs at least one context")
    sets = (
        None if candidates is None else CandidateSpace(policy, 1).list_sets(candidates, row_count)
    )
    arm_counts = np.array([len(policy.arms)] * row_count if sets is None else [*map(len, sets)])
    position_count = 1 if count is None else count
    if not arm_counts.min():
        raise ValueError(f"row {arm_counts.argmin()} has no arm or candidate to choose")
    require_integer("count", position_count, 1, int(arm_counts.min()))
    arms = index_arms(policy.arms if sets is None else range(arm_counts.max()))
    reward_table = encode_reward_table(rewards, arms.names, arm_counts, position_count, "rewards")
    mean_table = (
        reward_table
        if means is None
        else encode_reward_table(means, arms.names, arm_counts, position_count, "means")
    )
    policy.schema = schema
    rows = np.arange(row_count)
    rows = rows if shuffle is None else np.random.default_rng(shuffle).permutation(rows)

    start_time, rounds = time.perf_counter(), _iterate_contexts(values, rows, progress)
    if sets is None and count is None:
        indices, probabilities = _play_arms(policy, rounds, arms, reward_table[:, :, 0])
    else:
        indices, probabilities = _play_slates(policy, rounds, arms, sets, reward_table)
    seconds = time.perf_counter() - start_time

    chosen, positions = np.reshape(indices, (row_count, -1)), np.arange(position_count)
    names = arms.get_names(chosen)
    if sets is not None:
        names = np.array(
            [np.array([*sets[r]], object)[c] for r, c in zip(rows, chosen, strict=True)]
        )
    constant = _select_best_slate(mean_table[:, : arm_counts.min()].sum(axis=0))
    best_means = _compute_best_means(mean_table)[rows]
    regrets, constant_regrets = (
        (best_means - mean_table[rows[:, None], slates, positions].sum(axis=1)).clip(0)
        for slates in (chosen, constant)
    )
    constant_arms = tuple(arms.names[index] for index in constant)
    shape = (row_count,) if count is None else chosen.shape
    return Simulation(
        regret=regrets.cumsum(),
        arms=names.reshape(shape),
        rewards=reward_table[rows[:, None], chosen, positions].reshape(shape),
        probabilities=np.reshape(probabilities, shape),
        rows=rows,
        constant_regret=constant_regrets.cumsum(),
        constant_arm=constant_arms[0] if count is None else constant_arms,
        constant_mistake_rate=float(np.mean(constant_regrets > 0)),
        mistake_rate=float(np.mean(regrets > 0)),
        selected_features=policy.selected_features(),
        seconds=seconds,
    )


def sweep(
    policy: Policy,
    contexts: Any,
    rewards: Any,
    seeds: Iterable[int],
    *,
    executor: Any = None,
    **arguments: Any,
) -> list[Simulation]:
    """Replay once for each seed, which shuffles the rows and seeds an untrained copy of `policy`.

    `executor` is a `concurrent.futures.Executor` or a Dask client. The results do not depend on it.
    `arguments` are `means`, `candidates` and `count` of `simulate`.
    """
    problem = _Problem(policy.fresh(), contexts, rewards, arguments)
    if executor is None:
        return [_simulate_seed(problem, seed) for seed in seeds]
    if hasattr(executor, "scatter"):  # Dask: send the table once, and to all, to outlive a worker
        problem = executor.scatter(problem, broadcast=True, hash=False)
    futures = [executor.submit(_simulate_seed, problem, seed) for seed in seeds]
    return [future.result() for future in futures]


@dataclass(frozen=True)
class _Problem:
    policy: Policy
    contexts: Any
    rewards: Any
    arguments: dict[str, Any]


def _simulate_seed(problem: _Problem, seed: int) -> Simulation:
    template = copy.copy(problem.policy)
    template.seed = seed
    policy = template.fresh()
    return simulate(policy, problem.contexts, problem.rewards, shuffle=seed, **problem.arguments)


def _iterate_contexts(
    values: Matrix, rows: IntArray, progress: Callable[[int], object] | None
) -> Iterator[tuple[int, Encoded]]:
    block_size = min(256, max(1, _BLOCK_CELL_COUNT // max(values.shape[1], 1)))
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        block = values[block_rows].toarray() if sparse.issparse(values) else values[block_rows]
        contexts = map(Encoded, np.ascontiguousarray(block, np.float64))
        yield from zip(block_rows.tolist(), contexts, strict=True)
        if progress:
            progress(start + len(block_rows))


def _play_arms(
    policy: Policy, rounds: Iterator[tuple[int, Encoded]], arms: Arms, rewards: FloatArray
) -> tuple[list[int], list[float]]:
    """The index and the probability of each chosen arm."""
    indices, probabilities = [], []
    for row, context in rounds:
        arm, probability, _ = policy.choose(context)
        indices.append(index := arms.indices[arm])
        probabilities.append(probability)
        policy.learn(context, arm, rewards.item(row, index))
    return indices, probabilities


def _play_slates(
    policy: Any, rounds: Iterator[tuple[int, Encoded]], arms: Arms, sets: Any, rewards: FloatArray
) -> tuple[list[int], list[float]]:
    """`_play_arms` for slates, or for candidates, with one entry for each position."""
    indices, probabilities = [], []
    for row, context in rounds:
        candidates = None if sets is None else sets[row]
        arguments = {} if candidates is None else {"candidates": candidates}
        slate = policy.rank_arms(context, rewards.shape[2], **arguments)
        probabilities += slate.probabilities.tolist()
        for position, arm in enumerate(slate.arms):
            indices.append(arms.indices[arm] if candidates is None else [*candidates].index(arm))
            if isinstance(policy, CatalogPolicy):
                arguments = {"features": candidates and candidates[arm], "position": position}
            policy.learn(context, arm, rewards.item(row, indices[-1], position), **arguments)
    return indices, probabilities


def _select_best_slate(means: FloatArray) -> IntArray:
    """The distinct arms, one for each position, with the highest sum of (arms, positions) means."""
    return linear_sum_assignment(means.T, maximize=True)[1]


def _compute_best_means(means: FloatArray) -> FloatArray:
    if means.shape[2] == 1:
        return means[:, :, 0].max(axis=1)
    positions = np.arange(means.shape[2])
    return np.array([row[_select_best_slate(row), positions].sum() for row in means])
