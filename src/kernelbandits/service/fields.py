"""Converts any JSON context to a row that the policy accepts."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import compress
from typing import Annotated, Any

import msgspec
from pydantic_core import from_json

from kernelbandits.tables.cells import (
    CATEGORY,
    DATE,
    FLAG,
    FLAG_WORDS,
    KINDS,
    NUMBER,
    format_level,
    get_cell_kind,
)

type Cell = bool | int | float | str | None
type Context = dict[str, Any] | list[Any]
type Fields = dict[str, Cell]
type Columns = Mapping[str, str | None]  # names and kinds, in the policy's order

MAX_FIELD_COUNT = 10_000
MAX_DEPTH = 8
MAX_NAME_LENGTH = 256
MAX_NUMBER = 1e19  # above any 64-bit integer, a number is an error or a sentinel for "missing"

_CONTEXT_DECODER = msgspec.json.Decoder(dict | list)
_JSON_TYPES: dict[str | None, Any] = {
    NUMBER: Annotated[float, msgspec.Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] | None,
    FLAG: bool | None,
    DATE: str | None,
    CATEGORY: str | None,
    None: None,
}
_CONTAINER_TYPES = frozenset([dict, list])
_DECIMAL = re.compile(r"\s*[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_MISSING_WORDS = {
    "",
    "na",
    "n/a",
    "nan",
    "null",
    "undefined",
    "inf",
    "-inf",
    "infinity",
    "-infinity",
}
# The exported log's own columns, with which a field's column must not collide.
_RESERVED_NAME = re.compile(r"arm|reward|propensity|_.*|", re.IGNORECASE | re.DOTALL)
_ESCAPE_PREFIX = "context."
_SECOND_KIND_NAME = re.compile(rf"(.*) \(({'|'.join(KINDS)})\)", re.DOTALL)


def flatten_context(context: Context) -> Fields:
    """One cell for each field, with dotted names for nested ones. It may be `context` itself.

    >>> flatten_context({"user": {"age": 41}, "taste": [0.5, 2]})
    {'user.age': 41, 'taste.0': 0.5, 'taste.1': 2}
    """
    if (
        type(context) is dict
        and _CONTAINER_TYPES.isdisjoint(map(type, context.values()))
        and _are_canonical_names(tuple(context))
    ):
        return context
    fields: Fields = {}
    _flatten_into(fields, context, "", 1)
    return fields


def decode_json[Value](decoder: msgspec.json.Decoder[Value], text: Any) -> Value:
    """Decode `text`, or raise ValueError with the location of the fault."""
    try:
        return decoder.decode(text)
    except RecursionError:
        raise ValueError(f"the JSON is nested over {MAX_DEPTH} deep") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(_describe_non_finite(text) or f"{error!s:.200}") from None


def parse_fields(text: Any) -> Fields:
    """The fields of a context, from its JSON as text or bytes."""
    return flatten_context(decode_json(_CONTEXT_DECODER, text))


def _describe_non_finite(text: Any) -> str | None:
    """The decoder rejects NaN and infinity without naming the field, so a lenient one finds it."""
    with suppress(ValueError, TypeError):
        for name, cell in flatten_context(
            from_json(text if type(text) is str else bytes(text), allow_inf_nan=True)
        ).items():
            if type(cell) is float and not math.isfinite(cell):
                return f"field {name!r:.80} is {cell}; send null for a missing value"
    return None


@lru_cache(maxsize=64)
def _are_canonical_names(names: tuple[str, ...]) -> bool:
    return len(names) <= MAX_FIELD_COUNT and all(
        name == name.strip() and len(name) <= MAX_NAME_LENGTH for name in names
    )


def _flatten_into(fields: Fields, node: Any, prefix: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"field {prefix[:-1]!r:.80} is nested over {MAX_DEPTH} deep")
    if len(fields) + len(node) > MAX_FIELD_COUNT:
        raise ValueError(f"there are over {MAX_FIELD_COUNT:,} fields")
    for key, value in node.items() if type(node) is dict else enumerate(node):
        name = f"{prefix}{key}".strip()  # as in a file's header
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"field {name!r:.40}... has over {MAX_NAME_LENGTH} characters")
        if type(value) in _CONTAINER_TYPES:
            _flatten_into(fields, value, f"{name}.", depth + 1)
        else:
            fields[name] = value


def infer_cell_kind(cell: Cell) -> str | None:
    """The kind of column that suits `cell`, or None if it holds no usable value."""
    if isinstance(cell, str) and not _DECIMAL.fullmatch(cell):
        return None if cell.strip().lower() in _MISSING_WORDS else get_cell_kind(cell)
    if isinstance(cell, bool):
        return FLAG
    return None if _read_number(cell) is None else NUMBER


def format_column_name(field: str, second_kind: str | None = None) -> str:
    """The name of a field's column, or of the column for its values of a second kind.

    >>> format_column_name("age", "category"), format_column_name("reward")
    ('age (category)', 'context.reward')
    """
    name = _ESCAPE_PREFIX + field if _RESERVED_NAME.fullmatch(field) else field
    return f"{name} ({second_kind})" if second_kind else name


def is_lossless(cell: Cell, kind: str | None) -> bool:
    """Whether a column of `kind` preserves `cell`."""
    if kind == CATEGORY:
        # As a category, a number would lose its order.
        is_text = type(cell) is str and not _DECIMAL.fullmatch(cell)
        return is_text or infer_cell_kind(cell) != NUMBER
    return _READERS[kind](cell) is not None


class RowReader:
    """Selects a policy's columns from fields. An absent or unreadable cell is None.

    >>> read_row = RowReader({"age": "number", "city": "category", "age (category)": "category"})
    >>> read_row({"age": "41", "other": 1}), read_row({"age": "teen", "city": 7})
    ([41.0, None, None], [None, '7', 'teen'])
    """

    def __init__(self, columns: Columns) -> None:
        self._names = list(columns)
        self._is_numeric = [kind == NUMBER for kind in columns.values()]
        self._readers = [(index, _READERS[kind]) for index, kind in enumerate(columns.values())]
        self._other_readers = [item for item in self._readers if item[1] is not _read_number]
        # A column for a second kind takes its field's cell before the field's own column can.
        self._renamed = sorted(_find_renamed_columns(columns), key=lambda entry: entry[2] is None)
        self._date_indices = [index for index, read in self._readers if read is _read_date]
        self._decoder = None if self._renamed else _create_row_decoder(tuple(columns.items()))

    def read_json(self, text: Any) -> list[Any]:
        """The row of a context's JSON. If the context matches the columns, no dict is built."""
        if self._decoder:
            try:
                row = [*msgspec.structs.astuple(self._decoder.decode(text))]
            except msgspec.DecodeError, UnicodeError:
                pass
            else:
                for index in self._date_indices:
                    row[index] = _read_date(row[index])
                return row
        return self(parse_fields(text))

    def __call__(self, fields: Fields) -> list[Any]:
        if self._renamed:
            fields = dict(fields)
            for name, field, kind in self._renamed:
                if name not in fields and kind in (None, infer_cell_kind(fields.get(field))):
                    fields[name] = fields.pop(field, None)
        row: list[Any] = [*map(fields.get, self._names)]
        try:  # one call checks that every numeric cell is already a number within the limit
            are_numbers_valid = math.hypot(*compress(row, self._is_numeric)) <= MAX_NUMBER
        except TypeError, OverflowError:
            are_numbers_valid = False
        for index, read_cell in self._other_readers if are_numbers_valid else self._readers:
            row[index] = read_cell(row[index])
        return row


@lru_cache(maxsize=256)
def _create_row_decoder(columns: tuple[tuple[str, str | None], ...]) -> msgspec.json.Decoder | None:
    """It accepts only a flat object in which each field is a column and has the column's type."""
    names = {f"field_{index}": name for index, (name, _) in enumerate(columns)}
    if not _are_canonical_names(tuple(names.values())) or re.search(
        r'["\\\x00-\x1f]', "".join(names.values())
    ):
        return None
    fields = [(key, _JSON_TYPES[kind], None) for key, (_, kind) in zip(names, columns, strict=True)]
    row_type = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row_type)


def _find_renamed_columns(names: Iterable[str]) -> Iterable[tuple[str, str, str | None]]:
    """Invert `format_column_name`: yield (column, field, second kind) where the names differ."""
    for name in names:
        match = _SECOND_KIND_NAME.fullmatch(name)
        field, kind = match.groups() if match else (name, None)
        if format_column_name(field.removeprefix(_ESCAPE_PREFIX)) == field:
            field = field.removeprefix(_ESCAPE_PREFIX)
        if field.strip() != name:
            yield name, field.strip(), kind


def _read_number(cell: Any) -> float | None:
    if cell is None:
        return None
    try:
        number = float(cell)
    except ValueError, OverflowError:
        return None
    return number if -MAX_NUMBER <= number <= MAX_NUMBER else None


def _read_flag(cell: Cell) -> bool | None:
    value = FLAG_WORDS.get(cell.strip().lower()) if isinstance(cell, str) else None
    value = _read_number(cell) if value is None else value
    return bool(value) if value in (0, 1) else None


def _read_date(cell: Any) -> datetime | None:
    try:
        timestamp = datetime.fromisoformat(cell)
        return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
    except TypeError, ValueError, OverflowError:
        return None


def _read_category(cell: Cell) -> str | None:
    return cell if cell is None or type(cell) is str else format_level(cell)


_READERS: dict[str | None, Callable[[Any], Any]] = {
    NUMBER: _read_number,
    FLAG: _read_flag,
    DATE: _read_date,
    CATEGORY: _read_category,
    None: lambda cell: None,
}
