"""Detection of context columns that were recorded after the decision, or that confound it.

If the stated propensities are right, an arm's importance weights have a mean of at most 1 in any
set of rows that was known before the decision; less where the arm has probability 0. The product
of (1 - b + b * weight) over such a set is then an e-value for any bet b in (0, 1), also if the
logging policy learns. Markov's inequality and a union bound give an exact false-alarm rate.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse, stats

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.evaluation.column_ranks import ColumnRanks, RankedColumn, sort_with_random_ties
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.log_batches import LogBatch
from kernelbandits.policies.arms import as_list
from kernelbandits.tables.names import format_names
from kernelbandits.tables.sources import Name

MAX_FALSE_ALARM_RATE = 0.01
# The share of the reward's rank variance above which a column reproduces it. A predictor of a
# continuous reward, such as last month's value, can explain far more than one of an event can.
MAX_EXPLAINED_SHARE, MAX_EXPLAINED_EVENT_SHARE = 0.995, 0.9
_MIN_SUSPECT_SHARE = 0.5  # above it a column is also tested jointly with each other column
_MIN_ROW_COUNT = 50  # in fewer rows a column can reproduce the reward by chance
_BIN_COUNT = 16  # more bins find narrower dependence, and raise the threshold
_MAX_TESTED_ARM_COUNT = 32  # the most frequent arms; the others have too few rows for any power
_BETS = np.geomspace(0.003, 0.7, 8)

_CONFIRMATION = (
    "Naming a column in --features (in Python, pre_treatment=) confirms that it was known before "
    "the decision"
)


class OutcomeColumnError(ValueError):
    """Context columns depend on the arm or reproduce the reward. `columns` names them."""

    columns: list[Name]


def validate_columns(log: EncodedLog, pre_treatment: Iterable[Any] | None) -> list[Name]:
    """Raise OutcomeColumnError, or return the confirmed columns that refute the propensities."""
    with prefix_errors("pre_treatment"):
        names = as_list(() if pre_treatment is None else pre_treatment, "the columns")
        confirmed = {log.schema.names[log.schema.get_column_index(name)] for name in names}
    # Rows of a cluster are dependent, so only the first of each is evidence.
    rows = np.sort(np.unique(log.sample.cluster_ids, return_index=True)[1])
    sample = log.sample.take_rows(rows)
    columns = [
        column._replace(ranks=column.ranks[rows], is_missing=column.is_missing[rows])
        for column in log.column_ranks
    ]
    shares = _compute_explained_shares(sample, columns)
    is_event = np.unique_counts(sample.rewards).counts.max() >= len(rows) / 2
    max_share = MAX_EXPLAINED_EVENT_SHARE if is_event else MAX_EXPLAINED_SHARE
    copies = [name for name, share in shares.items() if share >= max_share]
    suspects = [column for column in columns if shares[column.name] >= _MIN_SUSPECT_SHARE]
    suspect = max(suspects, key=lambda column: shares[column.name], default=None)
    dependent = _find_dependent_columns(sample, columns, suspect) if log.has_propensities else []
    _raise_for_columns(
        [name for name in copies if name not in confirmed],
        [name for name in dependent if name not in confirmed],
    )
    return dependent


def _raise_for_columns(copies: list[Name], dependent: list[Name]) -> None:
    sentences = []
    if copies:
        sentences.append(
            f"The reward is almost a function of context {_format_columns(copies)}. A column that "
            "was recorded after the decision must be left out (--drop)"
        )
    if dependent:
        sentences.append(
            f"The logged arm is related to context {_format_columns(dependent)}, which the stated "
            "propensities rule out. Either such a column is an outcome, and must be left out "
            "(--drop), or it is a confounder and the propensities are wrong: use --propensity "
            'estimate (in Python, propensities="estimate")'
        )
    if sentences:
        error = OutcomeColumnError(". ".join([*sentences, _CONFIRMATION]))
        error.columns = list(dict.fromkeys(copies + dependent))
        raise error


def _format_columns(names: list[Name]) -> str:
    return f"column{'s' * (len(names) > 1)} {format_names(names)}"


def _compute_explained_shares(sample: LogBatch, columns: ColumnRanks) -> dict[Name, float]:
    """The share of the reward's rank variance within arms that each column explains.

    Differences between rows that are adjacent in a column estimate the residual variance without
    assuming a functional form.
    """
    ranks, arm_indices = stats.rankdata(sample.rewards), sample.arm_indices
    arm_means = np.bincount(arm_indices, ranks) / np.bincount(arm_indices).clip(1)
    sum_of_squares = np.sum((ranks - arm_means[arm_indices]) ** 2)
    if sample.row_count < _MIN_ROW_COUNT or sum_of_squares < 1:
        return {column.name: 0.0 for column in columns}
    differences = (np.diff(ranks[sort_with_random_ties(column.ranks)]) for column in columns)
    return {
        column.name: 1 - difference @ difference / (2 * sum_of_squares)
        for column, difference in zip(columns, differences, strict=True)
    }


def _find_dependent_columns(
    sample: LogBatch, columns: ColumnRanks, suspect: RankedColumn | None
) -> list[Name]:
    binned_columns = [(column.name, _assign_bins(column)) for column in columns]
    if suspect is not None:
        # A noisy copy of the reward can depend on the arm in opposite directions in two segments.
        halves = {column.name: column.ranks > np.median(column.ranks) for column in columns}
        binned_columns += [(suspect.name, 1 * (halves[suspect.name] ^ h)) for h in halves.values()]
    test = _BalanceTest(sample)
    log_e_values = [(name, test.compute_log_e_values(bins)) for name, bins in binned_columns]
    test_count = max(sum(values.size for _, values in log_e_values), 1)
    threshold = np.log(test_count / MAX_FALSE_ALARM_RATE)
    return list(dict.fromkeys(name for name, values in log_e_values if values.max() > threshold))


def _assign_bins(column: RankedColumn) -> IntArray:
    """Quantile bins, of levels in order of frequency for a category; missing values come last."""
    counts = np.bincount(column.ranks)
    order = np.argsort(-counts, kind="stable") if column.is_category else np.arange(len(counts))
    bins = np.empty_like(counts)
    bins[order] = (counts[order].cumsum() - counts[order] / 2) * _BIN_COUNT // len(column.ranks)
    row_bins = np.where(column.is_missing, _BIN_COUNT, bins[column.ranks])
    return (np.bincount(row_bins) > 0).cumsum()[row_bins] - 1


class _BalanceTest:
    """Each row's factors of the e-values of the most frequent arms."""

    def __init__(self, sample: LogBatch) -> None:
        counts = np.bincount(sample.arm_indices)
        arms = np.argsort(-counts, kind="stable")[:_MAX_TESTED_ARM_COUNT]
        self._masks = None if sample.allowed is None else sample.allowed[:, arms].astype(float)
        self._arm_count = len(arms)
        self._rows, self._slots = np.nonzero(sample.arm_indices[:, None] == arms)
        weights = 1 / sample.propensities[self._rows]
        # A mean weight above 1 in the whole log is no fault of a column, and is reported apart.
        allowed_counts = sample.row_count if self._masks is None else self._masks.sum(axis=0)
        mean_weights = np.bincount(self._slots, weights, len(arms)) / np.maximum(allowed_counts, 1)
        weights /= mean_weights.clip(1)[self._slots]
        self._log_factors = np.log1p(np.outer(_BETS / (1 - _BETS), weights))

    def compute_log_e_values(self, bins: IntArray) -> FloatArray:
        """(bets, sets, arms), for each bin and for each union of the first or the last bins."""
        shape = (int(bins.max()) + 1, self._arm_count)
        cells = np.ravel_multi_index((bins[self._rows], self._slots), shape)
        gains = np.array(
            [np.bincount(cells, row, shape[0] * shape[1]) for row in self._log_factors]
        )
        if self._masks is None:
            allowed_counts = np.bincount(bins)[:, None]
        else:
            indicator = sparse.csc_array((np.ones(len(bins)), bins, np.arange(len(bins) + 1)))
            allowed_counts = indicator @ self._masks
        values = gains.reshape(-1, *shape) + np.log1p(-_BETS)[:, None, None] * allowed_counts
        prefixes, suffixes = values.cumsum(axis=1), values[:, ::-1].cumsum(axis=1)
        return np.concatenate([values, prefixes[:, 1:-1], suffixes[:, 1:-1]], axis=1)
