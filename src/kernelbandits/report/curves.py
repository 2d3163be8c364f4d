"""The plot of one column: each arm's expected reward, above the shares of the chosen arms."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.rules.bins import MAX_DISCRETE_VALUE_COUNT, Bins
from kernelbandits.policies.curves import Curve
from kernelbandits.report.decision_sample import DecisionSample
from kernelbandits.report.protocols import SupportsEffects
from kernelbandits.report.style import GREY, assign_arm_colors, create_canvas, truncate_label
from kernelbandits.tables.cells import DATE
from kernelbandits.tables.sources import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEIGHT_INCHES = 4.1
_GRID_POINT_COUNT = 80  # more points make a smoother curve and a larger page
_MIN_LOG_AXIS_SKEW = 8  # the span of a column's upper half over that of its lower half
_AXIS_CHARACTER_COUNT = 72  # that fit side by side below the plot


def draw_column(sample: DecisionSample, column: Name) -> Figure:
    policy, arms = sample.policy, sample.policy.arms
    if not isinstance(policy, SupportsEffects):
        raise ValueError(f"{type(policy).__name__} has no curves; AdaptiveSparkle has")
    cells = sample.get_cells(column)
    bins = Bins(sample.schema, column, cells)
    colors = assign_arm_colors(sample.shares)
    totals = bins.sum_by_bin(bins.assign_bins(cells), sample.probabilities)
    shares = totals / totals.sum(axis=1, keepdims=True).clip(1e-12)
    has_missing = bins.missing_bin in bins.occupied_bins

    with create_canvas(_HEIGHT_INCHES) as figure:
        reward_axes, share_axes = figure.subplots(
            2,
            1 + has_missing,
            sharex="col",
            sharey="row",
            squeeze=False,
            height_ratios=(3.2, 1),
            width_ratios=(9, 1)[: 1 + has_missing],
        )
        if bins.has_ranges:
            grid = _build_grid(cells)
            _draw_lines(reward_axes[0], policy.curve(column, grid), colors)
            padding = 0.5 if bins.is_integer else 0.0  # centers each integer's bar under it
            edges = np.concatenate([grid[:1], bins.marks, grid[-1:] + 2 * padding])
            edges = edges.clip(edges[0], edges[-1]) - padding
            _draw_shares(
                share_axes[0], edges[:-1], np.diff(edges), shares[: bins.other_bin], colors
            )
            set_axis_scale(share_axes[0], edges, np.nanmedian(cells), bins.kind)
        elif len(bins.marks):
            curve = policy.curve(column, bins.marks)
            _draw_levels(reward_axes[0], share_axes[0], curve, shares[: bins.other_bin], colors)
            label_levels(figure, share_axes[0], bins.labels)
        if has_missing:
            curve = policy.curve(column, [np.nan])
            _draw_levels(reward_axes[1], share_axes[1], curve, shares[[bins.missing_bin]], colors)
            share_axes[1].set_xticks([0], ["missing"])

        for axes in reward_axes:
            axes.grid(axis="y")
        reward_axes[0].set_ylabel("Expected reward")
        share_axes[0].set(xlabel=truncate_label(bins.title), ylabel="Arm given", ylim=(0, 1))
        share_axes[0].set_yticks([0, 1], ["0", "100%"])
        figure.align_ylabels()
        labels = [truncate_label(arms[arm]) for arm in colors]
        figure.legend(
            [reward_axes[0].plot([], [], color=color, linewidth=3)[0] for color in colors.values()],
            labels,
            loc="outside upper center",
            ncols=4 if 4 * max(map(len, labels)) < _AXIS_CHARACTER_COUNT else 2,
        )
    return figure


def _build_grid(cells: FloatArray) -> FloatArray:
    """Quantiles of the column, without the extremes that would compress the rest of the axis."""
    levels = np.linspace(0.005, 0.995, _GRID_POINT_COUNT)
    grid = np.unique(np.nanquantile(cells, levels, method="nearest"))
    return grid if len(grid) > MAX_DISCRETE_VALUE_COUNT else np.unique(cells[~np.isnan(cells)])


def _draw_lines(axes: Axes, curve: Curve, colors: dict[int, str]) -> None:
    for arm, color in colors.items():
        band = curve.low[:, arm], curve.high[:, arm]
        axes.fill_between(curve.values, *band, color=color, alpha=0.16, linewidth=0)
        axes.plot(curve.values, curve.mean[:, arm], color=color, linewidth=2)


def set_axis_scale(axes: Axes, edges: FloatArray, median: float, kind: str | None) -> None:
    from matplotlib import dates, ticker

    low, high = edges[[0, -1]]
    if kind == DATE:
        locator = dates.AutoDateLocator(maxticks=8)  # Matplotlib also counts days since 1970
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    elif low > 0 and high > 20 * low and high - median > _MIN_LOG_AXIS_SKEW * (median - low):
        axes.set_xscale("log")
        steps = (1, 2, 5) if high < 100 * low else (1, 3) if high < 3000 * low else (1,)
        axes.xaxis.set(
            major_locator=ticker.LogLocator(subs=steps),
            major_formatter="{x:,.10g}",
            minor_locator=ticker.NullLocator(),
        )
    if low < high:
        axes.set_xlim(low, high)


def _draw_levels(
    reward_axes: Axes, share_axes: Axes, curve: Curve, shares: FloatArray, colors: dict[int, str]
) -> None:
    indices = np.arange(len(shares), dtype=np.float64)
    step = min(0.12, 0.6 / len(colors)) if len(indices) > 1 else 0.6 / len(colors)
    for rank, (arm, color) in enumerate(colors.items()):
        x = indices + step * (rank - (len(colors) - 1) / 2)
        reward_axes.vlines(x, curve.low[:, arm], curve.high[:, arm], color=color, alpha=0.4, lw=4)
        reward_axes.plot(x, curve.mean[:, arm], "o", color=color, markersize=6)
    _draw_shares(share_axes, indices - 0.35, 0.7, shares, colors)
    share_axes.set_xlim(-0.5, len(indices) - 0.5)


def label_levels(figure: Figure, axes: Axes, labels: list[str]) -> None:
    """Wrap the labels if their words fit side by side; otherwise rotate them."""
    labels, max_length = list(map(truncate_label, labels)), _AXIS_CHARACTER_COUNT // len(labels)
    if all(len(word) <= max_length for label in labels for word in label.split()):
        axes.set_xticks(range(len(labels)), [textwrap.fill(label, max_length) for label in labels])
    else:
        axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", rotation_mode="anchor")
        figure.set_figheight(figure.get_figheight() + 0.04 * max(map(len, labels)))


def _draw_shares(
    axes: Axes, left_edges: FloatArray, widths: Any, shares: FloatArray, colors: dict[int, str]
) -> None:
    """Stacked bars; the arms without a color form one layer."""
    layers = [(shares[:, arm], color) for arm, color in colors.items()]
    layers.append((np.delete(shares, list(colors), axis=1).sum(axis=1), GREY))
    bottoms = np.zeros(len(shares))
    for heights, color in layers:
        axes.bar(
            left_edges, heights, widths, bottoms, align="edge", color=color, ec="white", lw=0.5
        )
        bottoms = bottoms + heights
