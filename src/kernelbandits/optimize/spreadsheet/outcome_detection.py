"""Evidence that a numeric column of a sheet was measured, and not set.

Taken for a setting, an outcome explains the objective better than the true settings do, and the
suggestions then ignore them.
"""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from kernelbandits._internal.typing import FloatArray
from kernelbandits.optimize.spreadsheet.inference import find_totals

_MIN_ROW_COUNT = 10  # fewer rows correlate by chance too often
_MAX_ROW_COUNT = 500
# Lower thresholds find more outcomes, and stop more sheets that have none.
_MIN_CORRELATION = 0.96  # with an objective, as the only evidence
_MIN_EXPLAINED_SHARE = 0.8  # of the variance, by the other settings, on held-out rows
_MIN_SUPPORTING_CORRELATION = 0.6
_MIN_BOUNDED_EXPLAINED_SHARE = 0.5  # for a column that a constraint bounds

_OUTCOME_HEADER = re.compile(
    r"(?<![a-z])(yield|(im)?purity|ee|conversion|selectivity|titer|titre|accuracy|score|result)"
    r"(?![a-z])",
    re.IGNORECASE,
)


def find_outcome_evidence(
    table: pl.DataFrame,
    objective_names: Collection[str],
    confirmed_names: Collection[str],
    bounded_names: Collection[str],
) -> dict[str, str]:
    """The reason for each column that looks like an outcome, the most suspicious first.

    `table` has the objectives and the possible settings in the sheet's order. Columns in
    `confirmed_names` are settings. Weaker evidence suffices for those in `bounded_names`.
    """
    settings = table.drop(objective_names)
    is_pending = table.select(pl.all_horizontal(pl.col(objective_names).is_null())).to_series()
    complete = table.fill_nan(None).drop_nulls().head(_MAX_ROW_COUNT)
    exempt_names = {*confirmed_names, *sum(find_totals(complete.drop(objective_names)), ())}
    first_index = min(map(table.get_column_index, objective_names))
    leading_columns = [column for column in complete[:, :first_index] if column.dtype.is_numeric()]
    is_after_design = first_index > 0 and not any(map(_looks_measured, leading_columns))

    findings = []
    for column in settings:
        name, is_bounded = column.name, column.name in bounded_names
        if name in exempt_names or settings.width == 1:
            continue
        is_trailing = 0 < first_index < table.get_column_index(name)
        if is_pending.any() and column.filter(is_pending).is_null().all():
            findings.append((4.0, name, "it is blank wherever the result is pending"))
        elif not column.dtype.is_numeric() and column.dtype != pl.Null:
            continue
        elif _OUTCOME_HEADER.search(name) and (is_bounded or 2 * column.n_unique() > len(column)):
            findings.append((3.0, name, "its name is that of an outcome"))
        elif is_bounded and is_trailing:
            findings.append((3.0, name, "it follows an objective"))
        elif len(complete) >= _MIN_ROW_COUNT and _looks_measured(complete[name]):
            values = complete[name].cast(pl.Float64).to_numpy()
            correlation, objective = max(
                (_compute_correlation(values, complete[other].to_numpy()), other)
                for other in objective_names
            )
            share = _compute_explained_share(values, complete.drop(*objective_names, name))
            is_supported = is_trailing or correlation >= _MIN_SUPPORTING_CORRELATION
            if correlation >= _MIN_CORRELATION:
                reason = f"its correlation with {objective!r} is {correlation:.2f}"
            elif share >= (
                _MIN_BOUNDED_EXPLAINED_SHARE if is_bounded else _MIN_EXPLAINED_SHARE
            ) and (is_supported or is_bounded):
                reason = f"the other columns predict {share:.0%} of its variance"
            elif is_trailing and is_after_design:
                reason = "it follows an objective, and has no levels, unlike the settings"
            else:
                continue
            findings.append((correlation + is_trailing, name, reason))
    return {name: reason for _, name, reason in sorted(findings, reverse=True)}


def _looks_measured(column: pl.Series) -> bool:
    """Whether most values are distinct, without being the evenly spaced points of a design."""
    if not column.dtype.is_numeric():
        return False
    gaps = np.diff(np.unique(column.cast(pl.Float64).to_numpy()))
    return bool(len(gaps) >= min(0.6 * len(column), 40) > 0 and np.ptp(gaps) > 0.1 * gaps.mean())


def _compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """The smaller in magnitude of the linear and the rank correlation, so outliers do not count."""
    if not np.ptp(second):
        return 0.0
    ranks = [pl.Series(values).rank().to_numpy() for values in (first, second)]
    return float(min(abs(np.corrcoef(first, second)[0, 1]), abs(np.corrcoef(ranks)[0, 1])))


def _compute_explained_share(values: FloatArray, others: pl.DataFrame) -> float:
    """The best leave-one-out R² of additive quadratic models: of each column, and of all."""
    blocks = []
    for column in others:
        if column.dtype.is_numeric():
            numbers = column.cast(pl.Float64).to_numpy()
            numbers = (numbers - numbers.mean()) / (numbers.std() or 1)
            blocks.append(np.column_stack([numbers, numbers**2 / 2]))
        else:
            blocks.append(column.to_dummies().to_numpy() * 1.0)
    centered, shares = values - values.mean(), []
    for features in [*blocks, np.hstack(blocks)]:
        basis, singular_values, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
        shrinkage = singular_values**2 / (singular_values**2 + 0.05)
        leverages = basis**2 @ shrinkage + 1 / len(values)
        errors = (centered - basis @ (shrinkage * (centered @ basis))) / (1 - leverages)
        shares.append(1 - errors @ errors / (centered @ centered))
    return float(max(shares))
