"""Checks of arguments, with messages that name the parameter."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real


def require_positive(name: str, value: float, at_most: float = math.inf) -> None:
    if not (isinstance(value, Real) and 0 < value <= at_most and math.isfinite(value)):
        limit = f" and at most {at_most:g}" if at_most < math.inf else ""
        raise ValueError(f"{name} must be a finite number above 0{limit}, not {value!r}")


def require_integer(name: str, value: int, at_least: int, at_most: float = math.inf) -> None:
    if not (isinstance(value, Integral) and at_least <= value <= at_most):
        limit = f" and at most {at_most:,}" if at_most < math.inf else ""
        raise ValueError(f"{name} must be an integer of at least {at_least}{limit}, not {value!r}")


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prepend `location` to the message of a ValueError that the block raises."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None
