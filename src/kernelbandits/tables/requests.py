"""A file of contexts to decide on, read in batches with a trained policy's columns and arms."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, IntArray
from kernelbandits.tables.arm_names import ArmMatcher
from kernelbandits.tables.candidates import (
    Candidates,
    build_allowed_masks,
    build_candidate_masks,
    parse_candidates,
    restrict_candidates,
)
from kernelbandits.tables.files.inference import cast_to_text
from kernelbandits.tables.files.layout import Block
from kernelbandits.tables.names import ALLOWED_COLUMN, CANDIDATES_COLUMN
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.roles import ContextColumns
from kernelbandits.tables.schema import Schema

_MAX_SCORE_CELLS = 2**22  # rows times arms of a batch; smaller batches have more overhead


class RequestBatch(NamedTuple):
    row_numbers: IntArray
    contexts: Any
    candidates: list[Candidates] | None  # None if the rows are decided among the policy's arms
    allowed: BoolArray  # (rows, arms), or (rows, candidates) padded with False
    kept: dict[str, pl.Series]  # the columns to copy to the output


class RequestFile:
    """Unless `accepts_candidates` is set, `_candidates` only restricts a row to known arms."""

    def __init__(
        self,
        path: str | PathLike[str],
        schema: Schema,
        arms: Sequence[Any],
        keep: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        accepts_candidates: bool = False,
    ) -> None:
        self._table = table = TableFile(path, types)
        self._kept_columns = list(dict.fromkeys(table.find_columns(keep)))
        self._context = ContextColumns(table, drop=self._kept_columns, schema=schema)
        self._matcher, self._accepts_candidates = ArmMatcher(arms), accepts_candidates
        restrictions = [n for n in (ALLOWED_COLUMN, CANDIDATES_COLUMN) if n in table.columns]
        self._verbatim_columns = self._kept_columns + restrictions

    def read_batches(self) -> Iterator[RequestBatch]:
        for block in self._table.read_blocks(self._context.columns, self._verbatim_columns):
            for part in block.split_rows(_MAX_SCORE_CELLS // (len(self._matcher.arms) + 1)):
                with self._table.translate_errors():
                    batch = self._build_batch(part)
                yield batch

    def _build_batch(self, block: Block) -> RequestBatch:
        verbatim = block.get_verbatim_columns(self._verbatim_columns)
        return RequestBatch(
            block.row_numbers,
            self._context.select_contexts(block.cells),
            *self._read_restrictions(verbatim, block.row_numbers),
            {name: _prepare_for_csv(verbatim[name]) for name in self._kept_columns},
        )

    def _read_restrictions(
        self, verbatim: dict[str, pl.Series], row_numbers: IntArray
    ) -> tuple[list[Candidates] | None, BoolArray]:
        matcher, allowed_cells = self._matcher, verbatim.get(ALLOWED_COLUMN)
        candidate_sets = []
        if CANDIDATES_COLUMN in verbatim:
            candidate_sets = parse_candidates(verbatim[CANDIDATES_COLUMN], row_numbers, matcher)
        if not any(candidate_sets):
            if allowed_cells is None:
                return None, np.ones((len(row_numbers), len(matcher.arms)), bool)
            return None, build_allowed_masks(allowed_cells, row_numbers, matcher)
        if allowed_cells is not None:
            candidate_sets = restrict_candidates(
                candidate_sets, allowed_cells, row_numbers, matcher
            )
        if not self._accepts_candidates:
            return None, build_candidate_masks(candidate_sets, row_numbers, matcher)
        all_arms: Candidates = dict.fromkeys(matcher.arms)
        candidates = [all_arms if each is None else each for each in candidate_sets]
        counts = np.array(list(map(len, candidates)))
        return candidates, np.arange(counts.max()) < counts[:, None]


def _prepare_for_csv(column: pl.Series) -> pl.Series:
    is_writable = not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration))
    return column if is_writable else cast_to_text(column)
