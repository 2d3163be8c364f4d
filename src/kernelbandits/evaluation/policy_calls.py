"""A policy's methods on a `LogBatch`, with candidates and positions where the policy takes them."""

from typing import Any

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.evaluation.hashing import hash_to_uniform
from kernelbandits.evaluation.log_batches import LogBatch
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.policies.decisions import sample_categorical_rows
from kernelbandits.tables.schema import Encoded


def get_training_fields(policy: Policy, batch: LogBatch) -> tuple[Any, ...]:
    """A batch for `policy.learn_batches`."""
    fields = Encoded(batch.values), batch.arms, batch.rewards
    if not isinstance(policy, CatalogPolicy):
        return fields
    if batch.candidates is None:
        return fields if batch.positions is None else (*fields, None, batch.positions)
    features = [each[arm] for each, arm in zip(batch.candidates, batch.arms, strict=True)]
    return *fields, features, batch.positions


def predict_rewards(policy: Policy, batch: LogBatch, arm_count: int) -> FloatArray:
    arguments = _get_candidate_arguments(batch)
    if batch.positions is not None and isinstance(policy, CatalogPolicy):
        arguments["positions"] = batch.positions
    return _pad_columns(policy.predict(Encoded(batch.values), **arguments), arm_count)


def compute_probabilities(policy: Policy, batch: LogBatch, arm_count: int, seed: int) -> FloatArray:
    """The probabilities at each row's position, after the policy's own earlier draws."""
    masks = batch.get_masks(arm_count).copy()
    probabilities = _compute_masked_probabilities(policy, batch, masks)
    positions = np.zeros(1) if batch.positions is None else batch.positions
    for position in range(1, int(positions.max()) + 1):
        rows = np.flatnonzero((positions >= position) & (masks.sum(axis=1) > 1))
        if len(rows):
            uniforms = hash_to_uniform(batch.row_indices[rows], seed + position)
            masks[rows, sample_categorical_rows(probabilities[rows], uniforms)] = False
            remaining = batch.take_rows(rows), masks[rows]
            probabilities[rows] = _compute_masked_probabilities(policy, *remaining)
    return probabilities


def _compute_masked_probabilities(policy: Policy, batch: LogBatch, masks: BoolArray) -> FloatArray:
    arguments = _get_candidate_arguments(batch)
    probabilities = policy.probabilities(Encoded(batch.values), masks, **arguments)
    return _pad_columns(probabilities, masks.shape[1])


def _get_candidate_arguments(batch: LogBatch) -> dict[str, Any]:
    return {} if batch.candidates is None else {"candidates": batch.candidates.tolist()}


def _pad_columns(matrix: FloatArray, column_count: int) -> FloatArray:
    padding = column_count - matrix.shape[1]
    return np.pad(matrix, ((0, 0), (0, padding))) if padding else matrix
