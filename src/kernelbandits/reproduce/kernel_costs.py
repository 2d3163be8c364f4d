"""Regret against CPU time for the seven algorithms, in several dimensions."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from kernelbandits._internal.typing import FloatArray
from kernelbandits.kernels import Kernel, Matern
from kernelbandits.optimize.grids import create_low_discrepancy_grid
from kernelbandits.optimize.methods.calibrated import RULES, get_grid_size
from kernelbandits.optimize.methods.rule import Rule, Setting

DIMENSIONS = 1, 2, 4
NOISE = 0.1
_CENTER_COUNT = 30

type Function = Callable[[FloatArray], FloatArray]


class Cost(NamedTuple):
    seconds: float  # of CPU time in the algorithm, for the whole run
    relative_regret: float  # cumulative, over that of uniform sampling


def sample_function(kernel: Kernel, dim: int, rng: np.random.Generator) -> Function:
    """A random sum of translates of `kernel` on the unit cube, scaled to norm 1."""
    centers, weights = rng.random((_CENTER_COUNT, dim)), rng.normal(size=_CENTER_COUNT)
    weights /= np.sqrt(weights @ kernel(centers) @ weights)
    return lambda points: kernel(points, centers) @ weights


def measure_costs(dim: int, budget: int, seed_count: int) -> dict[str, Cost]:
    """The mean over random functions. Each algorithm is given the kernel, norm and noise."""
    kernel = Matern(nu=2.5, lengthscale=0.2 * math.sqrt(dim))
    grid = create_low_discrepancy_grid(get_grid_size(dim), dim)
    totals = {method: np.zeros(2) for method in RULES}
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        f, samples = sample_function(kernel, dim, rng), rng.random((4096, dim))
        maximum = _find_maximum(f, samples)
        for method, rule_class in RULES.items():
            setting = Setting(kernel, rng.permutation(grid), budget, 1.0, NOISE, rule_class.WIDTH)
            seconds, mean_value = _run_rule(rule_class, setting, f, rng)
            totals[method] += seconds, (maximum - mean_value) / (maximum - f(samples).mean())
    return {method: Cost(*(total / seed_count)) for method, total in totals.items()}


def _find_maximum(f: Function, samples: FloatArray) -> float:
    bounds, starts = [(0, 1)] * samples.shape[1], samples[np.argsort(-f(samples))[:5]]
    return -min(minimize(lambda x: -f(x[None])[0], start, bounds=bounds).fun for start in starts)


def _run_rule(
    rule_class: type[Rule], setting: Setting, f: Function, rng: np.random.Generator
) -> tuple[float, float]:
    """The CPU seconds without those in `f`, and the mean of `f` over the trials."""
    start, total = time.process_time(), 0.0
    rule = rule_class(setting, rng)
    for error in rng.normal(0, NOISE, setting.n):
        point, metadata = rule.propose(setting.grid[:0])
        evaluation_start = time.process_time()
        value = f(point[None]).item()
        start += time.process_time() - evaluation_start
        total += value
        rule.observe(point, value + error, metadata)
    return time.process_time() - start, total / setting.n
