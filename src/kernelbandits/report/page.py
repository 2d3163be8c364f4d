"""A self-contained HTML page about a policy. It runs no script and fetches nothing."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from kernelbandits.evaluation import formatting
from kernelbandits.evaluation.results import Evaluation
from kernelbandits.evaluation.rules.bins import Bins, format_column_name
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.report import plots
from kernelbandits.report.arm_curves import (
    compute_arm_effects,
    compute_public_curve,
    draw_arm_column,
)
from kernelbandits.report.decision_sample import DecisionSample, has_retained_rows
from kernelbandits.report.html import write_template
from kernelbandits.report.protocols import SupportsEffects
from kernelbandits.report.style import GREY, assign_arm_colors

if TYPE_CHECKING:
    pass

MAX_CURVE_COUNT = 12  # each curve adds about 40 kB to the page
MAX_CURVE_ARM_COUNT = 2_000  # `curve` computes a series for every arm, though few are drawn


def write_page(
    policy: Policy | DecisionSample,
    path: str | PathLike[str],
    contexts: Any = None,
    *,
    evaluation: Evaluation | None = None,
    title: str = "Policy report",
) -> None:
    """Write the report on `contexts`, by default on the policy's retained rows.

    An `evaluation` adds a section on the policy's value, and its costs and limit then apply to the
    decisions that the page describes.
    """
    if isinstance(policy, DecisionSample):
        sample, policy = policy, policy.policy
    elif not policy.rounds or (contexts is None and not has_retained_rows(policy)):
        sample = None
    elif evaluation is None:
        sample = DecisionSample(policy, contexts)
    else:
        sample = DecisionSample(policy, contexts, evaluation.rows, **evaluation.targeting)
    filters: dict[str, Any] = {
        "count": "{:,}".format,
        "percent": "{:.0%}".format,
        "column": lambda name: format_column_name(policy.schema, name),
    }
    write_template(
        "page.html",
        path,
        filters,
        title=title,
        policy=policy,
        policy_class=type(policy).__name__,
        selected=policy.selected_features(),
        decisions=sample and _describe_decisions(sample),
        arm_columns=_describe_arm_columns(policy),
        evaluation=evaluation and _describe_evaluation(evaluation),
    )


def _describe_decisions(sample: DecisionSample) -> dict[str, Any]:
    colors = assign_arm_colors(sample.shares)
    # Columns that change the decision come first, then those that only shift the reward.
    columns = list(dict.fromkeys([*sample.influence, *sample.policy.selected_features()]))
    has_curves = (
        isinstance(sample.policy, SupportsEffects) and len(sample.shares) <= MAX_CURVE_ARM_COUNT
    )
    columns = columns[:MAX_CURVE_COUNT] if has_curves or sample.has_numeric_arm else []
    plot_overview = plots.plot_arm_curve if sample.has_numeric_arm else plots.plot_shares
    return {
        "sample": sample,
        "colors": {rule.arm: GREY for rule in sample.rules}
        | {sample.policy.arms[arm]: color for arm, color in colors.items()},
        "shares_plot": plot_overview(sample),
        "influence_plot": plots.plot_influence(sample),
        "curves": {
            name: plots.plot_curves(sample, name)
            for name in columns
            if Bins(sample.schema, name, sample.get_cells(name)).other_bin  # has a label to show
        },
    }


def _describe_arm_columns(policy: Policy) -> dict[str, Any] | None:
    if not (isinstance(policy, CatalogPolicy) and policy.arm_schema and policy.arm_schema.width):
        return None
    if policy.arm_range or not policy.rounds:
        return None
    names = list(compute_arm_effects(policy))[:MAX_CURVE_COUNT]
    curves = [compute_public_curve(policy, name) for name in names]
    return {
        "importance_plot": plots.plot_arm_importance(policy) if names else None,
        "curves": {
            curve.column: draw_arm_column(policy, curve) for curve in curves if curve.labels
        },
    }


def _describe_evaluation(result: Evaluation) -> dict[str, Any]:
    return {
        "result": result,
        "conclusion": formatting.format_conclusion(result),
        "targeting": formatting.format_targeting(result),
        "header": formatting.format_header(result),
        "table": formatting.format_table(result),
        "plot": plots.plot_evaluation(result),
        "gain_plot": plots.plot_gain(result) if result.gain_curve else None,
    }
