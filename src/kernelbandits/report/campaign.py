"""One HTML page about an optimiser's campaign: progress, effects and the Pareto front."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from os import PathLike
from typing import Any

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.optimize.optimizer import Optimizer
from kernelbandits.optimize.outcomes import compute_utilities
from kernelbandits.optimize.pareto import find_front
from kernelbandits.parameters import Choice, Log
from kernelbandits.report.html import write_template
from kernelbandits.report.style import COLOURS, GREY, INK, Figure, create_canvas, truncate_label

_MAX_SETTING_COUNT, _MAX_LEVEL_COUNT, _MAX_PAIR_COUNT, _MAX_TABLE_ROW_COUNT = 12, 12, 6, 50
_PANELS_PER_ROW = 3
_CURVE_POINT_COUNT = 60


def write_campaign_page(
    optimizer: Optimizer,
    path: str | PathLike[str],
    *,
    suggestions: Sequence[Mapping[str, Any]] = (),
    title: str = "Campaign report",
) -> None:
    """Write the report of an optimiser that has named settings and `objectives`."""
    outcomes, history = optimizer.outcomes, optimizer.history
    if not optimizer.space.is_named or outcomes[0].name is None:
        raise ValueError("a campaign report needs named settings and objectives")
    values = np.array([[*trial.value.values()] for trial in history]).reshape(-1, len(outcomes))
    utilities = compute_utilities(outcomes, values)
    utilities[[not optimizer.space.is_feasible(trial.x) for trial in history]] = np.nan
    is_feasible = ~np.isnan(utilities).any(axis=1)
    descriptors = getattr(optimizer.space, "descriptors", {})
    settings = [name for name in optimizer.space.names if name not in descriptors]
    has_results, has_front = optimizer.has_results, utilities.shape[1] > 1
    recommendation = optimizer.recommend() if has_results else {}
    best = {name: value for name, value in recommendation.items() if name in settings}
    write_template(
        "campaign.html",
        path,
        {"cell": _format_cell},
        title=title,
        outcomes=outcomes,
        settings=settings,
        constraints=[*dict.fromkeys(c.text for c in optimizer.space.constraints)],
        counts={
            "experiments": len(history),
            "feasible and complete": int(is_feasible.sum()),
            "failed": int(np.isnan(values).all(axis=1).sum()),
            "suggested": len(suggestions),
        },
        suggestions=[
            (x, optimizer.predict(x) if has_results else None)
            for x in suggestions[:_MAX_TABLE_ROW_COUNT]
        ],
        front=optimizer.get_pareto_front(),
        max_row_count=_MAX_TABLE_ROW_COUNT,
        best=best,
        progress_plot=_plot_progress(optimizer, values, is_feasible) if has_results else None,
        front_plot=_plot_front(optimizer, values, utilities) if has_results and has_front else None,
        effect_plots=_plot_effects(optimizer, values, best) if best else {},
    )


def _plot_progress(optimizer: Optimizer, values: FloatArray, is_feasible: BoolArray) -> Figure:
    outcomes, numbers = optimizer.outcomes, np.arange(1, len(values) + 1)
    with create_canvas(0.6 + 1.7 * len(outcomes)) as figure:
        panels = figure.subplots(len(outcomes), sharex=True, squeeze=False)[:, 0]
        for axes, outcome, column in zip(panels, outcomes, values.T, strict=True):
            axes.scatter(numbers, column, 18, np.where(is_feasible, COLOURS[0], GREY))
            if outcome.is_objective and is_feasible.any():
                utilities = np.where(is_feasible, outcome.compute_utility(column), -np.inf)
                is_record = is_feasible & (utilities == np.maximum.accumulate(utilities))
                records = column[is_record]
                steps = np.r_[numbers[is_record], len(values)], np.r_[records, records[-1]]
                axes.step(*steps, where="post", color=COLOURS[1], zorder=0)
            for level in outcome.low, outcome.high, outcome.target:
                if level is not None and np.isfinite(level):
                    axes.axhline(level, color=INK, linewidth=1, linestyle="--")
            axes.set_ylabel(truncate_label(outcome.name))
        panels[-1].set_xlabel("experiment")
        panels[-1].xaxis.get_major_locator().set_params(integer=True)
        return figure


def _plot_front(optimizer: Optimizer, values: FloatArray, utilities: FloatArray) -> Figure:
    pairs = list(islice(combinations(range(utilities.shape[1]), 2), _MAX_PAIR_COUNT))
    colors = np.where(np.isnan(utilities).any(axis=1), GREY, COLOURS[0])
    front, names = values[find_front(utilities)], [o.name for o in optimizer.outcomes]
    row_count = -(-len(pairs) // _PANELS_PER_ROW)
    with create_canvas(3.8 if len(pairs) == 1 else 2.6 * row_count) as figure:
        for index, (first, second) in enumerate(pairs, 1):
            axes = figure.add_subplot(row_count, min(len(pairs), _PANELS_PER_ROW), index)
            axes.scatter(values[:, first], values[:, second], 18, colors)
            axes.scatter(front[:, first], front[:, second], 46, COLOURS[1], edgecolors=INK)
            axes.set(xlabel=truncate_label(names[first]), ylabel=truncate_label(names[second]))
        return figure


def _plot_effects(
    optimizer: Optimizer, values: FloatArray, best: dict[str, Any]
) -> dict[Any, Figure]:
    """For each outcome, the model along each setting with the others at `best`."""
    history, slices = optimizer.history, {}
    for name, parameter in optimizer.space.parameters.items():
        if name in best and parameter.size > 1:
            is_choice = isinstance(parameter, Choice)
            units = (
                np.eye(int(parameter.size))
                if is_choice
                else np.linspace([0], [1], _CURVE_POINT_COUNT)
            )
            grid = list(dict.fromkeys(map(parameter.decode, units)))
            slices[name] = grid, *optimizer.predict_many([best | {name: value} for value in grid])

    figures = {}
    for index, outcome in enumerate(optimizer.outcomes if slices else ()):
        effect_sizes = {name: np.ptp(means[:, index]) for name, (_, means, _) in slices.items()}
        names = sorted(slices, key=effect_sizes.__getitem__, reverse=True)[:_MAX_SETTING_COUNT]
        row_count = -(-len(names) // _PANELS_PER_ROW)
        with create_canvas(2.7 * row_count) as figure:
            shape = row_count, min(len(names), _PANELS_PER_ROW)
            panels = figure.subplots(*shape, sharey=True, squeeze=False).ravel()
            for axes in panels[len(names) :]:
                axes.remove()
            for axes, name in zip(panels, names, strict=False):
                grid, means, sds = slices[name]
                parameter, tried = optimizer.space.parameters[name], [t.x[name] for t in history]
                mean, half_width = means[:, index], 1.96 * sds[:, index]
                if isinstance(parameter, Choice):
                    order = np.argsort(-outcome.compute_utility(mean))[:_MAX_LEVEL_COUNT]
                    positions = {grid[level]: rank for rank, level in enumerate(order)}
                    tried = [positions.get(level, np.nan) + 0.15 for level in tried]
                    ranks = range(len(order))
                    axes.errorbar(ranks, mean[order], half_width[order], fmt="o", color=COLOURS[0])
                    labels = [truncate_label(_format_cell(level)) for level in positions]
                    axes.set_xticks(ranks, labels, rotation=60, ha="right", fontsize=8)
                else:
                    axes.plot(grid, mean, color=COLOURS[0])
                    axes.fill_between(
                        grid,
                        mean - half_width,
                        mean + half_width,
                        color=COLOURS[0],
                        alpha=0.15,
                        linewidth=0,
                    )
                    axes.axvline(best[name], color=COLOURS[1], linewidth=1)
                    axes.set_xscale("log" if isinstance(parameter, Log) else "linear")
                axes.scatter(tried, values[:, index], 9, GREY, zorder=0)
                axes.set_title(truncate_label(name), fontsize=10)
            figures[outcome.name] = figure
    return figures


def _format_cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
