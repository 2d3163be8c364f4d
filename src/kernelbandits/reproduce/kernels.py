"""Figures for "Consequences of Kernel Regularity for Bandit Optimization".

The paper proves rates and runs no experiments, so these settings are ours.
"""

from pathlib import Path

import numpy as np

from kernelbandits import kernels
from kernelbandits.models.gaussian_process.posterior import (
    Posterior,
    compute_greedy_information_gain,
)
from kernelbandits.optimize.methods.calibrated import RULES
from kernelbandits.optimize.optimizer import Optimizer
from kernelbandits.reproduce import kernel_figures
from kernelbandits.reproduce.kernel_costs import DIMENSIONS, NOISE, measure_costs, sample_function

KERNELS: dict[str, kernels.Kernel] = {
    "Matérn 3/2": kernels.Matern(nu=1.5, lengthscale=0.2),
    "Squared exponential": kernels.SquaredExponential(lengthscale=0.2),
    "Rational quadratic 2": kernels.RationalQuadratic(alpha=2, lengthscale=0.2),
    "Gamma-exponential 1.5": kernels.GammaExponential(gamma=1.5, lengthscale=0.2),
    "Piecewise polynomial 1": kernels.PiecewisePolynomial(q=1, lengthscale=0.5),
    "Dirichlet 3": kernels.Dirichlet(order=3, lengthscale=0.2),
}
GRID = np.linspace(0, 1, 2001)


def run(out: Path, seeds: int, budget: int = 1000) -> str:
    """Write four figures and two tables into `out`, and return the tables as Markdown."""
    out.mkdir(parents=True, exist_ok=True)
    gains = {
        name: compute_greedy_information_gain(Posterior(kernel, 1.0, GRID[::4, None]), budget)
        for name, kernel in KERNELS.items()
    }
    regrets = {
        name: compute_regret_curves(kernel, budget, seeds) for name, kernel in KERNELS.items()
    }
    kernel_figures.plot_spectra(KERNELS).savefig(out / "kernel-spectra.png")
    kernel_figures.plot_gains(KERNELS, gains).savefig(out / "kernel-information-gain.png")
    kernel_figures.plot_regrets(regrets).savefig(out / "kernel-regret.png")

    lines = [
        f"Regret after {budget:,} trials over that of uniform play, mean of {seeds} functions\n",
        f"| Kernel | {' | '.join(RULES)} |",
        "|---" + "|--:" * len(RULES) + "|",
    ]
    for name, curves in regrets.items():
        shares = (f"{curves[method][-1] / curves['uniform'][-1]:.2f}" for method in RULES)
        lines.append(f"| {name} | {' | '.join(shares)} |")
    costs = {dim: measure_costs(dim, budget, seeds) for dim in DIMENSIONS}
    kernel_figures.plot_costs(costs).savefig(out / "kernel-costs.png")
    lines += [
        "\nThe same ratio for Matérn 5/2, and the CPU seconds of a run\n",
        f"| Dimension | {' | '.join(RULES)} |",
        lines[2],
    ]
    for dim, by_method in costs.items():
        cells = (f"{regret:.2f} in {seconds:.2f} s" for seconds, regret in by_method.values())
        lines.append(f"| {dim} | {' | '.join(cells)} |")
    table = "\n".join(lines)
    (out / "kernels.md").write_text(table + "\n", encoding="utf-8")
    return table


def compute_regret_curves(kernel: kernels.Kernel, budget: int, seeds: int) -> dict[str, np.ndarray]:
    """Mean cumulative regret by method. Each is told the kernel, the norm and the noise."""
    curves = {method: np.zeros(budget) for method in [*RULES, "uniform"]}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        f, errors = sample_function(kernel, 1, rng)(GRID), rng.normal(0, NOISE, budget)
        curves["uniform"] += f.max() - f.mean()
        for method in RULES:
            optimizer = Optimizer(
                [(0, 1)], method, budget, seed, kernel=kernel, norm=1, noise=NOISE
            )
            for t, error in enumerate(errors):
                x = optimizer.ask()
                value = np.interp(x[0], GRID, f)
                optimizer.tell(x, value + error)
                curves[method][t] += f.max() - value
    return {method: curve.cumsum() / seeds for method, curve in curves.items()}
