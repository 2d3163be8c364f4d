"""The roles of a file's columns: which are the context, and the checks of the other columns."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.tables.cells import CATEGORY
from kernelbandits.tables.names import format_names
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.schema import Schema


class ContextColumns:
    """The columns of a file that a policy receives.

    With a fixed `schema` they are the policy's columns, parsed with its kinds and spellings.
    Otherwise they are `features`, or else all except `reserved` (which have another role), `drop`
    and a log's metadata (`propensity`, and names that start with an underscore).
    """

    def __init__(
        self,
        table: TableFile,
        reserved: Sequence[str] = (),
        drop: Sequence[str] = (),
        features: Sequence[str] = (),
        schema: Schema | None = None,
    ) -> None:
        excluded = {*reserved, *table.find_columns(drop)}
        available = [name for name in table.columns if not (name in excluded or _is_metadata(name))]
        self._policy_names: list[Any]
        if schema is not None and schema.fixed:
            self._policy_names = schema.names
            self.columns = _match_schema(table, schema, available)
        else:
            selected = dict.fromkeys(table.find_columns(features) or available)
            self.columns = [name for name in selected if name in reserved or name not in excluded]
            self._policy_names = self.columns
        if conflicts := [name for name in self.columns if name in reserved]:
            raise ValueError(f"column {conflicts[0]!r} cannot be context as well")
        self._overridden = set(table.overridden)

    def select_contexts(self, cells: pl.DataFrame) -> Any:
        """The contexts in a block that starts with `columns`, under the policy's names."""
        columns = {}
        for name, column in zip(self._policy_names, cells.get_columns(), strict=False):
            # As plain text, a column of dates with the type `category` would be inferred as dates.
            is_categorical = column.name in self._overridden and column.dtype == pl.String
            columns[name] = column.cast(pl.Categorical) if is_categorical else column
        if all(isinstance(name, str) for name in columns):
            return pl.DataFrame(columns or None, height=cells.height)
        return columns


def require_complete(cells: pl.Series, row_numbers: IntArray, role: str) -> pl.Series:
    if cells.has_nulls():
        row_number = row_numbers[cells.is_null().arg_true()[0]]
        raise ValueError(f"column {cells.name!r}, row {row_number}: the {role} is missing")
    return cells


def require_numbers(cells: pl.Series, row_numbers: IntArray, role: str) -> FloatArray:
    if cells.dtype == pl.String or cells.dtype.is_temporal():
        raise ValueError(f"column {cells.name!r} must hold numbers, to be the {role}")
    return require_complete(cells, row_numbers, role).cast(pl.Float64).to_numpy()


def require_rows(
    is_valid: BoolArray, cells: pl.Series, row_numbers: IntArray, requirement: str
) -> None:
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"column {cells.name!r}, row {row_numbers[index]}: {requirement}, not {cells[index]!r}"
        )


def _match_schema(table: TableFile, schema: Schema, available: list[str]) -> list[str]:
    """The file's column for each of the schema's, which it is then set to be parsed like."""
    is_positional = schema.names == list(range(schema.width or 1)) and "0" not in table.columns
    columns = available if is_positional else table.find_columns(list(map(str, schema.names)))
    if len(columns) != schema.width:
        raise ValueError(
            f"the policy knows its {schema.width} columns by position, "
            f"and {table.path} has {len(available)}: {format_names(available)}"
        )
    for column, name, kind in zip(columns, schema.names, schema.kinds, strict=True):
        table.set_expected_kind(column, kind, schema.get_levels(name) if kind == CATEGORY else ())
    return columns


def _is_metadata(name: str) -> bool:
    return name.startswith("_") or name.casefold() == "propensity"
