"""JSON Lines, and JSON arrays of objects. Nested keys are joined by dots."""

import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kernelbandits.tables.arrow import flatten_structs
from kernelbandits.tables.files.loaded import LoadedFile, build_column, validate_size
from kernelbandits.tables.files.text import count_byte, read_lines
from kernelbandits.tables.names import CANDIDATES_COLUMN

_SCHEMA_SAMPLE_ROWS = 100


def load_json_lines(path: Path) -> LoadedFile:
    data = b"".join(read_lines(path, max_line_bytes=math.inf)).rstrip()
    if data.lstrip().startswith(b"["):
        try:
            return _build_file(enumerate(json.loads(data), 1))
        except json.JSONDecodeError, RecursionError:
            pass  # reported below, with the row number
    return _parse_with_polars(data) or _build_file(_parse_lines(data))


def _parse_with_polars(data: bytes) -> LoadedFile | None:
    """None if the file has blank lines or invalid JSON, or if Polars would alter a value."""
    row_count = count_byte(data, b"\n") + 1
    # Inferring the schema from all rows takes longer than parsing them, so a sample is tried first.
    for sample_size in (_SCHEMA_SAMPLE_ROWS, None):
        with suppress(pl.exceptions.PolarsError):
            if sample_size is None and _has_open_key_set(data):
                return None  # Polars' inference would take quadratic time
            schema = pl.scan_ndjson(data, infer_schema_length=sample_size).collect_schema()
            if not schema or CANDIDATES_COLUMN in schema:
                return None
            flat_dtypes = flatten_structs(pl.LazyFrame(schema=schema)).collect_schema().dtypes()
            validate_size(row_count, len(flat_dtypes))
            if any(dtype.is_nested() and "Struct" in str(dtype) for dtype in flat_dtypes):
                return None  # Polars gives all objects in a list the same keys
            nested = pl.scan_ndjson(data, schema=schema).collect()
            if sample_size and not _has_all_keys(data, nested):
                continue
            frame = flatten_structs(nested.lazy()).collect()
            if frame.height != row_count or _has_number_as_text(data, frame):
                return None
            return LoadedFile(frame.columns, frame.get_columns(), 1 + np.arange(row_count))
    return None


def _has_open_key_set(data: bytes) -> bool:
    """Whether the number of keys keeps growing, judged from lines spread over `data`."""
    offsets = np.linspace(0, len(data), 10 * _SCHEMA_SAMPLE_ROWS, endpoint=False, dtype=int)
    starts = sorted({data.rfind(b"\n", 0, offset) + 1 for offset in offsets.tolist()})
    stream, lines = io.BytesIO(data), []
    for start in starts:
        stream.seek(start)
        lines.append(stream.readline())
    small_count, large_count = (
        len(
            flatten_structs(
                pl.scan_ndjson(b"".join(sample), infer_schema_length=None)
            ).collect_schema()
        )
        for sample in (lines[::10], lines)
    )
    return large_count > 2 * small_count + 10


def _has_all_keys(data: bytes, frame: pl.DataFrame) -> bool:
    """Whether every colon in `data` belongs to a key or a string in `frame`, or to a null."""
    colon_count, has_nulls = 0, False
    columns = frame.get_columns()
    for column in columns:
        colon_count += column.count() * (1 + column.name.count(":"))
        has_nulls |= column.has_nulls()
        if column.dtype == pl.Struct:
            columns += column.struct.unnest().get_columns()
        elif column.dtype == pl.String:
            colon_count += int(column.alias("").str.count_matches(":", literal=True).sum())
    if has_nulls:
        colon_count += pl.Series([data]).cast(pl.String).str.count_matches(": ?null").item()
    return colon_count == count_byte(data, b":")


def _has_number_as_text(data: bytes, frame: pl.DataFrame) -> bool:
    """Whether Polars may have converted a fraction to text, because its key also has strings."""
    keys = [
        column.name.rpartition(".")[2]
        for column in frame
        if column.dtype == pl.String and column.alias("").str.contains(r"^-?[0-9]+\.[0-9]+$").any()
    ]
    if not keys:
        return False
    spellings = {json.dumps(key, ensure_ascii=flag)[1:] for key in keys for flag in (True, False)}
    pattern = rf"(?:{'|'.join(map(pl.escape_regex, spellings))})\s*:\s*-?[0-9]"
    return pl.Series([data]).cast(pl.String).str.contains(pattern).item()


def _parse_lines(data: bytes) -> Iterator[tuple[int, Any]]:
    for row_number, line in enumerate(io.BytesIO(data), 1):
        if line.strip():
            try:
                yield row_number, json.loads(line)
            except ValueError, RecursionError:
                yield row_number, line.decode().strip()


def _build_file(numbered_records: Iterable[tuple[int, Any]]) -> LoadedFile:
    columns: dict[str, list[Any]] = {}
    row_numbers: list[int] = []
    for row_number, record in numbered_records:
        if not isinstance(record, dict):
            raise ValueError(f"row {row_number}: expected one JSON object, got {record!r:.60}")
        for name, cell in dict(_flatten_record(record)).items():
            cells = columns.setdefault(name, [])
            if len(cells) < len(row_numbers):
                validate_size(len(row_numbers), len(columns))
                cells += [None] * (len(row_numbers) - len(cells))
            cells.append(cell)
        row_numbers.append(row_number)
    validate_size(len(row_numbers), len(columns))
    padded = (cells + [None] * (len(row_numbers) - len(cells)) for cells in columns.values())
    return LoadedFile(list(columns), list(map(build_column, padded)), np.array(row_numbers))


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and prefix + key != CANDIDATES_COLUMN:
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
