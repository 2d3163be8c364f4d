"""The share of untried points within 1.96 sd of `predict`, after a run of the default method."""

import argparse

import numpy as np

import kernelbandits as kb
from benchmarks.functions import HELD_OUT
from benchmarks.optimiser_regret import run_trials
from benchmarks.problems import data_script


def measure_coverage(optimizer, points, values):
    means, sds = optimizer.predict_many(points)
    return np.mean(np.abs(means[:, 0] - values) <= 1.96 * sds[:, 0])


def measure_function(f, seed):
    optimizer = kb.Optimizer([(0, 1)] * f.dim, budget=100, seed=seed)
    run_trials(optimizer, f, 100, 0.1, seed)
    points = np.random.default_rng(seed).random((200, f.dim))
    return measure_coverage(optimizer, points, f(points))


def measure_table(problem, seed):
    optimizer = kb.Optimizer(candidates=problem.rows, budget=60, seed=seed)
    untried, values = np.ones(len(problem.rows), bool), -problem.get_regrets(problem.points)
    for _ in range(60):
        index = problem.rows.index(x := optimizer.ask())
        optimizer.tell(x, values[index])
        untried[index] = False
    indices = np.random.default_rng(seed).choice(np.flatnonzero(untried), 200, replace=False)
    return measure_coverage(optimizer, [problem.rows[i] for i in indices], values[indices])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    seeds, bench = range(parser.parse_args().seeds), data_script("../optimiser_bench.py")
    tables = {name: bench.load_table(name, "serial") for name in bench.TABLES}
    for measure, problems in (measure_table, tables), (measure_function, HELD_OUT):
        shares = {n: np.mean([measure(p, seed) for seed in seeds]) for n, p in problems.items()}
        print(", ".join(f"{name} {share:.0%}" for name, share in shares.items()))
        print(f"Mean: {np.mean([*shares.values()]):.1%}", flush=True)


if __name__ == "__main__":
    main()
