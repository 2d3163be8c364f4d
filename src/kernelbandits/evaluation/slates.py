"""Logs of slates, which have one row per position.

The estimate assumes that a reward depends on the context, its own arm and its position, but not on
the slate's other arms. A row's weight is then the probability that the policy puts the logged arm
at that position, over the probability that the logging policy does. The latter is the conditional
propensity, times the probability that no earlier position took the arm. That follows from the
logged propensities if each position renormalizes the probabilities of the remaining arms.
"""

from copy import copy
from typing import Any

import numpy as np

from kernelbandits._internal.typing import IntArray
from kernelbandits.evaluation.hashing import hash_rows
from kernelbandits.evaluation.log_batches import MIN_PROPENSITY, LogBatch


class SlateLinker:
    """Links each row to the earlier rows of its slate, during one pass over a log.

    A row continues a slate if it follows a row with the same context and the previous position.
    """

    def __init__(self) -> None:
        self._expected: tuple[float, int] | None = None  # context key and position
        self._first_row: Any = None  # its cluster id, mask and candidates
        self._earlier_propensities: list[float] = []

    def link_rows(self, batch: LogBatch, positions: IntArray) -> LogBatch:
        """Give each row its slate's cluster and initial choices, and a marginal propensity."""
        cluster_ids, arm_indices = copy(batch.cluster_ids), copy(batch.arm_indices)
        allowed, candidates = copy(batch.allowed), copy(batch.candidates)
        propensities = batch.propensities.tolist()
        for row, key in enumerate(hash_rows(batch.values).tolist()):
            if (key, positions[row]) != self._expected:
                choices = (None if field is None else field[row] for field in (allowed, candidates))
                self._first_row, self._earlier_propensities = (cluster_ids[row], *choices), []
            cluster_ids[row], first_mask, first_candidates = self._first_row
            if allowed is not None and first_mask is not None:
                allowed[row] |= first_mask
            if candidates is not None:
                candidates[row] = {**first_candidates, **candidates[row]}
                arm_indices[row] = list(candidates[row]).index(batch.arms[row])
            probability = conditional_propensity = propensities[row]
            for earlier_propensity in reversed(self._earlier_propensities):
                probability *= 1 - earlier_propensity  # now this arm's at that earlier position
                propensities[row] *= 1 - probability
            self._earlier_propensities.append(conditional_propensity)
            self._expected = key, positions[row] + 1
        return batch._replace(
            propensities=np.maximum(propensities, MIN_PROPENSITY),
            cluster_ids=cluster_ids,
            arm_indices=arm_indices,
            allowed=allowed,
            candidates=candidates,
            positions=positions,
        )
