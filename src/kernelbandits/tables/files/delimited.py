"""CSV and other delimited text, streamed in blocks.

There are three parsers of decreasing speed. Each returns None for a block that it might misread:
Polars with numeric columns, Polars with text columns, and the standard library's `csv`.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kernelbandits.tables.files import notation
from kernelbandits.tables.files.layout import (
    HEADER_SEARCH_ROWS,
    RawBlock,
    find_data_rows,
    find_filler_rows,
    find_header_index,
)
from kernelbandits.tables.files.text import MAX_LINE_BYTES, count_byte, read_lines
from kernelbandits.tables.files.writer import unescape_formulas

BLOCK_CHARACTERS = 32 * 2**20  # larger blocks amortize the work per column, and take more memory

_SEPARATORS = ",;\t|"
_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_PLAIN_NUMBERS_REGEX = re.compile(rf"(?:(?:{_PLAIN_NUMBER})?\0)*")
_FRACTION_REGEX = re.compile(notation.UNAMBIGUOUS_FRACTION_PATTERN, re.MULTILINE)
_MISSING_MARKERS = frozenset(notation.NON_VALUE_MARKERS | notation.MISSING_MARKERS) - {""}


class _NumberFormat(NamedTuple):
    """What the sample shows about a column of plain numbers."""

    is_integer: bool
    proves_decimal_point: bool
    missing_marker: str


class DelimitedFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        csv.field_size_limit(max(csv.field_size_limit(), HEADER_SEARCH_ROWS * MAX_LINE_BYTES))
        lines = chain.from_iterable(map(io.BytesIO, read_lines(path)))
        head = [line.decode() for line in islice(lines, HEADER_SEARCH_ROWS)]
        self.separator = _detect_separator(head)
        records = list(_parse_records(head, self.separator))
        self._header_row_number = find_header_index(records) + 1
        self._titles = records[self._header_row_number - 1]
        self.header = unescape_formulas(pl.Series(self._titles, dtype=pl.String)).to_list()

        reader = _parse_records(head, self.separator)
        list(islice(reader, self._header_row_number))
        self._header_line_count = reader.line_num
        sample = [record for record in reader if len(record) == len(self.header)]
        self._number_formats = {
            index: number_format
            for index, cells in enumerate(zip(*sample, strict=True))
            if (number_format := _infer_number_format(cells))
        }
        self._may_use_decimal_comma = self.separator == ";"

    def read_blocks(
        self, indices: list[int], number_indices: Collection[int]
    ) -> Iterator[RawBlock]:
        """The columns at `indices` as text. Those at `number_indices` may be numbers instead."""
        first_row_number = self._header_row_number + 1
        for data, next_data in pairwise(chain(self._read_byte_blocks(), [None])):
            assert data is not None
            columns = self._parse_typed(data, indices, number_indices)
            is_filler = self._find_filler_rows(columns) if columns else None
            if not columns or is_filler is None:
                columns = self._parse_with_polars(data, range(len(self.header)), {})
                columns = columns or self._parse_with_csv(data, first_row_number)
                is_filler = find_filler_rows(list(columns.values()), self._titles)
            row_numbers = first_row_number + np.arange(len(is_filler))
            first_row_number += len(is_filler)
            is_data = (
                ~is_filler if next_data else find_data_rows(columns[0], is_filler, row_numbers)
            )
            selected = [columns[index].alias("") for index in indices]
            if not is_data.all():
                mask = pl.Series(is_data)
                selected = [column.filter(mask) for column in selected]
            if b"'" in data:
                selected = [unescape_formulas(c) if c.dtype == pl.String else c for c in selected]
            yield RawBlock(selected, row_numbers[is_data])

    def proves_decimal_point(self, indices: Iterable[int]) -> bool:
        """Whether one of these columns starts with numbers such as 0.5."""
        formats = filter(None, map(self._number_formats.get, indices))
        return any(number_format.proves_decimal_point for number_format in formats)

    def _read_byte_blocks(self) -> Iterator[bytes]:
        """The text below the header, in blocks that end outside quotation marks."""
        buffer, quote_count = io.BytesIO(), 0
        lines_to_skip = self._header_line_count
        for chunk in read_lines(self._path):
            stream = io.BytesIO(chunk)
            while lines_to_skip and stream.readline():
                lines_to_skip -= 1
            while (
                part := stream.read(max(BLOCK_CHARACTERS - buffer.tell(), 0)) or stream.readline()
            ):
                buffer.write(part)
                quote_count += count_byte(part, b'"')
                excess = buffer.tell() - BLOCK_CHARACTERS
                is_row_end = part.endswith(b"\n") and quote_count % 2 == 0
                is_unclosed = part.endswith(b"\n") and excess > MAX_LINE_BYTES
                if (excess >= 0 and is_row_end) or is_unclosed:
                    yield buffer.getvalue()
                    buffer, quote_count = io.BytesIO(), 0
        if (data := buffer.getvalue()) and not data.isspace():
            yield data

    def _find_filler_rows(self, columns: dict[int, pl.Series]) -> np.ndarray | None:
        """None if a row may only seem blank, as columns were skipped or markers became null."""
        is_filler = find_filler_rows(list(columns.values()), [self._titles[i] for i in columns])
        has_markers = any(form.missing_marker for form in self._number_formats.values())
        is_uncertain = has_markers or len(columns) < len(self.header)
        return None if is_uncertain and is_filler.any() else is_filler

    def _parse_typed(
        self, data: bytes, indices: list[int], number_indices: Collection[int]
    ) -> dict[int, pl.Series] | None:
        """Parse only the first column and those at `indices`, and plain numbers as numbers."""
        formats = {i: self._number_formats[i] for i in number_indices if i in self._number_formats}
        unproved_indices = [i for i, form in formats.items() if not form.proves_decimal_point]
        dtypes: dict[int, Any] = dict.fromkeys(formats, pl.Float64)
        if self._may_use_decimal_comma:  # then 1.234 may be 1234, which only its text can show
            dtypes |= {
                i: pl.Int64 if formats[i].is_integer else pl.String for i in unproved_indices
            }
        columns = self._parse_with_polars(data, sorted({0, *indices}), dtypes)
        can_have_commas = self.separator != "," or b'"' in data
        if columns and unproved_indices and can_have_commas and not self._may_use_decimal_comma:
            texts = (column for column in columns.values() if column.dtype == pl.String)
            if any(column.str.contains(notation.COMMA_NUMBER_PATTERN).any() for column in texts):
                self._may_use_decimal_comma = True
                return self._parse_typed(data, indices, number_indices)
        return columns

    def _parse_with_polars(
        self, data: bytes, indices: Collection[int], dtypes: dict[int, Any]
    ) -> dict[int, pl.Series] | None:
        width = len(self.header)
        if _has_misplaced_quote(data):
            return None
        try:
            frame = pl.scan_csv(
                data,
                has_header=False,
                separator=self.separator,
                schema={str(index): dtypes.get(index, pl.String) for index in range(width)},
                null_values={
                    str(index): self._number_formats[index].missing_marker
                    for index, dtype in dtypes.items()
                    if dtype != pl.String and self._number_formats[index].missing_marker
                },
            )
            cells = (frame.select(pl.nth(*indices)) if len(indices) < width else frame).collect()
        except pl.exceptions.PolarsError:
            return None
        # Polars pads short rows with nulls, and does not check the fields that it skips.
        needs_check = cells.width < width or cells.to_series(width - 1).has_nulls()
        if needs_check and not _has_shape(data, self.separator, cells.height, width):
            return None
        return dict(zip(indices, cells.get_columns(), strict=True))

    def _parse_with_csv(self, data: bytes, first_row_number: int) -> dict[int, pl.Series]:
        width = len(self.header)
        named_width = max(count for count, title in enumerate(self.header, 1) if title.strip())
        rows: list[list[str | None]] = []
        try:
            for record in _parse_records(io.StringIO(data.decode()), self.separator, strict=True):
                is_ragged = len(record) < named_width or any(map(str.strip, record[width:]))
                if is_ragged and any(map(str.strip, record)):
                    raise ValueError(
                        f"row {first_row_number + len(rows)} has {len(record)} cells where the "
                        f"header has {width}: {self.separator.join(record)!r:.80}"
                    )
                padding = [None] * (width - len(record))
                rows.append([*(cell or None for cell in record[:width]), *padding])
        except csv.Error:
            row_number = first_row_number + len(rows)
            raise ValueError(f"row {row_number} has a quotation mark out of place") from None
        columns = zip(*rows, strict=True)
        return {index: pl.Series(cells, dtype=pl.String) for index, cells in enumerate(columns)}


def _parse_records(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _detect_separator(lines: list[str]) -> str:
    """The separator that gives the most records of one width above 1, then the greatest width."""

    def score_separator(separator: str) -> tuple[int, int]:
        if not any(separator in line for line in lines):
            return 0, 0
        widths = Counter(len(r) for r in _parse_records(lines, separator) if len(r) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(_SEPARATORS, key=score_separator)


def _infer_number_format(cells: Iterable[str]) -> _NumberFormat | None:
    """None unless the sample holds plain numbers that cannot belong to zero-padded codes."""
    texts = set(cells) - {""}
    markers = texts & _MISSING_MARKERS
    texts -= markers
    if not texts or not _PLAIN_NUMBERS_REGEX.fullmatch("\0".join(texts) + "\0"):
        return None
    joined = "\n".join(texts)
    is_integer = "." not in joined and "e" not in joined.lower()
    lengths = set(map(len, texts))
    if is_integer and len(lengths) == 1 and lengths != {1}:
        return None
    proves_point = not is_integer and bool(_FRACTION_REGEX.search(joined))
    return _NumberFormat(is_integer, proves_point, min(markers, default=""))


def _has_misplaced_quote(data: bytes) -> bool:
    """Whether a quotation mark is unclosed, or opens after a space, which Polars would keep."""
    if b'"' not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    quote_offsets = np.flatnonzero(codes == ord('"'))
    return len(quote_offsets) % 2 == 1 or bool((codes[quote_offsets[::2] - 1] == ord(" ")).any())


def _has_shape(data: bytes, separator: str, row_count: int, width: int) -> bool:
    """Whether `data` has `row_count` rows, each of which is empty or has `width` fields."""
    codes = np.frombuffer(data, np.uint8)
    is_separator, is_line_end = codes == ord(separator), codes == ord("\n")
    if b'"' in data:
        is_unquoted = ~np.logical_xor.accumulate(codes == ord('"'))
        is_separator &= is_unquoted
        is_line_end &= is_unquoted
    row_starts = np.append(0, np.flatnonzero(is_line_end[:-1]) + 1)
    # The counts are modulo 2**16, which exceeds MAX_FILE_COLUMNS.
    separator_counts = np.add.reduceat(is_separator.view(np.uint8), row_starts, dtype=np.uint16)
    is_valid = (separator_counts == width - 1) | is_line_end[row_starts]
    return len(row_starts) == row_count and bool(is_valid.all())
