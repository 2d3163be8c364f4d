"""The output of `decide`: for each row of a file, an arm or a slate, and optionally scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.policies.budget import Targeting
from kernelbandits.tables.names import CANDIDATES_COLUMN
from kernelbandits.tables.requests import RequestBatch, RequestFile


@dataclass(frozen=True, kw_only=True)
class DecisionTable:
    policy: Any
    requests: RequestFile
    targeting: Targeting | None
    is_greedy: bool
    has_scores: bool
    slate_size: int | None

    def generate_frames(self) -> Iterator[pl.DataFrame]:
        allocation = self._allocate_all_rows()
        for batch in self.requests.read_batches():
            self._validate_batch(batch)
            if allocation is None:
                indices, probabilities = self._select_arms(batch)
            else:
                indices, allocation = np.split(allocation, [len(batch.allowed)])
                probabilities = np.ones(indices.shape)
            yield self._build_frame(batch, indices, probabilities)

    def _allocate_all_rows(self) -> IntArray | None:
        """A limit applies to the whole table, so it takes a pass of its own."""
        if not (self.targeting and self.targeting.is_limited):
            return None
        predictions, masks = [], []
        for batch in self.requests.read_batches():
            self._validate_batch(batch)
            predictions.append(self.policy.predict(batch.contexts))
            masks.append(batch.allowed)
        return self.targeting.allocate_arms(np.vstack(predictions), np.vstack(masks))[:, None]

    def _validate_batch(self, batch: RequestBatch) -> None:
        if batch.candidates and (self.targeting or self.has_scores):
            raise ValueError(
                "--scores, --control, --cost, --max-share and --budget need the same arms in "
                f"every row, and the table has {CANDIDATES_COLUMN!r}"
            )
        counts, required_count = batch.allowed.sum(axis=1), self.slate_size or 1
        if counts.min() < required_count:
            raise ValueError(
                f"row {batch.row_numbers[counts.argmin()]} has only {counts.min()} candidates, "
                f"and --count is {required_count}"
            )

    def _select_arms(self, batch: RequestBatch) -> tuple[IntArray, FloatArray]:
        """(rows, positions) indices into each row's arms, and their conditional probabilities."""
        masks, row_indices = batch.allowed.copy(), np.arange(len(batch.allowed))
        indices = np.empty((len(masks), self.slate_size or 1), np.int64)
        probabilities = np.ones(indices.shape)
        arguments = {"candidates": batch.candidates} if batch.candidates else {}
        predictions = self.policy.predict(batch.contexts, **arguments) if self.is_greedy else None
        for position in range(indices.shape[1]):
            if predictions is None:
                decisions = self.policy.choose_many(batch.contexts, masks, **arguments)
                indices[:, position] = self._find_indices(batch, decisions.arm.tolist())
                probabilities[:, position] = decisions.probability
            else:
                indices[:, position] = self._select_greedily(predictions, masks)
            masks[row_indices, indices[:, position]] = False
        return indices, probabilities

    def _select_greedily(self, predictions: FloatArray, masks: BoolArray) -> IntArray:
        if self.targeting:
            return self.targeting.allocate_arms(predictions, masks)
        return np.where(masks, predictions, -np.inf).argmax(axis=1)

    def _find_indices(self, batch: RequestBatch, arms: list[Any]) -> list[int]:
        if batch.candidates:
            return [[*each].index(arm) for each, arm in zip(batch.candidates, arms, strict=True)]
        indices = {arm: index for index, arm in enumerate(self.policy.arms)}
        return [indices[arm] for arm in arms]

    def _build_frame(
        self, batch: RequestBatch, indices: IntArray, probabilities: FloatArray
    ) -> pl.DataFrame:
        row_indices, positions = np.indices(indices.shape).reshape(2, -1)
        if batch.candidates:
            rows = zip(map(list, batch.candidates), indices.tolist(), strict=True)
            arms = pl.Series([str(names[index]) for names, slate in rows for index in slate])
        else:
            arms = pl.Series(self.policy.arms, strict=False).gather(indices.ravel())
        columns: dict[str, Any] = {"position": positions} if self.slate_size else {}
        columns |= {"arm": arms, "probability": probabilities.ravel()}
        if self.has_scores:
            columns |= self._build_scores(self.policy.predict(batch.contexts)[row_indices])
        kept = {
            f"input_{name}" if name in columns else name: cells.alias("").gather(row_indices)
            for name, cells in batch.kept.items()
        }
        return pl.DataFrame(kept | columns)

    def _build_scores(self, predictions: FloatArray) -> dict[str, FloatArray]:
        """A lift is over the control arm, or without one, over the mean of the arms."""
        control = self.targeting.control_index if self.targeting else None
        baseline = predictions.mean(axis=1) if control is None else predictions[:, control]
        arms = list(enumerate(self.policy.arms))
        rewards = {f"reward_{arm}": predictions[:, index] for index, arm in arms}
        return rewards | {
            f"lift_{arm}": predictions[:, index] - baseline
            for index, arm in arms
            if index != control
        }
