"""The rules under evaluation: a policy's own choices, and its allocations under several limits."""

from typing import NamedTuple, Protocol

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.log_batches import LogBatch
from kernelbandits.evaluation.policy_calls import compute_probabilities
from kernelbandits.policies.base import Policy
from kernelbandits.policies.budget import Cutoff, Targeting, Upgrades, compute_capacity
from kernelbandits.tables.schema import Encoded

CURVE_POINT_COUNT = 10  # each point of the gain curve costs one more candidate
_PROBABILITY_TOLERANCE = 1e-5


class Choices(NamedTuple):
    probabilities: FloatArray  # (rules, rows, arms)
    instabilities: FloatArray  # (rules, rows): jackknife standard errors at the logged arms


class Target(Protocol):
    """Rule 0 is the policy. There is one more rule for each of `curve_limits`."""

    curve_limits: FloatArray

    def compute_choices(self, batch: LogBatch) -> Choices: ...


class ProbabilityTarget:
    """A rule that is given as (rows, arms) probabilities."""

    def __init__(self, probabilities: FloatArray) -> None:
        self._probabilities, self.curve_limits = probabilities, np.zeros(0)

    def compute_choices(self, batch: LogBatch) -> Choices:
        probabilities = self._probabilities[batch.row_indices]
        masks = batch.get_masks(probabilities.shape[1])
        is_invalid = ((probabilities < 0) | ((probabilities > 0) & ~masks)).any(axis=1)
        is_invalid |= abs(probabilities.sum(axis=1) - 1) > _PROBABILITY_TOLERANCE
        for row in batch.row_indices[is_invalid]:
            raise ValueError(f"row {row} is not a set of probabilities over its allowed arms")
        return Choices(probabilities[None], np.zeros((1, batch.row_count)))


class PolicyTarget:
    """One policy for each fold; a single one if the log is held out.

    With costs or a limit, each policy allocates arms among the rows of its own fold, which gets
    its share of the limit. With a control arm it does so for each point of the gain curve too.
    """

    def __init__(self, policies: list[Policy], log: EncodedLog, targeting: Targeting) -> None:
        self._policies, self._log, self._targeting = policies, log, targeting
        self.curve_limits = np.zeros(0)
        self._cutoffs: list[list[Cutoff]] = [[] for _ in policies]
        if targeting.is_allocated or targeting.control_index is not None:
            self._find_cutoffs()

    def compute_choices(self, batch: LogBatch) -> Choices:
        fold_count = len(self._policies)
        folds = self._log.assign_folds(batch, fold_count)
        probabilities = np.empty((1 + len(self.curve_limits), batch.row_count, self._log.arm_count))
        logged_probabilities, matches = [], self._log.space.compute_matches(batch)
        for fold in range(fold_count):
            fold_probabilities = self._compute_probabilities(fold, batch)
            probabilities[:, folds == fold] = fold_probabilities[:, folds == fold]
            logged_probabilities.append(np.einsum("rij,ij->ri", fold_probabilities, matches))
        variances = (fold_count - 1) * np.var(logged_probabilities, axis=0)
        return Choices(probabilities, np.sqrt(variances))

    def _compute_probabilities(self, fold: int, batch: LogBatch) -> FloatArray:
        policy, rules = self._policies[fold], []
        if not self._targeting.is_allocated:
            rules.append(compute_probabilities(policy, batch, self._log.arm_count, self._log.seed))
        if self._cutoffs[fold]:
            upgrades, arms = self._find_upgrades(policy, batch), np.arange(self._log.arm_count)
            rules += [upgrades.select_arms(c)[:, None] == arms for c in self._cutoffs[fold]]
        return np.array(rules, float)

    def _find_upgrades(self, policy: Policy, batch: LogBatch) -> Upgrades:
        masks, tie_keys = batch.get_masks(self._log.arm_count), self._log.get_tie_keys(batch)
        return self._targeting.find_upgrades(policy.predict(Encoded(batch.values)), masks, tie_keys)

    def _find_cutoffs(self) -> None:
        """Set the cutoffs from the contexts in the log's sample; no reward is used."""
        log, targeting = self._log, self._targeting
        folds = log.assign_folds(log.sample, len(self._policies))
        fold_upgrades = [
            [
                self._find_upgrades(policy, chunk)
                for chunk in log.split_batch(log.sample.take_rows(folds == fold))
            ]
            for fold, policy in enumerate(self._policies)
        ]
        row_counts = np.bincount(folds, minlength=len(self._policies))
        min_usages = [
            sum(targeting.usages[u.base_arms].sum() for u in chunks) for chunks in fold_upgrades
        ]
        scale = log.row_count / log.sample.row_count
        min_usage = scale * sum(min_usages)
        targeting.validate_feasibility(min_usage, log.row_count)

        limits = [targeting.get_limit(log.row_count)] if targeting.is_allocated else []
        if targeting.control_index is not None:
            max_usage = float(log.row_count)
            if targeting.budget is not None:
                extra_usage = sum(u.extra_usages.sum() for chunks in fold_upgrades for u in chunks)
                max_usage = max(min_usage + scale * extra_usage, targeting.budget)
            totals = np.linspace(min_usage, max_usage, CURVE_POINT_COUNT + 1)[1:]
            self.curve_limits = totals / (log.row_count if targeting.budget is None else 1)
            limits += totals.tolist()
        capacities = np.array([compute_capacity(limit, min_usage) for limit in limits])
        for fold, chunks in enumerate(fold_upgrades):
            if chunks:
                upgrades = Upgrades(*map(np.concatenate, zip(*chunks, strict=True)))
                share = row_counts[fold] / log.row_count
                self._cutoffs[fold] = upgrades.find_cutoffs(share * capacities)
            else:
                self._cutoffs[fold] = [Cutoff(0.0, np.inf)] * len(limits)
