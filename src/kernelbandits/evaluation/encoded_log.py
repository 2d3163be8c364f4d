"""A validated, encoded log of decisions that can be read repeatedly in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.evaluation.arm_spaces import ArmSpace, CandidateSpace, create_arm_space
from kernelbandits.evaluation.clusters import ClusterIndex, ClusterRule, detect_clusters
from kernelbandits.evaluation.column_ranks import rank_columns
from kernelbandits.evaluation.hashing import hash_to_uniform
from kernelbandits.evaluation.log_batches import (
    LogBatch,
    LogReader,
    RawLogBatch,
    concatenate_batches,
)
from kernelbandits.evaluation.slates import SlateLinker
from kernelbandits.policies.arms import Arms, as_list
from kernelbandits.policies.base import Policy
from kernelbandits.policies.batches import validate_batch
from kernelbandits.policies.slates import validate_positions
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.cells import CATEGORY
from kernelbandits.tables.schema import Schema

MAX_CACHED_BYTES = 2**28  # a larger log is read again in each pass
# A larger sample detects weaker dependence and fits propensities better, in more time and memory.
SAMPLE_CELL_COUNT = 2**22
SAMPLE_ROW_COUNTS = 2**11, 2**17  # the limits within which SAMPLE_CELL_COUNT decides
_CHUNK_CELL_COUNT = 2**18  # rows times arms; larger chunks take fewer calls and more memory
_CANDIDATE_CELL_COUNT = 64  # about the memory of a small dictionary of features
_SAMPLING_SEED, _TIE_SEED_OFFSET = 2**40, 2**41


class EncodedLog:
    """Reads the log once to validate it, summarize its rewards and draw `sample`.

    `sample` is a uniform sample of the rows, in log order; it holds all rows of a small log.
    Unless the log has groups, clusters are detected in it.
    """

    space: ArmSpace

    def __init__(
        self, read: LogReader, policy: Policy | int, seed: int | None, uses_cache: bool = True
    ) -> None:
        """`policy` provides the arms and the schema. A number stands for that many arms."""
        self.schema = Schema() if isinstance(policy, int) else policy.schema.copy()
        self.seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self.row_count, self.max_position, self.has_groups = 0, 0, False
        self.min_reward, self.max_reward, self.is_binary = np.inf, -np.inf, True
        self.cluster_rule: ClusterRule | None = None
        self._read, self._policy, self._cluster_index = read, policy, ClusterIndex()
        self._group_schema = Schema({"groups": CATEGORY})
        self._cached_batches: list[LogBatch] | None = [] if uses_cache else None
        sample = self._summarize_batches()
        self.has_propensities = not np.isnan(sample.propensities).any()
        self.column_ranks = rank_columns(sample.values, self.schema)
        self.space.calibrate(sample, self.row_count)
        if not self.has_groups:
            self.cluster_rule = detect_clusters(self._finalize_batch(sample), self.column_ranks)
        self.sample = self._finalize_batch(sample)
        if self._cached_batches is not None:
            self._cached_batches = list(map(self._finalize_batch, self._cached_batches))

    @property
    def arm_count(self) -> int:
        return self.space.arm_count

    @property
    def has_single_arms(self) -> bool:
        """Whether always playing one arm is a policy: not in slates, nor among candidates."""
        return not (self.max_position or isinstance(self.space, CandidateSpace))

    def read_batches(self) -> Iterable[LogBatch]:
        if self._cached_batches is None:
            return map(self._finalize_batch, self._encode_batches())
        return self._cached_batches

    def read_chunks(self) -> Iterator[LogBatch]:
        """The rows in batches that are small enough for (rows, arms) arrays."""
        for batch in self.read_batches():
            yield from self.split_batch(batch)

    def split_batch(self, batch: LogBatch) -> Iterator[LogBatch]:
        chunk_size = max(_CHUNK_CELL_COUNT // self.arm_count, 1)
        for start in range(0, batch.row_count, chunk_size):
            yield batch.take_rows(slice(start, start + chunk_size))

    def assign_folds(self, batch: LogBatch, fold_count: int) -> IntArray:
        """Each row's fold, which all rows of a cluster share."""
        return (hash_to_uniform(batch.cluster_ids, self.seed) * fold_count).astype(np.int64)

    def get_tie_keys(self, batch: LogBatch) -> FloatArray:
        return hash_to_uniform(batch.row_indices, self.seed + _TIE_SEED_OFFSET)

    def _summarize_batches(self) -> LogBatch:
        reward_sum, byte_count, sample = 0.0, 0, None
        for batch in self._encode_batches():
            row_cell_count = self._count_row_cells(batch)
            byte_count += 8 * row_cell_count * batch.row_count
            if self.row_count and byte_count > MAX_CACHED_BYTES:  # one batch is in memory anyway
                self._cached_batches = None
            if self._cached_batches is not None:
                self._cached_batches.append(batch)
            sample_size = int(np.clip(SAMPLE_CELL_COUNT // row_cell_count, *SAMPLE_ROW_COUNTS))
            rows = _sample_rows(batch, sample_size)
            rows = rows if sample is None else concatenate_batches(sample, rows, self.arm_count)
            sample = _sample_rows(rows, sample_size)
            self.row_count += batch.row_count
            reward_sum += batch.rewards.sum()
            self.min_reward = min(self.min_reward, float(batch.rewards.min()))
            self.max_reward = max(self.max_reward, float(batch.rewards.max()))
            self.is_binary &= bool(np.isin(batch.rewards, (0, 1)).all())
        if sample is None or self.row_count < 2:
            raise ValueError(f"an estimate needs a log of at least 2 rows, not {self.row_count}")
        self.mean_reward = min(max(reward_sum / self.row_count, self.min_reward), self.max_reward)
        # Rewards that are all 0 are an event that has not occurred yet; other constants are exact.
        self.is_binary &= self.min_reward == 0
        self.max_reward = 1.0 if self.is_binary else self.max_reward
        return sample

    def _count_row_cells(self, batch: LogBatch) -> int:
        values = batch.values
        width = 2 * values.nnz // batch.row_count if sparse.issparse(values) else values.shape[1]
        candidate_count = 0 if batch.candidates is None else _CANDIDATE_CELL_COUNT * self.arm_count
        mask_size = 0 if batch.allowed is None else self.arm_count // 8
        return width + len(batch) + candidate_count + mask_size

    def _encode_batches(self) -> Iterator[LogBatch]:
        first_row_index, slate_linker = 0, SlateLinker()
        for fields in self._read():
            raw = RawLogBatch(*align_rows(**RawLogBatch(*fields)._asdict()))
            if not self.row_count:
                self.space = create_arm_space(self._policy, raw)
            batch = self._encode_batch(raw, first_row_index)
            first_row_index += batch.row_count
            if batch.row_count and raw.positions is not None:
                positions = validate_positions(raw.positions, batch.row_count)
                self.max_position = max(self.max_position, int(positions.max()))
                batch = slate_linker.link_rows(batch, positions)
            if batch.row_count:
                yield batch

    def _encode_batch(self, raw: RawLogBatch, first_row_index: int) -> LogBatch:
        placeholder_arms = [0] * len(as_list(raw.arms, "arms"))  # the space validates the arms
        self.schema, (values, _, rewards) = validate_batch(
            self.schema, Arms(1), raw.contexts, placeholder_arms, raw.rewards
        )
        row_indices = first_row_index + np.arange(len(rewards))
        propensities = self.space.validate_propensities(raw.propensities, row_indices)
        cluster_ids = self._encode_groups(raw, row_indices)
        choices = self.space.encode_choices(raw, row_indices)
        batch = LogBatch(row_indices, values, rewards, propensities, cluster_ids, *choices)
        if batch.allowed is not None:
            for row in np.flatnonzero(~batch.get_logged_entries(batch.allowed)):
                name = batch.arms.item(row)
                raise ValueError(
                    f"row {row_indices[row]} took arm {name!r}, which it does not allow"
                )
        return batch

    def _encode_groups(self, raw: RawLogBatch, row_indices: IntArray) -> IntArray:
        if raw.groups is None or not len(row_indices):
            return row_indices
        self.has_groups, labels = True, as_list(raw.groups, "groups")
        if len(labels) != len(row_indices):
            raise ValueError(f"got {len(row_indices)} rows and {len(labels)} groups")
        keys = self._group_schema.encode_table({"groups": labels}, learn=True)[:, 0]
        return self._cluster_index.assign_ids(keys, row_indices)

    def _finalize_batch(self, batch: LogBatch) -> LogBatch:
        """Apply what was determined from the sample."""
        batch = batch._replace(propensities=self.space.convert_propensities(batch))
        if self.cluster_rule is None:
            return batch
        keys = self.cluster_rule.compute_keys(batch.values)
        return batch._replace(cluster_ids=self._cluster_index.assign_ids(keys, batch.cluster_ids))


def _sample_rows(batch: LogBatch, sample_size: int) -> LogBatch:
    """A bottom-k sample: that of a concatenation is the sample of its parts' samples."""
    if batch.row_count <= sample_size:
        return batch
    keys = hash_to_uniform(batch.row_indices, _SAMPLING_SEED)
    return batch.take_rows(np.sort(np.argpartition(keys, sample_size)[:sample_size]))
