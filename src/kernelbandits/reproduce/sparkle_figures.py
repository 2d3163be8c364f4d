"""The figures of the SPARKLE paper's reproduction, drawn from the tables saved beside them."""

from typing import Any

import numpy as np
import polars as pl

from kernelbandits.report.style import COLOURS, GREY, INK, Figure, create_canvas
from kernelbandits.reproduce.sparkle_claims import filter_reading
from kernelbandits.reproduce.sparkle_examples import (
    INTERVAL_LENGTH,
    REGIONS,
    SECOND_INTERVAL_STARTS,
)
from kernelbandits.reproduce.sparkle_runs import EPOCH_POLICIES, OTHER_POLICIES, READINGS, SWEEPS

_READING_COLORS = dict(zip(READINGS, COLOURS, strict=False))
_POLICY_COLORS = dict(zip(EPOCH_POLICIES + OTHER_POLICIES, (*COLOURS[:6], GREY), strict=True))


def plot_scaling(table: pl.DataFrame) -> Figure:
    with create_canvas(3.0) as figure:
        for axes, parameter in zip(figure.subplots(1, 3), SWEEPS, strict=True):
            for reading, color in _READING_COLORS.items():
                sweep = table.filter(parameter=parameter, reading=reading)
                _plot_line_with_band(axes, sweep["value"], sweep, color, reading, marker=".")
            axes.set(xlabel=parameter, ylim=0)
        figure.axes[0].set_ylabel("regret")
        return _add_legend(figure)


def plot_log_log(table: pl.DataFrame, lines: pl.DataFrame) -> Figure:
    with create_canvas(3.6) as figure:
        for axes, parameter in zip(figure.subplots(1, 2), "Ts", strict=True):
            for reading, color in _READING_COLORS.items():
                sweep = table.filter(parameter=parameter, reading=reading)
                line = lines.filter(parameter=parameter, reading=reading).row(0, named=True)
                x = sweep["value"].log().to_numpy()
                axes.plot(x, sweep["mean"].log(), "o", color=color, markersize=4)
                fitted = line["intercept"] + line["slope"] * x
                axes.plot(x, fitted, color=color, label=f"{reading}: {line['slope']:.2f}")
            axes.set(xlabel=f"log {parameter}", ylabel="log regret")
            axes.legend(fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
        return figure


def plot_comparisons(table: pl.DataFrame) -> Figure:
    """One row of panels per reading, and one column per problem."""
    problems = table["problem"].unique(maintain_order=True)
    with create_canvas(8.0) as figure:
        panels = figure.subplots(len(READINGS), len(problems), sharex="col", sharey="col")
        for row, reading in zip(panels, READINGS, strict=True):
            row[0].set_ylabel(f"regret, {reading}")
            for axes, problem in zip(row, problems, strict=True):
                _plot_policies(axes, filter_reading(table, reading).filter(problem=problem))
        for top, bottom, problem in zip(panels[0], panels[-1], problems, strict=True):
            top.set_title(problem, fontsize="medium")
            bottom.set_xlabel("round")
        return _add_legend(figure)


def plot_real_problem(table: pl.DataFrame, per_round: bool) -> Figure:
    """One panel per reading. `per_round` draws the share of mistakes instead of regret."""
    if per_round:
        table = table.with_columns(pl.col("mean", "low", "high") / pl.col("round"))
    with create_canvas(5.2) as figure:
        panels = figure.subplots(2, 2, sharex=True, sharey=True)
        for axes, reading in zip(panels.flat, READINGS, strict=True):
            _plot_policies(axes, filter_reading(table, reading))
            axes.set_title(reading, fontsize="medium")
        for left, bottom in zip(panels[:, 0], panels[-1], strict=True):
            left.set_ylabel("share of wrong decisions" if per_round else "regret")
            bottom.set_xlabel("round")
        return _add_legend(figure)


def plot_regions(table: pl.DataFrame) -> Figure:
    epochs = table.partition_by("epoch", maintain_order=True)
    angles = np.linspace(0, 2 * np.pi, 200)
    with create_canvas(2.6) as figure:
        for axes, epoch in zip(figure.subplots(1, len(epochs), sharey=True), epochs, strict=True):
            for region, color in zip(REGIONS, (GREY, COLOURS[4], COLOURS[1]), strict=True):
                x1, x2 = epoch.filter(region=region).select("x1", "x2")
                axes.plot(x1, x2, "s", color=color, markersize=1.7, label=region)
            boundary = np.sqrt(10) * np.array([np.cos(angles), np.sin(angles)])
            axes.plot(*boundary, "--", color=INK, linewidth=1, label="true boundary")
            axes.set(title=f"epoch {epoch['epoch'][0]}", aspect="equal", xmargin=0, ymargin=0)
        return _add_legend(figure, markerscale=5)


def plot_support_gaps(fits: pl.DataFrame, samples: pl.DataFrame) -> Figure:
    with create_canvas(2.8) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (gap, start) in zip(panels, SECOND_INTERVAL_STARTS.items(), strict=True):
            fit, points = (table.filter(gap=gap, draw=0) for table in (fits, samples))
            fit = fit.filter(pl.col("x") <= start + INTERVAL_LENGTH)
            axes.hlines(
                [0, 1], [0, start], [INTERVAL_LENGTH, start + INTERVAL_LENGTH], INK, label="g"
            )
            axes.plot(points["x"], points["y"], ".", color=GREY, label="samples")
            axes.plot(fit["x"], fit["fit"], color=COLOURS[0], label="kernel ridge fit")
            axes.set(title=gap, xlabel="x", xlim=(0, 1))
        return _add_legend(figure)


def _plot_policies(axes: Any, table: pl.DataFrame) -> None:
    for policy, color in _POLICY_COLORS.items():
        curve = table.filter(policy=policy)
        _plot_line_with_band(axes, curve["round"], curve, color, policy)


def _plot_line_with_band(
    axes: Any, x: pl.Series, table: pl.DataFrame, color: str, label: str, marker: str = ""
) -> None:
    axes.fill_between(x, table["low"], table["high"], color=color, alpha=0.18, linewidth=0)
    axes.plot(x, table["mean"], color=color, label=label, marker=marker, linewidth=1.3)


def _add_legend(figure: Figure, markerscale: float = 1) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, markerscale=markerscale)
    return figure
