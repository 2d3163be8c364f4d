"""The figures of the kernel paper's reproduction."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kernelbandits.kernels import Dirichlet, Kernel
from kernelbandits.report.style import COLOURS, GREY, INK, Figure, create_canvas

HEIGHT = 4.8


def plot_spectra(kernels: Mapping[str, Kernel]) -> Figure:
    w = np.geomspace(1, 1000, 600)
    with create_canvas(HEIGHT) as figure:
        for name, axes in _create_panels(
            figure, kernels, "frequency w", "spectral density"
        ).items():
            kernel = kernels[name]
            axes.set(xscale="log", yscale="log", ylim=(1e-10, 10))
            if isinstance(kernel, Dirichlet):
                frequencies, mass = kernel.spectral_atoms()
                atoms = frequencies[frequencies > 0]
                axes.vlines(atoms, 1e-10, mass, COLOURS[3], label="point masses")
                continue
            density = kernel.spectral_density(w)
            axes.plot(w, density, color=COLOURS[0], label="density")
            if math.isfinite(decay := kernel.regularity().decay):
                envelope = (density * w**decay)[w > 300].max() * w**-decay
                axes.plot(w, envelope, "--", color=INK, linewidth=1, label="stated decay")
        return _add_legend(figure)


def plot_gains(kernels: Mapping[str, Kernel], measured: Mapping[str, np.ndarray]) -> Figure:
    with create_canvas(HEIGHT) as figure:
        for name, axes in _create_panels(figure, kernels, "trials n", "information gain").items():
            rates, gain = kernels[name].regularity(), measured[name][9:]
            n = np.arange(len(gain)) + 10
            bound = n**rates.information_gain * np.log(n) ** rates.information_gain_log
            axes.loglog(n, gain, color=COLOURS[0], label="measured")
            # The paper gives no constant: use the smallest one for which the bound holds.
            bound *= (gain / bound).max()
            axes.plot(n, bound, "--", color=INK, linewidth=1, label="bound, scaled to touch")
        return _add_legend(figure)


def plot_regrets(curves: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    with create_canvas(HEIGHT) as figure:
        for name, axes in _create_panels(figure, curves, "trials n", "cumulative regret").items():
            for (method, curve), colour in zip(curves[name].items(), COLOURS, strict=True):
                colour = GREY if method == "uniform" else colour
                axes.loglog(np.arange(10, len(curve) + 1), curve[9:], color=colour, label=method)
        return _add_legend(figure)


def plot_costs(costs: Mapping[int, Mapping[str, tuple[float, float]]]) -> Figure:
    with create_canvas(3.4) as figure:
        panels = figure.subplots(1, len(costs), sharex=True, sharey=True)
        for axes, (dim, by_method) in zip(panels, costs.items(), strict=True):
            for (method, cost), color in zip(by_method.items(), COLOURS, strict=False):
                axes.loglog(*cost, "o", color=color, label=method)
            axes.set_title(f"d = {dim}", fontsize=10)
            axes.set(xlabel="CPU seconds", ylabel="regret over uniform")
            axes.label_outer()
        return _add_legend(figure)


def _create_panels(
    figure: Figure, names: Iterable[str], x_label: str, y_label: str
) -> dict[str, Any]:
    figure.subplots(2, 3, sharex=True, sharey=True)
    panels = dict(zip(names, figure.axes, strict=True))
    for name, axes in panels.items():
        axes.set_title(name, fontsize=10)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.label_outer()
    return panels


def _add_legend(figure: Figure) -> Figure:
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        lines.update(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4)
    return figure
