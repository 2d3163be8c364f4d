"""Parameter types, and their mapping to coordinates of the unit cube."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import require_positive
from kernelbandits.storage import storable
from kernelbandits.tables.names import format_names

MAX_OPTIONS = 256
_BOUND_TOLERANCE = 1e-6  # of the range: covers a round trip through float32


@storable("real", version=1)
@dataclass(frozen=True)
class Real:
    """A number from `low` to `high`; with a `step`, one of low, low + step, and so on.

    >>> Real(0.1, 0.5, step=0.1).list_values()
    [0.1, 0.2, 0.3, 0.4, 0.5]
    """

    low: float
    high: float
    step: float | None = None

    coordinate_count: ClassVar[int] = 1

    def __post_init__(self) -> None:
        self.validate_state()

    def validate_state(self) -> None:
        bounds = self.low, self.high
        if not (all(map(is_number, bounds)) and 0 <= self.high - self.low < math.inf):
            raise ValueError(f"bounds are two finite numbers, the lower first, not {bounds}")
        if self.step is not None:
            require_positive("step", self.step)

    def __str__(self) -> str:
        if self.size == 1:
            return f"fixed at {self.low:.10g}"
        steps = f" in steps of {self.step:g}" if self.step else ""
        return f"{self.low:.10g} to {self.high:.10g}{steps}"

    @property
    def size(self) -> float:
        """The number of values, which is infinite for a continuous range."""
        if self.step:
            return math.floor((self.high - self.low) / self.step + 1e-9) + 1
        return 1 if self.low == self.high else math.inf

    def list_values(self) -> list[Any]:
        """Every value of a finite range, in ascending order."""
        return [self.decode(coordinates) for coordinates in self.list_coordinates()]

    def encode(self, value: Any, outside: bool = False) -> list[float]:
        """The coordinates of `value`. With `outside`, it may exceed the bounds."""
        if not is_number(value):
            raise ValueError(f"expected a finite number, got {value!r:.60}")
        tolerance = _BOUND_TOLERANCE * (self.high - self.low)
        if not (outside or self.low - tolerance <= value <= self.high + tolerance):
            raise ValueError(f"{value} is outside the range {self.low} to {self.high}")
        return [float(self.to_unit(float(value)))]

    def decode(self, coordinates: FloatArray) -> Any:
        value = float(self.from_unit(coordinates[0]))
        # Remove the rounding error of low + k * step: 0.3, not 0.30000000000000004.
        value = float(f"{value:.15g}") if self.step else value
        return float(min(max(value, self.low), self.high))

    def snap(self, coordinates: FloatArray) -> FloatArray:
        """Round `coordinates` to those of the nearest valid values."""
        return self.to_unit(self.from_unit(coordinates))

    def list_coordinates(self) -> FloatArray:
        return self.to_unit(self.low + (self.step or 0) * np.arange(self.size))[:, None]

    def to_unit(self, values: Any) -> Any:
        start, stop = self._get_warped_bounds()
        return (self._warp(values) - start) / (stop - start)

    def from_unit(self, coordinates: Any) -> Any:
        start, stop = self._get_warped_bounds()
        values = self._unwarp(start + coordinates * (stop - start))
        if self.size == math.inf:
            return values
        step = self.step or 1
        return self.low + step * np.clip(np.round((values - self.low) / step), 0, self.size - 1)

    def _get_warped_bounds(self) -> tuple[float, float]:
        """The bounds, widened by half a step so that uniform sampling is unbiased at the ends."""
        margin = (self.step or (self.low == self.high) * (abs(self.low) or 1)) / 2
        start = 2 * self._warp(self.low) - self._warp(self.low + margin)
        return start, self._warp(self.high + margin)

    def _warp(self, values: Any) -> Any:
        return values

    def _unwarp(self, values: Any) -> Any:
        return values


@storable("log", version=1)
@dataclass(frozen=True)
class Log(Real):
    """A positive number on a logarithmic scale; with a `step`, one of low, low + step, and so on.

    >>> round(Log(1e-4, 1).decode(np.array([0.5])), 6)
    0.01
    """

    def validate_state(self) -> None:
        super().validate_state()
        require_positive("the lower bound of a log range", self.low)

    def __str__(self) -> str:
        return f"{super().__str__()}, on a log scale"

    def encode(self, value: Any, outside: bool = False) -> list[float]:
        if is_number(value) and value <= 0:
            if not outside:
                raise ValueError(f"{value} is outside the range {self.low} to {self.high}")
            value = self.low / 10  # a finite coordinate below the range
        return super().encode(value, outside)

    def _warp(self, values: Any) -> Any:
        return np.log(values)

    def _unwarp(self, values: Any) -> Any:
        return np.exp(values)


@storable("integer", version=1)
@dataclass(frozen=True)
class Integer(Real):
    """An integer from `low` to `high`, both inclusive.

    >>> Integer(1, 8).decode(np.array([1.0]))
    8
    """

    step: float | None = 1

    def validate_state(self) -> None:
        super().validate_state()
        if not self.step or any(number % 1 for number in (self.low, self.high, self.step)):
            raise ValueError(f"{self!r} requires integer bounds and an integer step")

    def encode(self, value: Any, outside: bool = False) -> list[float]:
        if is_number(value) and value % 1 and not outside:
            raise ValueError(f"expected an integer, got {value}")
        return super().encode(value, outside)

    def decode(self, coordinates: FloatArray) -> Any:
        return round(self.from_unit(coordinates[0]))


@storable("choice", version=1)
@dataclass(frozen=True, init=False)
class Choice:
    """One of several options. They are one-hot encoded, so they have no order.

    >>> Choice(["oak", "ash", "elm"]).encode("ash")
    [0.0, 1.0, 0.0]
    """

    options: tuple[Any, ...]

    def __init__(self, options: Iterable[Any]) -> None:
        if isinstance(options, str) or not isinstance(options, Iterable):
            raise ValueError(f"a choice takes a list of options, not {options!r:.60}")
        # The iteration order of a set differs between processes, which would break seeded runs.
        ordered = sorted(options, key=repr) if isinstance(options, set | frozenset) else options
        object.__setattr__(self, "options", tuple(ordered))
        self.validate_state()

    def validate_state(self) -> None:
        if not 1 <= self.size <= MAX_OPTIONS:
            raise ValueError(f"a choice takes 1 to {MAX_OPTIONS} options, not {self.size:,}")
        for index, option in enumerate(self.options):
            if self.options.index(option) != index:
                raise ValueError(f"option {option!r:.60} appears more than once")

    def __str__(self) -> str:
        return f"one of {format_names(self.options)}"

    @property
    def size(self) -> int:
        return len(self.options)

    coordinate_count = size

    def encode(self, value: Any, outside: bool = False) -> list[float]:
        coordinates = [0.0] * self.size
        if value in self.options:
            coordinates[self.options.index(value)] = 1.0
        elif not outside:
            raise ValueError(f"{value!r:.60} is not among {format_names(self.options)}")
        return coordinates

    def decode(self, coordinates: FloatArray) -> Any:
        return self.options[coordinates.argmax()]

    def snap(self, coordinates: FloatArray) -> FloatArray:
        return self.list_coordinates()[coordinates.argmax(axis=1)]

    def list_coordinates(self) -> FloatArray:
        return np.eye(self.size)


Parameter = Real | Choice


def create_parameter(specification: Any) -> Parameter:
    """A pair of numbers is a range, a `range` is an integer, and any other list is a choice."""
    if isinstance(specification, Real | Choice):
        return specification
    if isinstance(specification, range) and specification:
        return Integer(
            min(specification[0], specification[-1]),
            max(specification[0], specification[-1]),
            abs(specification.step),
        )
    items = specification.tolist() if isinstance(specification, np.ndarray) else specification
    if isinstance(items, list | tuple):
        is_numeric = [isinstance(item, numbers.Real) and type(item) is not bool for item in items]
        if is_numeric == [True, True]:
            return Real(*items)
        if isinstance(items, list) or not any(is_numeric):
            return Choice(items)
    raise ValueError(
        f"expected (low, high), Real, Log, Integer or Choice, got {specification!r:.60}"
    )


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
