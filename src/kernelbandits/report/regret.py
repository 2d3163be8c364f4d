"""Cumulative regret, round by round."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np

from kernelbandits.evaluation.simulation import Simulation
from kernelbandits.report.style import COLOURS, GREY, Figure, create_canvas, truncate_label


def plot_regret(runs: Mapping[str, Simulation], title: str = "") -> Figure:
    """One curve for each named run on a table, beside that of its best constant arm."""
    with create_canvas(height=4) as figure:
        axes = figure.subplots()
        for (name, run), color in zip(runs.items(), cycle(COLOURS)):
            axes.plot(np.arange(1, len(run.regret) + 1), run.regret, color=color, label=name)
        first = next(iter(runs.values()))
        rounds, label = (
            np.arange(1, len(first.regret) + 1),
            f"always {truncate_label(first.constant_arm)}",
        )
        axes.plot(rounds, first.constant_regret, "--", color=GREY, label=label)
        axes.set(title=title, xlabel="round", ylabel="cumulative regret", xlim=0, ylim=0)
        axes.legend()
    return figure
