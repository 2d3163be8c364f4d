"""A numeric parameter that takes one of a few, unevenly spaced values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.parameters import Real
from kernelbandits.storage import storable
from kernelbandits.storage.fields import check_state


@storable("numeric-levels", version=1)
@dataclass(frozen=True, init=False)
class NumericLevels(Real):
    """Unlike the options of a `Choice`, the values are ordered and can be constrained.

    >>> NumericLevels([0.153, 0.057, 0.1]).decode(np.array([0.4]))
    0.1
    """

    values: tuple[float, ...] = ()

    def __init__(self, values: Any) -> None:
        object.__setattr__(self, "values", tuple(np.unique(np.asarray(values, float)).tolist()))
        super().__init__(self.values[0], self.values[-1])

    def __str__(self) -> str:
        return "one of " + ", ".join(f"{value:.10g}" for value in self.values)

    def validate_state(self) -> None:
        super().validate_state()
        check_state(self.values[:1] + self.values[-1:] == (self.low, self.high), "wrong bounds")

    @property
    def size(self) -> float:
        return len(self.values)

    def list_coordinates(self) -> FloatArray:
        return self.to_unit(np.array(self.values))[:, None]

    def from_unit(self, coordinates: Any) -> Any:
        levels = self.list_coordinates()[:, 0]
        return np.array(self.values)[np.searchsorted((levels[1:] + levels[:-1]) / 2, coordinates)]

    def _warp(self, values: Any) -> Any:
        is_logarithmic = 0 < 100 * self.low <= self.high
        return np.log(np.maximum(values, self.low / 10)) if is_logarithmic else values
