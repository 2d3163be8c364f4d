"""A catalogue file: one row per arm, with the arm's name in the first column."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from kernelbandits.tables.arm_names import ArmMatcher, convert_integer_names
from kernelbandits.tables.files.inference import TEXT
from kernelbandits.tables.names import format_names
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.roles import ContextColumns, require_complete
from kernelbandits.tables.schema import Schema


class ArmFeatures(NamedTuple):
    names: list[Any]
    features: Any  # a table with one row per name

    def list_rows(self) -> list[dict[Any, Any]]:
        columns = self.features if isinstance(self.features, dict) else self.features.to_dict()
        rows = zip(*(cells.to_list() for cells in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def select_features(self, arms: Sequence[Any]) -> Any:
        """The rows of `arms`, in that order."""
        matcher = ArmMatcher(self.names)
        indices = [matcher.find_index(spelling) for spelling in ArmMatcher(arms).spellings]
        if missing := [arm for arm, index in zip(arms, indices, strict=True) if index is None]:
            raise ValueError(f"--arm-features has no row for arm {format_names(missing, 5)}")
        return self.features[np.array(indices)]


def read_arm_features(
    path: str | PathLike[str],
    types: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    known_arms: Sequence[Any] = (),
) -> ArmFeatures:
    """`schema` and `known_arms` are a trained policy's, whose kinds and spellings then apply.

    `types` may also name columns of other files.
    """
    table = TableFile(path, types, ignore_absent_types=True)
    name_column = table.columns[0]
    columns = ContextColumns(table, [name_column], schema=schema)
    table.set_expected_kind(name_column, TEXT)
    cells, row_numbers = table.read_all([*columns.columns, name_column])
    with table.translate_errors():
        if not columns.columns:
            raise ValueError(f"there is no feature column after the arm column {name_column!r}")
        texts = require_complete(cells[name_column], row_numbers, "arm").cast(str).str.strip_chars()
        if (repeats := (~texts.is_first_distinct()).arg_true()).len():
            index = repeats[0]
            raise ValueError(f"row {row_numbers[index]}: arm {texts[index]!r} is listed twice")
    names = texts.to_list()
    if not known_arms or all(isinstance(arm, int) for arm in known_arms):
        names = convert_integer_names(names)
    matcher = ArmMatcher(known_arms)
    indices = map(matcher.find_index, texts)
    names = [name if i is None else known_arms[i] for name, i in zip(names, indices, strict=True)]
    return ArmFeatures(names, columns.select_contexts(cells))
