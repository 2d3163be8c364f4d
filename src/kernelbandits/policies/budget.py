"""Allocation of arms to rows under costs and a limit on the treated share or on the total cost.

This is a multiple-choice knapsack. Each row starts at its cheapest arm, and the upper concave hull
of its (usage, net reward) points is a sequence of upgrades. Accepting all rows' upgrades in order
of efficiency solves the linear relaxation, so the result is within one upgrade of the optimum.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, Float32Array, FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.policies.arms import Arm, Arms

_CAPACITY_TOLERANCE = 1e-10  # relative; without it three costs of 0.1 exceed a budget of 0.3


class Cutoff(NamedTuple):
    """The first rejected upgrade. `efficiency` is the dual price of the limit."""

    efficiency: float
    tie_key: float


class Upgrades(NamedTuple):
    """Each row's cheapest arm, and its upgrades in the order in which they apply."""

    base_arms: IntArray  # (rows,); the other fields have one entry per upgrade
    row_indices: IntArray
    arm_indices: IntArray
    extra_usages: FloatArray
    efficiencies: Float32Array  # single precision makes gains that differ by rounding tie
    tie_keys: FloatArray

    def find_cutoffs(self, capacities: FloatArray) -> list[Cutoff]:
        """For each capacity, the cutoff at which the accepted `extra_usages` fit into it."""
        order = np.lexsort((self.tie_keys, -self.efficiencies))
        counts = np.searchsorted(self.extra_usages[order].cumsum(), capacities, side="right")
        efficiencies = np.append(self.efficiencies[order], 0.0)[counts]
        tie_keys = np.append(self.tie_keys[order], np.inf)[counts]
        return list(map(Cutoff, efficiencies, tie_keys, strict=True))

    def select_arms(self, cutoff: Cutoff) -> IntArray:
        accepted = (self.efficiencies > cutoff.efficiency) | (
            (self.efficiencies == cutoff.efficiency) & (self.tie_keys < cutoff.tie_key)
        )
        arm_indices = self.base_arms.copy()
        arm_indices[self.row_indices[accepted]] = self.arm_indices[accepted]  # the last one remains
        return arm_indices


class Targeting:
    """The validated arguments of `Policy.allocate_arms`.

    `usages` is what each arm consumes of the limit: its cost under `budget`, and otherwise 1 for
    every arm but the control.

    >>> targeting = Targeting(Arms(["none", "email"]), "none", {"email": 1.0}, budget=2)
    >>> predictions = np.array([[0, 5], [0, 0.5], [0, 3], [0, 4]])
    >>> targeting.allocate_arms(predictions, np.ones((4, 2), bool))
    array([1, 0, 0, 1])
    """

    def __init__(
        self,
        arms: Arms,
        control: Arm | None = None,
        costs: Mapping[Arm, float] | None = None,
        max_share: float | None = None,
        budget: float | None = None,
    ) -> None:
        if max_share is not None and budget is not None:
            raise ValueError("max_share and budget are alternatives; pass one of them")
        if max_share is not None and control is None:
            raise ValueError("max_share needs a control arm for the remaining rows")
        if budget is not None and not costs:
            raise ValueError("budget needs the cost of at least one arm")
        if not isinstance(costs, Mapping | None):
            raise ValueError(f"costs must map arm names to numbers, not {costs!r:.60}")
        with prefix_errors("control"):
            self.control_index = None if control is None else arms.get_index(control)
        self.costs = np.zeros(len(arms.names))
        for name, cost in (costs or {}).items():
            with prefix_errors("costs"):
                arm_index = arms.get_index(name)
            self.costs[arm_index] = _validate_amount(f"the cost of arm {name!r}", cost)
        self.max_share = None if max_share is None else _validate_amount("max_share", max_share, 1)
        self.budget = None if budget is None else _validate_amount("budget", budget)
        is_treatment = np.arange(len(self.costs)) != self.control_index
        self.usages = is_treatment.astype(float) if budget is None else self.costs

    @property
    def is_limited(self) -> bool:
        return self.max_share is not None or self.budget is not None

    @property
    def is_allocated(self) -> bool:
        """Whether the arguments call for an allocation in place of the policy's own choice."""
        return self.is_limited or bool(self.costs.any())

    def get_limit(self, row_count: int) -> float:
        """The total usage allowed for `row_count` rows."""
        if self.max_share is not None:
            return self.max_share * row_count
        return math.inf if self.budget is None else self.budget

    def validate_feasibility(self, min_usage: float, row_count: int) -> None:
        """`min_usage` is the sum of `compute_min_usages` over all `row_count` rows."""
        if compute_capacity(self.get_limit(row_count), min_usage) >= 0:
            return
        if self.budget is None:
            raise ValueError(
                f"max_share {self.max_share:g} is infeasible: {min_usage:,.0f} of {row_count:,} "
                "rows do not allow the control arm"
            )
        raise ValueError(
            f"budget {self.budget:,g} is infeasible: the cheapest allowed arms of the "
            f"{row_count:,} rows cost {min_usage:,g}"
        )

    def compute_min_usages(self, masks: BoolArray) -> FloatArray:
        return np.where(masks, self.usages, np.inf).min(axis=1)

    def allocate_arms(self, predictions: FloatArray, masks: BoolArray, seed: int = 0) -> IntArray:
        """Arm indices that maximize the sum of `predictions` less costs, within the limit."""
        row_count = len(masks)
        self.validate_feasibility(self.compute_min_usages(masks).sum(), row_count)
        tie_keys, limit = np.random.default_rng(seed).random(row_count), self.get_limit(row_count)
        arm_indices = self._find_base_arms(predictions, masks)
        # An expensive upgrade at the cutoff leaves capacity that cheaper ones can use.
        for _ in np.unique(self.usages):
            usages = self.usages[arm_indices]
            capacity = compute_capacity(limit, usages.sum())
            affordable = masks & (self.usages <= usages[:, None] + capacity)
            upgrades = self._list_upgrades(predictions, affordable, tie_keys, arm_indices)
            if not len(upgrades.row_indices):
                break
            arm_indices = upgrades.select_arms(*upgrades.find_cutoffs(np.array([capacity])))
        return arm_indices

    def find_upgrades(
        self, predictions: FloatArray, masks: BoolArray, tie_keys: FloatArray
    ) -> Upgrades:
        """Of upgrades with equal efficiency, those of rows with lower `tie_keys` come first."""
        base_arms = self._find_base_arms(predictions, masks)
        return self._list_upgrades(predictions, masks, tie_keys, base_arms)

    def _find_base_arms(self, predictions: FloatArray, masks: BoolArray) -> IntArray:
        is_cheapest = masks & (self.usages == self.compute_min_usages(masks)[:, None])
        net_rewards = np.where(is_cheapest, predictions - self.costs, -np.inf)
        if self.control_index is None:
            return net_rewards.argmax(axis=1)
        prefers_control = net_rewards[:, self.control_index] == net_rewards.max(axis=1)
        return np.where(prefers_control, self.control_index, net_rewards.argmax(axis=1))

    def _list_upgrades(
        self, predictions: FloatArray, masks: BoolArray, tie_keys: FloatArray, base_arms: IntArray
    ) -> Upgrades:
        net_rewards = np.where(masks, predictions - self.costs, -np.inf)
        rows, arms, steps = np.arange(len(masks)), base_arms, []
        efficiencies = np.full(len(masks), np.finfo(np.float32).max, float)
        while True:
            extra_usages = self.usages - self.usages[arms, None]
            gains = net_rewards[rows] - net_rewards[rows, arms, None]
            slopes = np.divide(
                gains, extra_usages, out=np.zeros_like(gains), where=extra_usages > 0
            )
            efficiencies = np.minimum(efficiencies, slopes.max(axis=1))  # despite rounding
            improves, arms = efficiencies > 0, slopes.argmax(axis=1)
            extra_usages = extra_usages[improves, arms[improves]]
            rows, arms, efficiencies = rows[improves], arms[improves], efficiencies[improves]
            steps.append(
                (rows, arms, extra_usages, efficiencies.astype(np.float32), tie_keys[rows])
            )
            if not len(rows):
                return Upgrades(base_arms, *map(np.concatenate, zip(*steps, strict=True)))


def compute_capacity(limit: float, usage: float) -> float:
    return limit * (1 + _CAPACITY_TOLERANCE) - usage


def _validate_amount(description: str, value: Any, maximum: float = math.inf) -> float:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= maximum):
        bounds = "of at least 0" if maximum == math.inf else f"between 0 and {maximum:g}"
        raise ValueError(f"{description} must be a finite number {bounds}, not {value!r}")
    return float(value)
