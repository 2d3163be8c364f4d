"""AdaptiveSparkle's regret, at its defaults, beside that of the best tuned peer.

    python -m benchmarks.regret [GROUP_OR_PROBLEM ...] [--seeds N] [--raw] [--plot FILE]

Each peer takes its best setting on a seed of its own. The two best peers there are scored on ten
other seeds, and the better one is the yardstick. Their results are kept in regret_peers.json;
delete a problem's line to measure them again.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import kernelbandits as kb
from benchmarks.problems import GROUPS, SMALL_TABLES, get_data_directory, list_rows, make_problem
from kernelbandits.report.style import COLOURS, GREY, create_canvas

RESULTS_PATH = Path(__file__).with_name("regret_peers.json")
TUNING_SEED = 100
SEED_COUNT = 10
FINALIST_COUNT = 2
POLICY_SEED = 1000  # added to the problem's, so that the two never share a random stream

# Here a three-seed run of all the peers left the others far behind. Elsewhere all are tuned.
TUNED_PEERS = {
    "sines-k2-s5-d30": ["spline-group-lasso"],
    "sines-k5-s2-d100": ["spline-group-lasso"],
    "sines-k2-s2-d500": ["spline-group-lasso"],
    "linear-k3-d100": ["lasso"],
    "skewed-k4-d200": ["spline-group-lasso", "lightgbm"],
    "clicks-k4-d50": ["spline-group-lasso", "lightgbm"],
    "interaction-k3-d30": ["lightgbm"],
    "warfarin": ["lightgbm", "linucb", "lasso", "spline-group-lasso"],
    "mushroom": ["linucb", "spline-group-lasso"],
    "shuttle": ["vw-squarecb-binned"],
    "adult": ["lightgbm", "spline-group-lasso"],
    "magic": ["lightgbm", "spline-group-lasso"],
    "splice": ["lightgbm", "spline-group-lasso"],
    "madelon": ["lightgbm"],
    "pcmac": ["lightgbm"],
    # The others take minutes a run at 617 columns and 26 arms.
    "isolet": ["vw-squarecb", "vw-epsilon", "linucb", "lightgbm"],
}


def compute_regret(means, chosen):
    return round(float(means.max(1).sum() - means[np.arange(len(means)), chosen].sum()), 1)


def measure_peers(problem):
    """Each peer's best setting and its regret in tuning; for the finalists, regret by seed."""
    from benchmarks.peers import PEERS, run_peer  # kept results need none of the peers' libraries

    def run_setting(peer, setting, seed):
        contexts, means, rewards = make_problem(problem, seed)
        instance = PEERS[peer][0](contexts, means.shape[1], seed + POLICY_SEED, **setting)
        return compute_regret(means, run_peer(instance, rewards))

    results = {}
    for peer in TUNED_PEERS.get(problem, PEERS):
        grid = PEERS[peer][1]
        trials = [run_setting(peer, setting, TUNING_SEED) for setting in grid]
        results[peer] = {"setting": grid[np.argmin(trials)], "tuning": min(trials)}
    for peer in sorted(results, key=lambda peer: results[peer]["tuning"])[:FINALIST_COUNT]:
        setting = results[peer]["setting"]
        results[peer]["regret"] = [run_setting(peer, setting, seed) for seed in range(SEED_COUNT)]
    return results


def get_best_peer(problem):
    """The name of the best tuned peer, and its regret by seed."""
    if problem in SMALL_TABLES:  # untuned, and given as a mean over three seeds
        results = json.loads((get_data_directory().parent / "table_peers.json").read_text())
        peer, mean = min(results[problem]["peers"].items(), key=lambda item: item[1])
        return peer, [mean] * SEED_COUNT
    cached = json.loads(RESULTS_PATH.read_text())
    if problem not in cached:
        cached[problem] = measure_peers(problem)
        lines = (f"{json.dumps(name)}: {json.dumps(peers)}" for name, peers in cached.items())
        RESULTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    scored = {peer: found["regret"] for peer, found in cached[problem].items() if "regret" in found}
    return min(scored.items(), key=lambda item: sum(item[1]))


def measure_policy(problem, seed, raw=False, **settings):
    contexts, means, rewards = make_problem(problem, seed, raw=raw or problem in SMALL_TABLES)
    policy = kb.AdaptiveSparkle(means.shape[1], seed=seed + POLICY_SEED, **settings)
    chosen = []
    for context, arm_rewards in zip(list_rows(contexts), rewards.tolist(), strict=True):
        arm = policy.choose(context).arm
        policy.learn(context, arm, arm_rewards[arm])
        chosen.append(arm)
    return compute_regret(means, chosen)


def format_mean(values):
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.0f}" + (f" ± {error:.0f}" if error > 1e-6 else "")


def compare_group(title, problems, seeds, raw):
    print(f"\n| {title} | AdaptiveSparkle | Best peer | Its regret | Ratio |")
    print("|---|--:|---|--:|--:|")
    ratios = []
    for problem in problems:
        peer, peer_regrets = get_best_peer(problem)
        own_regrets, peer_regrets = (
            [measure_policy(problem, seed, raw) for seed in range(seeds)],
            peer_regrets[:seeds],
        )
        ratios.append(sum(own_regrets) / sum(peer_regrets))
        cells = (
            problem,
            format_mean(own_regrets),
            peer,
            format_mean(peer_regrets),
            f"{ratios[-1]:.2f}",
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    if len(ratios) > 1:
        print(f"| **Geometric mean** | | | | **{gmean(ratios):.2f}** |")
        print(f"| **Worst** | | | | **{max(ratios):.2f}** |")
    return dict(zip(problems, ratios, strict=True))


def plot_ratios(groups):
    """One panel of bars for each group of problems."""
    with create_canvas(height=3.2) as figure:
        figure.set_figwidth(10)
        panels = figure.subplots(1, len(groups), sharex=True, squeeze=False)[0]
        for axes, (title, ratios) in zip(panels, groups.items(), strict=True):
            names = sorted(ratios, key=ratios.get, reverse=True)
            axes.bar_label(
                axes.barh(names, [ratios[name] for name in names], color=COLOURS[0]),
                fmt=" %.2f",
                label_type="center",
                color="white",
            )
            axes.axvline(1, color=GREY, linestyle="--")
            axes.set(title=title)
            axes.grid(False)
        figure.supxlabel("regret at default settings, over that of the best peer", size="medium")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=GROUPS, help="groups or problems")
    parser.add_argument("--seeds", type=int, default=SEED_COUNT, choices=range(2, SEED_COUNT + 1))
    parser.add_argument("--raw", action="store_true", help="give AdaptiveSparkle raw columns")
    parser.add_argument("--plot", help="draw the ratios in this file")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    tables = {name.capitalize(): GROUPS[name] for name in options.names if name in GROUPS}
    if problems := [name for name in options.names if name not in GROUPS]:
        tables["Problem"] = problems
    ratios = {
        title: compare_group(title, each, options.seeds, options.raw)
        for title, each in tables.items()
    }
    if options.plot:
        plot_ratios(ratios).savefig(options.plot, dpi=90)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
