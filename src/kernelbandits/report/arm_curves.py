"""Plots for arms with columns: a price or dose curve, and the effect of a catalogue's column."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.rules.bins import MAX_DISCRETE_VALUE_COUNT, Bins
from kernelbandits.parameters import Log
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.policies.curves import Curve
from kernelbandits.report.curves import label_levels, set_axis_scale
from kernelbandits.report.decision_sample import DecisionSample
from kernelbandits.report.style import COLOURS, create_canvas, truncate_label
from kernelbandits.tables.cells import CATEGORY
from kernelbandits.tables.schema import Encoded, Schema
from kernelbandits.tables.sources import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LEVEL_COUNT = 12
_MAX_POINT_COUNT = 101  # of a numeric arm's curve; more make the page larger
_CONTEXT_COUNT = 256  # over which a curve is averaged; more take longer
_MAX_TESTED_COLUMN_COUNT = 40  # each costs one curve
_QUANTILES = 0.1, 0.5, 0.9


def draw_response_curve(sample: DecisionSample) -> Figure:
    """The expected reward along a numeric arm, above the distribution of the chosen values."""
    policy: Any = sample.policy
    grid = np.array(policy.arms, float)
    starts = np.arange(0, len(grid), -(-len(grid) // _MAX_POINT_COUNT))
    contexts = Encoded(sample.values[:_CONTEXT_COUNT])
    with create_canvas(3.8) as figure:
        reward_axes, share_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        _draw_band(reward_axes, policy.compute_arm_curve(values=grid[starts], contexts=contexts))
        shares = np.add.reduceat(sample.shares, starts)
        share_axes.fill_between(grid[starts], shares, step="mid", color=COLOURS[0], linewidth=0)
        share_axes.set(xlabel="Arm", ylabel="Rows", ylim=0)
        share_axes.yaxis.set_major_formatter("{x:.0%}")
        share_axes.set_xscale("log" if isinstance(policy.arm_range, Log) else "linear")
        share_axes.margins(x=0)
        figure.align_ylabels()
    return figure


def draw_chosen_values(sample: DecisionSample, column: Name) -> Figure:
    """The median and the 10% to 90% range of the numeric arm in each bin of a context column."""
    cells, grid = sample.get_cells(column), np.array(sample.policy.arms, float)
    bins = Bins(sample.schema, column, cells)
    bin_indices = bins.assign_bins(cells)
    occupied = sorted(bins.occupied_bins - {bins.other_bin, bins.missing_bin})
    cumulative = bins.sum_by_bin(bin_indices, sample.probabilities)[occupied].cumsum(axis=1)
    low, median, high = (
        grid[(cumulative < q * cumulative[:, -1:]).sum(axis=1)] for q in _QUANTILES
    )
    if bins.has_ranges:
        x = np.array([np.median(cells[bin_indices == index]) for index in occupied])
    else:
        x = np.arange(len(occupied))
    with create_canvas(3.0) as figure:
        axes = figure.subplots()
        _draw_points(axes, x, median, low, high)
        if bins.has_ranges:
            set_axis_scale(axes, x, float(np.median(x)), bins.kind)
            axes.autoscale(axis="x")
        elif occupied:
            label_levels(figure, axes, [bins.labels[index] for index in occupied])
        axes.set(xlabel=truncate_label(bins.title), ylabel="Arm given")
    return figure


def compute_arm_effects(policy: CatalogPolicy) -> dict[Name, float]:
    """The size of each arm column's effect that is evident, in descending order.

    The model selects a column only if one term is certain. Equivalent terms can share an effect,
    so a column also counts if the bands at two of its values are disjoint.
    """
    sizes = policy.compute_arm_importance()
    for name in _get_arm_schema(policy).names[:_MAX_TESTED_COLUMN_COUNT] if policy.arms else ():
        if name not in sizes:
            curve = policy.compute_arm_curve(name)
            if curve.low.max(initial=-np.inf) > curve.high.min(initial=np.inf):
                sizes[name] = float(curve.mean.std())
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))


def compute_public_curve(policy: CatalogPolicy, column: Name) -> Curve:
    """The curve of an arm column, without missing values or levels that may not be printed."""
    curve, schema = policy.compute_arm_curve(column), _get_arm_schema(policy)
    indices = np.flatnonzero(~np.isnan(curve.values))
    if schema.kinds[schema.get_column_index(column)] == CATEGORY:
        spellings = set(schema.get_levels(column))
        indices = indices[[curve.labels[index] in spellings for index in indices]][
            :_MAX_LEVEL_COUNT
        ]
    bands = (band[indices] for band in (curve.mean, curve.low, curve.high))
    return Curve(curve.column, curve.values[indices], [curve.labels[i] for i in indices], *bands)


def draw_arm_column(policy: CatalogPolicy, curve: Curve) -> Figure:
    schema = _get_arm_schema(policy)
    kind = schema.kinds[schema.get_column_index(curve.column)]
    with create_canvas(3.0) as figure:
        axes = figure.subplots()
        if kind != CATEGORY and len(curve.values) > MAX_DISCRETE_VALUE_COUNT:
            _draw_band(axes, curve)
            set_axis_scale(axes, curve.values, float(np.median(curve.values)), kind)
        elif curve.labels:
            bands = (band[:, 0] for band in (curve.mean, curve.low, curve.high))
            _draw_points(axes, np.arange(len(curve.labels)), *bands)
            label_levels(figure, axes, curve.labels)
        axes.set(xlabel=truncate_label(curve.column), ylabel="Expected reward")
    return figure


def _get_arm_schema(policy: CatalogPolicy) -> Schema:
    assert policy.arm_schema is not None
    return policy.arm_schema


def _draw_band(axes: Axes, curve: Curve) -> None:
    band = curve.low[:, 0], curve.high[:, 0]
    axes.fill_between(curve.values, *band, color=COLOURS[0], alpha=0.16, linewidth=0)
    axes.plot(curve.values, curve.mean[:, 0], color=COLOURS[0], linewidth=2)
    axes.set_ylabel("Expected reward")
    axes.grid(axis="y")


def _draw_points(axes: Axes, x: np.ndarray, *bands: FloatArray) -> None:
    center, low, high = bands
    axes.vlines(x, low, high, color=COLOURS[0], alpha=0.4, linewidth=4)
    axes.plot(x, center, "o", color=COLOURS[0], markersize=6)
    axes.grid(axis="y")
