"""The default optimiser's regret beside that of the best peer on each function.

On the `standard` functions the peers' figures are the recorded ones kept with the data; on the
other groups the peers run here, on three seeds, unless optimiser_regret.json has the runs already.
"""

import argparse
import json
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import kernelbandits as kb
from benchmarks.functions import DEVELOPMENT, HELD_OUT
from benchmarks.optimiser_peers import Cma, Optuna, ResultCache
from benchmarks.problems import data_script

RATIO_OFFSET = 0.01  # added to simple regrets, whose ratio means nothing near 0


def run_trials(optimizer, f, budget, noise, seed):
    """The cumulative regret, and the regret at the best observed point."""
    errors, regrets = np.random.default_rng(1000 + seed).normal(0, noise, budget), np.empty(budget)
    for t, error in enumerate(errors):
        x = optimizer.ask()
        regrets[t] = -f(x)
        optimizer.tell(x, float(error - regrets[t]))
    return regrets.sum(), regrets[(errors - regrets).argmax()]


def run_ours(f, budget, noise, seed):
    optimizer = kb.Optimizer([(0, 1)] * f.dim, budget=budget, seed=seed)
    return *run_trials(optimizer, f, budget, noise, seed), -f(optimizer.recommend())


def load_recorded_peers(name, f, budget):
    record = data_script("load.py").HERE.parent / "peers_bo.json"
    runs = defaultdict(list)
    for run in json.loads(record.read_text())["regret"]:
        if (run["objective"], run["budget"]) == (name, budget):
            runs[run["peer"]].append((run["cumulative"], run["simple"]))
    return runs


def run_peers(name, f, budget, noise, samplers):
    def run_seed(sampler, seed):
        peer = Cma(f.dim, seed) if sampler == "cmaes" else Optuna(sampler, f.dim, seed)
        return run_trials(peer, f, budget, noise, seed)

    cache, key = ResultCache(Path(__file__)), f"{name}, budget {budget}, noise {noise}"
    return {s: cache.get_runs(f"{key}, {s}", 3, partial(run_seed, s)) for s in samplers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=["standard", "development", "held-out"])
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument(
        "--peers", nargs="+", default=["TPE", "CmaEs", "GP"], help="Optuna's samplers, or cmaes"
    )
    arguments = parser.parse_args()
    if arguments.group in (None, "standard"):
        if arguments.budget not in (100, 2000) or arguments.noise != 0.1:
            parser.error("the peers were recorded at budgets 100 and 2000, with noise 0.1")
        functions, peers = data_script("../objectives.py").OBJECTIVES, load_recorded_peers
    else:
        functions = HELD_OUT if arguments.group == "held-out" else DEVELOPMENT
        peers = partial(run_peers, noise=arguments.noise, samplers=arguments.peers)

    print("| Function | Cumulative | Best peer | Ratio | Simple | Best peer | Ratio | Final |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, f in functions.items():
        runs = [
            run_ours(f, arguments.budget, arguments.noise, seed) for seed in range(arguments.seeds)
        ]
        total, simple, final = np.mean(runs, axis=0)
        others = peers(name, f, arguments.budget).values()
        peer_total, peer_simple = np.min([np.mean(other, axis=0) for other in others], axis=0)
        ratios.append((total / peer_total, (simple + RATIO_OFFSET) / (peer_simple + RATIO_OFFSET)))
        print(
            f"| {name} | {total:.0f} | {peer_total:.0f} | {ratios[-1][0]:.2f} | {simple:.3f} "
            f"| {peer_simple:.3f} | {ratios[-1][1]:.2f} | {final:.3f} |",
            flush=True,
        )
    print("| Geometric mean | | | {:.2f} | | | {:.2f} | |".format(*gmean(ratios)))


if __name__ == "__main__":
    main()
