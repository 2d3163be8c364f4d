"""The inputs and the base class of the seven algorithms of the kernel paper."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.kernels import Kernel
from kernelbandits.kernels.regularity import MAX_ORDER
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape

DEFAULT_DELTA = 0.05
_MIN_RIDGE = 1e-6  # keeps the posterior well conditioned without noise


@storable("rule-setting", version=1)
@dataclass(frozen=True)
class Setting:
    """Maximise f on the unit cube in n trials, where ||f||_k <= B and the noise has scale R."""

    kernel: Kernel
    grid: Annotated[FloatArray, Shape(None, None)]
    n: Annotated[int, Range(1)]
    B: float
    R: float
    c: float = 1.0  # multiplies every confidence width and bias term; 1 in theory
    delta: float = DEFAULT_DELTA  # the probability that a bound fails
    alpha: float | None = None  # the Hölder order q + s; None takes it from the kernel
    L: float | None = None  # the Hölder constant; None takes it from the kernel
    batch_count: int | None = None

    @property
    def dim(self) -> int:
        return self.grid.shape[1]

    @property
    def ridge(self) -> float:
        return max(self.R**2, _MIN_RIDGE)

    def create_posterior(self, grid: FloatArray | None = None) -> Posterior:
        """A posterior without data."""
        return Posterior(self.kernel, self.ridge, self.grid if grid is None else grid)

    def compute_beta(self, log_term: float) -> float:
        """c (B + R sqrt(2 log_term / ridge)), the form that every kernel method's width takes."""
        return self.c * (self.B + self.R * math.sqrt(2 * log_term / self.ridge))

    def compute_anytime_beta(self, posterior: Posterior) -> float:
        """The beta for which |f - mu| <= beta s uniformly in x and t, under adaptive sampling."""
        return self.compute_beta(posterior.information_gain + math.log(1 / self.delta))

    def get_holder_class(self, at_most: float = math.inf) -> tuple[float, float]:
        """An order alpha and a constant L such that f is (alpha, L)-Hölder."""
        order = self.kernel.regularity(self.dim).holder
        limit = min(at_most, MAX_ORDER)
        # An integer order is only a Zygmund class, which has no such constant.
        kernel_alpha = limit if order > limit else order - 0.05 * (order % 1 == 0)
        alpha = kernel_alpha if self.alpha is None else min(self.alpha, at_most)
        return alpha, self.L or self.B * self.kernel.holder_constant(alpha)


@storable("rule", version=1)
class Rule(ABC):
    """An algorithm. Results may be delayed, reordered, or at points that it did not propose."""

    WIDTH: ClassVar[float]  # the default of `Setting.c`, tuned for low regret
    MAX_DIM: ClassVar[float] = math.inf
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # the rule-specific arguments of `Optimizer` it uses

    setting: Setting
    rng: np.random.Generator

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        self.setting, self.rng = setting, rng

    @abstractmethod
    def propose(self, pending: FloatArray) -> tuple[FloatArray, Any]:
        """The next point, and metadata (a ticket) that `observe` receives with its result."""

    @abstractmethod
    def observe(self, point: FloatArray, y: float, proposal_metadata: Any) -> None:
        """Record a result. `proposal_metadata` is None if the rule did not propose `point`."""
