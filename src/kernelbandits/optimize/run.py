"""The state that an optimiser shares with its method."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.optimize.outcomes import Outcome
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.optimize.surrogate import Surrogate
from kernelbandits.optimize.trials import Trials
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape, check_state

_FAILURE_WEIGHT = 2  # of a failed trial against a successful one: more avoids failures sooner


@storable("optimizer-run", version=1)
class Run(NamedTuple):
    space: Space
    outcomes: Annotated[list[Outcome], Shape("outcome_count")]  # the objectives come first
    models: Annotated[list[Surrogate], Shape("outcome_count")]  # updated under every method
    trials: Trials
    budget: Annotated[int, Range(1)] | None
    rng: np.random.Generator

    def validate_state(self) -> None:
        dims = {model.posterior.points.shape[1] for model in self.models}
        check_state(dims == {self.space.dim}, "each model must have the dimension of the space")

    @property
    def objective_count(self) -> int:
        return sum(outcome.is_objective for outcome in self.outcomes)

    @property
    def is_scalar(self) -> bool:
        """Whether the goal is the maximum of one model, without a target or a bound."""
        (first, *others) = self.outcomes
        return not others and first.target is None and not first.is_bounded

    @property
    def trusts_results(self) -> bool:
        """Whether the residuals of the model count as part of the function, and not as noise.

        In a coarse space only replicates can tell the two apart.
        """
        return self.space.is_coarse and not self.trials.has_noise

    def predict_success(self, points: FloatArray) -> BoolArray:
        """Which points are not expected to fail, by an inverse-distance vote of past trials."""
        failed_points, cells = self.trials.get_failed_points(), self.models[0].posterior
        if not len(failed_points):
            return np.ones(len(points), bool)

        def compute_votes(voters: FloatArray) -> FloatArray:
            return (cdist(points, voters, "sqeuclidean") + 1e-12) ** -2

        failure_votes = _FAILURE_WEIGHT * compute_votes(failed_points).sum(axis=1)
        return failure_votes < compute_votes(cells.points) @ cells.counts
