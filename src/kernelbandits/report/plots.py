"""The report's plots. Each returns a Matplotlib figure, to show or to `savefig`.

Those that take a policy describe `contexts`, by default its retained rows. Passing a
`DecisionSample` as `policy` shares that computation between plots.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelbandits.evaluation import formatting
from kernelbandits.evaluation.results import Evaluation
from kernelbandits.evaluation.rules.bins import format_column_name
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.report import arm_curves
from kernelbandits.report.curves import draw_column
from kernelbandits.report.decision_sample import DecisionSample, get_decision_sample
from kernelbandits.report.style import (
    COLOURS,
    GREY,
    INK,
    assign_arm_colors,
    create_canvas,
    truncate_label,
)
from kernelbandits.tables.sources import Name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BAR_COUNT = 12
_BAR_COLOR = "#52606d"


def plot_shares(policy: Policy | DecisionSample, contexts: Any = None) -> Figure:
    """The share of rows that each arm is given."""
    sample = get_decision_sample(policy, contexts)
    colors, shares = assign_arm_colors(sample.shares), sample.shares
    bars = [(truncate_label(sample.policy.arms[arm]), shares[arm], colors[arm]) for arm in colors]
    bars.sort(key=lambda bar: -bar[1])
    if len(other_shares := np.delete(shares, list(colors))):
        bars.append((f"{len(other_shares):,} more", other_shares.sum(), GREY))
    return _draw_bars(bars, "Share of rows")


def plot_influence(policy: Policy | DecisionSample, contexts: Any = None) -> Figure:
    """The share of decisions that change when each column is permuted."""
    sample = get_decision_sample(policy, contexts)
    bars = [
        (truncate_label(format_column_name(sample.schema, name)), share, _BAR_COLOR)
        for name, share in list(sample.influence.items())[:MAX_BAR_COUNT]
    ]
    return _draw_bars(bars, "Decisions that change when the column is shuffled")


def plot_curves(policy: Policy | DecisionSample, column: Name, contexts: Any = None) -> Figure:
    """Each arm's expected reward along a column, with 95% bands, and the arms given there.

    For a numeric arm it shows the distribution of the chosen values instead.
    """
    sample = get_decision_sample(policy, contexts)
    return (arm_curves.draw_chosen_values if sample.has_numeric_arm else draw_column)(
        sample, column
    )


def plot_arm_curve(
    policy: Policy | DecisionSample, column: Name | None = None, contexts: Any = None
) -> Figure:
    """The expected reward along a numeric arm, or along an arm column, with its 95% band."""
    catalog_policy = _require_arm_columns(policy)
    if catalog_policy.arm_range:
        return arm_curves.draw_response_curve(get_decision_sample(policy, contexts))
    if column is None:
        raise ValueError("column must name one of the arm columns")
    curve = arm_curves.compute_public_curve(catalog_policy, column)
    return arm_curves.draw_arm_column(catalog_policy, curve)


def plot_arm_importance(policy: Policy | DecisionSample) -> Figure:
    """The size of each arm column's effect, in reward units."""
    sizes = list(arm_curves.compute_arm_effects(_require_arm_columns(policy)).items())[
        :MAX_BAR_COUNT
    ]
    bars = [(truncate_label(name), size, _BAR_COLOR) for name, size in sizes]
    return _draw_bars(bars, "Standard deviation of the column's effect on the reward", "{:.2g}")


def plot_evaluation(result: Evaluation) -> Figure:
    """The policy's estimate and interval, beside the best single arms and the logging policy."""
    arms = [(arm, estimate) for arm, estimate in result.arms.items() if estimate.supported]
    arms = sorted(arms, key=lambda item: -item[1].value)[: MAX_BAR_COUNT - 2]
    arm_rows = [(truncate_label(f"Always {arm}"), estimate) for arm, estimate in arms]
    policy_row, *_, logging_row = formatting.list_values(result)
    rows = [policy_row, *arm_rows, logging_row]
    with create_canvas(0.8 + 0.34 * len(rows)) as figure:
        axes = figure.subplots()
        for index, (_, estimate) in enumerate(rows):
            color = COLOURS[0] if estimate is result else INK
            axes.hlines(index, estimate.low, estimate.high, color=color, alpha=0.35, linewidth=5)
            if estimate.supported:
                axes.plot(estimate.value, index, "o", color=color)
        axes.set_yticks(range(len(rows)), [label for label, _ in rows])
        axes.set(xlabel=formatting.format_header(result)[1], ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
    return figure


def plot_gain(result: Evaluation) -> Figure:
    """The lift over the control arm as the limit grows, with its band, beside random targeting."""
    if not result.gain_curve:
        raise ValueError("the evaluation has no gain curve: evaluate a Policy with control=")
    points = [(p.limit, p.value, p.low, p.high, p.random_value) for p in result.gain_curve]
    table = np.array(points)
    table[[not point.supported for point in result.gain_curve], 1:] = np.nan
    if np.isclose(table[1, 0], 2 * table[0, 0]):  # a limit of 0 is feasible, and has no lift
        table = np.vstack([np.zeros(5), table])
    limits, values, lows, highs, random_values = table.T
    with create_canvas(3.4) as figure:
        axes = figure.subplots()
        axes.axhline(0, color=GREY, linewidth=1)
        axes.fill_between(limits, lows, highs, color=COLOURS[0], alpha=0.16, linewidth=0)
        axes.plot(limits, values, color=COLOURS[0], linewidth=2, label="Policy")
        axes.plot(limits, random_values, "--", color=_BAR_COLOR, label="Random targeting")
        limit = result.max_share if result.budget is None else result.budget
        if limit is not None:
            axes.axvline(limit, color=INK, linewidth=1, linestyle=":", label="Limit")
        is_share = result.budget is None
        axes.xaxis.set_major_formatter("{x:.0%}" if is_share else "{x:,.10g}")
        axes.set_xlabel("Maximum share of rows treated" if is_share else "Budget")
        axes.set_ylabel(f"{'Net lift' if result.costs else 'Lift'} over the control, per row")
        axes.margins(x=0.01)
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=3)
    return figure


def _require_arm_columns(policy: Policy | DecisionSample) -> CatalogPolicy:
    policy = policy.policy if isinstance(policy, DecisionSample) else policy
    if not (isinstance(policy, CatalogPolicy) and policy.arm_schema):
        raise ValueError("the policy's arms are plain names, so they have no column to draw")
    return policy


def _draw_bars(bars: list[tuple[str, float, str]], title: str, template: str = "{:.1%}") -> Figure:
    with create_canvas(0.45 + 0.32 * max(len(bars), 1)) as figure:
        axes = figure.subplots()
        for index, (_, length, color) in enumerate(bars):
            container = axes.barh(index, length, height=0.68, color=color)
            axes.bar_label(container, [template.format(length)], padding=5)
        axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
        axes.set(xlabel=title, xticks=[])
        axes.margins(x=0.1, y=0.04)
        axes.invert_yaxis()
        axes.tick_params(axis="y", length=0)
        axes.spines["bottom"].set_visible(False)
    return figure
