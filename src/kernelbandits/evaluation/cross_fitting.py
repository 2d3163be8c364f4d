"""Policies and reward models that answer for each row of a log without having learnt from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.log_batches import LogBatch
from kernelbandits.evaluation.policy_calls import get_training_fields, predict_rewards
from kernelbandits.policies.base import Policy


def train_fold_policies(policy: Policy, log: EncodedLog, fold_count: int) -> list[Policy]:
    """For each fold, an untrained copy of `policy` that has learnt the other folds."""

    def train_policy(held_out_fold: int) -> Policy:
        def read_training_rows() -> Iterator[Any]:
            for batch in log.read_batches():
                rows = batch.take_rows(log.assign_folds(batch, fold_count) != held_out_fold)
                if rows.row_count:
                    yield get_training_fields(policy, rows)

        fold_policy = policy.fresh()
        fold_policy.schema = log.schema.copy()
        fold_policy.learn_batches(read_training_rows)
        return fold_policy

    return [train_policy(fold) for fold in range(fold_count)]


def predict_out_of_fold(policies: list[Policy], log: EncodedLog, batch: LogBatch) -> FloatArray:
    """(rows, arms) predictions, each by the policy of the row's fold."""
    predictions = np.empty((batch.row_count, log.arm_count))
    folds = log.assign_folds(batch, len(policies))
    for fold in np.unique(folds):
        rows = batch.take_rows(folds == fold)
        predictions[folds == fold] = predict_rewards(policies[fold], rows, log.arm_count)
    return predictions
