"""GP-ThreDS: thresholded domain shrinking (Salgia et al. 2021), as in its authors' code."""

from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.grids import create_low_discrepancy_grid
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape

_PRECISION = 0.2  # the tolerance at depth 0, relative to B: lower is stricter and samples more
_MAX_SAMPLES_WITHOUT_ACCEPTANCE = 50  # then the child of highest lower bound is accepted
_MAX_DEPTH = 20


@storable("gp-threds", version=1)
class GpThreds(Rule):
    """Each epoch keeps the halves of the active cells in which f exceeds a threshold.

    The threshold bisects an interval [a, b] that should hold the maximum.
    """

    WIDTH = 0.2
    OPTIONS = ("holder_order", "holder_constant")

    alpha: float
    L: float
    a: float
    b: float
    depth: Annotated[int, Range(1, _MAX_DEPTH + 1)]
    visit_count: int
    sample_count: int  # since the last acceptance
    unit_grid: Annotated[FloatArray, Shape("grid_size", "dim")]
    is_upper_half: Annotated[BoolArray, Shape("grid_size", "dim")]
    is_undecided: Annotated[BoolArray, Shape("grid_size")]
    active_corners: list[Annotated[FloatArray, Shape("dim")]]  # the lower corners of cells
    queued_corners: list[Annotated[FloatArray, Shape("dim")]]
    accepted_corners: list[Annotated[FloatArray, Shape("dim")]]
    posterior: Posterior

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.alpha, self.L = setting.get_holder_class(at_most=1)
        self.a, self.b = -setting.B, 3 * setting.B  # b never increases, so it starts high
        self.depth, self.visit_count = 1, 0
        self.active_corners = [np.zeros(setting.dim)]
        self._start_epoch()

    @property
    def side(self) -> float:
        return 2.0 ** (1 - self.depth)

    @property
    def tolerance(self) -> float:
        return _PRECISION * self.setting.B * 2.0 ** (-self.alpha * self.depth)

    def propose(self, pending: FloatArray) -> tuple[FloatArray, int]:
        upper = self._compute_bounds(pending)[1]
        return self.posterior.grid[upper.argmax()], self.visit_count

    def observe(self, point: FloatArray, y: float, proposal_metadata: int | None) -> None:
        if proposal_metadata != self.visit_count:
            return
        self.posterior.add(point, y)
        self.sample_count += 1
        threshold = (self.a + self.b) / 2
        lower, upper = self._compute_bounds(point[None][:0])
        if upper.max() < threshold - self.tolerance:
            self._leave_cell()
        elif lower.max() > threshold or self.sample_count >= _MAX_SAMPLES_WITHOUT_ACCEPTANCE:
            self._accept_child(self.is_upper_half[lower.argmax()])

    def _compute_bounds(self, pending: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Confidence bounds on the grid, or minus infinity in children already accepted."""
        posterior = self.posterior.condition_on_pending(pending)
        mean = np.where(self.is_undecided, posterior.grid_mean, -np.inf)
        width = self.setting.compute_anytime_beta(posterior) * posterior.grid_sd
        return mean - width, mean + width

    def _accept_child(self, half: BoolArray) -> None:
        self.accepted_corners.append(self.queued_corners[0] + half * self.side / 2)
        self.is_undecided &= (self.is_upper_half != half).any(axis=1)
        self.sample_count = 0
        if not self.is_undecided.any():
            self._leave_cell()

    def _leave_cell(self) -> None:
        del self.queued_corners[0]
        if self.queued_corners:
            self._enter_cell()
            return
        if not self.accepted_corners:
            shift = (self.b - self.a) / 2
            self.a, self.b = self.a - shift, self.b - shift
        elif self.depth < _MAX_DEPTH:
            self.a = (self.a + self.b) / 2 - 2 * self.tolerance
            self.active_corners, self.depth = self.accepted_corners, self.depth + 1
        self._start_epoch()

    def _start_epoch(self) -> None:
        self.queued_corners = list(self.active_corners)
        self.accepted_corners = []
        # A grid of fill distance (tolerance / L)^(1 / alpha), with at most 1,024 points.
        per_axis = self.side * (self.L / self.tolerance) ** (1 / self.alpha) / 2
        log2_grid_size = self.setting.dim * np.log2(max(per_axis, 2))
        self.unit_grid = create_low_discrepancy_grid(
            2 ** int(min(np.ceil(log2_grid_size), 10)), self.setting.dim
        )
        self.is_upper_half = self.unit_grid >= 0.5
        self._enter_cell()

    def _enter_cell(self) -> None:
        self.visit_count += 1
        self.posterior = self.setting.create_posterior(
            self.queued_corners[0] + self.side * self.unit_grid
        )
        self.is_undecided = np.ones(len(self.unit_grid), bool)
        self.sample_count = 0
