"""Cleaning a file's category column: missing markers, padding, and variants of one level."""

import re
import warnings
from collections.abc import Iterable

import polars as pl

from kernelbandits.tables.cells import normalize_level
from kernelbandits.tables.files.notation import MISSING_MARKERS
from kernelbandits.tables.names import get_level_key

# A column with more levels holds identifiers or free text, whose variants are not merged.
MAX_MERGED_LEVELS = 5_000


class LevelCleaner:
    """Maps the variants of each level to one spelling: a known one, or else the most frequent."""

    def __init__(self, column_name: str, known_levels: Iterable[str]) -> None:
        self._column_name = column_name
        self._replacements: dict[str, str | None] = dict.fromkeys(MISSING_MARKERS)
        self._replacements |= {level: level for level in known_levels}
        self._missing_markers = [text for text, level in self._replacements.items() if not level]
        levels = sorted(filter(None, self._replacements.values()))
        self._spellings_by_key = {get_level_key(level): level for level in levels}

    def clean_cells(self, cells: pl.Series, texts: list[str] | None) -> pl.Series:
        """`texts` are the distinct cells, or None if there are over `MAX_MERGED_LEVELS`."""
        if texts is None:
            cells = cells.str.strip_chars()
            is_missing = cells.is_in(self._missing_markers).fill_null(False)
            return cells.set(is_missing, None) if is_missing.any() else cells
        if len(self._replacements) > 2 * MAX_MERGED_LEVELS:
            return self.clean_cells(cells.replace(self._get_changes(texts)), None)
        if new_texts := [text for text in texts if text not in self._replacements]:
            self._add_texts(cells, new_texts)
            self._warn_if_na_is_code(texts)
        changes = self._get_changes(texts)
        return cells.replace(changes) if changes else cells

    def _get_changes(self, texts: list[str]) -> dict[str, str | None]:
        return {text: new for text in texts if (new := self._replacements.get(text, text)) != text}

    def _add_texts(self, cells: pl.Series, texts: list[str]) -> None:
        keys = {text: get_level_key(text) for text in texts}
        if len(set(keys.values())) < len(keys):
            counts = dict(cells.str.strip_chars().value_counts().iter_rows())
            texts.sort(key=lambda text: -counts.get(text.strip(), 0))
        example = None
        for text in texts:
            stripped = text.strip()
            if stripped in self._replacements:
                self._replacements[text] = self._replacements[stripped]
                continue
            level = self._spellings_by_key.setdefault(keys[text], stripped)
            self._replacements[text] = level
            if level != stripped and normalize_level(level) != normalize_level(stripped):
                example = example or f"{stripped!r} is read as {level!r}"
        if example:
            warnings.warn(
                f"column {self._column_name!r}: {example}, and likewise for other variants of a "
                "level; the type text keeps them apart",
                stacklevel=2,
            )

    def _warn_if_na_is_code(self, texts: list[str]) -> None:
        """NA also stands for Namibia and North America."""
        is_dropped = "NA" in texts and "NA" in self._missing_markers and len(texts) > 1
        if is_dropped and all(re.fullmatch("[A-Z]{2,5}", text) for text in texts):
            warnings.warn(
                f"column {self._column_name!r}: 'NA' is read as missing; if it is a level, add "
                f"--type '{self._column_name}=text'",
                stacklevel=2,
            )
