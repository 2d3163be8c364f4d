"""The table reader of every command: a file in, typed Polars frames out."""

import gzip
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from kernelbandits._internal.typing import IntArray
from kernelbandits.tables.cells import DATE, NUMBER
from kernelbandits.tables.files.delimited import DelimitedFile
from kernelbandits.tables.files.formats import open_file
from kernelbandits.tables.files.inference import (
    STYLES,
    AmbiguousNotationError,
    ColumnParser,
    cast_to_text,
)
from kernelbandits.tables.files.layout import Block, validate_width
from kernelbandits.tables.files.loaded import get_text_of_mixed
from kernelbandits.tables.files.notation import DECIMAL_COMMA, DECIMAL_POINT
from kernelbandits.tables.files.parquet import ParquetFile
from kernelbandits.tables.names import find_column, find_columns, is_index_column

__all__ = ["TableFile", "find_column", "read_batches", "read_table"]

_READ_ERRORS = (
    ValueError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def read_table(
    path: str | PathLike[str],
    types: Mapping[str, str] | None = None,
    columns: Sequence[str] | None = None,
) -> pl.DataFrame:
    """Read CSV, TSV, JSON Lines (each also as .gz), Parquet or a workbook.

    Text becomes Float64, Boolean or Datetime where it spells those. `types` overrides that by
    column, and `columns` selects the columns to read. Ambiguous text raises a ValueError.
    """
    return concatenate_frames(list(read_batches(path, types, columns)))


def read_batches(
    path: str | PathLike[str],
    types: Mapping[str, str] | None = None,
    columns: Sequence[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """`read_table` for files larger than memory."""
    table = TableFile(path, types)
    blocks = table.read_blocks(table.columns if columns is None else columns)
    return (block.cells for block in blocks)


def concatenate_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="vertical_relaxed")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading to a ValueError that names the file."""
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{path}: invalid or mixed encodings; save it as UTF-8") from None
    except _READ_ERRORS as error:
        message = str(error).partition("\n")[0].removeprefix(f"{path}: ")
        raise ValueError(f"{path}: {message}") from None


class TableFile:
    """A table's header, and any number of passes over its rows in typed blocks.

    `types` maps columns to `inference.TYPES`. A notation under the name `*` applies to every column
    that could be read in two ways. With `ignore_absent_types`, it may name other files' columns.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        types: Mapping[str, str] | None = None,
        ignore_absent_types: bool = False,
    ) -> None:
        self.path = Path(path)
        with self.translate_errors():
            self._file = open_file(self.path)
            validate_width(len(self._file.header))
            titles = [" ".join(title.split()) for title in self._file.header]
            # An unnamed column is a data frame's index, or comes from a trailing separator.
            self._name_counts = Counter(filter(None, titles))
            self.columns = [name for name in self._name_counts if not is_index_column(name)]
            if not self.columns:
                raise ValueError("the file is empty")
        self._indices = {title: index for index, title in enumerate(titles)}
        self._parsers = {name: ColumnParser(name, None) for name in self._name_counts}
        types = dict(types or {})
        self._stated_styles = {types.pop("*")} if "*" in types else set()
        if not self._stated_styles <= {*STYLES[NUMBER], *STYLES[DATE]}:
            raise ValueError("the type of * is a notation, such as decimal-comma or day-first")
        if ignore_absent_types:
            types = {name: kind for name, kind in types.items() if name in self._name_counts}
        self.overridden = self.find_columns(list(types))
        for name, kind in zip(self.overridden, types.values(), strict=True):
            self._parsers[name] = ColumnParser(name, kind, lenient=True)

    def find_columns(self, names: Sequence[str]) -> list[str]:
        """The columns that `names` refer to, regardless of case and spacing."""
        with self.translate_errors():
            return find_columns(list(self._name_counts), names)

    def set_expected_kind(
        self, column: str, kind: str | None, levels: Sequence[str] = (), lenient: bool = False
    ) -> None:
        """Parse `column` as `kind`, in the spellings of `levels`, unless `types` overrides it."""
        is_overridden = column in self.overridden
        if is_overridden:
            kind = self._parsers[column].style or self._parsers[column].kind
        self._parsers[column] = ColumnParser(column, kind, levels, lenient=lenient or is_overridden)

    def read_blocks(
        self, names: Sequence[str], verbatim: Sequence[str] = (), allow_empty: bool = False
    ) -> Iterator[Block]:
        """Blocks of the named columns, followed by the `verbatim` ones as the file has them."""
        columns, verbatim_columns = self.find_columns(names), self.find_columns(verbatim)
        indices = sorted({self._indices[name] for name in columns + verbatim_columns})
        number_indices = {
            self._indices[name]
            for name in set(columns).difference(verbatim_columns)
            if self._accepts_plain_numbers(name)
        }
        is_empty = True
        with self.translate_errors():
            for name in columns + verbatim_columns:
                if self._name_counts[name] > 1:
                    raise ValueError(f"column {name!r} appears more than once; rename or --drop it")
            for raw_columns, row_numbers in self._file.read_blocks(indices, number_indices):
                if not len(row_numbers):
                    continue
                is_empty = False
                by_index = dict(zip(indices, raw_columns, strict=True))
                cells = {name: by_index[self._indices[name]] for name in columns}
                cells = self.parse_columns(cells, row_numbers)
                # No name starts with a space, so a column can be both parsed and verbatim.
                for count, name in enumerate(verbatim_columns):
                    cells[f" {count}"] = get_text_of_mixed(by_index[self._indices[name]])
                series = [column.alias(name) for name, column in cells.items()]
                yield Block(pl.DataFrame(series or None, height=len(row_numbers)), row_numbers)
            if is_empty and not allow_empty:
                raise ValueError("there are no rows below the header")

    def read_all(self, names: Sequence[str], verbatim: Sequence[str] = ()) -> Block:
        """`read_blocks` as one block."""
        frames, row_numbers = zip(*self.read_blocks(names, verbatim), strict=True)
        return Block(concatenate_frames(list(frames)), np.concatenate(row_numbers))

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_read_errors(self.path)

    def parse_columns(
        self, raw_columns: dict[str, pl.Series], row_numbers: IntArray
    ) -> dict[str, pl.Series]:
        """Ambiguous columns are parsed last, in the notation that the other columns prove."""
        parsed = {}
        for name, cells in raw_columns.items():
            with suppress(AmbiguousNotationError):
                parsed[name] = self._parsers[name].parse_cells(
                    cells, row_numbers, self._stated_styles
                )
        styles = {parser.style for parser in self._parsers.values() if parser.style}
        delimited = self._file if isinstance(self._file, DelimitedFile) else None
        if delimited and delimited.proves_decimal_point(map(self._indices.__getitem__, parsed)):
            styles.add(DECIMAL_POINT)
        may_use_comma = DECIMAL_COMMA in styles or (delimited and delimited.separator == ";")
        for name, cells in raw_columns.items():
            parser = self._parsers[name]
            if name not in parsed:
                # Without any sign of decimal commas in the file, 1.234 is a fraction.
                has_comma = may_use_comma or cast_to_text(cells).str.contains(",").any()
                default_styles = styles if has_comma else styles | {DECIMAL_POINT}
                parsed[name] = parser.parse_cells(cells, row_numbers, default_styles)
            elif delimited and not parser.style and cells.dtype.is_float() and cells.sum() % 1:
                parser.style = DECIMAL_POINT  # the file parsed a point, which binds later blocks
            if parsed[name].dtype.is_integer() and not isinstance(self._file, ParquetFile):
                parsed[name] = parsed[name].cast(pl.Float64)
        return {name: parsed[name] for name in raw_columns}

    def _accepts_plain_numbers(self, name: str) -> bool:
        parser = self._parsers[name]
        styles = {parser.style} if parser.style else self._stated_styles
        return parser.kind in (None, NUMBER) and DECIMAL_COMMA not in styles
