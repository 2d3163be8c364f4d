"""What the columns of an evaluation's (rows, arms) arrays stand for.

They are the arms of a list, the cells of a numeric arm's grid, or each row's own candidates.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.evaluation.log_batches import (
    LogBatch,
    RawLogBatch,
    create_object_array,
    validate_propensities,
)
from kernelbandits.parameters import Real
from kernelbandits.policies.adaptive import AdaptiveSparkle
from kernelbandits.policies.arms import Arm, Arms, as_list
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog import EncodedArms
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.tables.cells import is_instance_of

# The half-width of a numeric arm's window is this share of the grid times row_count ** (-1 / 3).
# A wider window lowers the variance and adds bias; at this rate the bias vanishes faster.
_BANDWIDTH = 0.35


class EncodedChoices(NamedTuple):
    """The fields of `LogBatch` that an `ArmSpace` provides."""

    arms: np.ndarray
    arm_indices: IntArray
    allowed: BoolArray | None
    candidates: np.ndarray | None


class ArmSpace:
    """A fixed list of arms. `template` is the policy under evaluation, if there is one."""

    def __init__(self, names: Iterable[Arm], template: Policy | None = None) -> None:
        self.arms, self.template = index_arms(names), template
        self.arm_count, self._names = len(self.arms.names), np.array(self.arms.names, object)

    def encode_choices(self, raw: RawLogBatch, row_indices: IntArray) -> EncodedChoices:
        arm_indices = self.arms.get_indices(raw.arms)
        masks = self._build_masks(raw, len(row_indices))
        return EncodedChoices(self._names[arm_indices], arm_indices, masks, None)

    def validate_propensities(self, propensities: Any, row_indices: IntArray) -> FloatArray:
        return validate_propensities(propensities, row_indices)

    def calibrate(self, sample: LogBatch, row_count: int) -> None:
        """Called once, after the first pass over the log."""

    def convert_propensities(self, batch: LogBatch) -> FloatArray:
        """The probability of the logged column, from the stated propensity."""
        return batch.propensities

    def compute_matches(self, batch: LogBatch) -> np.ndarray:
        """(rows, arms): the extent to which each row's reward is evidence about each arm."""
        return batch.arm_indices[:, None] == np.arange(self.arm_count)

    def create_model(self) -> Policy:
        """An untrained default policy that knows what `template` knows about the arms."""
        if isinstance(self.template, AdaptiveSparkle) and self.template.arm_schema is not None:
            model = self.template.fresh()
            if model.arms == self.arms.names:  # `fresh` drops the arms that only `learn` named
                return model
        return AdaptiveSparkle(self.arms.names, seed=0)

    def _build_masks(self, raw: RawLogBatch, row_count: int) -> BoolArray | None:
        return None if raw.allowed is None else self.arms.build_masks(raw.allowed, row_count)


class GridSpace(ArmSpace):
    """A numeric arm. A logged value counts for the grid points in a window around it."""

    def __init__(self, policy: Policy, arm_range: Real) -> None:
        super().__init__(policy.arms, policy)
        grid = np.array(policy.arms, float)
        self._edges = np.concatenate(
            [[arm_range.low], (grid[1:] + grid[:-1]) / 2, [arm_range.high]]
        )
        self._measures, self._radius = np.ones(len(grid)), 0

    def encode_choices(self, raw: RawLogBatch, row_indices: IntArray) -> EncodedChoices:
        try:
            values = np.array(as_list(raw.arms, "arms"), float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the arms must be numbers: {error}") from None
        low, high = self._edges[[0, -1]]
        for row in np.flatnonzero(~((low <= values) & (values <= high))):
            raise ValueError(
                f"the arm in row {row_indices[0] + row} must lie between {low:g} and {high:g}, "
                f"not {values[row]:g}"
            )
        cells = np.searchsorted(self._edges[1:-1], values)
        return EncodedChoices(values, cells, self._build_masks(raw, len(row_indices)), None)

    def validate_propensities(self, propensities: Any, row_indices: IntArray) -> FloatArray:
        return validate_propensities(propensities, row_indices, maximum=np.inf)

    def calibrate(self, sample: LogBatch, row_count: int) -> None:
        """Decide whether the propensities are densities, or probabilities of single values.

        Their mean inverse is the length of the logged range in the first case, and the number of
        logged values in the second.
        """
        values, first_rows = np.unique(sample.arms, return_index=True)
        value_counts = np.bincount(sample.arm_indices[first_rows], minlength=self.arm_count)
        total_measure = np.mean(1 / sample.propensities)
        is_density = len(values) > self.arm_count and abs(
            np.log(total_measure / np.ptp(values))
        ) < abs(np.log(total_measure / len(values)))
        self._measures = np.diff(self._edges) if is_density else value_counts.clip(1)
        self._radius = int(_BANDWIDTH * self.arm_count / np.cbrt(row_count))
        window = np.ones(2 * self._radius + 1)
        self._window_sizes = np.convolve(value_counts > 0, window, "same").clip(1)

    def convert_propensities(self, batch: LogBatch) -> FloatArray:
        return batch.propensities * self._measures[batch.arm_indices]

    def compute_matches(self, batch: LogBatch) -> np.ndarray:
        distances = np.abs(batch.arm_indices[:, None] - np.arange(self.arm_count))
        return (distances <= self._radius) / self._window_sizes


class CandidateSpace(ArmSpace):
    """Column j is a row's j-th candidate, so `arm_count` is the size of the largest set."""

    def __init__(self, policy: Policy | None, min_arm_count: int) -> None:
        if not isinstance(policy, CatalogPolicy | None):
            raise ValueError(f"{type(policy).__name__} takes no candidates; pass allowed instead")
        super().__init__(range(min_arm_count), policy)

    def encode_choices(self, raw: RawLogBatch, row_indices: IntArray) -> EncodedChoices:
        names, sets = as_list(raw.arms, "arms"), self.list_sets(raw.candidates, len(row_indices))
        slots = np.empty(len(names), np.int64)
        for row, (name, candidates) in enumerate(zip(names, sets, strict=False)):
            if name not in candidates:
                raise ValueError(f"arm {name!r} in row {row_indices[row]} is not a candidate")
            slots[row] = list(candidates).index(name)
        self.arm_count = max(self.arm_count, max(map(len, sets), default=0))
        return EncodedChoices(create_object_array(names), slots, None, create_object_array(sets))

    def list_sets(self, candidates: Any, row_count: int) -> list[Mapping[Arm, Any]]:
        """One mapping from names to features per row, from one set for all rows or one for each."""
        is_shared = isinstance(candidates, Mapping | None) or _is_frame(candidates)
        if is_shared or all(isinstance(c, Arm) for c in as_list(candidates, "candidates")):
            return [self._convert_set(candidates)] * row_count
        if len(candidates) != row_count:
            raise ValueError(f"got {row_count} rows and {len(candidates)} sets of candidates")
        return list(map(self._convert_set, candidates))

    def create_model(self) -> Policy:
        return self.template.fresh() if self.template else AdaptiveSparkle(seed=0)

    def _convert_set(self, candidates: Any) -> Mapping[Arm, Any]:
        if candidates is None:
            return dict.fromkeys(self.template.arms if self.template else ())
        if _is_frame(candidates):
            return candidates.to_dict("index")
        is_mapping = isinstance(candidates, Mapping)
        return candidates if is_mapping else dict.fromkeys(as_list(candidates, "candidates"))


def create_arm_space(policy: Policy | int, raw: RawLogBatch) -> ArmSpace:
    """The space for a policy or a number of arms, given the first batch of the log."""
    if isinstance(policy, int):
        return ArmSpace(range(policy)) if raw.candidates is None else CandidateSpace(None, policy)
    if isinstance(policy, CatalogPolicy) and policy.arm_range:
        return GridSpace(policy, policy.arm_range)
    # A file's candidates also come as masks, which suffice unless they have features.
    uses_features = isinstance(policy, CatalogPolicy) and any(raw.features or ())
    if raw.candidates is not None and (raw.allowed is None or uses_features):
        return CandidateSpace(policy, 1)
    if not policy.arms:
        raise ValueError("the policy has no arms of its own; pass each row's candidates")
    return ArmSpace(policy.arms, policy)


def index_arms(names: Iterable[Arm]) -> Arms:
    """`Arms`, for as many names as a catalogue may have."""
    return EncodedArms(list(names), np.zeros(0))


def _is_frame(value: Any) -> bool:
    return is_instance_of(value, "pandas", "DataFrame")
