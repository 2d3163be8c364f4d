"""A condition on one column, as a mask, as text and as SQL."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.evaluation.rules.bins import Bins
from kernelbandits.tables.cells import CATEGORY, DATE, FLAG, FLAG_WORDS


class Condition(NamedTuple):
    """Holds for the values in `selected_bins`. Ranges among those must be adjacent."""

    bins: Bins
    selected_bins: frozenset[int]

    def match_cells(self, cells: FloatArray) -> BoolArray:
        return np.isin(self.bins.assign_bins(cells), list(self.selected_bins))

    def __str__(self) -> str:
        """The shortest wording that is exact for the values from which the bins were made."""
        bins = self.bins
        included = self.selected_bins & bins.occupied_bins
        excluded = bins.occupied_bins - self.selected_bins
        if bins.has_ranges and self.selected_bins - {bins.other_bin, bins.missing_bin}:
            words = ("on or after", "before") if bins.kind == DATE else ("at least", "below")
            bounds = zip(words, self._get_bounds(), strict=True)
            text = " and ".join(f"{word} {label}" for word, label in bounds if label is not None)
            suffix = ", or missing" if bins.missing_bin in included else ""
            return f"{bins.title} is {text or 'not missing'}{suffix}"
        template = "“{}”" if bins.kind == CATEGORY else "{}"
        labels = dict(enumerate(map(template.format, bins.labels))) | {bins.missing_bin: "missing"}
        is_negated = bins.other_bin in included or (
            len(included) > len(excluded) and bins.other_bin not in excluded
        )
        *others, last = [labels[index] for index in sorted(excluded if is_negated else included)]
        text = f"{', '.join(others)} or {last}" if others else last
        return f"{bins.title} is {'not ' * is_negated}{text}"

    def to_sql(self) -> str:
        """A predicate that is true for exactly the values that `match_cells` accepts."""
        bins, column = self.bins, quote_sql(str(self.bins.column), '"')
        if bins.kind == CATEGORY:  # empty text is missing, like NULL
            column = f"NULLIF(CAST({column} AS TEXT), '')"
        predicate = (
            self._format_range_sql(column) if bins.has_ranges else self._format_levels_sql(column)
        )
        if bins.missing_bin not in self.selected_bins:
            return predicate or "1 = 0"
        return f"({predicate} OR {column} IS NULL)" if predicate else f"{column} IS NULL"

    def _get_bounds(self) -> tuple[str | None, str | None]:
        """The labels of the inclusive lower and the exclusive upper end; None if unbounded."""
        ranges = self.selected_bins - {self.bins.other_bin, self.bins.missing_bin}
        ends = [None, *self.bins.labels, None]
        return ends[min(ranges)], ends[max(ranges) + 1]

    def _format_range_sql(self, column: str) -> str | None:
        if min(self.selected_bins) >= self.bins.other_bin:
            return None
        comparisons = [
            f"{column} {operator} {quote_sql(label) if self.bins.kind == DATE else label}"
            for operator, label in zip((">=", "<"), self._get_bounds(), strict=True)
            if label is not None
        ]
        return " AND ".join(comparisons) or f"{column} IS NOT NULL"

    def _format_levels_sql(self, column: str) -> str | None:
        bins, is_negated = self.bins, self.bins.other_bin in self.selected_bins
        listed = [i for i in range(len(bins.marks)) if (i in self.selected_bins) != is_negated]
        if not listed:
            return f"{column} IS NOT NULL" if is_negated else None
        if bins.kind == CATEGORY:
            literals = [quote_sql(bins.labels[index]) for index in listed]
        elif bins.kind == FLAG:  # a table may store it as a boolean, a number or a word
            column, marks = f"LOWER(CAST({column} AS TEXT))", bins.marks[listed].tolist()
            spellings = [word for word, value in FLAG_WORDS.items() if value in marks]
            spellings += [text for mark in marks for text in (f"{mark:g}", repr(mark))]
            literals = list(map(quote_sql, spellings))
        else:
            literals = [repr(mark).removesuffix(".0") for mark in bins.marks[listed].tolist()]
        return f"{column} {'NOT ' * is_negated}IN ({', '.join(literals)})"


def quote_sql(text: str, quote: str = "'") -> str:
    """A standard SQL string literal, or with a double `quote` an identifier."""
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r:.60}")
    return f"{quote}{text.replace(quote, 2 * quote)}{quote}"
