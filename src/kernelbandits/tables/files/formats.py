"""Selecting a file's format. Each format gives a header and blocks of cells without inference."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Protocol

from kernelbandits.tables.files.delimited import DelimitedFile
from kernelbandits.tables.files.json_lines import load_json_lines
from kernelbandits.tables.files.layout import RawBlock
from kernelbandits.tables.files.parquet import ParquetFile

BLOCK_CELLS = 8 * 2**20  # of Parquet; larger blocks amortize the work per column

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class RawFile(Protocol):
    header: list[str]

    def read_blocks(
        self, indices: list[int], number_indices: Collection[int]
    ) -> Iterator[RawBlock]:
        """The columns at `indices`. Text in those at `number_indices` may be parsed as numbers."""


def open_file(path: Path) -> RawFile:
    """Open by suffix. `book.xlsx#Orders` names a sheet, and a directory holds Parquet files."""
    sheet_name = None
    if match := re.fullmatch(rf"(.+(?:{'|'.join(_WORKBOOK_SUFFIXES)}))#(.+)", str(path), re.I):
        path, sheet_name = Path(match[1]), match[2]
    if path.is_dir():
        return ParquetFile(path, BLOCK_CELLS)
    with path.open("rb") as stream:  # so that a missing file is the same error in every format
        if not stream.seekable():
            raise ValueError("a table is read more than once, so it must be a file, not a pipe")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        return ParquetFile(path, BLOCK_CELLS)
    if suffix in _WORKBOOK_SUFFIXES:
        from kernelbandits.tables.files.workbook import load_workbook

        return load_workbook(path, sheet_name)
    if suffix in (".jsonl", ".ndjson", ".json", ".dsjson"):
        return load_json_lines(path)
    return DelimitedFile(path)
