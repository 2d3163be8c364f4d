"""Regret under drift at default settings, beside that of the best `half_life` in hindsight.

python -m benchmarks.drift [PROBLEM ...]
"""

import sys

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.problems.drifting import DRIFTING
from benchmarks.regret import format_mean, measure_policy

HALF_LIVES = 300, 1000, 3000
SEEDS = range(3)


def main(problems):
    print("| Problem | Default | Best half-life | Its regret | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for problem in problems:
        regrets = {
            half_life: [measure_policy(problem, seed, half_life=half_life) for seed in SEEDS]
            for half_life in (None, *HALF_LIVES)
        }
        best = min(HALF_LIVES, key=lambda half_life: np.mean(regrets[half_life]))
        ratios.append(np.mean(regrets[None]) / np.mean(regrets[best]))
        cells = problem, format_mean(regrets[None]), best, format_mean(regrets[best])
        print("|", *(f"{cell} |" for cell in cells), f"{ratios[-1]:.2f} |", flush=True)
    print(f"| **Geometric mean** | | | | **{gmean(ratios):.2f}** |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:] or DRIFTING)
