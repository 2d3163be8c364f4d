"""The geometry of the dashboard's time-series charts, for an SVG template."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

WIDTH, HEIGHT = 1000, 200  # of the plot area, which the page stretches to fit
_TICK_COUNT = 4

type Series = Sequence[tuple[float, float]]  # (time, value)


class Chart(NamedTuple):
    lines: list[str]  # SVG `points`, as is the band
    band: str
    zero_y: float | None
    value_ticks: list[tuple[float, float]]  # y and value
    time_labels: list[str]  # evenly spaced
    marker_xs: list[float]


def build_chart(
    lines: Sequence[Series],
    time_range: tuple[float, float],
    value_range: tuple[float, float],
    band: tuple[Series, Series] = ((), ()),
    marker_times: Sequence[float] = (),
) -> Chart:
    """`value_range` is widened to round numbers. Values beyond it are clipped."""
    (start_time, end_time), ticks = time_range, compute_ticks(*value_range)
    duration = end_time - start_time or 1.0

    def scale_time(time: float) -> float:
        return round(WIDTH * (time - start_time) / duration, 1)

    def scale_value(value: float) -> float:
        fraction = (ticks[-1] - value) / (ticks[-1] - ticks[0])
        return round(HEIGHT * min(max(fraction, -1.0), 2.0), 1)

    def format_points(series: Series) -> str:
        return " ".join(f"{scale_time(time)},{scale_value(value)}" for time, value in series)

    pattern = "%H:%M:%S" if duration < 3600 else "%d %b %H:%M" if duration < 1e6 else "%d %b %Y"
    return Chart(
        lines=[*map(format_points, lines)],
        band=format_points([*band[0], *reversed(band[1])]),
        zero_y=scale_value(0.0) if ticks[0] < 0 < ticks[-1] else None,
        value_ticks=[(scale_value(tick), tick) for tick in ticks],
        time_labels=[
            datetime.fromtimestamp(start_time + duration * step / 2, UTC).strftime(pattern)
            for step in range(3)
        ],
        marker_xs=[scale_time(time) for time in marker_times if start_time <= time <= end_time],
    )


def compute_ticks(low: float, high: float) -> list[float]:
    """Round numbers that span `low` to `high`.

    >>> compute_ticks(-3, 14), compute_ticks(0, 0)
    ([-5, 0, 5, 10, 15], [0.0, 0.5, 1.0])
    """
    if high - low <= 1e-9 * abs(high) + 1e-300:
        high = low + (abs(low) or 1.0)
    magnitude = 10 ** math.floor(math.log10((high - low) / _TICK_COUNT))
    step = next(
        factor * magnitude
        for factor in (1, 2, 5, 10, 20)
        if factor * magnitude * _TICK_COUNT >= high - low
    )
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
