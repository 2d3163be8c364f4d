"""Detection of rows that belong to one unit, such as a repeat customer or a duplicated row.

Such rows are dependent. Split between folds, they let a policy memorize its test rewards, and
counted separately, they narrow the intervals.
"""

import re
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.evaluation.column_ranks import (
    ColumnRanks,
    RankedColumn,
    shuffle_levels,
    sort_with_random_ties,
)
from kernelbandits.evaluation.hashing import hash_rows
from kernelbandits.evaluation.log_batches import LogBatch

# Clustering by a key prevents a policy from learning that key's own effect. These limits separate
# units from segments, such as a region, and from placeholders, such as "guest".
MIN_CLUSTER_COUNT = 15
MAX_CLUSTER_SHARE = 0.1
MIN_UNNAMED_LEVEL_COUNT = 100  # of a category whose name does not say that it is an identifier
MAX_UNNAMED_CLUSTER_SIZE = 20  # its mean rows per level
MAX_CONTEXT_CLUSTER_SIZE = 100  # the mean rows per context, where only improbability is evidence
# Arm changes within a key, relative to those expected. Equal contexts may mix several units.
MAX_COLUMN_CHANGE_RATIO, MAX_CONTEXT_CHANGE_RATIO = 0.1, 0.6
_MIN_CHANGE_COUNT = 5  # of arms between adjacent keys; fewer look like thresholds of a rule
_MIN_Z_SCORE = 4.0  # a lower value detects fewer rows per key, and more by chance
_RARE_CONTEXT_RATE = 0.01  # expected equal rows; a higher value admits more chance repeats
_MIN_REPEAT_RATIO = 10  # observed over expected repeats; allows for correlated columns

_UNIT_NAME = re.compile(
    r"(id|uid|uuid|guid|email|emailaddress|username|(user|cust|customer|client|member|account"
    r"|patient|subject|participant|person|visitor|subscriber|household|player|student|device"
    r"|session|cookie)(id|uuid|no|number|key|hash|email|name)?)"
)


class ClusterRule(NamedTuple):
    """Rows with equal values in `column`, or else with equal contexts, form a cluster."""

    column: RankedColumn | None
    placeholder_keys: FloatArray  # too frequent to identify a unit

    def compute_keys(self, values: Matrix) -> FloatArray:
        """NaN for a row that is a cluster by itself."""
        columns = values if self.column is None else values[:, [self.column.column_index]]
        keys = hash_rows(columns)
        return np.where(np.isin(keys, self.placeholder_keys), np.nan, keys)

    def __str__(self) -> str:
        return "context" if self.column is None else f"value in column {self.column.name!r}"


class ClusterIndex:
    """Maps each key to the index of the first row that had it, across batches and passes."""

    def __init__(self) -> None:
        self._keys, self._ids = np.array([np.inf]), np.array([-1])  # sorted, with a sentinel

    def assign_ids(self, keys: FloatArray, row_indices: IntArray) -> IntArray:
        has_key = ~np.isnan(keys)
        unique_keys, first_rows = np.unique(keys[has_key], return_index=True)
        offsets = np.searchsorted(self._keys, unique_keys)
        is_new = self._keys[offsets] != unique_keys
        self._keys = np.insert(self._keys, offsets[is_new], unique_keys[is_new])
        self._ids = np.insert(self._ids, offsets[is_new], row_indices[has_key][first_rows[is_new]])
        ids = row_indices.copy()
        ids[has_key] = self._ids[np.searchsorted(self._keys, keys[has_key])]
        return ids


def detect_clusters(sample: LogBatch, columns: ColumnRanks) -> ClusterRule | None:
    """The coarsest identifier column, or else the whole context if it repeats beyond chance."""
    identifiers = [column for column in columns if _is_identifier(column, sample)]
    if identifiers:
        column = min(identifiers, key=lambda column: column.ranks.max())
        keys = hash_rows(sample.values[:, [column.column_index]])
        missing_key = hash_rows(np.array([[np.nan]]))
        return ClusterRule(column, np.append(keys[_is_placeholder(column.ranks)], missing_key))
    keys = hash_rows(sample.values)
    ranks = shuffle_levels(keys)
    is_eligible = ~_is_placeholder(ranks)
    if len(columns) > 1 and (
        _has_improbable_repeats(ranks, is_eligible, columns)
        or _has_constant_arms(ranks, is_eligible, sample, MAX_CONTEXT_CHANGE_RATIO)
    ):
        return ClusterRule(None, np.unique(keys[~is_eligible]))
    return None


def _is_placeholder(ranks: IntArray) -> BoolArray:
    return np.bincount(ranks)[ranks] > MAX_CLUSTER_SHARE * len(ranks)


def _is_identifier(column: RankedColumn, sample: LogBatch) -> bool:
    is_eligible = ~(column.is_missing | _is_placeholder(column.ranks))
    level_count, row_count = (
        np.count_nonzero(np.bincount(column.ranks[is_eligible])),
        is_eligible.sum(),
    )
    if not MIN_CLUSTER_COUNT <= level_count < row_count:
        return False
    min_level_count = max(MIN_UNNAMED_LEVEL_COUNT, row_count / MAX_UNNAMED_CLUSTER_SIZE)
    return bool(
        _UNIT_NAME.fullmatch(re.sub("[^a-z0-9]", "", str(column.name).lower()))
        or (column.is_category and level_count >= min_level_count)
        or _has_constant_arms(column.ranks, is_eligible, sample, MAX_COLUMN_CHANGE_RATIO)
    )


def _has_constant_arms(
    ranks: IntArray, is_eligible: BoolArray, sample: LogBatch, max_change_ratio: float
) -> bool:
    """Whether arms were assigned per key: they change between adjacent keys, but not within one.

    A logging policy that depends on the key also repeats arms. Its propensities state how often,
    and a smooth dependence repeats them between adjacent keys too.
    """
    rows = np.flatnonzero(is_eligible)[sort_with_random_ties(ranks[is_eligible])]
    is_same_key, changes = np.diff(ranks[rows]) == 0, np.diff(sample.arm_indices[rows]) != 0
    if is_same_key.sum() < MIN_CLUSTER_COUNT or changes[~is_same_key].sum() < _MIN_CHANGE_COUNT:
        return False
    change_rate = np.fmin(changes[~is_same_key].mean(), 1 - sample.propensities[rows].mean())
    expected_count, change_count = change_rate * is_same_key.sum(), changes[is_same_key].sum()
    noise_limit = expected_count - _MIN_Z_SCORE * np.sqrt(expected_count)
    return bool(change_count < min(max_change_ratio * expected_count, noise_limit))


def _has_improbable_repeats(ranks: IntArray, is_eligible: BoolArray, columns: ColumnRanks) -> bool:
    """Whether contexts repeat that would be unique if the columns were independent."""
    counts, row_count = np.bincount(ranks)[ranks], len(ranks)
    log_shares = sum(np.log(np.bincount(c.ranks)[c.ranks] / row_count) for c in columns)
    expected_repeats = row_count * np.exp(log_shares)
    is_rare = is_eligible & (expected_repeats < _RARE_CONTEXT_RATE)
    repeat_count = np.sum(counts[is_rare] > 1)
    return bool(
        repeat_count >= MIN_CLUSTER_COUNT + _MIN_REPEAT_RATIO * expected_repeats[is_rare].sum()
        and is_eligible.sum() <= MAX_CONTEXT_CLUSTER_SIZE * np.sum(1 / counts[is_eligible])
    )
