"""A confidence sequence for the difference in mean reward between the policy and the holdout.

The unit of randomization is the subject, whose rewards are correlated, so the variance is the
cluster-robust one of a ratio of sums. The boundary is the normal mixture of Robbins (1970), which
holds asymptotically with an estimated variance. Three corrections cover small samples: Student's
quantile, a pooled lower bound on each group's variance, and one pseudo-observation of full range.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.special import ndtr, stdtrit

ERROR_RATE = 0.05
# The interval is tightest near eight times this many units in the smaller group.
_MIXTURE_UNIT_COUNT = 50


class Lift(NamedTuple):
    """A field is None while the data do not determine it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(slots=True)
class GroupMoments:
    """Sums over units of each unit's outcome count n and reward sum y."""

    n: int = 0
    y: float = 0.0
    nn: int = 0
    ny: float = 0.0
    yy: float = 0.0

    def add_unit(self, outcome_count: int, reward_sum: float, sign: int) -> None:
        self.n += sign * outcome_count
        self.y += sign * reward_sum
        self.nn += sign * outcome_count**2
        self.ny += sign * outcome_count * reward_sum
        self.yy += sign * reward_sum**2

    def sum_squared_residuals(self, mean: float) -> float:
        return max(self.yy - 2 * mean * self.ny + mean**2 * self.nn, 0.0)


@dataclass(slots=True)
class Comparison:
    """The policy against one control arm at one holdout share. Another setting starts another."""

    number: int
    control: str
    holdout_share: float
    offset: float | None = None  # the first reward; subtracted from all, against cancellation
    min_reward: float = 0.0  # relative to `offset`, as is the maximum
    max_reward: float = 0.0
    policy: GroupMoments = field(default_factory=GroupMoments)
    holdout: GroupMoments = field(default_factory=GroupMoments)

    def center_reward(self, reward: float) -> float:
        """Return `reward` relative to `offset`, and extend the observed range to it."""
        if self.offset is None:
            self.offset = reward
        centered = reward - self.offset
        self.min_reward = min(self.min_reward, centered)
        self.max_reward = max(self.max_reward, centered)
        return centered

    def get_group(self, is_holdout: bool) -> GroupMoments:
        return self.holdout if is_holdout else self.policy

    def compute_mean(self, is_holdout: bool) -> float | None:
        group = self.get_group(is_holdout)
        return group.y / group.n + (self.offset or 0.0) if group.n else None

    def compute_lift(self) -> Lift:
        groups = self.policy, self.holdout
        if not all(group.n for group in groups):
            return Lift()
        value = self.policy.y / self.policy.n - self.holdout.y / self.holdout.n
        unit_count = min(group.n**2 / group.nn for group in groups)  # Kish's effective size
        reward_range = self.max_reward - self.min_reward
        if unit_count < 2 or not reward_range:
            return Lift(value)

        total_count = sum(group.n for group in groups)
        pooled_mean = sum(group.y for group in groups) / total_count
        pooled_variance = (
            sum(group.sum_squared_residuals(pooled_mean) for group in groups) / total_count
        )
        variance = 0.0
        for group in groups:
            residuals = group.sum_squared_residuals(group.y / group.n)
            variance += (max(residuals, pooled_variance * group.n) + reward_range**2) / group.n**2

        # Outcomes and not units in the logarithm: returning subjects also move the estimate.
        growth = 1 + min(group.n for group in groups) / _MIXTURE_UNIT_COUNT
        boundary = math.sqrt(
            (1 + _MIXTURE_UNIT_COUNT / unit_count) * math.log(growth / ERROR_RATE**2)
        )
        radius = -float(stdtrit(unit_count - 1, ndtr(-boundary))) * math.sqrt(variance)
        return Lift(value, value - radius, value + radius)
