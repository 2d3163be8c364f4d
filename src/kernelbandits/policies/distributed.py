"""Dask data frames: the work goes to the partitions, and only its results come back."""

import copy
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from kernelbandits._internal.typing import IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.observations.partitions import (
    MERGE_FAN_IN,
    ObservationBatch,
    Partition,
    PartitionedLog,
)
from kernelbandits.policies.arms import Arm, Arms
from kernelbandits.policies.batches import validate_batch
from kernelbandits.policies.decisions import Decisions
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import is_instance_of


class DaskLog(PartitionedLog):
    """Creating this takes one pass, which validates every row and infers `schema` from all."""

    def __init__(
        self, schema: Schema, known_arms: Arms, contexts: Any, arms: Any, rewards: Any
    ) -> None:
        for role, column in {"arm": arms, "reward": rewards}.items():
            if not is_instance_of(column, "dask.dataframe", "Series"):
                raise ValueError(
                    f"with a Dask data frame, the {role}s must be a Dask series such as "
                    f"frame[{role!r}], not {type(column).__name__}"
                )
        parts = _join_outcomes(contexts, arms, rewards)
        scan = _create_task(partial(_scan_part, schema, known_arms))
        scans = dask.compute(*(scan(part, index) for index, part in enumerate(parts)))
        self.schema, arm_counts = schema.copy(), np.array([counts for _, counts in scans])
        self.schema.merge(*(part_schema for part_schema, _ in scans))
        row_counts = arm_counts.sum(axis=1)
        starts = (row_counts.cumsum() - row_counts).tolist()
        encode = _create_task(partial(_encode_part, self.schema, known_arms, arm_counts.sum(0)))
        self._partitions = [encode(parts[i], starts[i]) for i in np.flatnonzero(row_counts)]

    def __iter__(self) -> Iterator[Partition]:
        return (partition.compute() for partition in self._partitions)

    def map_reduce[Result](
        self, function: Callable[[Partition], Result], merge: Callable[..., Result]
    ) -> Result | None:
        results = list(map(_create_task(function), self._partitions))
        while len(results) > 1:
            results = [
                dask.delayed(merge)(*results[start : start + MERGE_FAN_IN])
                for start in range(0, len(results), MERGE_FAN_IN)
            ]
        return results[0].compute() if results else None


def _join_outcomes(contexts: Any, arms: Any, rewards: Any) -> list[Any]:
    """Delayed frames whose last two columns are the arm and the reward."""
    columns = {"__arm__": arms, "__reward__": rewards}
    if all(each.known_divisions for each in (contexts, arms, rewards)):
        return list(contexts.assign(**columns).to_delayed())
    # Without divisions Dask may join on an index that repeats in each partition.
    if not contexts.npartitions == arms.npartitions == rewards.npartitions:
        raise ValueError(_UNALIGNED)
    joined = contexts.map_partitions(
        _append_columns,
        arms,
        rewards,
        meta=make_meta(contexts).assign(**{key: make_meta(each) for key, each in columns.items()}),
        enforce_metadata=False,
        align_dataframes=False,
    )
    return list(joined.to_delayed())


_UNALIGNED = (
    "the arms and rewards cannot be matched with the contexts row by row; "
    "take all three from one Dask data frame"
)


def _append_columns(part: pd.DataFrame, arms: pd.Series, rewards: pd.Series) -> pd.DataFrame:
    if not (part.index.equals(arms.index) and part.index.equals(rewards.index)):
        raise ValueError(_UNALIGNED)
    return part.assign(__arm__=arms, __reward__=rewards)


def read_partitions(contexts: Any, columns: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Compute one partition of `contexts` and of each of `columns` at a time. None stays None."""
    parts = [contexts.to_delayed()]
    for role, column in columns.items():
        if column is None:
            parts.append([None] * contexts.npartitions)
            continue
        if not dask.is_dask_collection(column):
            raise ValueError(
                f"with a Dask data frame, the {role} must be a Dask collection too, not "
                f"{type(column).__name__}"
            )
        if contexts.known_divisions and column.known_divisions:
            column = column.repartition(divisions=contexts.divisions, force=True)
        if column.npartitions != contexts.npartitions:
            raise ValueError(_UNALIGNED)
        parts.append(column.to_delayed())
    for delayed_batch in zip(*parts, strict=True):
        batch = dask.compute(*delayed_batch)
        if not all(part is None or part.index.equals(batch[0].index) for part in batch):
            raise ValueError(_UNALIGNED)
        yield batch


def choose_lazily(
    policy: Any, contexts: Any, allowed: list[Arm], rng: np.random.Generator
) -> Decisions:
    """Two Dask series and a frame, on the contexts' index. `policy` must not change afterwards."""
    empty_contexts = make_meta(contexts)
    empty_result = _to_frame(policy.choose_many(empty_contexts), empty_contexts.index)
    decide = dask.delayed(
        partial(_decide_part, policy, allowed, int(rng.integers(2**63))), traverse=False
    )
    # Dask may merge partitions differently in each query, so draws depend on the row number.
    row_numbers = contexts.map_partitions(
        lambda part: pd.Series(1, part.index), meta=(None, "int64")
    ).cumsum()
    table = contexts.map_partitions(
        lambda part, numbers, function: function(part, numbers),
        row_numbers,
        decide,
        meta=empty_result,
    )
    probabilities = table[list(empty_result.columns[2:])]
    probabilities.columns = list(policy.arms)
    return Decisions(table["arm"], table["probability"], probabilities)


def _create_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `dask.delayed(function)`, but a worker fetches `function` once, not with every call."""
    return partial(dask.delayed(operator.call), dask.delayed(function, traverse=False))


def _validate_part(
    schema: Schema, known_arms: Arms, part: pd.DataFrame
) -> tuple[Schema, ObservationBatch]:
    return validate_batch(schema, known_arms, part.iloc[:, :-2], part.iloc[:, -2], part.iloc[:, -1])


def _scan_part(
    schema: Schema, known_arms: Arms, part: pd.DataFrame, part_index: int
) -> tuple[Schema, IntArray]:
    with prefix_errors(f"partition {part_index}"):
        schema, batch = _validate_part(schema, known_arms, part)
    return schema, np.bincount(batch.arm_indices, minlength=len(known_arms.names))


def _encode_part(
    schema: Schema, known_arms: Arms, arm_counts: IntArray, part: pd.DataFrame, first_row_index: int
) -> Partition:
    return Partition(_validate_part(schema, known_arms, part)[1], first_row_index, arm_counts)


def _decide_part(
    policy: Any, allowed: list[Arm], seed: int, part: pd.DataFrame, row_numbers: pd.Series
) -> pd.DataFrame:
    first_row_index, policy = int(row_numbers.iloc[0]) - 1 if len(part) else 0, copy.copy(policy)
    policy.reseed(np.random.PCG64(seed).advance(first_row_index))
    with prefix_errors(f"in the partition that starts at row {first_row_index}"):
        return _to_frame(policy.choose_many(part, allowed), part.index)


def _to_frame(decisions: Decisions, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(decisions.probabilities, index=index).rename(columns=str)
    table.insert(0, "probability", decisions.probability)
    table.insert(0, "arm", decisions.arm)
    return table
