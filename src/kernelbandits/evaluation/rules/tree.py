"""A small decision tree that minimizes the total loss of the arms in its leaves.

A split that lowers the loss only together with later splits is invisible to a greedy search on the
loss. So a deep tree is grown on the Gini impurity instead, and pruned optimally. Each split is then
chosen again for the loss of its two subtrees, which moves it to the decision boundary.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.evaluation.rules.bins import Bins

_MIN_DEPTH = 5  # of the grown tree; a deeper one finds more interactions, in more time
_MIN_LEAF_SHARE = 0.01  # smaller leaves fit better, and describe fewer rows
_LEAF_PENALTY = 0.005  # the share of the best single arm's loss that a further leaf must save
_REFINEMENT_COUNT = 3
_LEVEL_ORDER_COUNT = 3  # levels are sorted by the share of each of so many arms


class Split(NamedTuple):
    slot: int  # in the list of columns
    goes_left: BoolArray  # for each bin
    left: Node
    right: Node


type Node = Split | int
"""A leaf is the index of its arm."""

type _SplitScore = Callable[[FloatArray, FloatArray], FloatArray]


class TreeBuilder:
    """`losses` is (rows, arms), with 0 at each row's best arm; `bin_indices` is (columns, rows)."""

    def __init__(self, columns: list[Bins], bin_indices: IntArray, losses: FloatArray) -> None:
        self._columns, self._bin_indices, self._losses = columns, bin_indices, losses
        self._min_leaf_size = max(_MIN_LEAF_SHARE * len(losses), 1)
        is_best = losses.argmin(axis=1)[:, None] == np.arange(losses.shape[1])
        self._class_weights = is_best * losses.mean(axis=1, keepdims=True)

    def build_tree(self, max_leaf_count: int) -> Node:
        rows = np.arange(len(self._losses))
        penalty = _LEAF_PENALTY * self._losses.sum(axis=0).min()

        def prune(tree: Node) -> Node:
            subtrees = self._list_best_subtrees(tree, rows, max_leaf_count)
            return subtrees[min(subtrees, key=lambda n: subtrees[n][0] + penalty * n)][1]

        tree = self._grow_tree(rows, max(_MIN_DEPTH, max_leaf_count.bit_length() + 1))
        for _ in range(_REFINEMENT_COUNT):
            tree = self._refine_splits(tree, rows)
        tree = prune(tree)
        for _ in range(_REFINEMENT_COUNT):
            tree = prune(self._refine_splits(tree, rows))
        return tree

    def _grow_tree(self, rows: IntArray, depth: int) -> Node:
        losses = self._losses[rows].sum(axis=0)
        if not depth or not losses.min():
            return int(losses.argmin())
        split = self._find_split(rows, self._class_weights[rows], _score_gini_purity)
        if split is None:
            return int(losses.argmin())
        left, right = (self._grow_tree(part, depth - 1) for part in self._divide_rows(split, rows))
        return split._replace(left=left, right=right)

    def _refine_splits(self, node: Node, rows: IntArray) -> Node:
        if not isinstance(node, Split) or not len(rows):
            return node
        left, right = (self._compute_losses(child, rows) for child in (node.left, node.right))
        gains = np.column_stack([right - left, left - right]).clip(0)  # of going left, and right
        split = self._find_split(rows, gains, lambda left, right: left[:, 0] + right[:, 1])

        def sum_gains(split: Split) -> float:
            return np.where(self._route_rows(split, rows), *gains.T).sum()

        if split is not None and sum_gains(split) > sum_gains(node):
            node = split._replace(left=node.left, right=node.right)
        left_rows, right_rows = self._divide_rows(node, rows)
        return node._replace(
            left=self._refine_splits(node.left, left_rows),
            right=self._refine_splits(node.right, right_rows),
        )

    def _list_best_subtrees(
        self, node: Node, rows: IntArray, max_leaf_count: int
    ) -> dict[int, tuple[float, Node]]:
        """For each number of leaves, the least loss of a pruned `node`, and that tree."""
        losses = self._losses[rows].sum(axis=0)
        best: dict[int, tuple[float, Node]] = {1: (losses.min(), int(losses.argmin()))}
        if not isinstance(node, Split):
            return best
        left_rows, right_rows = self._divide_rows(node, rows)
        lefts = self._list_best_subtrees(node.left, left_rows, max_leaf_count)
        rights = self._list_best_subtrees(node.right, right_rows, max_leaf_count)
        if not len(left_rows) or not len(right_rows):
            return lefts if len(left_rows) else rights
        for left_count, (left_loss, left) in lefts.items():
            for right_count, (right_loss, right) in rights.items():
                count, loss = left_count + right_count, left_loss + right_loss
                if count <= max_leaf_count and (count not in best or loss < best[count][0]):
                    best[count] = loss, node._replace(left=left, right=right)
        return best

    def _compute_losses(self, node: Node, rows: IntArray) -> FloatArray:
        if not isinstance(node, Split):
            return self._losses[rows, node]
        losses, goes_left = np.empty(len(rows)), self._route_rows(node, rows)
        losses[goes_left] = self._compute_losses(node.left, rows[goes_left])
        losses[~goes_left] = self._compute_losses(node.right, rows[~goes_left])
        return losses

    def _route_rows(self, split: Split, rows: IntArray) -> BoolArray:
        return split.goes_left[self._bin_indices[split.slot, rows]]

    def _divide_rows(self, split: Split, rows: IntArray) -> tuple[IntArray, IntArray]:
        goes_left = self._route_rows(split, rows)
        return rows[goes_left], rows[~goes_left]

    def _find_split(self, rows: IntArray, weights: FloatArray, score: _SplitScore) -> Split | None:
        """The best split by `score` of the sums of `weights` on each side, with dummy leaves."""
        best_score, best = -np.inf, None
        for slot, bins in enumerate(self._columns):
            bin_indices = self._bin_indices[slot, rows]
            sums = bins.sum_by_bin(bin_indices, weights)
            counts = np.bincount(bin_indices, minlength=len(sums))
            for order in _list_bin_orders(bins, sums):
                left_sums, left_counts = sums[order].cumsum(axis=0), counts[order].cumsum()
                scores = score(left_sums, left_sums[-1] - left_sums)
                scores[
                    np.minimum(left_counts, len(rows) - left_counts) < self._min_leaf_size
                ] = -np.inf
                if scores.max() > best_score:
                    goes_left = np.isin(np.arange(len(sums)), order[: scores.argmax() + 1])
                    # Values that these rows lack follow the majority.
                    is_unseen = (counts == 0) & (
                        np.arange(len(sums)) >= bins.other_bin * bins.has_ranges
                    )
                    goes_left[is_unseen] = 2 * counts[goes_left].sum() > len(rows)
                    best_score, best = scores.max(), Split(slot, goes_left, 0, 0)
        return best


def _list_bin_orders(bins: Bins, sums: FloatArray) -> Iterator[IntArray]:
    """Orders of the bins whose prefixes are the candidates for the left side."""
    if bins.has_ranges:
        for ranges in (np.arange(bins.other_bin), np.arange(bins.other_bin)[::-1]):
            yield np.append(ranges, bins.missing_bin)
            if sums[bins.missing_bin].any():
                yield np.append(bins.missing_bin, ranges)
    else:
        shares = sums / sums.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        for arm in np.argsort(-sums.sum(axis=0), kind="stable")[:_LEVEL_ORDER_COUNT]:
            yield np.argsort(-shares[:, arm], kind="stable")


def _score_gini_purity(left: FloatArray, right: FloatArray) -> FloatArray:
    left_purity, right_purity = (
        np.sum(side**2, axis=1) / side.sum(axis=1).clip(1e-12) for side in (left, right)
    )
    return left_purity + right_purity
