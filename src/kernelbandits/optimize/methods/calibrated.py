"""Runs one of the seven algorithms on normalized results."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import require_integer, require_positive
from kernelbandits.kernels import Kernel, Matern
from kernelbandits.kernels.regularity import MAX_ORDER
from kernelbandits.optimize.grids import create_low_discrepancy_grid, sample_latin_hypercube
from kernelbandits.optimize.methods.bpe import Bpe, compute_batch_sizes
from kernelbandits.optimize.methods.gp_threds import GpThreds
from kernelbandits.optimize.methods.gp_ucb import GpUcb
from kernelbandits.optimize.methods.lp_gp_ucb import LpGpUcb
from kernelbandits.optimize.methods.rips import Rips
from kernelbandits.optimize.methods.rule import DEFAULT_DELTA, Rule, Setting
from kernelbandits.optimize.methods.sup_kernel_ucb import SupKernelUcb
from kernelbandits.optimize.methods.ucb_meta import UcbMeta
from kernelbandits.optimize.run import Run
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape

RULES: dict[str, type[Rule]] = {
    "gp-ucb": GpUcb,
    "sup-kernel-ucb": SupKernelUcb,
    "ucb-meta": UcbMeta,
    "lp-gp-ucb": LpGpUcb,
    "bpe": Bpe,
    "gp-threds": GpThreds,
    "rips": Rips,
}
_DEFAULT_BUDGET = 1000
_MAX_STATED_ORDER = 10
_MAX_MONOMIAL_COUNT = 2000  # of a local polynomial, whose fit takes cubic time in it
_MIN_RELATIVE_NOISE = 0.03  # as a share of the norm: a short pilot study may miss the noise


@storable("assumptions", version=1)
@dataclass(frozen=True)
class Assumptions:
    """What the user specified about the function. None selects a default or an estimate."""

    kernel: Kernel | None
    norm: float | None
    noise: float | None
    width: float | None
    delta: float | None
    holder_order: float | None
    holder_constant: float | None
    batch_count: int | None

    def __post_init__(self) -> None:
        self.validate_state()

    def validate_state(self) -> None:
        if not isinstance(self.kernel, Kernel | None):
            raise ValueError(f"kernel must be one of kernelbandits.kernels, not {self.kernel!r}")
        limits = {"delta": 1, "holder_order": _MAX_STATED_ORDER}
        for name in "norm", "width", "delta", "holder_order", "holder_constant":
            if (value := getattr(self, name)) is not None:
                require_positive(name, value, at_most=limits.get(name, math.inf))
        if self.batch_count is not None:
            require_integer("batch_count", self.batch_count, at_least=1)


@storable("calibrated", version=1)
class CalibratedMethod:
    """The algorithms assume a function of norm about 1 around 0, and a known noise.

    Unless both are given, a short pilot study of the space estimates them first.
    """

    name: str
    assumptions: Assumptions
    run: Run
    kernel: Kernel
    budget: Annotated[int, Range(1)]
    rule: Rule | None  # None during the pilot study
    _pilot_size: Annotated[int, Range()]
    _pilot_design: Annotated[FloatArray, Shape(None, "dim")]  # drawn at the first proposal
    _pilot_results: list[tuple[Annotated[FloatArray, Shape("dim")], float]]
    _offset: float
    _scale: float
    _min_result: float

    def __init__(self, name: str, assumptions: Assumptions, run: Run) -> None:
        space = run.space
        self.kernel = assumptions.kernel or Matern(nu=2.5, lengthscale=0.2 * math.sqrt(space.dim))
        self.kernel.check_dim(space.dim)
        self.name, self.assumptions, self.run = name, assumptions, run
        self.budget = run.budget or _DEFAULT_BUDGET
        self.rule = None
        self._pilot_results = []
        self._offset, self._scale, self._min_result = 0.0, 1.0, 0.0
        self._pilot_design = np.empty((0, space.dim))
        self._pilot_size = min(15 + 5 * space.dim, max(self.budget // 5, 4))
        if assumptions.norm is not None and assumptions.noise is not None:
            self._pilot_size = 0
        self._validate_assumptions()
        if assumptions.norm is not None and assumptions.noise is not None:
            self._start_rule(assumptions.norm, assumptions.noise)

    def list_batch_sizes(self) -> list[int]:
        """The batches of BPE. A pilot study is the first."""
        pilot = [self._pilot_size] if self._pilot_size else []
        return pilot + compute_batch_sizes(self._create_setting(np.empty((0, self.run.space.dim))))

    def propose(self, space: Space) -> tuple[FloatArray, Any]:
        """A point of `space`, which is the run's space or a subspace of it."""
        trials, metadata = self.run.trials, None
        if self.rule:
            point, metadata = self.rule.propose(trials.get_pending_points())
        elif len(trials) < self._pilot_size:
            if not len(self._pilot_design):
                self._pilot_design = sample_latin_hypercube(
                    self._pilot_size, space.dim, self.run.rng
                )
            point = self._pilot_design[len(trials)]
        else:
            point = self.run.rng.random(space.dim)
        # With fixed values the trial is not at the proposed point, so the rule did not choose it.
        return space.snap(point[None])[0], None if space.fixed else metadata

    def observe(self, point: FloatArray, result: float, proposal_metadata: Any) -> None:
        if self.rule:
            # A failure is imputed with the minimum result, so the rule samples elsewhere.
            y = self._min_result if math.isnan(result) else (result - self._offset) / self._scale
            self._min_result = min(self._min_result, y)
            self.rule.observe(point, y, proposal_metadata)
        elif not math.isnan(result):
            self._pilot_results.append((point, result))
            if len(self._pilot_results) == self._pilot_size:
                self._finish_pilot()

    def _finish_pilot(self) -> None:
        results = np.array([result for _, result in self._pilot_results])
        self._offset = float(results.mean())
        norm = self.assumptions.norm or float(np.abs(results - self._offset).max()) or 1.0
        noise = self.assumptions.noise
        self._start_rule(
            norm,
            max(self.run.models[0].noise, _MIN_RELATIVE_NOISE * norm) if noise is None else noise,
        )
        for point, result in self._pilot_results:
            self.observe(point, result, None)

    def _start_rule(self, norm: float, noise: float) -> None:
        space, rng = self.run.space, self.run.rng
        count = get_grid_size(space.dim)
        points = (
            space.points
            if space.size <= count
            else space.snap(create_low_discrepancy_grid(count, space.dim))
        )
        grid = rng.permutation(np.unique(points, axis=0))  # breaks ties at random
        self._scale = norm
        self.rule = RULES[self.name](self._create_setting(grid, noise), rng)

    def _create_setting(self, grid: FloatArray, noise: float = 0.0) -> Setting:
        stated, n, batch_count = self.assumptions, self.budget, self.assumptions.batch_count
        if batch_count and self._pilot_size:
            n, batch_count = n - self._pilot_size, batch_count - 1
        return Setting(
            self.kernel,
            grid,
            n,
            B=1.0,
            R=noise / self._scale,
            c=stated.width or RULES[self.name].WIDTH,
            delta=stated.delta or DEFAULT_DELTA,
            alpha=stated.holder_order,
            L=stated.holder_constant and stated.holder_constant / self._scale,
            batch_count=batch_count,
        )

    def _validate_assumptions(self) -> None:
        name, stated, rule, dim = self.name, self.assumptions, RULES[self.name], self.run.space.dim
        if not self.run.is_scalar:
            raise ValueError(f"{name} takes one objective, without a target or a bounded outcome")
        if dim > rule.MAX_DIM:
            raise ValueError(f"{name} works in up to {rule.MAX_DIM} dimensions")
        for option in "holder_order", "holder_constant", "batch_count":
            if getattr(stated, option) is not None and option not in rule.OPTIONS:
                raise ValueError(f"{name} takes no {option}")
        if order := stated.holder_order:
            if not stated.holder_constant and order > min(
                MAX_ORDER, self.kernel.regularity().holder
            ):
                raise ValueError(
                    f"holder_order={order} needs a holder_constant: the kernel has none"
                )
            if math.comb(dim + math.ceil(order) - 1, dim) > _MAX_MONOMIAL_COUNT:
                raise ValueError(f"holder_order={order} has too many monomials in {dim} dimensions")
        if stated.batch_count:
            pilot_count = int(self._pilot_size > 0)
            require_integer(
                "batch_count (which counts a pilot study, unless norm and noise are given)",
                stated.batch_count,
                at_least=1 + pilot_count,
                at_most=self.budget - self._pilot_size + pilot_count,
            )


def get_grid_size(dim: int) -> int:
    """The number of points for the algorithms that sample on a grid."""
    return 256 if dim == 1 else 1024
