"""Writing tables. In CSV, text is escaped so that a spreadsheet does not run it as a formula."""

import io
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import polars as pl

from kernelbandits._internal.files import open_atomically

# A leading apostrophe disables a formula. Text that already has one gets another, so that
# `unescape_formulas` always removes exactly one.
_FORMULA_PATTERN = r"'*\s*[=+\-@]"
_NUMBER_PATTERN = r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$"
_TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum)


def write_frames(frames: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Stream frames of one schema to a CSV or Parquet file, atomically, or else to stdout."""
    if path is None:
        _write_csv_frames(frames, sys.stdout)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise ValueError(f"{path}: the output must be a .csv or a .parquet file")
    with open_atomically(path) as stream:
        if suffix == ".csv":
            _write_csv_frames(frames, stream)
        else:
            _write_parquet_frames(frames, stream, path.parent)


def write_csv(frame: pl.DataFrame, stream: IO[Any], header: bool = True) -> None:
    """Append `frame` to an open file."""
    names = _escape_formulas(pl.Series(frame.columns))
    columns = (
        _escape_formulas(column.alias("").cast(pl.String))
        if column.dtype in _TEXT_DTYPES
        else column
        for column in frame
    )
    # Polars would report a closed pipe as a plain OSError, so Python writes the text.
    text = pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv(include_header=header)
    stream.write(text if isinstance(stream, io.TextIOBase) else text.encode())


def unescape_formulas(texts: pl.Series) -> pl.Series:
    """Invert the escaping of `write_csv`."""
    return texts.str.replace(f"^'({_FORMULA_PATTERN})", "$1")


def _escape_formulas(texts: pl.Series) -> pl.Series:
    is_number = texts.str.contains(_NUMBER_PATTERN).fill_null(True)
    return texts.zip_with(is_number, texts.str.replace(f"^({_FORMULA_PATTERN})", "'$1"))


def _write_csv_frames(frames: Iterable[pl.DataFrame], stream: IO[Any]) -> None:
    for index, frame in enumerate(frames):
        write_csv(frame, stream, header=index == 0)


def _write_parquet_frames(frames: Iterable[pl.DataFrame], stream: IO[bytes], parent: Path) -> None:
    """Polars cannot append to a Parquet file, but it can stream several files into one."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        part_paths = []
        for index, frame in enumerate(frames):
            part_paths.append(Path(directory, str(index)))
            frame.write_parquet(part_paths[-1])
        pl.scan_parquet(part_paths, glob=False).sink_parquet(stream)
