"""Slates: distinct arms, drawn one position after another with exact probabilities."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits._internal.validation import require_integer
from kernelbandits.policies.arms import Arm, Arms, as_list, format_row_location
from kernelbandits.policies.decisions import Decision, sample_categorical

MAX_SLATE_SIZE = 1_000


class Slate(NamedTuple):
    """The arms in position order, and the probability that each had, given those before it."""

    arms: list[Arm]
    probabilities: FloatArray

    @staticmethod
    def from_decisions(decisions: list[Decision]) -> Slate:
        probabilities = np.array([decision.probability for decision in decisions])
        return Slate([decision.arm for decision in decisions], probabilities)


def draw_arms(
    compute_probabilities: Callable[[BoolArray], FloatArray],
    arms: Arms,
    mask: BoolArray,
    count: int,
    rng: np.random.Generator,
) -> list[Decision]:
    """`count` decisions, each among the arms of `mask` that the earlier ones left."""
    require_integer("count", count, 1, MAX_SLATE_SIZE)
    if count > 1 and count > (allowed_count := np.count_nonzero(mask)):
        raise ValueError(f"count is {count}, but there are only {allowed_count} candidates")
    decisions = []
    for position in range(count):
        probabilities = compute_probabilities(mask)
        index = sample_categorical(probabilities, rng.random())
        decisions.append(Decision(arms.names[index], probabilities.item(index), probabilities))
        if position + 1 < count:
            mask = mask.copy()
            mask[index] = False
    return decisions


def validate_position(position: Any, row_index: int | None = None) -> int:
    """None and NaN, which a log has for a single decision, are position 0."""
    if type(position) is int and 0 <= position < MAX_SLATE_SIZE:
        return position
    if position is None or position != position:
        return 0
    if not (isinstance(position, Real) and position in range(MAX_SLATE_SIZE)):
        raise ValueError(
            f"the position{format_row_location(row_index)} must be an integer from 0 to "
            f"{MAX_SLATE_SIZE - 1}, not {position!r}"
        )
    return int(float(position))


def validate_positions(positions: Any, row_count: int) -> IntArray:
    """`positions` is one for all rows, or one per row."""
    if positions is None or isinstance(positions, Real):
        return np.full(row_count, validate_position(positions))
    if len(items := as_list(positions, "positions")) != row_count:
        raise ValueError(f"got {len(items)} positions for {row_count} rows; each row needs one")
    if {*map(type, items)} <= {int} and {*items} <= {*range(MAX_SLATE_SIZE)}:
        return np.array(items, np.int64)
    return np.array([validate_position(item, row) for row, item in enumerate(items)], np.int64)
