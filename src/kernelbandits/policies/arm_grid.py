"""Numeric arms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.parameters import Real
from kernelbandits.policies.arms import Arm, validate_name
from kernelbandits.policies.catalog import DECLARED, Catalog, EncodedArms
from kernelbandits.storage import storable
from kernelbandits.tables.schema import Schema

MAX_GRID_SIZE = 10_001
DEFAULT_GRID_SIZE = 101
NUMERIC_COLUMN = "arm"


@dataclass(frozen=True, kw_only=True)
class ArmGridState:
    arm_range: Real


@storable("arm-grid", version=1, state=ArmGridState)
class ArmGrid(Catalog):
    """Numeric arms: a value, and its coordinate in [0, 1]. Without a key, none has own effects."""

    arm_range: Real

    def __init__(self, arm_range: Real) -> None:
        if MAX_GRID_SIZE < arm_range.size < math.inf:
            raise ValueError(
                f"a numeric arm has at most {MAX_GRID_SIZE:,} values, and {arm_range} has "
                f"{arm_range.size:,}; use a larger step"
            )
        if arm_range.size < math.inf:
            names = arm_range.list_values()
        else:
            points = np.linspace(0, 1, DEFAULT_GRID_SIZE)[1:-1, None]
            inner = [float(f"{arm_range.decode(point):.12g}") for point in points]
            names = sorted({float(arm_range.low), *inner, float(arm_range.high)})
        self.arm_range, self.schema, self.accepts_new_names = arm_range, Schema(), False
        self.schema.encode_row({NUMERIC_COLUMN: 0.0, "coordinate": 0.0}, learn=True)
        self._set_rows(names, self.encode_arms(names), np.full(len(names), DECLARED))

    def to_state(self) -> Any:
        return ArmGridState(arm_range=self.arm_range)

    def restore_state(self, state: Any) -> None:
        ArmGrid.__init__(self, state.arm_range)

    __getstate__, __setstate__ = to_state, restore_state

    def copy_declared_arms(self) -> Self:
        return type(self)(self.arm_range)

    def normalize_names(self, names: list[Any]) -> list[Arm]:
        """Numbers, also for text such as "7.50"."""
        try:
            return [float(name) if isinstance(name, str) else validate_name(name) for name in names]
        except ValueError as error:
            raise ValueError(f"an arm must be a number from {self.arm_range}: {error}") from None

    def encode_arms(self, names: Sequence[Arm], features: Any = None) -> FloatArray:
        if features is not None and not (isinstance(features, list) and not any(features)):
            raise ValueError("a numeric arm takes no features")
        with prefix_errors("arm"):
            for name in {*names} - getattr(self, "indices", {}).keys():
                self.arm_range.encode(name)
        values = np.full((len(names), 3), np.nan)
        values[:, 1] = names
        values[:, 2] = self.arm_range.to_unit(values[:, 1])
        return values

    def learn_levels(self, features: Any) -> None:
        """A numeric arm has none."""

    def learn_features(self, names: Sequence[Arm], features: Any) -> tuple[Schema, FloatArray]:
        return self.schema, self.encode_arms(names, features)

    def get_index(self, name: Any, row_index: int | None = None) -> int:
        if isinstance(name, float) and name not in self.indices:
            name = float(f"{name:.12g}")  # 0.1 + 0.2 is the arm 0.3
        return super().get_index(name, row_index)

    def is_declared(self, name: Arm) -> bool:
        return True

    def replace_arms(self, arms: EncodedArms) -> None:
        raise ValueError("with a Dask data frame, restrict a numeric arm with allowed=")

    def add_arm(self, name: Arm, features: Any) -> None:
        raise ValueError(f"the arms are the range {self.arm_range}; pass allowed= to restrict them")

    def remove_arm(self, name: Arm) -> None:
        self.add_arm(name, None)
