"""Validation of the outcomes that users pass to `learn`, `learn_many` and `evaluate`."""

from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.policies.arms import Arms, format_row_location
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.schema import Schema

MAX_REWARD = 1e100  # squares and their sums stay finite

type RawBatch = tuple[Any, Any, Any]
"""Contexts, arm names and rewards, in any container that `learn_many` takes."""


def validate_reward(reward: Any, row_index: int | None = None) -> float:
    try:
        value = float(reward)
    except TypeError, ValueError, OverflowError:
        value = np.nan
    if not -MAX_REWARD <= value <= MAX_REWARD:
        raise ValueError(
            f"the reward{format_row_location(row_index)} must be a finite number within "
            f"±{MAX_REWARD:g}, not {reward!r}"
        )
    return value


def validate_rewards(rewards: Any) -> FloatArray:
    rewards = np.asarray(rewards)
    if rewards.ndim != 1:
        raise ValueError(f"rewards must be one number per row, not of shape {rewards.shape}")
    if (
        rewards.dtype.kind in "biuf"
        and (np.abs(values := rewards.astype(float)) <= MAX_REWARD).all()
    ):
        return values
    return np.array([validate_reward(reward, row) for row, reward in enumerate(rewards.tolist())])


def validate_batch(
    schema: Schema, known_arms: Arms, contexts: Any, arms: Any, rewards: Any
) -> tuple[Schema, ObservationBatch]:
    """A copy of `schema` that has learnt the contexts, and the encoded batch."""
    contexts, arms, rewards = align_rows(contexts=contexts, arms=arms, rewards=rewards)
    arm_indices, rewards = known_arms.get_indices(arms), validate_rewards(rewards)
    schema = schema.copy()
    values = schema.encode_table(contexts, learn=len(rewards) > 0)
    if not values.shape[0] == len(arm_indices) == len(rewards):
        raise ValueError(
            f"got {values.shape[0]} contexts, {len(arm_indices)} arms and {len(rewards)} "
            "rewards; each row needs one of each"
        )
    return schema, ObservationBatch(values, arm_indices, rewards)
