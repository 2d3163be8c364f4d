"""Regret and speed with arm features and numeric arms, beside tuned peers.

    python -m benchmarks.catalog [GROUP_OR_PROBLEM ...] [--seeds N] [--speed]

catalog_peers.json has each peer's setting, tuned on a seed of its own, and its mean regret on seeds
0 to 2. With --speed, Vowpal Wabbit plays the first rounds of each problem after each run, since its
time per round is constant.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.problems.catalogs import GROUPS, load_problem

PEER_RESULTS = json.loads(Path(__file__).with_name("catalog_peers.json").read_text("utf-8"))
POLICY_SEED = 1000  # added to the problem's, so that the two never share a random stream
PEER_SECONDS = 0.2


def play_policy(name, problem, seed):
    """The chosen arms' indices, and the CPU seconds per round, refits included."""
    policy, matrices = problem.create_policy(name, POLICY_SEED + seed), problem.matrices
    indices = {arm: index for index, arm in enumerate(policy.arms)}
    allowed = [None if row.all() else np.flatnonzero(row).tolist() for row in matrices.available]
    chosen, start_time = [], time.process_time()
    for context, arms, rewards in zip(problem.contexts, allowed, matrices.rewards, strict=True):
        arm = policy.choose(context, arms).arm
        chosen.append(indices[arm])
        policy.learn(context, arm, rewards[chosen[-1]])
    if policy.drift_rounds:
        print(f"{name}, seed {seed}: false drift alarms at {policy.drift_rounds}")
    return chosen, (time.process_time() - start_time) / len(chosen)


def time_vowpal_wabbit(name, matrices):
    """CPU seconds per round of SquareCB on all products of context and arm columns."""
    import vowpalwabbit

    setting, arms = PEER_RESULTS[name]["vw-squarecb"]["setting"], matrices.arm_features
    arms = scale(arms) ** np.arange(1, 4) if arms.shape[1] == 1 else arms
    contexts, arms = (scale(table) for table in (matrices.contexts, arms))
    options = f"--cb_explore_adf --squarecb -q ca -b 20 --quiet {setting['flags']}"
    workspace, rng = vowpalwabbit.Workspace(options), np.random.default_rng(0)
    arm_format = " ".join(f"f{column}:{{:.3f}}" for column in range(arms.shape[1]))
    context_format = " ".join(f"x{column}:{{:.3f}}" for column in range(contexts.shape[1]))
    arm_lines = [
        f"|a {f'id{index}' * setting['use_ids']} {arm_format.format(*row)}"
        for index, row in enumerate(arms)
    ]
    round_count, start_time = 0, time.process_time()
    while round_count < len(contexts) and time.process_time() - start_time < PEER_SECONDS:
        allowed = np.flatnonzero(matrices.available[round_count]).tolist()
        shared = f"shared |c bias {context_format.format(*contexts[round_count].tolist())}"
        examples = workspace.parse([shared, *map(arm_lines.__getitem__, allowed)])
        probabilities = workspace.predict(examples)
        index = min(np.searchsorted(np.cumsum(probabilities), rng.random()), len(allowed) - 1)
        cost = -matrices.rewards[round_count, allowed[index]]
        examples[1 + index].set_label_string(f"0:{cost:.5f}:{probabilities[index]:.6g}")
        workspace.learn(examples)
        workspace.finish_example(examples)
        round_count += 1
    return (time.process_time() - start_time) / round_count


def measure_problem(name, seed_count, compares_speed):
    """The mean regret, and the seconds per round of the policy and of Vowpal Wabbit."""
    results = []
    for seed in range(seed_count):
        problem = load_problem(name, seed)
        chosen, seconds = play_policy(name, problem, seed)
        peer_seconds = time_vowpal_wabbit(name, problem.matrices) if compares_speed else np.nan
        results.append((problem.compute_regret(chosen), seconds, peer_seconds))
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GROUPS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    for name in ("coat", "dose", "price"):  # loads the compiled code
        play_policy(name, load_problem(name, 99), 99)
    print("| Problem | Regret | Best peer | Ratio | µs a round | Vowpal Wabbit | Speed-up |")
    for group in arguments.names:
        ratios = []
        for name in GROUPS.get(group, [group]):
            regret, seconds, peer_seconds = measure_problem(name, arguments.seeds, arguments.speed)
            peer, result = min(PEER_RESULTS[name].items(), key=lambda item: item[1]["regret"])
            ratios.append((regret / result["regret"], peer_seconds / seconds))
            print(
                f"| {name} | {regret:,.0f} | {result['regret']:,.0f} ({peer}) "
                f"| {ratios[-1][0]:.2f} | {seconds * 1e6:,.0f} | {peer_seconds * 1e6:,.0f} "
                f"| {ratios[-1][1]:.1f} |",
                flush=True,
            )
        print("| Geometric mean | | | {:.2f} | | | {:.1f} |".format(*gmean(ratios)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
