"""`extract_rules`, and the rule set that it returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_integer
from kernelbandits.evaluation.arm_spaces import index_arms
from kernelbandits.evaluation.rules.bins import Bins
from kernelbandits.evaluation.rules.conditions import Condition, quote_sql
from kernelbandits.evaluation.rules.tree import Node, Split, TreeBuilder
from kernelbandits.policies.arms import Arm, Arms
from kernelbandits.policies.base import Policy
from kernelbandits.policies.budget import Targeting, compute_capacity
from kernelbandits.tables.cells import format_level
from kernelbandits.tables.schema import Encoded, Schema

MAX_RULE_COUNT = 64
# Larger limits give rules that agree more with the policy, and take more time.
_MAX_ROW_COUNT, _MAX_CELL_COUNT = 20_000, 20_000_000
_MAX_COLUMN_COUNT, _MAX_ARM_COUNT = 40, 32
_MAX_LEVEL_COUNT, _MAX_RANGE_COUNT = 50, 100
_DISAGREEMENT_PENALTY = 0.1  # relative to the mean loss; it trades value for agreement
_TIE_TOLERANCE = 1e-6  # relative; the marginal price has single precision


class Rule(NamedTuple):
    """`arm` for the rows that meet all `conditions`."""

    conditions: tuple[Condition, ...]
    arm: Arm
    share: float  # of all rows
    agreement: float  # the share of its rows to which the policy gives `arm`

    def __str__(self) -> str:
        if not self.conditions:
            return f"{self.arm} for all rows"
        return f"{self.arm} if {' and '.join(map(str, self.conditions))} ({self.share:.0%} of rows)"


@dataclass(frozen=True)
class RuleSet:
    """Rules of which each row meets exactly one, in order of their shares."""

    rules: tuple[Rule, ...]
    agreement: float  # the share of rows that get the policy's arm
    value_loss: float  # the expected reward per row that the rules give up, by the policy's model
    schema: Schema = field(repr=False)

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __str__(self) -> str:
        summary = (
            f"Agreement with the policy: {self.agreement:.1%} of rows. "
            f"Value given up: {self.value_loss:.2g} per row."
        )
        return "\n".join([*map(str, self.rules), summary])

    def predict(self, contexts: Any) -> np.ndarray:
        """Each row's arm."""
        values = self.schema.encode_table(contexts)
        arms = Arms(dict.fromkeys(rule.arm for rule in self.rules))
        indices = np.zeros(values.shape[0], np.int64)
        for rule in self.rules:
            indices[_match_rows(rule.conditions, values)] = arms.indices[rule.arm]
        return arms.get_names(indices)

    def to_sql(self) -> str:
        """A CASE expression for SQLite and PostgreSQL whose value is the arm."""
        is_numeric = all(type(rule.arm) in (int, float) for rule in self.rules)

        def format_arm(arm: Arm) -> str:
            return repr(arm) if is_numeric else quote_sql(format_level(arm))

        default_arm = self.rules[0].arm
        branches = [
            f"WHEN {' AND '.join(c.to_sql() for c in rule.conditions)} THEN {format_arm(rule.arm)}"
            for rule in self.rules
            if rule.arm != default_arm
        ] or [f"WHEN 1 = 1 THEN {format_arm(default_arm)}"]
        return "\n  ".join(["CASE", *branches, f"ELSE {format_arm(default_arm)}"]) + "\nEND"


def extract_rules(
    policy: Policy,
    contexts: Any,
    max_rules: int = 8,
    *,
    control: Arm | None = None,
    costs: Mapping[Arm, float] | None = None,
    max_share: float | None = None,
    budget: float | None = None,
) -> RuleSet:
    """Up to `max_rules` rules that approximate `policy.allocate_arms(contexts, ...)`.

    Without costs or a limit that is the arm with the highest prediction. A limit enters as its
    marginal price, so the rules meet it only approximately.

    >>> from kernelbandits import AdaptiveSparkle
    >>> rng = np.random.default_rng(0)
    >>> plans, arms = rng.choice(["free", "paid", "paid"], 300), rng.choice(["tips", "offer"], 300)
    >>> policy = AdaptiveSparkle(["tips", "offer"])
    >>> policy.learn_many({"plan": plans}, arms, (plans == "free") == (arms == "offer"))
    >>> print(extract_rules(policy, {"plan": ["free", "paid", "paid", "paid"] * 5}))
    tips if plan is “paid” (75% of rows)
    offer if plan is “free” (25% of rows)
    Agreement with the policy: 100.0% of rows. Value given up: 0 per row.
    """
    require_integer("max_rules", max_rules, 1, MAX_RULE_COUNT)
    targeting = Targeting(index_arms(policy.arms), control, costs, max_share, budget)
    values = policy.schema.encode_table(contexts)
    total_row_count = values.shape[0]
    if not policy.rounds or not total_row_count:
        raise ValueError("rules need a trained policy and at least one row of contexts")
    row_count = min(_MAX_ROW_COUNT, _MAX_CELL_COUNT // len(policy.arms))
    values = values[np.random.default_rng(0).permutation(total_row_count)[:row_count]]
    best_arms, losses = _compute_losses(policy.predict(Encoded(values)), targeting, total_row_count)

    arm_counts = np.bincount(best_arms)
    leaf_arms = np.argsort(-arm_counts, kind="stable")[
        : min(np.count_nonzero(arm_counts), _MAX_ARM_COUNT)
    ]
    leaf_losses = losses[:, leaf_arms] / (losses[:, leaf_arms].mean() or 1.0)
    leaf_losses += _DISAGREEMENT_PENALTY * (leaf_losses > 0)
    names = (policy.selected_features() or policy.schema.names)[:_MAX_COLUMN_COUNT]
    cells = [_get_cells(values, policy.schema.get_column_index(name)) for name in names]
    columns = [
        Bins(policy.schema, name, column, _MAX_LEVEL_COUNT, _MAX_RANGE_COUNT)
        for name, column in zip(names, cells, strict=True)
    ]
    bin_indices = np.array([bins.assign_bins(c) for bins, c in zip(columns, cells, strict=True)])
    leaf_losses -= leaf_losses.min(axis=1, keepdims=True)
    tree = TreeBuilder(columns, bin_indices, leaf_losses).build_tree(int(max_rules))

    rules, value_loss = [], 0.0
    for conditions, leaf in _list_leaves(tree, columns, {}):
        rows, arm = _match_rows(conditions, values), leaf_arms[leaf]
        agreement = float(np.mean(best_arms[rows] == arm))
        rules.append(Rule(conditions, policy.arms[arm], float(rows.mean()), agreement))
        value_loss += float(losses[rows, arm].sum() / len(rows))
    rules.sort(key=lambda rule: -rule.share)
    agreement = sum(rule.share * rule.agreement for rule in rules)
    return RuleSet(tuple(rules), agreement, value_loss, policy.schema.copy())


def _compute_losses(
    predictions: FloatArray, targeting: Targeting, total_row_count: int
) -> tuple[IntArray, FloatArray]:
    """Each sampled row's allocated arm, and the (rows, arms) loss of net reward against it."""
    masks, tie_keys = np.ones(predictions.shape, bool), np.arange(len(predictions), dtype=float)
    min_usage = targeting.usages.min() * total_row_count
    targeting.validate_feasibility(min_usage, total_row_count)
    capacity = compute_capacity(targeting.get_limit(total_row_count), min_usage)
    upgrades = targeting.find_upgrades(predictions, masks, tie_keys)
    (cutoff,) = upgrades.find_cutoffs(np.array([capacity * len(masks) / total_row_count]))
    net_rewards = predictions - targeting.costs - cutoff.efficiency * targeting.usages
    losses = net_rewards.max(axis=1, keepdims=True) - net_rewards
    losses[losses < _TIE_TOLERANCE * np.ptp(predictions, axis=1, keepdims=True)] = 0
    return upgrades.select_arms(cutoff), losses


def _list_leaves(
    node: Node, columns: list[Bins], bins_by_slot: dict[int, frozenset[int]]
) -> Iterator[tuple[tuple[Condition, ...], int]]:
    """Each leaf, with one condition for each column that its path tests."""
    if not isinstance(node, Split):
        yield tuple(Condition(columns[slot], bins) for slot, bins in bins_by_slot.items()), node
        return
    for child, is_selected in ((node.left, node.goes_left), (node.right, ~node.goes_left)):
        selected = frozenset(np.flatnonzero(is_selected).tolist())
        selected &= bins_by_slot.get(node.slot, selected)
        yield from _list_leaves(child, columns, bins_by_slot | {node.slot: selected})


def _match_rows(conditions: tuple[Condition, ...], values: Matrix) -> BoolArray:
    matches = np.ones(values.shape[0], bool)
    for condition in conditions:
        matches &= condition.match_cells(_get_cells(values, condition.bins.column_index))
    return matches


def _get_cells(values: Matrix, column_index: int) -> FloatArray:
    column = values[:, [column_index]]
    return np.asarray(column.toarray() if sparse.issparse(column) else column, float)[:, 0]
