"""The answer of a run: its Pareto front, and the single point to recommend."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.optimize.acquisition import Moments, compute_log_feasibility
from kernelbandits.optimize.outcomes import compute_utilities
from kernelbandits.optimize.pareto import find_compromise, find_front
from kernelbandits.optimize.run import Run
from kernelbandits.optimize.search import maximize_score

_RISK_AVERSION = 0.8  # standard deviations off the mean: less extrapolates further, and fails more
_MIN_LOG_FEASIBILITY = math.log(0.99)
_SEARCH_ROUND_COUNT = 6
_SNAP_TOLERANCE = 0.01  # a tried point this close to the space was rounded, and belongs to it


class ParetoPoint(NamedTuple):
    """A tried point, and the mean result of each outcome there."""

    x: Any
    values: dict[str, float]


def list_observed_results(run: Run) -> tuple[list[Any], FloatArray]:
    """The distinct tried points that have every outcome, and their (points, outcomes) means."""
    trials = run.trials.finished
    rows = [[*t.value.values()] if isinstance(t.value, dict) else [t.value] for t in trials]
    values = np.array(rows).reshape(len(trials), len(run.outcomes))
    indices_by_point: dict[Any, int] = {}
    first_indices = [indices_by_point.setdefault(_get_key(t.x), i) for i, t in enumerate(trials)]
    is_measured = ~np.isnan(values)
    sums, counts = np.zeros((2, *values.shape))
    np.add.at(sums, first_indices, np.where(is_measured, values, 0))
    np.add.at(counts, first_indices, is_measured)
    is_complete = counts.all(axis=1)
    points = [trials[index].x for index in np.flatnonzero(is_complete)]
    return points, sums[is_complete] / counts[is_complete]


def list_pareto_points(run: Run) -> list[ParetoPoint]:
    points, values = list_observed_results(run)
    utilities = compute_utilities(run.outcomes, values)
    utilities[[not run.space.is_feasible(x) for x in points]] = np.nan
    names = [outcome.name or "value" for outcome in run.outcomes]
    return [
        ParetoPoint(copy.copy(points[i]), dict(zip(names, values[i].tolist(), strict=True)))
        for i in find_front(utilities)
    ]


def find_recommendation(run: Run) -> Any:
    """The best tried point if results are trusted or objectives compete, else the model's best."""
    space = run.space
    if run.trusts_results or run.objective_count > 1:
        xs, values = list_observed_results(run)
        utilities = compute_utilities(run.outcomes, values)
        if run.objective_count == 1:  # if the best result is outside the space, the model decides
            utilities[np.setdiff1d(np.arange(len(xs)), find_front(utilities))] = np.nan
        if len(indices := np.flatnonzero(~np.isnan(utilities).any(axis=1))):
            points = np.array([space.encode(xs[index], outside=True) for index in indices])
            snapped = space.snap(points)
            errors = np.abs(snapped - points).max(axis=1)
            utilities = np.where(errors[:, None] > _SNAP_TOLERANCE, np.nan, utilities[indices])
            if len(front := find_front(utilities)):
                best = front[find_compromise(utilities[front])]
                x = xs[indices[best]]
                is_exact = errors[best] < 1e-12 and len(x) == len(space.names)
                return x.copy() if is_exact else space.decode(snapped[best])
    return space.decode(_maximize_lower_bound(run))


def _maximize_lower_bound(run: Run) -> FloatArray:
    """Among probably feasible points, or if there is none, the most probably feasible point."""
    objective, first_model = run.outcomes[0], run.models[0]
    prior_means = [model.posterior.estimate_constant_mean() for model in run.models]

    def score(points: FloatArray) -> FloatArray:
        pairs = zip(run.models, prior_means, strict=True)
        means, sds = np.stack([m.posterior.predict(points, mean) for m, mean in pairs], axis=1)
        sds *= [[model.amplitude] for model in run.models]
        if objective.target is None:
            utility = means[0] - _RISK_AVERSION * sds[0]
        else:
            utility = -np.hypot(means[0] - first_model.transform.apply(objective.target), sds[0])
        log_feasibility = compute_log_feasibility(run.outcomes, run.models, Moments(means, sds))
        return np.where(log_feasibility >= _MIN_LOG_FEASIBILITY, utility, log_feasibility - 1e3)

    cells = first_model.posterior.points
    return maximize_score(
        run.space,
        score,
        run.predict_success,
        cells[np.argsort(-score(cells), kind="stable")],
        first_model.lengthscales,
        np.random.default_rng(0),  # not the run's generator, so a recommendation has no side effect
        _SEARCH_ROUND_COUNT,
    )[0]


def _get_key(x: Any) -> Any:
    if not isinstance(x, dict):
        return x.tobytes()
    return tuple(v if isinstance(v, int | float | np.number) else str(v) for v in x.values())
