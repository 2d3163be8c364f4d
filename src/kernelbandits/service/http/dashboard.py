"""The dashboard: one HTML page with inline SVG, and no script or external resource."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from pathlib import Path

import jinja2

from kernelbandits.service.database.results import read_checkpoints
from kernelbandits.service.database.snapshots import list_versions
from kernelbandits.service.experiment import Experiment
from kernelbandits.service.http import charts
from kernelbandits.service.http.charts import Chart, Series, build_chart
from kernelbandits.service.results.totals import Totals

DASHBOARD_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}

# The rate charts average over at most this many periods. Fewer are smoother, and show less detail.
_PERIOD_COUNT = 40
_MIN_PERIOD_REWARD_COUNT = 30

type _History = dict[float, Totals]


def render_dashboard(
    experiment: Experiment, experiment_names: Sequence[str], root_url: str, now: float
) -> str:
    results = experiment.read_results()
    history = read_checkpoints(experiment.database, experiment.id, now)
    versions = list_versions(experiment.database, experiment.id)
    summary = json.loads(versions[-1].summary)
    drift_times, periods = summary.get("drift_times", []), _split_into_periods(history)
    time_range = min(history), now

    def build_rate_chart(*get_sums: Callable[[Totals], float]) -> Chart | None:
        lines = [_compute_rates(history, periods, get_sum) for get_sum in get_sums]
        values = [value for line in lines for _, value in line]
        if not values:
            return None
        value_range = min(0.0, *values), max(0.0, *values)
        return build_chart(lines, time_range, value_range, marker_times=drift_times)

    return _load_template().render(
        name=experiment.name,
        names=experiment_names,
        root_url=root_url,
        now=now,
        results=results,
        lift=results.lift_over_control,
        lift_chart=_build_lift_chart(history, time_range),
        reward_chart=build_rate_chart(lambda totals: totals.reward_sum),
        delivery_chart=build_rate_chart(
            lambda totals: totals.missing_count, lambda totals: totals.late_count
        ),
        versions=versions[::-1],
        served_version=experiment.decider.version,
        summary=summary,
    )


def _build_lift_chart(history: _History, time_range: tuple[float, float]) -> Chart | None:
    if (current := history[max(history)].comparison) is None:
        return None
    values, lows, highs = [], [], []
    for time, totals in history.items():
        if totals.comparison and totals.comparison.number == current.number:
            value, low, high = totals.comparison.compute_lift()
            if value is not None and low is not None and high is not None:
                values.append((time, value))
                lows.append((time, low))
                highs.append((time, high))
    if not values:
        return None
    # The earliest intervals are wide enough to flatten the rest, so they run off the chart.
    visible = [value for series in (lows, highs) for _, value in series[len(series) // 5 :]]
    return build_chart([values], time_range, (min(0, *visible), max(0, *visible)), (lows, highs))


def _split_into_periods(history: _History) -> list[float]:
    """The checkpoint times that bound periods of similar length, each with enough rewards."""
    start_time, end_time = min(history), max(history)
    bounds = [start_time]
    for time, totals in history.items():
        reward_count = totals.outcome_count - history[bounds[-1]].outcome_count
        is_long_enough = time - bounds[-1] >= (end_time - start_time) / _PERIOD_COUNT
        if is_long_enough and reward_count >= _MIN_PERIOD_REWARD_COUNT:
            bounds.append(time)
    return bounds


def _compute_rates(
    history: _History, bounds: list[float], get_sum: Callable[[Totals], float]
) -> Series:
    """A step line of the sum's increase for each settled reward."""
    points = []
    for start_time, end_time in pairwise(bounds):
        start, end = history[start_time], history[end_time]
        rate = (get_sum(end) - get_sum(start)) / (end.outcome_count - start.outcome_count)
        points += [(start_time, rate), (end_time, rate)]
    last = history[max(history)]
    if not points and last.outcome_count:
        return [(time, get_sum(last) / last.outcome_count) for time in (bounds[0], max(history))]
    return points


def _format_number(value: float | None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    return format(value, f"{sign},.0f" if abs(value) >= 1000 else f"{sign}.3g")


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"WIDTH": charts.WIDTH, "HEIGHT": charts.HEIGHT}
    environment.filters |= {
        "number": _format_number,
        "integer": "{:,}".format,
        "percent": lambda value: "n/a" if value is None else f"{100 * value:.3g}%",
        "timestamp": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}",
    }
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
