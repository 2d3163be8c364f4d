"""CPU time of one ask and tell on hartmann6, beside Optuna's GP sampler and BoTorch.

Each is first told n uniform points. Ours is the mean over the next n / 5 steps, which includes
a refit; a peer's is the median of three. Needs torch and botorch.
"""

import time

import numpy as np

import kernelbandits as kb
from benchmarks.optimiser_peers import BoTorch, Optuna
from benchmarks.problems import data_script

NOISE = 0.1
MAX_PEER_RESULT_COUNT = 300


def measure_step_times(optimizer, f, result_count, step_count):
    rng = np.random.default_rng(0)
    for x in rng.random((result_count, f.dim)):
        optimizer.tell(x, float(f(x) + rng.normal(0, NOISE)))
    milliseconds = []
    for error in rng.normal(0, NOISE, step_count):
        start = time.process_time()
        x = optimizer.ask()
        optimizer.tell(x, float(f(x) + error))
        milliseconds.append(1000 * (time.process_time() - start))
    return milliseconds


def main():
    f = data_script("../objectives.py").OBJECTIVES["hartmann6"]
    print("| n | Ours, ms | Our slowest step | Optuna GP | BoTorch | Speed-up |")
    print("|--:|--:|--:|--:|--:|--:|")
    for n in 30, 100, 300, 3000:
        ours = measure_step_times(kb.Optimizer([(0, 1)] * f.dim, seed=0), f, n, n // 5)
        cells = "- | - | -"
        if n <= MAX_PEER_RESULT_COUNT:
            peers = Optuna("GP", f.dim, 0), BoTorch(f.dim, 0)
            times = [np.median(measure_step_times(peer, f, n, 3)) for peer in peers]
            cells = f"{times[0]:,.0f} | {times[1]:,.0f} | {min(times) / np.mean(ours):,.0f}"
        print(f"| {n:,} | {np.mean(ours):.2f} | {max(ours):.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
