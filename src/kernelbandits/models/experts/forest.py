"""Extremely randomized trees, one ensemble per arm. Leaves are updated between refits."""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import WITHOUT_ALLOCATION, jit_entry_point, jit_internal
from kernelbandits._internal.typing import Float32Array, FloatArray, Int32Array, IntArray
from kernelbandits.storage import Shape, check_state, storable

_TREE_COUNT = 16  # more trees lower the variance; a decision's cost is proportional
# A node tries one split per input and so many more. More give better splits and more similar trees.
_EXTRA_TRY_COUNT = 4
_MAX_TRY_COUNT = 28
# A node's value is shrunk toward its parent's, which counts as this many rows without noise, and
# as the second with nothing but noise. Nodes with fewer rows than that are not split.
_MIN_PARENT_WEIGHT = 0.3
_MAX_PARENT_WEIGHT = 20.0
_IN_BAG_FRACTION = 0.8  # fewer rows per tree are faster, and make the trees more different
_MAX_SCORED_ROW_COUNT = 192  # a larger node scores its splits on this many rows, which is faster

_LEAF = -1
# The columns of the node arrays.
_INPUT, _LEFT_CHILD = range(2)
_THRESHOLD, _VALUE, _WEIGHT = 0, 0, 1


@storable("arm-forests", version=1)
class Forests(NamedTuple):
    """A node's right child follows its left child, and both follow the node."""

    roots: Annotated[Int32Array, Shape(None, None)]  # (arms, trees)
    links: Annotated[Int32Array, Shape("node_count", 2)]  # the input tested, and the left child
    numbers: Annotated[Float32Array, Shape("node_count", 2)]  # a threshold, or value and weight

    def validate_state(self) -> None:
        node_count, splits = len(self.links), np.flatnonzero(self.links[:, _INPUT] != _LEAF)
        inputs, children = self.links[splits].T
        check_state(((self.roots >= 0) & (self.roots < node_count)).all(), "a tree's root")
        is_valid = (inputs >= 0) & (children > splits) & (children < node_count - 1)
        check_state(is_valid.all(), "a node's input or children")

    def get_max_input(self) -> int:
        return int(self.links[:, _INPUT].max(initial=_LEAF))


class _GrowthTask(NamedTuple):
    columns: Float32Array  # (inputs, rows)
    targets: Float32Array
    input_pool: IntArray  # inputs to draw from, repeated in proportion to their relevance
    try_count: int
    parent_weight: float
    generator: np.ndarray
    residuals: Float32Array  # a workspace, like the next
    spans: IntArray


def create_empty_forests() -> Forests:
    no_links = np.zeros((0, 2), np.int32)
    return Forests(no_links, no_links, np.zeros((0, 2), np.float32))


def fit_forests(
    inputs: Float32Array,
    rows_by_arm: list[IntArray],
    targets: FloatArray,
    relevance: FloatArray,
    noise_ratio: float,
) -> Forests:
    """One forest for each array of `rows_by_arm`.

    Inputs are tried for a split in proportion to `relevance`. A higher `noise_ratio` (the
    unexplained fraction of the targets' variance) gives larger leaves.
    """
    rng, input_count = np.random.default_rng(len(targets)), inputs.shape[1]
    input_pool = np.searchsorted(relevance.cumsum() / relevance.sum(), rng.random(4096))
    capacity = _TREE_COUNT * (2 * len(targets) + len(rows_by_arm))
    forests = Forests(
        np.zeros((len(rows_by_arm), _TREE_COUNT), np.int32),
        np.empty((capacity, 2), np.int32),
        np.empty((capacity, 2), np.float32),
    )
    task = _GrowthTask(
        columns=np.ascontiguousarray(inputs.T),
        targets=targets.astype(np.float32),
        input_pool=np.minimum(input_pool, input_count - 1),
        try_count=min(input_count + _EXTRA_TRY_COUNT, _MAX_TRY_COUNT),
        parent_weight=_MIN_PARENT_WEIGHT + _MAX_PARENT_WEIGHT * noise_ratio**4,
        generator=np.array([len(targets)], np.uint64),
        residuals=np.empty(len(targets), np.float32),
        spans=np.empty((2 * len(targets) + 1, 2), np.int64),
    )
    mean, node_count = float(targets.mean()), 0
    for arm, rows in enumerate(rows_by_arm):
        node_count = _grow_forest(forests, arm, node_count, rows.astype(np.uint32), mean, task)
    links, numbers = forests.links[:node_count].copy(), forests.numbers[:node_count].copy()
    return Forests(forests.roots, links, numbers)


@jit_internal(forceinline=True)
def _find_leaf(forests: Forests, node: int, inputs: Float32Array) -> int:
    links, numbers = forests.links, forests.numbers
    while links[node, _INPUT] != _LEAF:
        node = links[node, _LEFT_CHILD] + (inputs[links[node, _INPUT]] > numbers[node, _THRESHOLD])
    return node


@jit_internal
def predict_forest(forests: Forests, arm: int, inputs: Float32Array) -> float:
    total = 0.0
    for root in forests.roots[arm]:
        total += forests.numbers[_find_leaf(forests, np.int64(root), inputs), _VALUE]
    return total / forests.roots.shape[1]


@jit_internal
def update_leaves(forests: Forests, arm: int, inputs: Float32Array, target: float) -> float:
    """Add one row to its leaves, and return the prediction from before that."""
    total = 0.0
    for root in forests.roots[arm]:
        leaf = forests.numbers[_find_leaf(forests, np.int64(root), inputs)]
        total += leaf[_VALUE]
        leaf[_WEIGHT] += 1
        leaf[_VALUE] += (target - leaf[_VALUE]) / leaf[_WEIGHT]
    return total / forests.roots.shape[1]


@jit_entry_point(**WITHOUT_ALLOCATION)
def observe_rows(
    forests: Forests,
    arms: IntArray,
    inputs: Float32Array,
    targets: FloatArray,
    predictions: FloatArray,
) -> None:
    for row in range(len(arms)):
        predictions[row] = update_leaves(forests, arms[row], inputs[row], targets[row])


@jit_internal(forceinline=True)
def _draw_integer(generator: np.ndarray, stop: int) -> int:
    """A linear congruential generator (Knuth's MMIX), whose state is `generator[0]`."""
    generator[0] = generator[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    scaled = (generator[0] >> np.uint64(32)) * np.uint64(stop) >> np.uint64(32)
    return np.int64(scaled)  # type: ignore[return-value]


@jit_internal(fastmath=True)
def _find_split(rows: np.ndarray, task: _GrowthTask) -> tuple[int, float]:
    """The best of some random splits, each of which separates two rows of opposite residuals."""
    columns, residuals, generator = task.columns, task.residuals, task.generator
    best_input, best_threshold, best_gain = _LEAF, 0.0, 0.0
    scored_count = min(len(rows), _MAX_SCORED_ROW_COUNT)
    scored_total = np.float32(0)
    for index in range(scored_count):
        scored_total += residuals[index]
    for _ in range(task.try_count):
        first, second = _draw_integer(generator, len(rows)), _draw_integer(generator, len(rows))
        for _ in range(len(rows)):
            if (residuals[second] > 0) != (residuals[first] > 0):
                break
            second = second + 1 if second + 1 < len(rows) else 0
        for _ in range(8):
            candidate = task.input_pool[_draw_integer(generator, len(task.input_pool))]
            low, high = columns[candidate, rows[first]], columns[candidate, rows[second]]
            if low != high:
                break
        if low == high:
            continue
        fraction = np.float32(_draw_integer(generator, 800) + 100) / np.float32(1000)
        threshold, column = low + fraction * (high - low), columns[candidate]
        left_sum = left_count = np.float32(0)
        for index in range(scored_count):
            is_left = np.float32(column[rows[index]] <= threshold)
            left_sum += is_left * residuals[index]
            left_count += is_left
        left_sum -= scored_total * left_count / scored_count
        gain = (left_sum**2 + 1e-12) / (left_count * (scored_count - left_count) + 1)
        if gain > best_gain:
            best_input, best_threshold, best_gain = candidate, float(threshold), float(gain)
    return best_input, best_threshold


@jit_internal
def _partition_rows(rows: np.ndarray, column: Float32Array, threshold: float) -> int:
    """Move the rows at or below `threshold` to the front, and return their number."""
    left_count = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[left_count] = rows[left_count], row
        left_count += column[row] <= threshold
    return left_count


@jit_internal
def _grow_tree(forests: Forests, root: int, rows: np.ndarray, task: _GrowthTask) -> int:
    """Grow breadth first, and return the index after the last node.

    Until a node is grown, it holds its parent's value. The root holds the prior mean.
    """
    links, numbers, spans, residuals = forests.links, forests.numbers, task.spans, task.residuals
    spans[0, 0], spans[0, 1], node, stop_node = 0, len(rows), root, root + 1
    while node < stop_node:
        start, stop = spans[node - root, 0], spans[node - root, 1]
        node_rows, total, squares = rows[start:stop], 0.0, 0.0
        for index in range(len(node_rows)):
            residuals[index] = task.targets[node_rows[index]]
            total += residuals[index]
            squares += residuals[index] ** 2
        mean, weight = total / max(len(node_rows), 1), len(node_rows) + task.parent_weight
        value = (total + task.parent_weight * numbers[node, _VALUE]) / weight
        split_input, threshold, left_count = _LEAF, 0.0, 0
        if len(node_rows) >= 1 + task.parent_weight and squares - total * mean > 1e-6:
            for index in range(len(node_rows)):
                residuals[index] -= mean
            split_input, threshold = _find_split(node_rows, task)
        if split_input != _LEAF:
            left_count = _partition_rows(node_rows, task.columns[split_input], threshold)
        if 0 < left_count < len(node_rows):
            links[node, _INPUT], links[node, _LEFT_CHILD] = split_input, stop_node
            numbers[node, _THRESHOLD], numbers[node, _WEIGHT] = threshold, 0.0
            left, right = spans[stop_node - root], spans[stop_node - root + 1]
            left[0], left[1], right[0], right[1] = (
                start,
                start + left_count,
                start + left_count,
                stop,
            )
            numbers[stop_node, _VALUE] = numbers[stop_node + 1, _VALUE] = value
            stop_node += 2
        else:
            links[node, _INPUT], links[node, _LEFT_CHILD] = _LEAF, 0
            numbers[node, _VALUE], numbers[node, _WEIGHT] = value, weight
        node += 1
    return stop_node


@jit_entry_point(**WITHOUT_ALLOCATION)
def _grow_forest(
    forests: Forests,
    arm: int,
    node_count: int,
    rows: np.ndarray,
    prior_mean: float,
    task: _GrowthTask,
) -> int:
    """Append one arm's trees. Returns the new number of nodes."""
    bag_size = int(_IN_BAG_FRACTION * len(rows) + 0.9)
    for tree in range(forests.roots.shape[1]):
        for index in range(len(rows)):
            other = _draw_integer(task.generator, index + 1)
            rows[index], rows[other] = rows[other], rows[index]
        root = forests.roots[arm, tree] = node_count
        forests.numbers[root, _VALUE] = prior_mean
        node_count = _grow_tree(forests, root, rows[:bag_size], task)
    return node_count
