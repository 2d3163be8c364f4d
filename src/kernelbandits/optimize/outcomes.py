"""The measured outcomes of a trial: objectives, and quantities that constraints bound."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.parameters import is_number
from kernelbandits.storage import storable
from kernelbandits.tables.names import format_names
from kernelbandits.tables.sources import as_row

MAX_OBJECTIVES = 10
MAX_RESULT = 1e150  # its square must be finite

_SIGNS = {"max": 1.0, "maximize": 1.0, "min": -1.0, "minimize": -1.0}


@storable("outcome", version=1)
class Outcome(NamedTuple):
    """Its model sees `sign * value`, so that larger is better wherever there is a direction."""

    name: str | None  # None for the result of an optimiser without `objectives`
    sign: float
    is_objective: bool = True
    target: float | None = None
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        goal = (
            f"target {self.target:g}"
            if self.target is not None
            else {1: "maximize", -1: "minimize"}[int(self.sign)]
        )
        parts = [goal] if self.is_objective else []
        parts += [f"at least {self.low:g}"] * math.isfinite(self.low)
        return ", ".join(parts + [f"at most {self.high:g}"] * math.isfinite(self.high))

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def compute_utility(self, values: Any) -> Any:
        return self.sign * values if self.target is None else -np.abs(values - self.target)


def create_outcomes(objectives: Any, bounds: Iterable[LinearConstraint]) -> list[Outcome]:
    """The objectives in order, then the other outcomes that `bounds` name."""
    if not (isinstance(objectives, Mapping) and 1 <= len(objectives) <= MAX_OBJECTIVES):
        raise ValueError(
            f"objectives maps 1 to {MAX_OBJECTIVES} names to 'max', 'min' or a target value, "
            f"not {objectives!r:.60}"
        )
    outcomes = {name: _create_objective(name, goal) for name, goal in objectives.items()}
    intervals: list[tuple[str, float, float, str]] = []
    for constraint in bounds:
        name, low, high = _solve_bound(constraint)
        for other_name, other_low, other_high, other_text in intervals:
            if other_name == name and max(low, other_low) >= min(high, other_high):
                texts = [*dict.fromkeys([other_text, constraint.text])]
                raise ValueError(f"no range of {name!r} satisfies {format_names(texts)}")
        intervals.append((name, low, high, constraint.text))
        outcome = outcomes.get(name, Outcome(name, 1.0 if high == math.inf else -1.0, False))
        outcomes[name] = outcome._replace(low=max(outcome.low, low), high=min(outcome.high, high))
    return list(outcomes.values())


def read_result(outcomes: Sequence[Outcome], result: Any) -> list[float]:
    """The value of each outcome in a user's result, with NaN where it is missing."""
    names = [outcome.name for outcome in outcomes]
    if names == [None] or result is None or isinstance(result, numbers.Real):
        value = _read_number(result)
        if len(names) > 1 and not math.isnan(value):
            raise ValueError(f"a result is a mapping of {format_names(names)}, not {result!r}")
        return [value] * len(names)
    row = as_row(result) if hasattr(result, "__len__") and not isinstance(result, str) else None
    if not isinstance(row, Mapping):
        raise ValueError(f"a result is a mapping of {format_names(names)}, not {result!r:.60}")
    if missing_names := [name for name in names if name not in row]:
        raise ValueError(
            f"the result lacks outcome {format_names(missing_names)}; "
            "pass None for one that was not measured"
        )
    values = []
    for name in names:
        with prefix_errors(f"outcome {name!r}"):
            values.append(_read_number(row[str(name)]))
    return values


def compute_utilities(outcomes: Sequence[Outcome], values: FloatArray) -> FloatArray:
    """From (rows, outcomes) to (rows, objectives), with NaN in each row that violates a bound."""
    columns = list(zip(outcomes, values.T, strict=True))
    utilities = np.column_stack([o.compute_utility(v) for o, v in columns if o.is_objective])
    for outcome, column in columns:
        utilities[~((outcome.low <= column) & (column <= outcome.high))] = np.nan
    return utilities


def _create_objective(name: Any, goal: Any) -> Outcome:
    if not isinstance(name, str):
        raise ValueError(f"the name of an objective is a string, not {name!r:.60}")
    if isinstance(goal, str) and goal in _SIGNS:
        return Outcome(name, _SIGNS[goal])
    if is_number(goal) and not isinstance(goal, bool):
        return Outcome(name, 1.0, target=float(goal))
    raise ValueError(f"objective {name!r} is 'max', 'min' or a target value, not {goal!r:.60}")


def _solve_bound(constraint: LinearConstraint) -> tuple[str, float, float]:
    """The outcome that `constraint` bounds, and its closed interval."""
    ((name, coefficient),) = constraint.coefficients.items()
    low, high = sorted([constraint.low / coefficient, constraint.high / coefficient])
    if low == high:
        raise ValueError(
            f"constraint {constraint.text!r}: an outcome cannot be held to one value; "
            f"give it a range, or make {low:g} its target in objectives"
        )
    if constraint.is_strict:
        low, high = (
            x if math.isinf(x) else math.nextafter(x, y) for x, y in [(low, high), (high, low)]
        )
    return name, low, high


def _read_number(result: Any) -> float:
    if result is None:
        return math.nan
    value = result.item() if hasattr(result, "item") and np.size(result) == 1 else result
    if not isinstance(value, numbers.Real) or abs(float(value)) > MAX_RESULT:
        raise ValueError(
            f"a result is a number within ±{MAX_RESULT:g}, or NaN for a failure, not {result!r:.60}"
        )
    return float(value)
