"""Reading a sheet of experiments: its settings, and the outcomes and status of each row."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from kernelbandits._internal.typing import IntArray
from kernelbandits.optimize.spaces.descriptors import find_descriptors
from kernelbandits.optimize.spreadsheet.outcome_detection import find_outcome_evidence
from kernelbandits.optimize.spreadsheet.records import describe_record
from kernelbandits.optimize.spreadsheet.rows import (
    FAILURE_WORDS,
    PENDING_WORDS,
    find_experiment_rows,
    normalize_text,
)
from kernelbandits.tables.cells import CATEGORY, NUMBER
from kernelbandits.tables.files.inference import get_dtype_kind
from kernelbandits.tables.reader import TableFile, concatenate_frames
from kernelbandits.tables.roles import ContextColumns, require_complete


class Sheet(NamedTuple):
    settings: pl.DataFrame
    outcomes: pl.DataFrame  # null if pending or not measured, NaN if failed


class ColumnRoles(NamedTuple):
    """What the user's options say about the columns, by their names in the sheet."""

    objectives: Sequence[str]
    drop: Sequence[str] = ()
    features: Sequence[str] = ()
    bounded: Collection[str] = ()  # alone in a constraint, so either a setting or an outcome
    confirmed: Collection[str] = ()  # settings, by a range, levels, a fixed value or a constraint
    listed: Collection[str] | None = None  # in the table of candidates


def read_sheet(table: TableFile, roles: ColumnRoles) -> Sheet:
    """Unless `roles.features` names the settings, they are all columns but records and outcomes."""
    names = ContextColumns(table, roles.objectives, roles.drop, roles.features).columns
    if roles.listed is not None:  # a bounded column that the candidates lack is an outcome
        names = [name for name in names if name in roles.listed or name not in roles.bounded]
    outcome_names = [
        *dict.fromkeys([*roles.objectives, *(n for n in roles.bounded if n not in names)])
    ]
    cells, row_numbers = _read_experiment_rows(table, names, outcome_names)

    # A bounded column may be an outcome, and then holds status words.
    status_names = [
        name for name in names if name in roles.bounded and _has_status_words(cells[name])
    ]
    with table.translate_errors():
        columns = table.parse_columns(
            {name: cells[name] for name in names if name not in status_names}, row_numbers
        )
        outcomes = {
            name: _parse_outcome(table, cells[name], row_numbers)
            for name in [*outcome_names, *status_names]
        }
    kept_names = {*roles.features, *roles.confirmed, *roles.bounded, *table.overridden}
    kept_names.update(
        name for name in roles.listed or () if name in columns and columns[name].dtype == pl.String
    )
    settings = {}
    for name, column in columns.items():
        if (
            name in kept_names
            or len(columns) == 1
            or not (reason := describe_record(column.alias(name)))
        ):
            settings[name] = column.alias(name)
        else:
            warnings.warn(f"column {name!r} is left out: {reason}", stacklevel=2)
    if not settings:
        raise ValueError(f"{table.path}: no column is left for the settings; use --features")

    if not roles.features:
        for name in _find_bounded_outcomes(table, settings, outcomes, roles):
            with table.translate_errors():
                outcomes[name] = _parse_outcome(table, cells[name], row_numbers)
            del settings[name]
    with table.translate_errors():
        for name, column in settings.items():
            if column.dtype.is_temporal():
                raise ValueError(f"column {name!r} holds dates, which cannot be a setting")
            require_complete(column, row_numbers, "setting (--drop a column that is not one)")
    return Sheet(pl.DataFrame(settings), pl.DataFrame(outcomes))


def read_candidates(table: TableFile, sheet: Sheet) -> pl.DataFrame:
    """The sheet's settings in its kinds and spellings, then descriptors of its categories."""
    names = table.find_columns(sheet.settings.columns)
    for name, known in zip(names, sheet.settings, strict=True):
        if len(known):
            kind = get_dtype_kind(known.dtype)
            table.set_expected_kind(
                name, kind, known.unique().to_list() if kind == CATEGORY else ()
            )
    cells, row_numbers = table.read_all(names)
    with table.translate_errors():
        pairs = zip(cells, sheet.settings.columns, strict=True)
        candidates = pl.DataFrame(
            [require_complete(column, row_numbers, "setting").alias(name) for column, name in pairs]
        )
    # Descriptors must be known for every level that has been tried.
    level_codes = {
        column.name: column.rank("dense").to_numpy() - 1
        for column in candidates.select(pl.col(pl.String))
        if set(sheet.settings[column.name]) <= set(column.unique())
    }
    outcome_keys = {name.casefold() for name in sheet.outcomes.columns}
    numbers = {}
    for name in table.columns if level_codes else ():
        if name not in names and name.casefold() not in outcome_keys:
            with suppress(ValueError):  # a column that cannot be read is no descriptor
                column = table.read_all([name]).cells.to_series()
                if column.dtype.is_numeric() and not (
                    column.has_nulls() or describe_record(column)
                ):
                    numbers[name] = column.cast(pl.Float64).to_numpy()
    descriptors = find_descriptors(level_codes, numbers)
    return candidates.with_columns(pl.Series(name, numbers[name]) for name in descriptors)


def _read_experiment_rows(
    table: TableFile, names: Sequence[str], outcome_names: Sequence[str]
) -> tuple[pl.DataFrame, IntArray]:
    """The unparsed cells. The first column is read even if dropped, as it labels summaries."""
    names = [*dict.fromkeys([*names, *outcome_names, table.columns[0]])]
    if not (blocks := list(table.read_blocks([], verbatim=names, allow_empty=True))):
        return pl.DataFrame(schema=dict.fromkeys(names, pl.Null)), np.empty(0, np.int64)
    cells = concatenate_frames([block.cells for block in blocks])
    cells.columns, row_numbers = names, np.concatenate([block.row_numbers for block in blocks])
    is_experiment = find_experiment_rows(cells, row_numbers, outcome_names)
    return cells.filter(is_experiment), row_numbers[is_experiment]


def _find_bounded_outcomes(
    table: TableFile,
    settings: dict[str, pl.Series],
    outcomes: dict[str, pl.Series],
    roles: ColumnRoles,
) -> list[str]:
    """The bounded columns that are outcomes. Any other column that looks like one is an error."""
    columns = settings | {name: outcomes[name] for name in roles.objectives}
    bounded_outcomes: list[str] = []
    while True:
        names = [name for name in table.columns if name in columns and name not in bounded_outcomes]
        frame = pl.DataFrame([columns[name] for name in names])
        evidence = find_outcome_evidence(frame, roles.objectives, roles.confirmed, roles.bounded)
        if not evidence:
            break
        name = next((name for name in evidence if name in roles.bounded), next(iter(evidence)))
        if name not in roles.bounded:
            raise ValueError(
                f"column {name!r} looks like an outcome: {evidence[name]}. Leave it out with "
                "--drop, make it an objective, or list the settings with --features"
            )
        bounded_outcomes.append(name)
    for name in roles.bounded:
        if name in settings and name not in (*bounded_outcomes, *roles.confirmed):
            message = f"column {name!r} is taken for a setting; --drop makes it a bounded outcome"
            warnings.warn(message, stacklevel=3)
    return bounded_outcomes


def _has_status_words(cells: pl.Series) -> bool:
    return normalize_text(cells).is_in(FAILURE_WORDS | (PENDING_WORDS - {""})).any()


def _parse_outcome(table: TableFile, cells: pl.Series, row_numbers: IntArray) -> pl.Series:
    """Numbers, null for a pending word and NaN for a failure word. Any other text is an error."""
    name, texts = cells.name, normalize_text(cells)
    is_failed = texts.is_in(FAILURE_WORDS)
    has_status = is_failed | texts.is_in(PENDING_WORDS)
    if has_status.all():
        numbers = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    else:
        table.set_expected_kind(name, NUMBER, lenient=True)
        with warnings.catch_warnings(action="ignore"):  # invalid cells are reported below
            parsed = table.parse_columns({name: cells.set(has_status, None)}, row_numbers)
        numbers = parsed[name].cast(pl.Float64, strict=False)
    if len(invalid_indices := (numbers.is_null() & ~has_status).arg_true()):
        index = invalid_indices[0]
        raise ValueError(
            f"column {name!r}, row {row_numbers[index]}: {cells[index]!r:.60} is not a number; "
            "enter a number (an estimate, below a detection limit), 'failed' or 'pending'"
        )
    return numbers.set(is_failed, np.nan).alias(name)
