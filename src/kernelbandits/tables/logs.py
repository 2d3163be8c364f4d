"""A file of past decisions, read in batches for any number of passes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.tables.arm_features import ArmFeatures, read_arm_features
from kernelbandits.tables.arm_names import ArmMatcher
from kernelbandits.tables.candidates import (
    Candidates,
    build_allowed_masks,
    build_candidate_masks,
    parse_candidates,
    restrict_candidates,
)
from kernelbandits.tables.cells import CATEGORY, NUMBER
from kernelbandits.tables.files.inference import TEXT, cast_to_text
from kernelbandits.tables.files.layout import Block
from kernelbandits.tables.log_arms import scan_log
from kernelbandits.tables.names import (
    ALLOWED_COLUMN,
    CANDIDATES_COLUMN,
    ID_COLUMN,
    POSITION_COLUMN,
)
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.roles import ContextColumns, require_numbers, require_rows
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.vowpal_wabbit.convert import require_converted

_PROPENSITY_TOLERANCE = 1e-6  # above 1, as from a sum in single precision
_MAX_MASK_CELLS = 2**26  # of a batch's `allowed`; smaller batches have more overhead


class LogBatch(NamedTuple):
    """Rows of a log. A field is None if the log does not have it.

    `allowed` and `candidates` both leave out the arms at earlier positions of a row's slate.
    """

    contexts: Any
    arms: np.ndarray
    rewards: FloatArray
    propensities: FloatArray | None
    allowed: BoolArray | None  # (rows, arms); None unless the log `lists_all_arms`
    groups: Any
    features: list[dict[str, Any] | None] | None  # of each row's arm
    positions: IntArray | None
    candidates: list[Candidates | None] | None

    def take_rows(self, indices: IntArray) -> LogBatch:
        def take_field(field: Any) -> Any:
            if isinstance(field, list):
                return [field[index] for index in indices.tolist()]
            if isinstance(field, dict):
                return {name: column[indices] for name, column in field.items()}
            if isinstance(field, pl.DataFrame) and not field.width:
                return pl.DataFrame(height=len(indices))
            return None if field is None else field[indices]

        return LogBatch(*map(take_field, self))


class LogFile:
    """Opening a log determines its `row_count`, its `arms` and their `arm_features`.

    Args:
        path: Any file that `read_table` accepts.
        arm, reward: Their columns.
        propensity: The column of the logged arms' probabilities, or one number for all rows.
        group: A column that is equal in rows that are not independent, such as a customer's.
        position: The column of the positions in slates, by default `_position`.
        arm_features: A catalogue file, which lists the arms.
        arm_range: For a numeric arm, its range, with the attributes `low` and `high`.
        drop, features, types: Columns to exclude, the only ones to use, and types by column.
        schema, arms: Those of a trained policy, to read the log with.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        arm: str,
        reward: str,
        propensity: str | float | None = None,
        group: str | None = None,
        position: str | None = None,
        arm_features: str | PathLike[str] | None = None,
        arm_range: Any = None,
        drop: Sequence[str] = (),
        features: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        schema: Schema | None = None,
        arms: Sequence[Any] | None = None,
    ) -> None:
        require_converted(Path(path))
        if arm_features and arm_range:
            raise ValueError("a numeric arm has no features: give --arm-range or --arm-features")
        catalog = read_arm_features(arm_features, types) if arm_features else None
        table = self._table = TableFile(path, _remove_catalog_types(path, types, catalog))
        self.arm_range = arm_range
        self._arm, self._reward = table.find_columns([arm, reward])
        self._propensity = _resolve_propensity(table, propensity, is_density=bool(arm_range))
        position = position or (POSITION_COLUMN if POSITION_COLUMN in table.columns else None)
        self._position, self._group = (n and table.find_columns([n])[0] for n in (position, group))
        roles = [self._arm, self._reward, self._propensity, self._position]
        self._role_columns = [name for name in roles if isinstance(name, str)]
        if len(set(self._role_columns)) < len(self._role_columns):
            raise ValueError("the arm, reward, propensity and position need a column each")

        self.feature_columns = table.find_columns(features)
        if self._group and self._group not in self.feature_columns:
            drop = [*drop, self._group]
        self._context = ContextColumns(table, self._role_columns, drop, features, schema)
        self.columns = self._context.columns

        known_arms = [] if arm_range else catalog.names if catalog else arms
        is_exact = known_arms is not None or CANDIDATES_COLUMN in table.columns
        table.set_expected_kind(self._arm, NUMBER if arm_range else TEXT if is_exact else CATEGORY)
        for name in self._role_columns[1:]:
            table.set_expected_kind(name, NUMBER)
        self._summary = summary = scan_log(table, self._arm, self._position, known_arms)
        self.row_count, self.arms = summary.row_count, summary.arms
        self.arm_features = catalog.features if catalog else summary.arm_features
        self.lists_all_arms = summary.lists_all_arms and not arm_range
        self._arm_matcher = ArmMatcher(self.arms)
        self._first_position = int(summary.min_position == 1 and position != POSITION_COLUMN)
        if self._first_position:
            message = f"column {self._position!r} counts from 1, so 1 is read as position 0"
            warnings.warn(message, stacklevel=2)
        self._only_batch: LogBatch | None = None

    def read_batches(self) -> Iterator[LogBatch]:
        """One pass over the log, in bounded memory."""
        if self._only_batch:
            yield self._only_batch
            return
        slate_tracker, verbatim = _SlateTracker(), self._list_verbatim_columns()
        has_masks = bool({ALLOWED_COLUMN, CANDIDATES_COLUMN, ID_COLUMN}.intersection(verbatim))
        max_row_count = _MAX_MASK_CELLS // (len(self.arms) + 1) if has_masks else self.row_count
        for block in self._table.read_blocks(self.columns + self._role_columns, verbatim):
            for part in block.split_rows(max_row_count):
                batch = self._build_batch(part, slate_tracker)
                if len(part.row_numbers) == self.row_count:
                    self._only_batch = batch
                yield batch

    def read_all(self) -> LogBatch:
        names, verbatim = self.columns + self._role_columns, self._list_verbatim_columns()
        return self._build_batch(self._table.read_all(names, verbatim), _SlateTracker())

    def _list_verbatim_columns(self) -> list[str]:
        names = [self._group, ALLOWED_COLUMN]
        names += [CANDIDATES_COLUMN] * self._summary.has_candidates
        names += [ID_COLUMN] * (self._summary.max_position > 0)
        return [name for name in names if name and name in self._table.columns]

    def _build_batch(self, block: Block, slate_tracker: _SlateTracker) -> LogBatch:
        cells, row_numbers = block
        verbatim = block.get_verbatim_columns(self._list_verbatim_columns())
        allowed = candidates = features = None
        with self._table.translate_errors():
            if CANDIDATES_COLUMN in verbatim:
                candidates = parse_candidates(
                    verbatim[CANDIDATES_COLUMN], row_numbers, self._arm_matcher
                )
            arms = self._get_arms(cells[self._arm], row_numbers, candidates)
            positions = self._get_positions(block)
            earlier_arms = {}
            if positions is not None and ID_COLUMN in verbatim:
                earlier_arms = slate_tracker.find_earlier_arms(verbatim[ID_COLUMN], positions, arms)

            if candidates is not None:
                features = [each and each[arm] for each, arm in zip(candidates, arms, strict=True)]
                candidates = self._find_available(candidates, verbatim, row_numbers, earlier_arms)
            if self.lists_all_arms:
                allowed = self._build_masks(candidates, verbatim, row_numbers, earlier_arms)
            uses_features = self.arm_features is not None or not self.lists_all_arms
            return LogBatch(
                self._context.select_contexts(cells),
                arms,
                require_numbers(cells[self._reward], row_numbers, "reward"),
                self._get_propensities(block),
                allowed,
                cast_to_text(verbatim[self._group]).alias(self._group) if self._group else None,
                features if features and (uses_features or any(features)) else None,
                positions,
                candidates,
            )

    def _get_arms(
        self, cells: pl.Series, row_numbers: IntArray, candidates: list[Candidates | None] | None
    ) -> np.ndarray:
        if self.arm_range:
            values = require_numbers(cells, row_numbers, "arm")
            is_valid = (self.arm_range.low <= values) & (values <= self.arm_range.high)
            require_rows(is_valid, cells, row_numbers, f"the arm must be from {self.arm_range}")
            return values
        arms = np.empty(len(cells), object)
        is_plain = np.ones(len(cells), bool)
        if candidates is not None:
            is_plain = np.array([each is None for each in candidates])
            arms[:] = [self._arm_matcher.resolve_name(text) for text in cast_to_text(cells)]
            is_valid = [
                each is None or arm in each for each, arm in zip(candidates, arms, strict=True)
            ]
            require_rows(np.array(is_valid), cells, row_numbers, "the arm must be a candidate")
        if is_plain.any():
            indices = self._arm_matcher.get_indices(cells.filter(is_plain), row_numbers[is_plain])
            arms[is_plain] = np.array(self.arms, object)[indices]
        return arms

    def _get_positions(self, block: Block) -> IntArray | None:
        summary = self._summary
        if (
            not self._position
            or summary.min_position == summary.max_position == self._first_position
        ):
            return None
        cells = block.cells[self._position].cast(pl.Float64)
        positions = cells.fill_null(self._first_position).to_numpy() - self._first_position
        is_valid = (positions >= 0) & (positions % 1 == 0)
        require_rows(is_valid, cells, block.row_numbers, "a position is an integer from 0")
        return positions.astype(np.int64)

    def _find_available(
        self,
        candidates: list[Candidates | None],
        verbatim: dict[str, pl.Series],
        row_numbers: IntArray,
        earlier_arms: dict[int, list[Any]],
    ) -> list[Candidates | None]:
        if ALLOWED_COLUMN in verbatim:
            allowed_cells = verbatim[ALLOWED_COLUMN]
            candidates = restrict_candidates(
                candidates, allowed_cells, row_numbers, self._arm_matcher
            )
        for index, taken in earlier_arms.items():
            offered = candidates[index] or dict.fromkeys(self.arms)
            candidates[index] = {name: row for name, row in offered.items() if name not in taken}
        return candidates

    def _build_masks(
        self,
        candidates: list[Candidates | None] | None,
        verbatim: dict[str, pl.Series],
        row_numbers: IntArray,
        earlier_arms: dict[int, list[Any]],
    ) -> BoolArray | None:
        matcher = self._arm_matcher
        if candidates is not None:
            return build_candidate_masks(candidates, row_numbers, matcher)
        if ALLOWED_COLUMN in verbatim:
            masks = build_allowed_masks(verbatim[ALLOWED_COLUMN], row_numbers, matcher)
        elif ID_COLUMN in verbatim:
            masks = np.ones((len(row_numbers), len(self.arms)), bool)
        else:
            return None
        arm_indices = {arm: index for index, arm in enumerate(self.arms)} if earlier_arms else {}
        for index, taken in earlier_arms.items():
            masks[index, [arm_indices[arm] for arm in taken]] = False
        return masks

    def _get_propensities(self, block: Block) -> FloatArray | None:
        cells, row_numbers = block
        if not isinstance(self._propensity, str):
            return None if self._propensity is None else np.full(len(cells), self._propensity)
        column = cells[self._propensity]
        values = require_numbers(column, row_numbers, "propensity")
        if self.arm_range:
            require_rows(values > 0, column, row_numbers, "a propensity is above 0")
            return values
        is_valid = (values > 0) & (values <= 1 + _PROPENSITY_TOLERANCE)
        require_rows(is_valid, column, row_numbers, "a propensity is above 0 and at most 1")
        return np.minimum(values, 1.0)


class _SlateTracker:
    """A slate is adjacent rows with one `_id` and rising positions. It may span batches."""

    def __init__(self) -> None:
        self._identifier, self._position, self._arms = None, 0, list[Any]()

    def find_earlier_arms(
        self, identifiers: pl.Series, positions: IntArray, arms: np.ndarray
    ) -> dict[int, list[Any]]:
        """By row index, the arms at the earlier positions of its slate, if there are any."""
        earlier_arms = {}
        rows = zip(identifiers.to_list(), positions.tolist(), arms.tolist(), strict=True)
        for index, (identifier, position, arm) in enumerate(rows):
            if identifier is None or identifier != self._identifier or position <= self._position:
                self._arms = []
            elif arm not in self._arms:  # a log with repeats did not draw without replacement
                earlier_arms[index] = self._arms
            self._identifier, self._position, self._arms = identifier, position, [*self._arms, arm]
        return earlier_arms


def _remove_catalog_types(
    path: str | PathLike[str], types: Mapping[str, str] | None, catalog: ArmFeatures | None
) -> Mapping[str, str] | None:
    """`types` without the columns that only the catalogue has."""
    if not types or not catalog:
        return types
    catalog_only = set(catalog.features.columns).difference(TableFile(path).columns)
    return {name: kind for name, kind in types.items() if name not in catalog_only}


def _resolve_propensity(
    table: TableFile, propensity: str | float | None, is_density: bool
) -> str | float | None:
    """A column's name, or the value of a number or a fraction."""
    if propensity is None or propensity in table.columns:
        return propensity
    numerator, _, denominator = str(propensity).partition("/")
    try:
        value = float(numerator) / float(denominator or 1)
    except ValueError, ZeroDivisionError:
        return table.find_columns([str(propensity)])[0]
    limit = np.finfo(float).max if is_density else 1.0
    if not 0 < value <= limit + _PROPENSITY_TOLERANCE:
        raise ValueError(f"a propensity is above 0 and at most 1, not {propensity}")
    return min(value, limit)
