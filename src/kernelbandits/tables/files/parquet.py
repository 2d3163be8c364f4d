"""A Parquet file, or a directory of them as Dask, Spark or Arrow writes it, streamed in blocks."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from kernelbandits.tables.arrow import allow_utc_offsets, flatten_structs, simplify_column
from kernelbandits.tables.files.layout import RawBlock
from kernelbandits.tables.names import format_names

# Each read from a row group has a fixed cost. Larger reads amortize it, and take more memory.
_BLOCKS_PER_READ = 4
_MIN_BLOCK_WIDTH = 8  # bounds the rows of a narrow block
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetFile:
    def __init__(self, path: Path, block_cell_count: int) -> None:
        self._root, self._block_cell_count = path, block_cell_count
        self._part_paths = _list_parts(path) if path.is_dir() else [path]
        with allow_utc_offsets():
            self.header = self._scan_part(self._part_paths[0]).collect_schema().names()

    def read_blocks(
        self, indices: list[int], number_indices: Collection[int]
    ) -> Iterator[RawBlock]:
        max_row_count = self._block_cell_count // max(len(indices), _MIN_BLOCK_WIDTH)
        first_row_number = 1
        for frame in _merge_frames(self._read_slices(indices, max_row_count), max_row_count):
            columns = [column.alias("") for column in frame]
            yield RawBlock(columns, first_row_number + np.arange(frame.height))
            first_row_number += frame.height

    def _scan_part(self, path: Path) -> pl.LazyFrame:
        """One file, followed by the columns that its `name=value` directories give."""
        frame = flatten_structs(pl.scan_parquet(path, glob=False, hive_partitioning=False))
        for directory_name in path.relative_to(self._root).parent.parts:
            name, equals, value = map(unquote, directory_name.partition("="))
            if equals and name not in frame.collect_schema():
                cell = None if value == _HIVE_NULL else value
                frame = frame.with_columns(pl.lit(cell, pl.String).alias(name))
        return frame

    def _read_slices(self, indices: list[int], max_row_count: int) -> Iterator[pl.DataFrame]:
        for path in self._part_paths:
            with allow_utc_offsets():
                frame = self._scan_part(path)
                part_indices = {name: i for i, name in enumerate(frame.collect_schema())}
                row_count = frame.select(pl.len()).collect().item()
            if differences := sorted(part_indices.keys() ^ set(self.header)):
                raise ValueError(
                    f"{path.name} and {self._part_paths[0].name} differ in column "
                    + format_names(differences)
                )
            selection = frame.select(pl.nth([part_indices[self.header[i]] for i in indices]))
            read_row_count = _BLOCKS_PER_READ * max_row_count
            for read_start in range(0, row_count, read_row_count):
                with allow_utc_offsets():
                    cells = selection.slice(read_start, read_row_count).collect()
                    columns = list(map(simplify_column, cells.get_columns()))
                for start in range(0, min(read_row_count, row_count - read_start), max_row_count):
                    length = min(max_row_count, row_count - read_start - start)
                    block = {
                        str(i): column.slice(start, length) for i, column in enumerate(columns)
                    }
                    yield pl.DataFrame(block or None, height=length)
                del cells, columns  # before the next read


def _list_parts(directory: Path) -> list[Path]:
    """The data files in natural order, in which part.2 precedes part.10."""
    if (directory / "_delta_log").exists():
        raise ValueError("a Delta table keeps deleted rows in its files; export it as Parquet")

    def is_data_file(path: Path) -> bool:
        names = path.relative_to(directory).parts
        is_hidden = any(name.startswith((".", "_")) and "=" not in name for name in names)
        return path.is_file() and not is_hidden and path.suffix in (".parquet", ".pq", ".parq", "")

    def get_sort_key(path: Path) -> str:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))

    if not (paths := sorted(filter(is_data_file, directory.rglob("*")), key=get_sort_key)):
        raise ValueError("the directory has no Parquet files")
    return paths


def _merge_frames(frames: Iterator[pl.DataFrame], max_row_count: int) -> Iterator[pl.DataFrame]:
    """Concatenate consecutive frames up to `max_row_count`, since each block has a fixed cost."""
    pending: list[pl.DataFrame] = []
    row_count = 0
    for frame in frames:
        if pending and row_count + frame.height > max_row_count:
            yield pl.concat(pending, how="vertical_relaxed")
            pending, row_count = [], 0
        pending.append(frame)
        row_count += frame.height
        if row_count == max_row_count:  # not held while the next frame is read
            yield pl.concat(pending, how="vertical_relaxed")
            pending, row_count = [], 0
    if pending:
        yield pl.concat(pending, how="vertical_relaxed")
