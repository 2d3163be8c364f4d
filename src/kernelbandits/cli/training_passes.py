"""The passes of `train` over a log. The first also samples it, to detect outcome columns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelbandits.evaluation.encoded_log import SAMPLE_CELL_COUNT, SAMPLE_ROW_COUNTS
from kernelbandits.evaluation.off_policy import validate_log
from kernelbandits.policies.base import Policy
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.tables.logs import LogBatch, LogFile


class TrainingPasses:
    def __init__(
        self, log: LogFile, policy: Policy, update_progress: Callable[[int], None]
    ) -> None:
        self._log, self._untrained_policy, self._update_progress = (
            log,
            policy.fresh(),
            update_progress,
        )
        # --features confirms that the columns were known before the decision.
        self._needs_validation = log.row_count > 1 and not log.feature_columns
        sample_size = np.clip(SAMPLE_CELL_COUNT // (len(log.columns) + 1), *SAMPLE_ROW_COUNTS)
        self._sampling_rate = sample_size / log.row_count

    def read_pass(self) -> Iterator[tuple[Any, ...]]:
        """Batches for `learn_batches`, which changes nothing if the validation raises."""
        rng, samples, row_count = np.random.default_rng(0), [], 0
        for batch in self._log.read_batches():
            yield self._get_training_fields(batch)
            if self._needs_validation:
                samples.append(self._sample_rows(batch, rng))
            row_count += len(batch.rewards)
            self._update_progress(row_count)
        if self._needs_validation:
            validate_log(lambda: (s for s in samples if len(s.rewards)), self._untrained_policy)
            self._needs_validation = False

    def _get_training_fields(self, batch: LogBatch) -> tuple[Any, ...]:
        fields = batch.contexts, batch.arms, batch.rewards
        if batch.features is None and batch.positions is None:
            return fields
        if not isinstance(self._untrained_policy, CatalogPolicy):
            raise ValueError("only the default policy learns from slates or from arm features")
        return *fields, batch.features, batch.positions

    def _sample_rows(self, batch: LogBatch, rng: np.random.Generator) -> LogBatch:
        """A slate's rows are sampled together."""
        row_count = len(batch.rewards)
        slates = (
            np.arange(row_count) if batch.positions is None else np.cumsum(batch.positions == 0)
        )
        return batch.take_rows(
            np.flatnonzero(rng.random(row_count + 1)[slates] < self._sampling_rate)
        )
