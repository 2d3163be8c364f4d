"""The candidates of a batch of decisions: one set for all rows, or one per row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelbandits._internal.typing import BoolArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.policies.arms import Arm, as_list
from kernelbandits.policies.catalog import Catalog, EncodedArms
from kernelbandits.tables.sources import is_instance_of


class SharedCandidates:
    """One set of candidates for all rows, which `align_rows` must not pair with them."""

    def __init__(self, value: Any) -> None:
        self.value = value


def mark_shared_candidates(candidates: Any) -> Any:
    """Wrap `candidates` in `SharedCandidates`, unless it holds one set per row."""
    is_table = isinstance(candidates, Mapping) or is_instance_of(candidates, "pandas", "DataFrame")
    if candidates is None or is_table:
        return SharedCandidates(candidates)
    items = as_list(candidates, "candidates")
    if items and all(isinstance(item, Arm | np.generic) for item in items):
        return SharedCandidates(items)
    return candidates if hasattr(candidates, "__len__") else items


def encode_candidate_sets(catalog: Catalog, candidates: Any, row_count: int) -> list[EncodedArms]:
    if isinstance(candidates, SharedCandidates):
        return [catalog.encode_candidates(candidates.value)] * row_count
    if len(sets := as_list(candidates, "candidates")) != row_count:
        raise ValueError(f"got {len(sets)} sets of candidates for {row_count} contexts")
    arm_sets = []
    for index, each in enumerate(sets):
        with prefix_errors(f"row {index}"):
            arm_sets.append(catalog.encode_candidates(each))
    return arm_sets


def get_max_count(arm_sets: list[EncodedArms]) -> int:
    return max((len(arms.names) for arms in arm_sets), default=0)


def build_masks(arm_sets: list[EncodedArms], allowed: Any) -> list[BoolArray]:
    """`allowed` is one list for all rows, one per row, or padded (rows, candidates) flags."""
    is_flags = isinstance(allowed, np.ndarray) and allowed.dtype == bool and allowed.ndim == 2
    items = [] if allowed is None else list(allowed) if is_flags else as_list(allowed, "allowed")
    if all(isinstance(item, Arm | np.generic) for item in items):
        items = [None if allowed is None else items] * len(arm_sets)
    if len(items) != len(arm_sets):
        raise ValueError(f"allowed covers {len(items)} rows, expected {len(arm_sets)}")
    if is_flags:
        items = [
            [name for name, flag in zip(arms.names, flags, strict=False) if flag]
            for arms, flags in zip(arm_sets, items, strict=True)
        ]
    return [arms.build_mask(items[row], row) for row, arms in enumerate(arm_sets)]
