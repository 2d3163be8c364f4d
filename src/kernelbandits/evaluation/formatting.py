"""An evaluation as text and rounded figures, for the command line and the report."""

import math

from kernelbandits.evaluation.results import Estimate, Evaluation

_MAX_DECIMAL_COUNT = 12


def list_values(result: Evaluation) -> list[tuple[str, Estimate]]:
    """The policy, the control arm, the best single arm and the logging policy, with labels."""
    rows: list[tuple[str, Estimate]] = [("Policy", result)]
    if result.control is not None:
        rows.append((f"Control: {result.control}", result.arms[result.control]))
    if result.best_arm is not None:
        rows.append((f"Best single arm: {result.best_arm}", result.arms[result.best_arm]))
    return [*rows, ("Logging policy", result.logging)]


def list_lifts(result: Evaluation) -> list[tuple[str, Estimate]]:
    """Under a limit, only the lifts over the alternatives that respect it."""
    is_targeted = result.control is not None or result.costs
    rows = [
        ("Lift over the control", result.lift_over_control),
        ("Lift over random targeting", result.lift_over_random if is_targeted else None),
    ]
    if not result.is_limited:
        rows.append(("Lift over the best single arm", result.lift_over_best_arm))
        rows.append(("Lift over the logging policy", result.lift_over_logging))
    return [(label, lift) for label, lift in rows if lift is not None]


def format_header(result: Evaluation) -> list[str]:
    value_title = "Net reward" if result.costs else "Mean reward"
    return ["", value_title, f"{100 * result.confidence:g}% interval"]


def format_table(result: Evaluation) -> list[tuple[str, str, str]]:
    """Rows of label, value and interval, with two digits of the narrowest interval's width."""
    sections = {"-": list_values(result), "+": list_lifts(result)}
    widths = [estimate.high - estimate.low for rows in sections.values() for _, estimate in rows]
    decimal_count = max((_count_decimals(width) for width in widths if width > 0), default=4)

    def format_number(number: float, sign: str) -> str:
        """A lift that would round to 0 gets up to two more decimals, to show its first digit."""
        needed_count = _count_decimals(abs(number) or 1) - 1 if sign == "+" else 0
        return f"{number:{sign}z,.{min(max(decimal_count, needed_count), decimal_count + 2)}f}"

    return [
        (
            label,
            format_number(estimate.value, sign) if estimate.supported else "unknown",
            f"{format_number(estimate.low, sign)} to {format_number(estimate.high, sign)}",
        )
        for sign, rows in sections.items()
        for label, estimate in rows
    ]


def format_targeting(result: Evaluation) -> str:
    """The treated share and the total cost on the log's rows; empty without a control or costs."""
    parts = []
    if result.control is not None:
        parts.append(f"treats {1 - result.shares[result.control]:.1%} of the rows")
    if result.costs:
        mean_cost = sum(cost * result.shares.get(arm, 0) for arm, cost in result.costs.items())
        parts.append(f"costs {result.rows * mean_cost:,.6g} in total")
    return f"The policy {' and '.join(parts)}." if parts else ""


def format_conclusion(result: Evaluation) -> str:
    """How the policy compares with the alternatives that respect the same limit."""
    if not result.supported:
        return f"The log cannot support an estimate for this policy: {result.warning}."
    comparisons = [("the control", result.lift_over_control)]
    if result.is_limited:
        comparisons.append(("random targeting", result.lift_over_random))
    elif result.lift_over_best_arm is None:  # as for slates
        comparisons.append(("the logging policy", result.lift_over_logging))
    else:
        comparisons.append(("the best single arm", result.lift_over_best_arm))
    return " ".join(_format_comparison(name, lift) for name, lift in comparisons if lift)


def _format_comparison(baseline_name: str, lift: Estimate) -> str:
    if not lift.supported:
        return f"The log cannot support a comparison with {baseline_name}: {lift.warning}."
    if lift.low > 0:
        return f"The policy beats {baseline_name}."
    if lift.high < 0:
        return f"The policy does worse than {baseline_name}."
    return f"The log does not show a difference between the policy and {baseline_name}."


def _count_decimals(magnitude: float) -> int:
    """The decimals that show two significant digits."""
    if not math.isfinite(magnitude):
        return 0
    return min(max(1 - math.floor(math.log10(magnitude)), 0), _MAX_DECIMAL_COUNT)
