"""The cost of `choose` plus `learn`, one row at a time, beside Vowpal Wabbit's SquareCB.

    NUMBA_NUM_THREADS=1 python -m benchmarks.speed [PROBLEM ...]

Costs are CPU time with refits included and compilation left out: the least of three runs, in which
the contenders take turns. The slowest call is by the wall clock.
Vowpal Wabbit's columns and rewards are standardised for it before its clock starts.
"""

import gc
import sys
from time import perf_counter, process_time

import numpy as np
from scipy.stats import gmean, zscore
from threadpoolctl import threadpool_limits

import kernelbandits as kb
from benchmarks.peers import PEERS
from benchmarks.problems import GROUPS, SCENARIOS, TABLES, list_rows, make_problem

HORIZON = 20_000
WARM_UP_ROUND_COUNT = 300
REPEAT_COUNT = 3


def time_rounds(choose, learn, contexts, rewards):
    """Microseconds a round, and the milliseconds of the slowest call."""
    reward_rows, slowest = rewards.tolist(), 0.0
    gc.collect()
    gc.freeze()  # or a full collection over the prepared rows is the slowest call
    start = process_time()
    for context, arm_rewards in zip(contexts, reward_rows, strict=True):
        before = perf_counter()
        arm = choose(context)
        between = perf_counter()
        learn(context, arm, arm_rewards[arm])
        slowest = max(slowest, between - before, perf_counter() - between)
    seconds = process_time() - start
    gc.unfreeze()
    return 1e6 * seconds / len(reward_rows), 1e3 * slowest


def time_policy(contexts, rewards):
    for count in (WARM_UP_ROUND_COUNT, len(rewards)):
        policy = kb.AdaptiveSparkle(rewards.shape[1], seed=0)
        cost = time_rounds(
            lambda context, choose=policy.choose: choose(context).arm,
            policy.learn,
            contexts[:count],
            rewards[:count],
        )
    return cost


def time_vowpal_wabbit(contexts, rewards):
    peer = PEERS["vw-squarecb"][0](contexts, rewards.shape[1], seed=0)
    return time_rounds(peer.choose, peer.learn, range(len(rewards)), zscore(rewards, axis=None))


def make_mappings(problem):
    """A table's raw rows, text and gaps included; a scenario's numbers under generated names."""
    contexts = make_problem(problem, 0, raw=True, horizon=HORIZON)[0]
    if hasattr(contexts, "columns"):
        return list_rows(contexts)
    names = [f"x{j}" for j in range(contexts.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in contexts.tolist()]


def compare_group(title, problems):
    print(
        f"\n| {title} | Rounds | Vowpal Wabbit, µs | Arrays, µs | Speed-up "
        "| Mappings, µs | Speed-up | Slowest call, ms |\n|---|" + "--:|" * 7
    )
    speedups = []
    for problem in problems:
        contexts, _, rewards = make_problem(problem, 0, horizon=HORIZON)
        array_rows, mapping_rows = list_rows(contexts), make_mappings(problem)
        runs = [
            (
                time_vowpal_wabbit(contexts, rewards),
                time_policy(array_rows, rewards),
                time_policy(mapping_rows, rewards),
            )
            for _ in range(REPEAT_COUNT)
        ]
        (peer_time, _), (array_time, slowest), (mapping_time, slowest_mapping) = np.min(
            runs, axis=0
        )
        speedups.append((peer_time / array_time, peer_time / mapping_time))
        times = f"{peer_time:.1f} | {array_time:.1f} | {speedups[-1][0]:.2f} | {mapping_time:.1f}"
        print(
            f"| {problem} | {len(rewards):,} | {times} | {speedups[-1][1]:.2f} "
            f"| {max(slowest, slowest_mapping):.0f} |",
            flush=True,
        )
    for label, summary in (("Geometric mean", gmean), ("Worst", min)):
        array_time, mapping_time = map(summary, zip(*speedups, strict=True))
        print(f"| **{label}** | | | | **{array_time:.2f}** | | **{mapping_time:.2f}** | |")


if __name__ == "__main__":
    with threadpool_limits(1):
        if sys.argv[1:]:
            compare_group("Problem", sys.argv[1:])
        else:
            compare_group("Scenarios", SCENARIOS)
            compare_group("Tables", TABLES + GROUPS["many-classes"])
