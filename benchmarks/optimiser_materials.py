"""Experiments needed to reach one of the best 5% of designs in three real materials tables.

An experiment returns one of the design's recorded measurements, drawn at random. Optuna searches
the columns' ranges, and is given the untried design nearest to each suggestion. Needs torch.
"""

import argparse
import math

import numpy as np
import pandas as pd

import kernelbandits as kb
from benchmarks.optimiser_peers import Optuna
from benchmarks.problems import data_script

SIGNS = {"crossed_barrel": 1, "agnp": -1, "p3ht": 1}


class TablePeer:
    """A peer on the unit cube, restricted to the rows of a table."""

    def __init__(self, sampler, designs, seed):
        self.peer, self.designs = Optuna(sampler, designs.shape[1], seed), designs
        self.unit = (designs - designs.min(axis=0)) / np.ptp(designs, axis=0)
        self.tried = np.zeros(len(designs), bool)

    def ask(self):
        distances = np.linalg.norm(self.unit - self.peer.ask(), axis=1)
        self.row = np.where(self.tried, np.inf, distances).argmin()
        self.tried[self.row] = True
        return self.designs[self.row]

    def tell(self, x, y):
        self.peer.tell(self.unit[self.row], y)


def count_experiments(optimizer, measurements, best, seed):
    rng, count = np.random.default_rng(seed), 1
    while (design := tuple(x := optimizer.ask())) not in best:
        optimizer.tell(x, float(rng.choice(measurements[design])))
        count += 1
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    seeds = range(parser.parse_args().seeds)
    print("| Table | Designs | Ours | Optuna TPE | Optuna GP | Random choice |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, sign in SIGNS.items():
        table = pd.read_csv(data_script("load.py").HERE / f"{name}.csv")
        groups = (sign * table.iloc[:, -1]).groupby([table[c] for c in table.columns[:-1]])
        measurements = {design: values.to_numpy() for design, values in groups}
        designs = np.array(list(measurements))
        best = set(groups.mean().nlargest(math.ceil(0.05 * len(designs))).index)
        optimizers = (
            [kb.Optimizer(candidates=designs, seed=seed) for seed in seeds],
            [TablePeer("TPE", designs, seed) for seed in seeds],
            [TablePeer("GP", designs, seed) for seed in seeds],
        )
        cells = []
        for runs in optimizers:
            counts = [count_experiments(runs[seed], measurements, best, seed) for seed in seeds]
            cells.append(f"{np.mean(counts):.1f} ± {np.std(counts) / len(seeds) ** 0.5:.1f}")
        random_count = (len(designs) + 1) / (len(best) + 1)  # exact, without replacement
        print(f"| {name} | {len(designs)} | {' | '.join(cells)} | {random_count:.1f} |", flush=True)


if __name__ == "__main__":
    main()
