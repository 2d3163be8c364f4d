"""Building an optimiser from a sheet of experiments and the options of `suggest`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.optimize.constraints import LinearConstraint, parse_constraint
from kernelbandits.optimize.optimizer import Optimizer
from kernelbandits.optimize.spaces.levels import NumericLevels
from kernelbandits.optimize.spreadsheet.inference import (
    Bounds,
    find_totals,
    include_value,
    infer_parameters,
    parse_value,
)
from kernelbandits.optimize.spreadsheet.sheet import ColumnRoles, Sheet, read_candidates, read_sheet
from kernelbandits.tables.names import find_column
from kernelbandits.tables.reader import TableFile

# Experiments are expensive, so a sheet up to this size gets a finer and slower model.
_MAX_FINE_ROW_COUNT, _FINE_CELL_COUNT = 10_000, 400


@dataclass(frozen=True, kw_only=True)
class CampaignOptions:
    """Column names are as the user typed them."""

    objectives: Sequence[tuple[str, str | float]]
    constraints: Sequence[str]
    ranges: Mapping[str, Bounds]
    levels: Mapping[str, Sequence[str]]
    fixed: Mapping[str, str]
    candidates: Path | None
    detects_totals: bool
    drop: Sequence[str]
    features: Sequence[str]
    types: Mapping[str, str]
    remaining_count: int
    seed: int


class Campaign(NamedTuple):
    sheet: Sheet
    optimizer: Optimizer  # it has been told every row
    fixed: dict[str, Any]


def load_campaign(path: Path, options: CampaignOptions) -> Campaign:
    table = TableFile(path, options.types)
    objective_names = table.find_columns([name for name, _ in options.objectives])
    objectives = dict(zip(objective_names, (goal for _, goal in options.objectives), strict=True))
    if len(objectives) < len(objective_names):
        raise ValueError("each column can be an objective only once")
    ranges, levels = _resolve_keys(table, options.ranges), _resolve_keys(table, options.levels)
    fixed_texts = _resolve_keys(table, options.fixed)
    notations = {name: kind for name, kind in options.types.items() if name == "*"}
    candidate_table = TableFile(options.candidates, notations) if options.candidates else None
    listed = (
        [_match_column(table, name) for name in candidate_table.columns]
        if candidate_table
        else None
    )
    constraints = _parse_constraints(
        options.constraints, [*dict.fromkeys([*table.columns, *(listed or ())])]
    )
    constrained = [[n for n in c.coefficients if n in table.columns] for c in constraints]
    pairs = list(zip(constraints, constrained, strict=True))
    confirmed = [*ranges, *levels, *fixed_texts]
    confirmed += [name for c, names in pairs if len(c.coefficients) > 1 for name in names]
    bounded = [name for c, names in pairs if len(c.coefficients) == 1 for name in names]
    features = table.find_columns(options.features)
    sheet = read_sheet(
        table, ColumnRoles(objective_names, options.drop, features, bounded, confirmed, listed)
    )
    for name in (*ranges, *levels, *fixed_texts):
        if name not in sheet.settings.columns:
            raise ValueError(
                f"column {name!r} is not a setting, so it has no range, levels or value"
            )

    def create_optimizer(**space: Any) -> Optimizer:
        row_count = sheet.settings.height
        if row_count <= _MAX_FINE_ROW_COUNT:
            space["cells"] = _FINE_CELL_COUNT
        optimizer = Optimizer(
            budget=row_count + options.remaining_count,
            seed=options.seed,
            objectives=objectives,
            constraints=constraints,
            repeats=False,
            **space,
        )
        _tell_rows(optimizer, sheet)
        return optimizer

    if candidate_table:
        candidates = read_candidates(candidate_table, sheet)
        fixed = {name: parse_value(candidates[name], text) for name, text in fixed_texts.items()}
        return Campaign(sheet, create_optimizer(candidates=candidates), fixed)

    totals = find_totals(sheet.settings) if options.detects_totals else {}
    stated_equalities = [set(c.coefficients) for c in constraints if c.low == c.high]
    totals = {
        names: total for names, total in totals.items() if set(names) not in stated_equalities
    }
    for infers_levels in True, False:
        parameters = infer_parameters(sheet.settings, ranges, totals, levels, infers_levels)
        fixed = {}
        for name, text in fixed_texts.items():
            with prefix_errors(f"--fix {name}"):
                parameters[name], fixed[name] = include_value(parameters[name], text)
        optimizer = create_optimizer(space=parameters, totals=totals)
        inferred = [
            p for n, p in parameters.items() if isinstance(p, NumericLevels) and n not in levels
        ]
        if not (inferred and optimizer.is_exhausted(fixed)):
            break
        warnings.warn("every combination of levels is tried, so they become ranges", stacklevel=2)
    return Campaign(sheet, optimizer, fixed)


def _resolve_keys[Value](table: TableFile, by_name: Mapping[str, Value]) -> dict[str, Value]:
    return dict(zip(table.find_columns(list(by_name)), by_name.values(), strict=True))


def _match_column(table: TableFile, name: str) -> str:
    """The spelling of `name` in `table`, if it has that column."""
    try:
        return find_column(table.columns, name)
    except ValueError:
        return name


def _parse_constraints(texts: Sequence[str], columns: Sequence[str]) -> list[LinearConstraint]:
    spellings = {form: name for name in columns for form in (name.lower(), name)}
    constraints = []
    for text in texts:
        for constraint in parse_constraint(text, spellings):
            coefficients: dict[str, float] = {}
            for name, coefficient in constraint.coefficients.items():
                with prefix_errors(f"constraint {text!r}"):
                    column = find_column(columns, name)
                coefficients[column] = coefficients.get(column, 0.0) + coefficient
            constraints.append(constraint._replace(coefficients=coefficients))
    return constraints


def _tell_rows(optimizer: Optimizer, sheet: Sheet) -> None:
    is_pending = sheet.outcomes.select(pl.all_horizontal(pl.all().is_null())).to_series()
    rows = zip(sheet.settings.to_dicts(), sheet.outcomes.to_dicts(), is_pending, strict=True)
    for x, values, is_row_pending in rows:
        if is_row_pending:
            optimizer.reserve(x, outside=True)
        else:
            optimizer.tell(x, values, outside=True)
