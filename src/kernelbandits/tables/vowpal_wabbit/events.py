"""The form of a logged event that both of Vowpal Wabbit's formats are parsed to."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

type Features = list[tuple[str, str | float]]
"""Names with their namespaces, and a level or a number for each. A name may be repeated."""


class Action(NamedTuple):
    name: str
    features: Features


class Outcome(NamedTuple):
    """The label of a single decision, or of one slot of a slate."""

    arm: str | float
    cost: float
    probability: float
    position: int | None = None
    allowed: Sequence[str] | None = None


class Event(NamedTuple):
    """An event without `outcomes` is unlabelled. One without `actions` has plain arms."""

    line_number: int
    context: Features
    actions: Sequence[Action]
    outcomes: Sequence[Outcome]
    identifier: str | None = None
    timestamp: str | None = None


def create_feature(prefix: str, name: str, weight: float) -> tuple[str, str | float]:
    """`city=york` with weight 1 is by convention a level of `city`."""
    column, _, level = name.partition("=")
    return (prefix + column, level) if column and level and weight == 1 else (prefix + name, weight)


def create_actions(names: Sequence[str], features: Sequence[Features]) -> list[Action]:
    """Actions with distinct names: a repeated name gets its 0-based index as a suffix."""
    actions: dict[str, Action] = {}
    for index, (name, action_features) in enumerate(zip(names, features, strict=True)):
        name = f"{name}#{index}" if name in actions else name
        actions[name] = Action(name, action_features)
    return list(actions.values())


def get_action_name(actions: Sequence[Action], index: Any) -> str:
    if not (isinstance(index, int) and 0 <= index < len(actions)):
        raise ValueError(f"action index {index!r} is out of range for {len(actions)} actions")
    return actions[index].name


def parse_finite(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(f"the {name} must be a finite number, not {value!r:.40}")
