"""The results of `evaluate`."""

from dataclasses import dataclass, field
from typing import Any

from kernelbandits.policies.arms import Arm


@dataclass(frozen=True)
class Estimate:
    """A mean reward per row, or a difference of two, with its interval.

    `warning` says why the log cannot support it, if so. The interval then allows any reward within
    the logged range for the choices that the log lacks.
    """

    value: float
    low: float
    high: float
    warning: str | None

    @property
    def supported(self) -> bool:
        return self.warning is None


@dataclass(frozen=True)
class GainPoint(Estimate):
    """The lift over the control arm of the allocation under one limit."""

    limit: float  # a total cost if `evaluate` got a budget, and otherwise a share of the rows
    random_value: float  # the lift of the same arms, in the same shares, given to random rows


@dataclass(frozen=True)
class Evaluation(Estimate):
    """A policy's mean reward per decision, net of costs, and those of its alternatives.

    `best_arm` is the best single arm that the log supports, or None. Its selection on the same log
    biases its value upward, and so the lift over it downward.
    """

    method: str
    rows: int
    effective_sample_size: float
    cross_fitted: bool
    notes: tuple[str, ...]  # assumptions, and what was detected in the log
    logging: Estimate = field(repr=False)
    lift_over_logging: Estimate = field(repr=False)
    arms: dict[Arm, Estimate] = field(repr=False)
    best_arm: Arm | None = field(repr=False)
    lift_over_best_arm: Estimate | None = field(repr=False)
    lift_over_control: Estimate | None = field(repr=False)
    lift_over_random: Estimate | None = field(repr=False)
    shares: dict[Arm, float] = field(repr=False)
    gain_curve: tuple[GainPoint, ...] = field(repr=False)
    control: Arm | None = field(repr=False)
    costs: dict[Arm, float] = field(repr=False)
    max_share: float | None = field(repr=False)
    budget: float | None = field(repr=False)
    overlap: float | None = field(repr=False)  # of estimated propensities
    confidence: float = field(repr=False)

    @property
    def is_limited(self) -> bool:
        return self.max_share is not None or self.budget is not None

    @property
    def targeting(self) -> dict[str, Any]:
        """The keyword arguments of `Policy.allocate_arms` that were evaluated."""
        return {name: getattr(self, name) for name in ("control", "costs", "max_share", "budget")}
