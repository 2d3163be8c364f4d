"""The hypervolume gap with several objectives, beside Optuna's TPE and BoTorch's qLogNEHVI.

The gap is the share of the true front's hypervolume that the trials do not dominate. On a table,
TPE is given the untried row nearest to each proposal. Peers' runs are cached.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import moocore
import numpy as np
import pandas as pd
from scipy.stats.qmc import Sobol

import kernelbandits as kb
from benchmarks.optimiser_peers import BoTorch, Optuna, ResultCache
from benchmarks.problems import data_script

BUDGET = 40


class Problem(NamedTuple):
    """Every objective is maximised."""

    evaluate: Callable[[np.ndarray], np.ndarray]
    dim: int
    reference: np.ndarray
    optimal_points: np.ndarray  # they contain the Pareto set, or approximate it closely
    table: pd.DataFrame | None = None  # the settings of those points


def evaluate_branin_currin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    branin = (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
    branin += 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10
    ratio = np.polyval([2300, 1900, 2092, 60], x[:, 0]) / np.polyval([100, 500, 4, 20], x[:, 0])
    return -np.column_stack([branin, ratio * -np.expm1(-0.5 / (x[:, 1] + 1e-12))])


def evaluate_zdt1(x):
    g = 1 + 9 * x[:, 1:].mean(axis=1)
    return -np.column_stack([x[:, 0], g - np.sqrt(g * x[:, 0])])


def evaluate_dtlz2(x):
    cosines, sines = np.cos(np.pi / 2 * x[:, :2].T), np.sin(np.pi / 2 * x[:, :2].T)
    directions = np.column_stack([cosines[0] * cosines[1], cosines[0] * sines[1], sines[0]])
    return -(1 + ((x[:, 2:] - 0.5) ** 2).sum(axis=1, keepdims=True)) * directions


def load_table(name, setting_count, signs):
    table = pd.read_csv(data_script("load.py").HERE / "experiments" / f"{name}.csv").dropna()
    settings, values = table.iloc[:, :setting_count], table[list(signs)].mul(signs).to_numpy()
    points = pd.get_dummies(settings).to_numpy(float)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    by_point = dict(zip(map(bytes, points), values, strict=True))
    return Problem(
        lambda x: np.array([by_point[bytes(point)] for point in x]),
        points.shape[1],
        values.min(axis=0),
        points,
        settings,
    )


def list_problems():
    square = Sobol(2, scramble=False).random(2**16)
    edges = np.vstack([square, square * [0, 1], square * [1, 0] + [0, 1]])
    sphere = np.pad(square, ((0, 0), (0, 3)), constant_values=0.5)
    line = np.pad(square[:, :1], ((0, 0), (0, 3)))
    return {
        "branin_currin": Problem(evaluate_branin_currin, 2, -np.array([18.0, 6]), edges),
        "zdt1": Problem(evaluate_zdt1, 4, np.full(2, -1.1), line),
        "dtlz2": Problem(evaluate_dtlz2, 5, np.full(3, -1.1), sphere),
        "arylation": load_table("arylation", 5, {"yield": 1, "cost": -1}),
        "suzuki_selectivity": load_table(
            "suzuki_selectivity", 4, {"conversion": 1, "selectivity": 1}
        ),
        "nanoparticles": load_table("nanoparticles", 5, {"encapsulation": 1, "diameter": -1}),
    }


def compute_gap(problem, points):
    actual, best = (
        moocore.hypervolume(problem.evaluate(np.array(x)), problem.reference, maximise=True)
        for x in (points, problem.optimal_points)
    )
    return 1 - actual / best


def run_ours(problem, seed):
    names = [str(index) for index in range(len(problem.reference))]
    space = [(0, 1)] * problem.dim if problem.table is None else None
    optimizer = kb.Optimizer(
        space,
        "auto",
        BUDGET,
        seed,
        candidates=problem.table,
        objectives=dict.fromkeys(names, "max"),
    )
    rows, points = [] if space else problem.table.to_dict("records"), []
    for _ in range(BUDGET):
        x = optimizer.ask()
        points.append(x if space else problem.optimal_points[rows.index(x)])
        optimizer.tell(x, dict(zip(names, problem.evaluate(points[-1][None])[0], strict=True)))
    return compute_gap(problem, points)


def run_peer(name, problem, seed):
    if name == "TPE":
        peer = Optuna("TPE", problem.dim, seed, len(problem.reference))
    else:
        peer = BoTorch(problem.dim, seed, problem.reference)
    untried, points = None if problem.table is None else problem.optimal_points, []
    for _ in range(BUDGET):
        (point,) = peer.ask_batch(1, untried)
        if untried is not None:
            index = np.linalg.norm(untried - point, axis=1).argmin()
            point, untried = untried[index], np.delete(untried, index, axis=0)
        points.append(point)
        peer.tell(point, problem.evaluate(point[None])[0])
    return compute_gap(problem, points)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--botorch-seeds", type=int, default=0, help="needs botorch")
    arguments = parser.parse_args()
    cache, problems = ResultCache(Path(__file__)), list_problems()
    print("| Problem | Ours | TPE | Ratio | qLogNEHVI (seeds) |\n|---|--:|--:|--:|--:|")
    for name in arguments.problems or problems:
        problem = problems[name]
        ours = np.mean([run_ours(problem, seed) for seed in range(arguments.seeds)])
        tpe = np.mean(
            cache.get_runs(f"{name}, TPE", arguments.seeds, partial(run_peer, "TPE", problem))
        )
        key = f"{name}, BoTorch"
        seed_count = max(arguments.botorch_seeds, len(cache.runs.get(key, ())))
        gaps = cache.get_runs(key, seed_count, partial(run_peer, "BoTorch", problem))
        botorch = f"{np.mean(gaps):.3f} ({len(gaps)})" if gaps else "-"
        print(f"| {name} | {ours:.3f} | {tpe:.3f} | {ours / tpe:.2f} | {botorch} |", flush=True)


if __name__ == "__main__":
    main()
