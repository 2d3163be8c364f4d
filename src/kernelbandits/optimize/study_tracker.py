"""An optimiser that follows the trials of one Optuna study."""

import math
from collections.abc import Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.optimize.optimizer import Optimizer
from kernelbandits.optimize.spaces.space import MAX_COORDINATES, MAX_PARAMETERS
from kernelbandits.parameters import MAX_OPTIONS, Choice, Log, Parameter, Real

type Distributions = dict[str, BaseDistribution]
type _Point = dict[int, float]  # Optuna's internal numbers, by the parameter's index

_MAX_MAGNITUDE = 1e100  # a worse value is a penalty, and marks a failed trial


class StudyTracker:
    """Reads each trial once. The optimiser is rebuilt when the space or the constraints change."""

    def __init__(self, directions: Sequence[StudyDirection]) -> None:
        self._directions = list(directions)
        self._finished: list[FrozenTrial] = []
        self._unfinished: dict[int, FrozenTrial] = {}  # by index in the list of trials
        self._trial_count = 0
        self._shared_names: set[str] | None = None
        self._recent_distributions: dict[str, list[Any]] = {}  # the last two of each name
        self._hulls: dict[str, Any] = {}
        self._constraint_ranges: dict[str, tuple[float, float]] = {}  # minimum, first violation
        self._last_finished: tuple[int, FrozenTrial] | None = None

        self._optimizer: Optimizer | None = None
        self._signature: Any = None
        self._told_count = 0
        self._pending: dict[int, _Point] = {}  # by trial number

    def matches(self, directions: Sequence[StudyDirection], trials: Sequence[FrozenTrial]) -> bool:
        """Whether `trials` continues the list of the last update."""
        if list(directions) != self._directions or len(trials) < self._trial_count:
            return False
        if not self._last_finished:
            return True
        index, known = self._last_finished
        return (trials[index].datetime_complete, trials[index].params.keys()) == (
            known.datetime_complete,
            known.params.keys(),
        )

    def update(self, trials: Sequence[FrozenTrial]) -> None:
        indices = [*self._unfinished, *range(self._trial_count, len(trials))]
        self._unfinished, self._trial_count = {}, len(trials)
        for index in indices:
            if trials[index].state.is_finished():
                self._record_finished(trials[index])
                self._last_finished = index, trials[index]
            else:
                self._unfinished[index] = trials[index]

    def get_search_space(self) -> Distributions:
        """The current range of each shared parameter, or the hull of one that keeps changing."""
        space: Distributions = {}
        coordinate_count = 0
        for name in sorted(self._shared_names or ()):
            previous, latest = self._recent_distributions[name]
            distribution = latest if previous == latest else self._hulls[name]
            width = len(getattr(distribution, "choices", [None]))
            fits = len(space) < MAX_PARAMETERS and coordinate_count + width <= MAX_COORDINATES
            if fits and width <= MAX_OPTIONS and not distribution.single():
                space[name] = distribution
                coordinate_count += width
        return space

    def ask(
        self, number: int, space: Distributions, budget: int | None, seed: int | None
    ) -> dict[str, Any]:
        """The parameters of trial `number`. `seed` is used if the optimiser has to be rebuilt."""
        # A constraint that is never negative, such as a flag, would put all feasible points on its
        # boundary. Both sides are moved away from it by the size of its first violation.
        margins = {
            key: 0.0 if minimum < 0 else violation or 1.0
            for key, (minimum, violation) in self._constraint_ranges.items()
        }
        if self._optimizer is None or self._signature != (space, margins):
            self._optimizer = self._create_optimizer(space, budget, seed)
            self._signature, self._told_count, self._pending = (space, margins), 0, {}
        optimizer = self._optimizer
        for trial in self._finished[self._told_count :]:
            # Enqueued values override the proposal, so the two points may differ.
            if proposal := self._pending.pop(trial.number, None):
                optimizer.cancel(proposal)
            result = self._read_result(trial, margins)
            if point := _read_point(trial, space) or (None if result else proposal):
                optimizer.tell(point, result, outside=True)
        self._told_count = len(self._finished)
        for trial in self._unfinished.values():
            if trial.number not in self._pending and (point := _read_point(trial, space)):
                optimizer.reserve(point, outside=True)
                self._pending[trial.number] = point
        if earlier_proposal := self._pending.get(number):
            optimizer.cancel(earlier_proposal)
        point = self._pending[number] = optimizer.ask()
        return {name: d.to_external_repr(point[i]) for i, (name, d) in enumerate(space.items())}

    def _record_finished(self, trial: FrozenTrial) -> None:
        self._finished.append(trial)
        for name, distribution in trial.distributions.items():
            previous = self._recent_distributions.get(name, [distribution])[-1]
            self._recent_distributions[name] = [previous, distribution]
            self._hulls[name] = _merge_ranges(self._hulls.get(name, distribution), distribution)
        if trial.state != TrialState.COMPLETE:
            return
        names = set(trial.params)
        self._shared_names = names if self._shared_names is None else self._shared_names & names
        for key, value in trial.constraints.items():
            minimum, violation = self._constraint_ranges.get(key, (math.inf, 0.0))
            violation = violation or min(max(value, 0.0), _MAX_MAGNITUDE)
            self._constraint_ranges[key] = min(minimum, value), violation

    def _create_optimizer(
        self, space: Distributions, budget: int | None, seed: int | None
    ) -> Optimizer:
        return Optimizer(
            dict(enumerate(map(_create_parameter, space.values()))),
            budget=budget,
            seed=seed,
            objectives={f"loss {index}": "min" for index in range(len(self._directions))},
            constraints=[
                LinearConstraint(key, {f"constraint {key}": 1.0}, -math.inf, 0.0)
                for key in self._constraint_ranges
            ],
        )

    def _read_result(self, trial: FrozenTrial, margins: dict[str, float]) -> dict[str, Any] | None:
        if trial.state != TrialState.COMPLETE:
            return None
        result: dict[str, Any] = {}
        for index, (direction, value) in enumerate(
            zip(self._directions, trial.values, strict=True)
        ):
            loss = -value if direction == StudyDirection.MAXIMIZE else value
            if not -math.inf < loss < _MAX_MAGNITUDE:
                return None
            result[f"loss {index}"] = max(loss, -_MAX_MAGNITUDE)
        constraints = trial.constraints
        for key, margin in margins.items():
            value = constraints.get(key, 0.0 if margin else math.nan)
            value += margin if value > 0 else -margin
            result[f"constraint {key}"] = min(max(value, -_MAX_MAGNITUDE), _MAX_MAGNITUDE)
        return result


def _read_point(trial: FrozenTrial, space: Distributions) -> _Point | None:
    if not space.keys() <= trial.params.keys():
        return None
    try:
        return {i: d.to_internal_repr(trial.params[n]) for i, (n, d) in enumerate(space.items())}
    except ValueError:  # an added trial has an option that the distribution lacks
        return None


def _merge_ranges(hull: Any, latest: Any) -> Any:
    """The distribution that covers both, or `latest` if their values are not on one grid."""
    if (
        hull == latest
        or type(hull) is not type(latest)
        or isinstance(hull, CategoricalDistribution)
    ):
        return latest
    is_aligned = latest.step is None or (latest.step == 1 and (hull.low - latest.low) % 1 == 0)
    if (hull.step, hull.log) != (latest.step, latest.log) or not is_aligned:
        return latest
    low, high = min(hull.low, latest.low), max(hull.high, latest.high)
    return type(latest)(low, high, log=latest.log, step=latest.step)


def _create_parameter(distribution: Any) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(range(len(distribution.choices)))
    parameter_class = Log if distribution.log else Real
    return parameter_class(distribution.low, distribution.high, distribution.step)
