"""The default method: a space-filling start, then an acquisition function on the learned models.

A scalar goal follows an upper confidence bound, which keeps cumulative regret low. Where a good
point cannot be repeated, or the goal is not scalar, it follows the expected improvement.
"""

import math
from typing import Annotated

import numpy as np
from scipy.spatial.distance import cdist

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize import probes
from kernelbandits.optimize.acquisition import Acquisition, ExpectedImprovement, Moments, UpperBound
from kernelbandits.optimize.recommendation import list_observed_results
from kernelbandits.optimize.run import Run
from kernelbandits.optimize.search import MAX_EXHAUSTIVE_SIZE, maximize_score, select_best_allowed
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Shape, check_state

# Tuned on the development problems of benchmarks/optimiser_regret.py and optimiser_final.py.
_INITIAL_EXTENT = 0.6  # the central share of each range that the initial points cover
_IMPROVEMENT_INITIAL_COUNT = 7  # initial points before the expected improvement
_PRIOR_MEAN_OFFSET = 0.8  # in amplitudes, downward: keeps trials off the corners, but explores less
_PARETO_MEAN_OFFSET = 1.6  # the same for several objectives, whose hypervolume favors the corners
_REFERENCE_MARGIN, _COARSE_REFERENCE_MARGIN = 0.3, 2.0  # below the front, in standard deviations
_WIDTH, _WIDTH_DECAY = 2.6, 0.3  # of the bound, and the power of the remaining share that scales it
_EARLY_WIDTH, _EARLY_TRIAL_COUNT = 0.7, 150  # an added width, and the trial at which it is halved
# Trials alternate between these powers of the probability of feasibility. The low one locates the
# boundary, and the high one stays inside it.
_FEASIBILITY_EXPONENTS = 2.0, 30.0
_SD_INFLATION = 0.7  # early in a run: the expected improvement alone leaves levels untried
_PENDING_WEIGHT = 10.0  # a pending point counts as this many results, which spreads a batch
# The loss in the mean that a perturbation may cause, in standard deviations of the noise.
_PERTURBATION_COST_PER_PARAMETER, _MAX_PERTURBATION_COST = 0.25, 2.0
_PERTURBATION_SIZES = np.r_[0, np.geomspace(0.004, 0.4, 15)]
_FIRST_PROBE_TRIAL, _MAX_PROBE_COUNT, _TRIALS_PER_PROBE = 20, 20, 30
_COARSE_PROBE_PERIOD = 3  # at most one trial in this many follows the coarse model
_EXPLORATION_END = 0.75  # the share of the budget after which trials only refine the best peak


@storable("auto", version=1)
class AutoMethod:
    run: Run
    _start_points: Annotated[FloatArray, Shape(None, None)]  # the best points of the last search
    _repeat_count: int  # proposals that remain for the best of them
    _probe_count: int

    def __init__(self, run: Run) -> None:
        self.run = run
        self._start_points = np.empty((0, run.space.dim))
        self._repeat_count = self._probe_count = 0

    def validate_state(self) -> None:
        check_state(
            self._start_points.shape[1] == self.run.space.dim, "points must match the space"
        )

    def propose(self, space: Space) -> tuple[FloatArray, None]:
        """A point of `space`, which is the run's space or a subspace of it."""
        run = self.run
        uses_bound = run.is_scalar and not (run.space.is_coarse and run.trials.excludes_finished)
        initial_count = len(space.parameters) // 4 + (
            4 if uses_bound else _IMPROVEMENT_INITIAL_COUNT
        )
        if len(run.trials) < initial_count or min(model.count for model in run.models) < 2:
            is_central = uses_bound and len(run.trials) < initial_count
            return self._propose_initial_point(space, is_central), None
        if uses_bound:
            probe = self._propose_probe(space)
            return self._maximize_bound(space) if probe is None else probe, None
        return self._maximize_improvement(space), None

    def observe(self, point: FloatArray, result: float, proposal_metadata: None) -> None:
        """The models and trials of the run already hold the result."""

    def _propose_initial_point(self, space: Space, is_central: bool) -> FloatArray:
        """The random point that is farthest from the known ones."""
        rng, is_first = self.run.rng, not len(self.run.trials)
        if is_central:  # the edges are rarely optimal, and often very poor
            extents = np.where(space.is_categorical, 1, 0.05 if is_first else _INITIAL_EXTENT)
            offsets = extents[space.parameter_indices] * (rng.random((4, space.dim)) - 0.5)
            points = space.snap(0.5 + offsets, rng)
        else:
            points = space.sample(rng, 64 if space.is_coarse else 8)
        if is_first:
            return points[0]
        crowding = np.exp(-4 * self._measure_distances(points) ** 2).sum(axis=1)
        return points[crowding.argmin()]

    def _maximize_bound(self, space: Space) -> FloatArray:
        (model,), trials = self.run.models, self.run.trials
        if self._repeat_count and not space.fixed and self._is_allowed(self._start_points[:1])[0]:
            self._repeat_count -= 1
            return self._start_points[0]
        offset = _PRIOR_MEAN_OFFSET * (1 - space.is_categorical.mean()) * model.amplitude
        prior_mean = model.posterior.estimate_constant_mean() - offset
        fitted_values = model.posterior.compute_fitted_values(prior_mean)
        (posterior,) = posteriors = self._condition_on_pending(space, [prior_mean])
        # Every third trial is not perturbed, because near-repeats are what identifies the noise.
        is_perturbed = len(trials) % 3 > 0 and len(trials) < _EXPLORATION_END * self._get_horizon()
        noise = model.amplitude * math.sqrt(posterior.ridge)
        bound = UpperBound(
            self._compute_width(),
            noise**2 / max(model.count / 100, 1),  # later in a run, a point is sampled many times
        )
        cells = model.posterior.points[np.argsort(-fitted_values, kind="stable")]
        point = self._maximize(space, bound, posteriors, [prior_mean], cells)
        if model.count > model.max_cell_count and posterior.ridge > 1e-6 and not space.fixed:
            # Under noise the maximizer barely moves until the variance there has halved.
            halving_count = posterior.ridge / posterior.predict(point[None])[1].item() ** 2
            self._repeat_count = int(min(halving_count, model.count / 30))
        return self._perturb(space, point, prior_mean, noise) if is_perturbed else point

    def _maximize_improvement(self, space: Space) -> FloatArray:
        run = self.run
        offset = _PARETO_MEAN_OFFSET if run.objective_count > 1 else _PRIOR_MEAN_OFFSET
        offset *= 0 if run.space.is_coarse else 1 - space.is_categorical.mean()
        prior_means = [
            model.posterior.estimate_constant_mean()
            - offset * model.amplitude * (outcome.is_objective and outcome.target is None)
            for outcome, model in zip(run.outcomes, run.models, strict=True)
        ]
        posteriors = self._condition_on_pending(space, prior_means)
        cells = np.vstack([model.posterior.points for model in run.models])
        cells = np.unique(cells, axis=0) if len(run.models) > 1 else cells
        if space.fixed or space.constraints:  # only what this space can reach sets the standard
            cells = space.snap(cells)
        expected = np.vstack([run.trials.get_pending_points(), run.trials.get_incomplete_points()])
        cell_moments = self._predict(posteriors, prior_means, cells)
        incumbents = cell_moments.means
        if run.trusts_results and not (space.fixed or space.constraints):
            results = list_observed_results(run)[1].T
            triples = zip(run.outcomes, run.models, results, strict=True)
            incumbents = np.array([m.transform.apply(o.sign * v) for o, m, v in triples])
        if len(expected):
            means = self._predict(posteriors, prior_means, expected).means
            incumbents = np.hstack([incumbents, means])
        improvement = ExpectedImprovement(
            run.outcomes,
            run.models,
            incumbents,
            _COARSE_REFERENCE_MARGIN if run.space.is_coarse else _REFERENCE_MARGIN,
            _FEASIBILITY_EXPONENTS[len(run.trials) % 2],
        )
        # Ranked as if their neighborhoods were still uncertain.
        merits = improvement(Moments(cell_moments.means, np.full_like(cell_moments.sds, 0.1)))
        cells = cells[np.argsort(-merits, kind="stable")]
        inflation = 1.0
        if run.is_scalar:
            inflation += _SD_INFLATION * math.sqrt(1 - len(run.trials) / self._get_horizon())

        def acquisition(moments: Moments) -> FloatArray:
            return improvement(Moments(moments.means, inflation * moments.sds))

        return self._maximize(space, acquisition, posteriors, prior_means, cells)

    def _maximize(
        self,
        space: Space,
        acquisition: Acquisition,
        posteriors: list[Posterior],
        prior_means: list[float],
        ranked_cells: FloatArray,
    ) -> FloatArray:
        def score(points: FloatArray | None) -> FloatArray:
            return acquisition(self._predict(posteriors, prior_means, points))

        run = self.run
        if _uses_grid(space):
            points = select_best_allowed(space.points, score(None), self._is_allowed, run.rng)
        else:
            points = maximize_score(
                space,
                score,
                self._is_allowed,
                np.vstack([self._start_points, ranked_cells]),
                np.array([model.lengthscales for model in run.models]).min(axis=0),
                run.rng,
                round_count=1 if run.is_scalar else 3,
            )
        self._start_points, self._repeat_count = points, 0
        return points[0]

    def _condition_on_pending(self, space: Space, prior_means: list[float]) -> list[Posterior]:
        """Each posterior without its uncertainty at the points that have no result."""
        trials = self.run.trials
        points = np.vstack(
            [
                trials.get_pending_points(),
                trials.get_failed_points(),
                trials.get_incomplete_points(),
            ]
        )
        posteriors = []
        for model, prior_mean in zip(self.run.models, prior_means, strict=True):
            if _uses_grid(space) and not len(model.posterior.grid):
                model.posterior.set_grid(space.points)
            posteriors.append(
                model.posterior.condition_on_pending(points, _PENDING_WEIGHT, prior_mean)
            )
        return posteriors

    def _predict(
        self, posteriors: list[Posterior], prior_means: list[float], points: FloatArray | None
    ) -> Moments:
        """The moments at `points`, or with None on the grid."""
        means, sds, includes_noise = [], [], self.run.trusts_results
        for model, posterior, prior in zip(self.run.models, posteriors, prior_means, strict=True):
            mean, sd = (
                posterior.predict_grid(prior)
                if points is None
                else posterior.predict(points, prior)
            )
            means.append(mean)
            sds.append(
                model.amplitude * (np.sqrt(sd**2 + posterior.ridge) if includes_noise else sd)
            )
        return Moments(np.array(means), np.array(sds))

    def _perturb(
        self, space: Space, point: FloatArray, prior_mean: float, noise: float
    ) -> FloatArray:
        """Move `point` in a random direction, as far as a loss comparable to `noise` allows.

        The bound alone samples a tight cluster, from which a noisy gradient cannot be estimated.
        """
        posterior, rng = self.run.models[0].posterior, self.run.rng
        trial_count = len(self.run.trials)
        decay = (1 - trial_count / self._get_horizon()) ** _WIDTH_DECAY
        decay /= 1 + (trial_count / 25 / len(space.parameters)) ** 2
        cost = min(_PERTURBATION_COST_PER_PARAMETER * len(space.parameters), _MAX_PERTURBATION_COST)
        direction = rng.normal(size=space.dim) * posterior.kernel.lengthscales
        direction *= ~space.is_categorical[space.parameter_indices]
        direction /= np.abs(direction).max() or 1
        line = space.snap(point + _PERTURBATION_SIZES[:, None] * direction)
        means = posterior.predict(line, prior_mean)[0]
        is_affordable = np.logical_and.accumulate(means >= means[0] - cost * decay * noise)
        indices = np.flatnonzero(is_affordable & self._is_allowed(line))
        return line[indices[-1]] if len(indices) else point

    def _propose_probe(self, space: Space) -> FloatArray | None:
        """A point away from the best peak, if a probe is due and its bound exceeds the peak."""
        (model,), trials, horizon = self.run.models, self.run.trials, self._get_horizon()
        # With many parameters no affordable number of Lipschitz probes would cover the space.
        due_count = min(horizon / _TRIALS_PER_PROBE / len(space.parameters) ** 2, _MAX_PROBE_COUNT)
        is_lipschitz = (
            self._probe_count + 1 <= due_count
            and len(trials) >= _FIRST_PROBE_TRIAL + 2 * self._probe_count
        )
        period = _COARSE_PROBE_PERIOD * (1 + len(trials) // 100)
        phase = len(trials) % period if len(trials) < _EXPLORATION_END * horizon else 0
        if phase == 2 and space.is_categorical.any():
            points = probes.list_option_swaps(model, space)
            distances = self._measure_distances(points).min(axis=1)
            return self._select_probe(points, probes.compute_swap_gains(model, points, distances))
        if not (is_lipschitz or (phase == 1 and probes.may_be_trapped(model))):
            return None
        points = space.snap(self.run.rng.uniform(0.03, 0.97, (256, space.dim)))
        if is_lipschitz:
            self._probe_count += 1
            distances = self._measure_distances(points).min(axis=1)
            gains = probes.compute_lipschitz_gains(model, points, distances)
        else:
            gains = probes.compute_coarse_gains(model, points, trials.get_pending_points())
        return self._select_probe(points, gains)

    def _select_probe(self, points: FloatArray, gains: FloatArray) -> FloatArray | None:
        gains[~self._is_allowed(points)] = -np.inf
        return points[gains.argmax()] if gains.max() > 0 else None

    def _compute_width(self) -> float:
        """Larger early in a run and for a long horizon, and zero at the budget."""
        trial_count, horizon = len(self.run.trials), self._get_horizon()
        early_width = _EARLY_WIDTH * (1 + math.log(horizon / 100))
        early_width /= 1 + (trial_count / _EARLY_TRIAL_COUNT) ** 2
        return (_WIDTH + early_width) * (1 - trial_count / horizon) ** _WIDTH_DECAY

    def _get_horizon(self) -> int:
        """The budget. Without one, or past it, the run is assumed to be half done."""
        trial_count, budget = len(self.run.trials), self.run.budget
        return budget if budget and trial_count < budget else max(2 * trial_count, 100)

    def _is_allowed(self, points: FloatArray) -> BoolArray:
        return (self.run.trials.get_exclusion_levels(points) == 0) & self.run.predict_success(
            points
        )

    def _measure_distances(self, points: FloatArray) -> FloatArray:
        """From each point to each finished or pending one."""
        trials = self.run.trials
        known = [
            trials.get_pending_points(),
            trials.get_failed_points(),
            trials.get_incomplete_points(),
        ]
        return cdist(points, np.vstack([self.run.models[0].posterior.points, *known]))


def _uses_grid(space: Space) -> bool:
    """Whether the posteriors maintain their moments at every point of `space`."""
    return space.size <= MAX_EXHAUSTIVE_SIZE and not space.fixed
