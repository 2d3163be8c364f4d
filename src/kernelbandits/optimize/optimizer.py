"""The ask-and-tell interface to every method."""

import copy
import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from kernelbandits import storage
from kernelbandits._internal.locks import Synchronized
from kernelbandits._internal.randomness import create_generator
from kernelbandits._internal.validation import require_integer, require_positive
from kernelbandits.kernels import Kernel
from kernelbandits.optimize.constraints import LinearConstraint
from kernelbandits.optimize.methods.auto import AutoMethod
from kernelbandits.optimize.methods.calibrated import RULES, Assumptions, CalibratedMethod
from kernelbandits.optimize.outcomes import Outcome, read_result
from kernelbandits.optimize.problem import define_problem
from kernelbandits.optimize.recommendation import (
    ParetoPoint,
    find_recommendation,
    list_pareto_points,
)
from kernelbandits.optimize.run import Run
from kernelbandits.optimize.spaces.space import Space, Totals
from kernelbandits.optimize.surrogate import DEFAULT_CELL_COUNT, Surrogate, TransformKind
from kernelbandits.optimize.trials import PendingTrial, Trial, Trials

METHODS = ("auto", *RULES)


class Prediction(NamedTuple):
    mean: float
    sd: float


@storage.storable("optimizer", version=1)
class Optimizer(Synchronized):
    """Searches for the best setting of a noisy function. It is safe to share between threads.

    Args:
        space: A list of bounds (points are arrays), or a mapping of names to bounds, `Real`, `Log`,
            `Integer` and `Choice` (points are dicts).
        method: "auto", or one of the seven algorithms of the kernel paper.
        budget: The number of trials planned, if known.
        seed: Makes the run replay exactly. Without it, each copy and load draws independently.
        candidates: In place of `space`, a table whose rows are the points.
        objectives: Maps each outcome to "max", "min" or a target value. Results are then mappings.
        constraints: Texts that are linear in the settings, such as "a + 2 * b <= 10", or that
            bound an outcome, such as "purity >= 95".
        totals: `{("a", "b"): 100}` is the constraint "a + b = 100".
        minimize: Whether lower results are better, if there are no `objectives`.
        noise: The standard deviation of a result if known, or a mapping of them by outcome.
        repeats: Whether a point of a finite space may be tried again while others remain. By
            default it may once noise is stated or observed.
        cells: The maximum size of each model. More are slower and keep finer detail.
        kernel: For the paper's algorithms, the kernel on the unit cube.
        norm: For those, a bound on the function's norm.
        width: For those, the multiplier of confidence widths, which is 1 in theory.
        delta: For those, the probability that a confidence bound fails.
        holder_order: For the smoothness-based algorithms, the paper's alpha = q + s.
        holder_constant: For those, the paper's L on the unit cube, in the units of the results.
        batch_count: For "bpe", a fixed number of batches.

    >>> optimizer = Optimizer({"dose": (0, 10)}, budget=20, seed=0)
    >>> for _ in range(20):
    ...     x = optimizer.ask()
    ...     optimizer.tell(x, -((x["dose"] - 3) ** 2))
    >>> round(optimizer.recommend()["dose"], 1)
    3.0
    """

    method: str
    _run: Run
    _method: AutoMethod | CalibratedMethod

    def __init__(
        self,
        space: Any = None,
        method: str = "auto",
        budget: int | None = None,
        seed: int | None = None,
        *,
        candidates: Any = None,
        objectives: Mapping[str, str | float] | None = None,
        constraints: Sequence[str | LinearConstraint] = (),
        totals: Totals | None = None,
        minimize: bool = False,
        noise: float | Mapping[str, float] | None = None,
        repeats: bool | None = None,
        cells: int = DEFAULT_CELL_COUNT,
        kernel: Kernel | None = None,
        norm: float | None = None,
        width: float | None = None,
        delta: float | None = None,
        holder_order: float | None = None,
        holder_constant: float | None = None,
        batch_count: int | None = None,
    ) -> None:
        if method != "auto" and method not in RULES:
            raise ValueError(f"there is no method {method!r}; choose from auto, {', '.join(RULES)}")
        if budget is not None:
            require_integer("budget", budget, at_least=1)
        require_integer("cells", cells, at_least=64, at_most=1000)
        space, outcomes = define_problem(
            space, candidates, totals, objectives, constraints, minimize
        )
        noises = _read_noises(noise, outcomes)
        models = [
            Surrogate(space, sd, cells, _select_transform_kind(outcome, outcomes))
            for outcome, sd in zip(outcomes, noises, strict=True)
        ]
        trials = Trials(space, repeats, has_noise=any(noises))
        self.method = method
        self._run = Run(space, outcomes, models, trials, budget, create_generator(seed))
        settings: dict[str, Any] = {
            "kernel": kernel,
            "norm": norm,
            "width": width,
            "delta": delta,
            "holder_order": holder_order,
            "holder_constant": holder_constant,
            "batch_count": batch_count,
        }
        if method != "auto":
            assumptions = Assumptions(noise=noises[0], **settings)
            self._method = CalibratedMethod(method, assumptions, self._run)
        elif names := [name for name, value in settings.items() if value is not None]:
            raise ValueError(f"method 'auto' takes no {' or '.join(names)}: it learns its model")
        else:
            self._method = AutoMethod(self._run)

    @property
    def space(self) -> Space:
        return self._run.space

    @property
    def outcomes(self) -> list[Outcome]:
        """The objectives, followed by the other outcomes that constraints bound."""
        return list(self._run.outcomes)

    @property
    def budget(self) -> int | None:
        return self._run.budget

    @property
    def history(self) -> list[Trial]:
        """The finished trials as (x, value), in the order told. A failed one has value NaN."""
        with self._locks.state:
            return [Trial(x.copy(), copy.copy(value)) for x, value in self._run.trials.finished]

    @property
    def pending(self) -> list[Any]:
        """The points that await a result."""
        with self._locks.state:
            return [trial.x.copy() for trial in self._run.trials.pending]

    @property
    def exhausted(self) -> bool:
        """Whether every point of a finite space is finished or pending, so `ask` must repeat."""
        return self.is_exhausted()

    @property
    def has_results(self) -> bool:
        """Whether each outcome has a result, which `predict` and `recommend` require."""
        return all(model.count for model in self._run.models)

    @property
    def noise(self) -> Any:
        """The standard deviation of a result about its mean; with `objectives`, a dict of them."""
        with self._locks.state:
            self._require_results()
            return self._label_by_outcome([model.noise for model in self._run.models])

    @property
    def batch_sizes(self) -> list[int]:
        """For method "bpe", the number of trials in each batch."""
        if not isinstance(self._method, CalibratedMethod) or self.method != "bpe":
            raise AttributeError(f"method {self.method!r} has no batch_sizes")
        return self._method.list_batch_sizes()

    def is_exhausted(self, fixed: Mapping[Any, Any] | None = None) -> bool:
        """`exhausted` for the points that have the values in `fixed`."""
        with self._locks.state:
            return self._run.trials.is_exhausted(self._restrict_space(fixed))

    def ask(self, *, fixed: Mapping[Any, Any] | None = None) -> Any:
        """The next point to try, which differs from the pending ones.

        `fixed` maps some parameters to the values that they must have in this trial.
        """
        with self._locks.state:
            space, trials = self._restrict_space(fixed), self._run.trials
            proposal, metadata = self._method.propose(space)
            point = trials.substitute_excluded(proposal, space, self._run.rng)
            x = space.decode(point)
            trials.add_pending(PendingTrial(x, point, metadata))
            return x.copy()

    def tell(self, x: Any, y: Any, *, outside: bool = False) -> None:
        """Report the result at any point, in any order. NaN or None marks a failed trial.

        With `objectives`, `y` maps each outcome to its value, or to None if it was not measured.
        With `outside`, the point may exceed the bounds, as historical experiments often do.
        """
        run = self._run
        point, values = run.space.encode(x, outside), read_result(run.outcomes, y)
        trial = Trial(run.space.normalize_point(x), self._label_by_outcome(values))
        with self._locks.state:
            pending = run.trials.pop_pending(point)
            run.trials.add_finished(trial, point, values)
            for outcome, model, value in zip(run.outcomes, run.models, values, strict=True):
                if not math.isnan(value):
                    model.add(point, outcome.sign * value)
            metadata = pending.proposal_metadata if pending else None
            self._method.observe(point, run.outcomes[0].sign * values[0], metadata)

    def reserve(self, x: Any, *, outside: bool = False) -> None:
        """Mark a point that was not asked for as pending, because it is already being tried."""
        trial = PendingTrial(self.space.normalize_point(x), self.space.encode(x, outside), None)
        with self._locks.state:
            self._run.trials.add_pending(trial)

    def cancel(self, x: Any) -> None:
        """Withdraw a pending point without recording a failure."""
        with self._locks.state:
            if self._run.trials.pop_pending(self.space.encode(x, outside=True)) is None:
                raise ValueError(f"{x!r:.80} is not pending")

    def recommend(self) -> Any:
        """The best feasible point. With several objectives, a compromise on the Pareto front."""
        with self._locks.state:
            self._require_results()
            return find_recommendation(self._run)

    def get_pareto_front(self) -> list[ParetoPoint]:
        """The feasible, non-dominated tried points, best first by the first objective."""
        with self._locks.state:
            return list_pareto_points(self._run)

    def predict(self, x: Any) -> Any:
        """The `Prediction` of the noise-free function; with `objectives`, a dict of them."""
        means, sds = self.predict_many([x])
        pairs = zip(means[0].tolist(), sds[0].tolist(), strict=True)
        return self._label_by_outcome([Prediction(*pair) for pair in pairs])

    def predict_many(self, xs: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The means and the standard deviations, each of shape (points, outcomes)."""
        run = self._run
        points = np.reshape([run.space.encode(x, outside=True) for x in xs], (-1, run.space.dim))
        with self._locks.state:
            self._require_results()
            moments = [model.predict(points, run.trusts_results) for model in run.models]
        means, sds = np.stack(moments, axis=2)
        return means * [outcome.sign for outcome in run.outcomes], sds

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `kernelbandits.load` resumes the run."""
        with self._locks.state:
            storage.save(self, path)

    def _restrict_space(self, fixed: Mapping[Any, Any] | None) -> Space:
        if not isinstance(fixed, Mapping | None):
            raise ValueError(f"fixed maps parameters to values, not {fixed!r:.60}")
        return self.space.restrict(fixed) if fixed else self.space

    def _label_by_outcome(self, items: list[Any]) -> Any:
        names = [outcome.name for outcome in self._run.outcomes]
        return items[0] if names == [None] else dict(zip(names, items, strict=True))

    def _require_results(self) -> None:
        for outcome, model in zip(self._run.outcomes, self._run.models, strict=True):
            if not model.count:
                suffix = f" for outcome {outcome.name!r}" if outcome.name else ""
                raise ValueError(f"no trial has succeeded yet{suffix}")


def _read_noises(noise: Any, outcomes: Sequence[Outcome]) -> list[float | None]:
    names = [outcome.name for outcome in outcomes]
    if not isinstance(noise, Mapping):
        if noise and len(names) > 1:
            raise ValueError("with several outcomes, noise maps their names to standard deviations")
        noise = dict.fromkeys(names, noise)
    for name, sd in noise.items():
        if name not in names:
            raise ValueError(f"noise has {name!r}, which is not an outcome")
        if sd is not None and sd != 0:
            require_positive("noise", sd)
    return [noise.get(name) for name in names]


def _select_transform_kind(outcome: Outcome, outcomes: Sequence[Outcome]) -> TransformKind:
    """Only a sole objective is warped freely: hypervolume and targets depend on the scale."""
    if outcome.target is not None or math.isfinite(outcome.high - outcome.low):
        return "linear"
    is_sole_objective = [other for other in outcomes if other.is_objective] == [outcome]
    return "learned" if is_sole_objective else "tail"
