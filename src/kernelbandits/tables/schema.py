"""The names and kinds of a policy's columns, and the encoding of contexts as floats."""

import struct
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.randomness import draw_entropy
from kernelbandits.storage import check_state, storable
from kernelbandits.tables import cells
from kernelbandits.tables.cells import CATEGORY, DATE, FLAG, KINDS, NUMBER
from kernelbandits.tables.columns import encode_column, get_most_frequent, infer_column_kind
from kernelbandits.tables.identifiers import is_contact_detail, is_identifier_column
from kernelbandits.tables.levels import MAX_STORED_LEVELS, SALT_SIZE, LevelTable
from kernelbandits.tables.names import format_names, is_index_column
from kernelbandits.tables.sources import (
    MAX_COLUMNS,
    Name,
    Source,
    as_row,
    as_source,
    is_sparse,
    require_unique_names,
)

_FLOAT64 = np.dtype(np.float64)
_FAST_PATH_ERRORS = (LookupError, ValueError, TypeError, OverflowError, struct.error)

type _CellCounts = list[tuple[Any, int]]


class Encoded(NamedTuple):
    """A row or a table that is already encoded. It is accepted wherever contexts are."""

    values: Any


@dataclass(frozen=True, kw_only=True)
class SchemaState:
    types: dict[Name, str]
    identifiers: dict[Name, bool]
    salt: bytes
    fixed: bool
    names: list[Name]
    kinds: list[str | None]
    level_tables: dict[int, LevelTable]  # by column index

    def validate_state(self) -> None:
        check_state(len(self.salt) <= SALT_SIZE, "the salt is too long")
        check_state(self.fixed or not self.names, "a schema that is not fixed has columns")
        check_state(len(self.kinds) == len(self.names), "kinds and names differ in length")
        check_state(len(set(self.names)) == len(self.names), "a column name is repeated")
        check_state({*self.kinds, *self.types.values()} <= {*KINDS, None}, "a kind is unknown")
        check_state(
            all(0 <= index < len(self.names) for index in self.level_tables),
            "level_tables has a column index out of range",
        )


@storable("schema", version=1, state=SchemaState)
class Schema:
    """Encodes contexts as floats, the only form that models receive.

    Numbers are unchanged, flags are 0 and 1, dates are days since 1970, a category is a salted hash
    of its text, and a missing cell is NaN. `learn=True` fixes the names on first use, and each
    column's kind at its first non-missing cell.

    Args:
        types: Fixes the kinds of some columns in advance.
        identifiers: Overrides `is_identifier` for some columns.

    >>> schema = Schema()
    >>> age, city = schema.encode_row({"age": 41, "city": "Leeds"}, learn=True)
    >>> schema.kinds, schema.format_value("city", city)
    (['number', 'category'], 'Leeds')
    >>> schema.encode_table([{"city": None, "age": 7}])
    array([[ 7., nan]])
    """

    _used_names: set[Name] | None = None  # None for all
    _is_redacted = False

    def __init__(
        self,
        types: Mapping[Name, str] | None = None,
        *,
        identifiers: Mapping[Name, bool] | None = None,
    ) -> None:
        self.types, self.identifiers = dict(types or {}), dict(identifiers or {})
        for name, kind in self.types.items():
            if kind not in KINDS:
                raise ValueError(f"column {name!r}: a type is one of {KINDS}, not {kind!r}")
        self.fixed = False  # whether the names are known; there may be none
        self._salt = draw_entropy(8 * SALT_SIZE).to_bytes(SALT_SIZE)
        self._level_tables: dict[int, LevelTable] = {}
        self._set_columns([], [])

    def encode_row(self, context: Any, learn: bool = False) -> np.ndarray:
        """One context as `width` floats. The result may be the caller's own array."""
        if type(context) is np.ndarray and context.shape == self._numeric_row_shape:
            if context.dtype is _FLOAT64:
                values = np.ascontiguousarray(context)
                if not _has_infinity(values):
                    return values
            elif context.dtype.kind in "fiub":
                return self.encode_row(context.astype(_FLOAT64))
        if type(context) is Encoded:
            return context.values
        row = context if type(context) is dict else as_row(context, self._get_used_names())
        if self.fixed:
            try:
                return self._encode_row_fast(row, learn)
            except _FAST_PATH_ERRORS:
                pass  # the validating encoder accepts the row or names the cause
        return self._encode_row_validated(row, learn)

    def encode_table(self, contexts: Any, learn: bool = False) -> Any:
        """Contexts as (rows, width) floats. Float arrays are not copied; sparse ones become CSR."""
        if type(contexts) is Encoded:
            return contexts.values
        is_numeric = type(contexts) in (np.ndarray, np.memmap) and contexts.dtype.kind in "fiub"
        if is_sparse(contexts) or (is_numeric and contexts.ndim == 2 and self._is_all_numeric()):
            return self._encode_matrix(contexts, learn)
        if type(contexts) is list and self.fixed and not learn and {*map(type, contexts)} == {dict}:
            with suppress(*_FAST_PATH_ERRORS):
                return np.array([self._encode_row_fast(row, False) for row in contexts])
        source = as_source(contexts, self._get_used_names())
        if not source.row_count and not source.width:
            return np.empty((0, self.width))
        names, kinds = self._resolve_columns(source.names, source.width)
        values, levels = self._encode_source(source, names, kinds)
        _require_finite(values, names)
        if learn:
            self._commit_columns(names, kinds, levels)
        return values

    def add_columns(self, names: Iterable[Name]) -> None:
        """Append columns, whose kinds are inferred from later contexts."""
        new_names = [names] if isinstance(names, str) else list(names)
        if not self.fixed:
            raise ValueError("there are no columns to add to before the first context")
        _validate_width(self.width + len(new_names))
        self._set_columns(
            require_unique_names(self.names + new_names),
            self.kinds + [self.types.get(name) for name in new_names],
        )

    def copy(self) -> Schema:
        """An independent schema with the same salt, which therefore gives the same values."""
        return self._replace_tables({i: table.copy() for i, table in self._level_tables.items()})

    def share_salt(self, other: Schema) -> None:
        """Encode text as `other` does, unless this schema already has columns."""
        self._salt = self._salt if self.fixed else other._salt

    def copy_without_rare_levels(self) -> Schema:
        """A copy that has no record of a level, not even its hash, unless a file may spell it."""
        tables = self._redact_tables()
        for table in tables.values():
            table.counts = {value: table.counts[value] for value in table.spellings}
        schema = self._replace_tables(tables)
        schema._is_redacted = True
        return schema

    def merge(self, *others: Schema) -> None:
        """Add what copies of this schema have learnt from parts of one table."""
        initial_counts = {index: dict(table.counts) for index, table in self._level_tables.items()}
        for other in (other for other in others if other.fixed):
            kind_pairs = zip(self.kinds or other.kinds, other.kinds, strict=True)
            kinds = [cells.merge_kinds({*pair} - {None}) for pair in kind_pairs]
            self._commit_columns(other.names, kinds, {})
            for index, table in other._level_tables.items():
                for value, count in table.counts.items():
                    added = count - initial_counts.get(index, {}).get(value, 0)
                    self._level_tables[index].add_level(value, table.spellings.get(value), added)

    def get_levels(self, column: Name) -> list[str]:
        """One spelling of each stored level of a category column, including identifiers."""
        table = self._level_tables.get(self.get_column_index(column))
        return list(table.spellings.values()) if table else []

    def is_identifier(self, column: Name) -> bool:
        """Whether this is a category column whose levels stand for individual people."""
        index = self.get_column_index(column)
        if not (table := self._level_tables.get(index)):
            return False
        if (name := self.names[index]) in self.identifiers:
            return self.identifiers[name]
        level_counts = len(table.counts), len(table.get_frequent_values())
        return is_identifier_column(name, list(table.spellings.values()), *level_counts)

    def format_value(self, column: Name, value: float) -> str:
        """An encoded value as the user would write it, or a pseudonym if that identifies a person.

        `column` is a name or an index.
        """
        index = self.get_column_index(column)
        kind = self.kinds[index]
        if np.isnan(value):
            return "(missing)"
        if kind == CATEGORY:
            spellings = self._get_public_spellings(index, [value])
            return spellings.get(value, f"(level {int(value):012x})")
        if kind == FLAG and value in (0, 1):
            return cells.format_level(bool(value))
        return cells.format_date(value) if kind == DATE else f"{value:.6g}"

    def set_used_columns(self, names: Iterable[Name]) -> None:
        """A model calls this before it is saved. Files spell no level of any other column."""
        if not self._is_redacted:  # a model without rows may not know which columns it uses
            self._used_names = set(names)

    def get_column_index(self, column: Name) -> int:
        if column in self.names:
            return self.names.index(column)
        if isinstance(column, int | np.integer) and 0 <= column < self.width:
            return int(column)
        raise ValueError(f"there is no column {column!r}")

    def to_state(self) -> SchemaState:
        return replace(self.__getstate__(), level_tables=self._redact_tables())

    def restore_state(self, state: SchemaState) -> None:
        self.types, self.identifiers, self.fixed = state.types, state.identifiers, state.fixed
        self._salt, self._level_tables = state.salt, state.level_tables
        self._set_columns(state.names, state.kinds)

    def __getstate__(self) -> SchemaState:
        return SchemaState(
            types=self.types,
            identifiers=self.identifiers,
            salt=self._salt,
            fixed=self.fixed,
            names=self.names,
            kinds=self.kinds,
            level_tables=self._level_tables,
        )

    __setstate__ = restore_state

    def _replace_tables(self, level_tables: dict[int, LevelTable]) -> Schema:
        schema = object.__new__(type(self))
        schema.restore_state(replace(self.__getstate__(), level_tables=level_tables))
        return schema

    def _redact_tables(self) -> dict[int, LevelTable]:
        """Copies that spell only the frequent levels of used columns, and no identifier."""
        tables = {}
        for index, table in self._level_tables.items():
            is_used = self._used_names is None or self.names[index] in self._used_names
            values = table.get_frequent_values() if is_used else []
            tables[index] = table.copy(self._get_public_spellings(index, values))
        return tables

    def _get_public_spellings(self, index: int, values: list[float]) -> dict[float, str]:
        name, spellings = self.names[index], self._level_tables[index].spellings
        if not values or self.is_identifier(name):
            return {}
        return {
            value: text
            for value in values
            if (text := spellings.get(value))
            and (name in self.identifiers or not is_contact_detail(text))
        }

    def _get_level_table(self, index: int) -> LevelTable:
        """The column's table, or a temporary one until the column is known to be a category."""
        return self._level_tables.get(index) or LevelTable(self._salt)

    def _set_columns(self, names: list[Name], kinds: list[str | None]) -> None:
        """Set the layout, and derive the lookup structures of `_encode_row_fast` from it."""
        self.names, self.kinds, self.width = names, kinds, len(names)
        self.categorical = np.array([kind == CATEGORY for kind in kinds], bool)
        self._category_columns = [
            (index, self._level_tables.setdefault(index, self._get_level_table(index)))
            for index, kind in enumerate(kinds)
            if kind == CATEGORY
        ]
        self._date_indices = [index for index, kind in enumerate(kinds) if kind == DATE]
        self._untyped_indices = [index for index, kind in enumerate(kinds) if kind is None]
        accepts_arrays = self.fixed and self._is_all_numeric() and not self._untyped_indices
        self._numeric_row_shape = (self.width,) if accepts_arrays else None
        self._get_cells: Callable[[Any], Any] = (
            itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]
        )
        self._pack_cells: Callable[..., None] = struct.Struct(f"{self.width}d").pack_into

    def _get_used_names(self) -> list[Name] | None:
        return self.names if self.fixed else None

    def _is_all_numeric(self) -> bool:
        has_stated_text = bool({CATEGORY, DATE} & {*self.types.values()})
        return not (self._category_columns or self._date_indices or has_stated_text)

    def _resolve_columns(
        self, input_names: list[Name] | None, input_width: int
    ) -> tuple[list[Name], list[str | None]]:
        """The names, and a copy of the kinds, with which to encode an input with these columns."""
        if self.fixed:
            if input_names is None and input_width != self.width:
                raise ValueError(f"expected {self.width} columns, got {input_width}")
            if input_names is not None and input_names != self.names:
                _require_columns(self.names, input_names)
            return self.names, list(self.kinds)
        _validate_width(input_width)
        for name in input_names or ():
            if not isinstance(name, str | int | np.integer):
                raise ValueError(f"a column's name is text or a whole number, not {name!r}")
        names: list[Name] = (
            list(range(input_width))
            if input_names is None
            else [name for name in input_names if name in self.types or not is_index_column(name)]
        )
        _require_columns([*self.types, *self.identifiers], names)
        return names, [self.types.get(name) for name in names]

    def _commit_columns(
        self, names: list[Name], kinds: list[str | None], levels: Mapping[int, _CellCounts]
    ) -> None:
        if kinds != self.kinds or not self.fixed:
            self.fixed = True
            self._set_columns(names, kinds)
        for index, column_levels in levels.items():
            table = self._level_tables[index]
            for cell, row_count in column_levels:
                if not cells.is_missing(cell):
                    text = cells.format_level(cell)
                    table.add_level(table.encode_level(text), text, row_count)

    def _encode_row_fast(self, row: Any, learn: bool) -> np.ndarray:
        """Pack a valid row that changes no kind with one C call. Other rows raise."""
        row_cells: Any = row if type(row) is list else self._get_cells(row)
        if self._category_columns or self._date_indices:
            row_cells = list(row_cells)
        new_levels = {}
        for index, table in self._category_columns:
            value = table.cache.get(row_cells[index])
            if value is None:
                value = cells.encode_cell(row_cells[index], CATEGORY, table.encode_level)
            if learn and value not in table.complete_values and table.can_add_level(value):
                new_levels[index] = [(row_cells[index], 1)]
            row_cells[index] = value
        for index in self._date_indices:
            row_cells[index] = cells.encode_cell(row_cells[index], DATE)
        for index in self._untyped_indices:
            if not cells.is_missing(row_cells[index]):
                raise ValueError
        values = np.empty(self.width)
        try:
            self._pack_cells(values, 0, *row_cells)
        except struct.error:
            self._pack_cells(values, 0, *[np.nan if cell is None else cell for cell in row_cells])
        if _has_infinity(values):
            raise ValueError
        if new_levels:
            self._commit_columns(self.names, self.kinds, new_levels)
        return values

    def _encode_row_validated(self, row: Any, learn: bool) -> np.ndarray:
        has_names = isinstance(row, Mapping)
        names, kinds = self._resolve_columns(list(row) if has_names else None, len(row))
        row_cells = [row[name] for name in names] if has_names else row
        values = np.empty(len(names))
        for index, cell in enumerate(row_cells):
            kinds[index] = kinds[index] or cells.infer_common_kind([cell])
            encode_level = self._get_level_table(index).encode_level
            try:
                values[index] = cells.encode_cell(cell, kinds[index], encode_level)
            except ValueError as error:
                raise ValueError(f"column {names[index]!r}: {error}") from None
        if learn:
            levels = {i: [(row_cells[i], 1)] for i, kind in enumerate(kinds) if kind == CATEGORY}
            self._commit_columns(names, kinds, levels)
        return values

    def _encode_matrix(self, matrix: Any, learn: bool) -> Any:
        if matrix.ndim != 2 or not self._is_all_numeric():
            raise ValueError("a sparse matrix must have two dimensions and only number columns")
        names, kinds = self._resolve_columns(None, matrix.shape[1])
        if matrix.dtype not in (np.float32, np.float64):
            matrix = matrix.astype(np.float64)
        matrix = matrix.tocsr() if is_sparse(matrix) else np.asarray(matrix)
        _require_finite(matrix, names)
        if learn:
            self._commit_columns(names, [kind or NUMBER for kind in kinds], {})
        return matrix

    def _encode_source(
        self, source: Source, names: list[Name], kinds: list[str | None]
    ) -> tuple[np.ndarray, dict[int, _CellCounts]]:
        """The values, and each category column's most frequent cells. Fills None in `kinds`."""
        indices_by_name = {name: index for index, name in enumerate(source.names or names)}
        source_indices = [indices_by_name[name] for name in names]
        is_numeric = source.get_numeric_mask()
        block_indices = [
            index
            for index, source_index in enumerate(source_indices)
            if is_numeric[source_index] and kinds[index] in (NUMBER, FLAG)
        ]
        if names and len(block_indices) == len(names):
            return source.get_numeric_block(source_indices), {}
        values = np.empty((source.row_count, len(names)), order="F")
        if block_indices:
            block = source.get_numeric_block([source_indices[index] for index in block_indices])
            values[:, block_indices] = block
        frequent_levels = {}
        for index in sorted(set(range(len(names))).difference(block_indices)):
            column = source.get_column(source_indices[index])
            kinds[index] = kinds[index] or infer_column_kind(column, names[index])
            values[:, index], levels = encode_column(
                column, kinds[index], names[index], self._get_level_table(index).encode_level
            )
            if levels and kinds[index] == CATEGORY:
                frequent_levels[index] = get_most_frequent(levels, MAX_STORED_LEVELS)
        return values, frequent_levels


def _validate_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"a context has at most {MAX_COLUMNS:,} columns, not {width:,}")


def _require_columns(required_names: list[Name], input_names: list[Name]) -> None:
    available = set(input_names)
    if missing_names := [name for name in required_names if name not in available]:
        raise ValueError(f"the context lacks column {format_names(missing_names, max_count=5)}")


def _require_finite(matrix: Any, names: list[Name]) -> None:
    entries = matrix.data if is_sparse(matrix) else matrix
    if not entries.size:
        return
    # Unlike isinf, these reductions allocate no array of the table's size; they skip NaN.
    if np.isinf([np.fmin.reduce(entries, None), np.fmax.reduce(entries, None)]).any():
        rows, columns = (abs(matrix) == np.inf).nonzero()
        raise ValueError(f"column {names[columns[0]]!r}, row {rows[0]}: infinity is not allowed")


@jit_entry_point
def _has_infinity(values: np.ndarray) -> bool:
    found = False
    for index in range(values.size):
        found |= abs(values[index]) == np.inf
    return found
