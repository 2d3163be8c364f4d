"""A table with every arm's reward in every row, which can be replayed as a bandit."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kernelbandits._internal.typing import FloatArray
from kernelbandits.tables.arm_names import ArmMatcher, derive_arm_names
from kernelbandits.tables.cells import CATEGORY, NUMBER
from kernelbandits.tables.reader import TableFile
from kernelbandits.tables.roles import ContextColumns, require_complete, require_numbers
from kernelbandits.tables.sources import MAX_ARMS


class LabelledTable(NamedTuple):
    contexts: pl.DataFrame
    arms: list[Any]
    rewards: FloatArray  # (rows, arms)


def read_labelled(
    path: str | PathLike[str],
    *,
    label: str | None = None,
    rewards: Sequence[str] = (),
    drop: Sequence[str] = (),
    features: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
) -> LabelledTable:
    """Each value of `label` is an arm with reward 1 in its rows; or each of `rewards` is an arm."""
    table = TableFile(path, types)
    outcomes = list(dict.fromkeys(table.find_columns(rewards if label is None else [label])))
    context = ContextColumns(table, outcomes, drop, features)
    for name in outcomes:
        table.set_expected_kind(name, NUMBER if label is None else CATEGORY)
    cells, row_numbers = table.read_all(context.columns + outcomes)
    contexts = context.select_contexts(cells)
    with table.translate_errors():
        if label is None:
            columns = [require_numbers(cells[name], row_numbers, "reward") for name in outcomes]
            return LabelledTable(contexts, outcomes, np.column_stack(columns))
        labels = require_complete(cells[outcomes[0]], row_numbers, "label").cast(str)
        arms = derive_arm_names(labels.unique().to_list(), exact=labels.name in table.overridden)
        if len(arms) > MAX_ARMS:
            raise ValueError(f"column {labels.name!r} has over {MAX_ARMS:,} labels")
        label_indices = ArmMatcher(arms).get_indices(labels, row_numbers)
        return LabelledTable(contexts, arms, np.eye(len(arms))[label_indices])
