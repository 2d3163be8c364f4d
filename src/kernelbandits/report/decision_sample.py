"""A policy's decisions for a sample of rows, and the columns on which they depend."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.arm_spaces import index_arms
from kernelbandits.evaluation.rules.extraction import RuleSet, extract_rules
from kernelbandits.policies.base import Policy
from kernelbandits.policies.budget import Targeting
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.report.protocols import SupportsEffects
from kernelbandits.tables.schema import Encoded
from kernelbandits.tables.sources import Name

# Larger limits make the shares more exact, and the report slower.
MAX_ROW_COUNT, MAX_CELL_COUNT, MAX_COLUMN_COUNT = 5_000, 5_000_000, 40
MIN_INFLUENCE = 0.015  # exploration alone changes a smaller share of the decisions


class DecisionSample:
    """A policy's probabilities for `contexts`, by default for its retained rows.

    With costs or a limit among `targeting`, they are those of `Policy.allocate_arms`. A budget is
    for `row_count` rows: by default all of `contexts`, or else all that the policy has learnt.

    >>> from kernelbandits import AdaptiveSparkle
    >>> x = np.random.default_rng(0).normal(size=(2000, 3))
    >>> arms = np.arange(2000) % 2
    >>> policy = AdaptiveSparkle(2)
    >>> policy.learn_many(x, arms, 5 * x[:, 0] + arms * x[:, 2])
    >>> policy.selected_features(), list(DecisionSample(policy).influence)
    ([0, 2], [2])
    """

    def __init__(
        self, policy: Policy, contexts: Any = None, row_count: int | None = None, **targeting: Any
    ) -> None:
        if not policy.rounds:
            raise ValueError("the policy has learnt nothing yet, so it has no decisions to show")
        if contexts is not None:
            values = policy.schema.encode_table(contexts)
        elif has_retained_rows(policy) and isinstance(policy, SupportsEffects):
            values = policy.sample(MAX_ROW_COUNT)
        else:
            raise ValueError(f"this {type(policy).__name__} retains no rows: pass contexts")
        if not values.shape[0]:
            raise ValueError("there are no contexts to describe")
        self.policy, self.schema = policy, policy.schema
        self.has_numeric_arm = isinstance(policy, CatalogPolicy) and policy.arm_range is not None
        self._all_values, self._targeting_arguments = values, targeting
        self._row_count = row_count or (policy.rounds if contexts is None else values.shape[0])
        # In random order, so that rolling a column by one row permutes it.
        size = np.clip(MAX_CELL_COUNT // max(values.shape[1], len(policy.arms)), 2, MAX_ROW_COUNT)
        values = values[np.random.default_rng(0).permutation(values.shape[0])[:size]]
        self.values = np.asarray(values.toarray() if sparse.issparse(values) else values, float)
        self._targeting = Targeting(index_arms(policy.arms), **self._scale_budget(len(self.values)))
        self.is_allocated = self._targeting.is_allocated
        self.probabilities = self._compute_probabilities(self.values)
        self.shares = self.probabilities.mean(axis=0)

    def get_cells(self, column: Name) -> FloatArray:
        return self.values[:, self.schema.get_column_index(column)]

    @cached_property
    def rules(self) -> RuleSet:
        targeting = self._scale_budget(self._all_values.shape[0])
        return extract_rules(self.policy, Encoded(self._all_values), **targeting)

    @cached_property
    def influence(self) -> dict[Name, float]:
        """The share of decisions that change when a column is permuted, in descending order.

        A column that shifts all arms' rewards equally changes none, and is omitted.
        """
        shares = {}
        for name in self.policy.selected_features()[:MAX_COLUMN_COUNT]:
            permuted = self.values.copy()
            permuted[:, self.schema.get_column_index(name)] = np.roll(self.get_cells(name), 1)
            differences = np.abs(self._compute_probabilities(permuted) - self.probabilities)
            shares[name] = float(differences.sum(axis=1).mean() / 2)
        ranked = sorted(shares.items(), key=lambda item: -item[1])
        return {name: share for name, share in ranked if share >= MIN_INFLUENCE}

    def _scale_budget(self, row_count: int) -> dict[str, Any]:
        arguments = self._targeting_arguments
        if arguments.get("budget") is None:
            return arguments
        return arguments | {"budget": arguments["budget"] * row_count / self._row_count}

    def _compute_probabilities(self, values: FloatArray) -> FloatArray:
        if not self.is_allocated:
            return self.policy.probabilities(Encoded(values))
        predictions = self.policy.predict(Encoded(values))
        arm_indices = self._targeting.allocate_arms(predictions, np.ones(predictions.shape, bool))
        return (arm_indices[:, None] == np.arange(predictions.shape[1])).astype(float)


def has_retained_rows(policy: Policy) -> bool:
    return isinstance(policy, SupportsEffects) and policy.sample(1).shape[0] > 0


def get_decision_sample(policy: Policy | DecisionSample, contexts: Any) -> DecisionSample:
    return policy if isinstance(policy, DecisionSample) else DecisionSample(policy, contexts)
