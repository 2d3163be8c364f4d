"""Training on a log of any size in two passes: one samples rows, and one sums over all of them."""

from functools import partial, reduce

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.learner import AdditiveLearner
from kernelbandits.observations.fingerprints import Fingerprints
from kernelbandits.observations.partitions import Partition, PartitionedLog
from kernelbandits.observations.reservoir import StratifiedReservoir, sample_partition

_BLOCK_ROW_COUNT = 2**15  # larger blocks make fewer calls, and take more memory

type _Scan = tuple[StratifiedReservoir, Fingerprints]


def sample_log(
    log: PartitionedLog, fingerprints: Fingerprints, seed: int
) -> StratifiedReservoir | None:
    """Draw the sample, and add every row to `fingerprints`. None for an empty log."""
    scan = log.map_reduce(partial(_scan_partition, fingerprints.create_empty(), seed), _merge_scans)
    if scan is None:
        return None
    fingerprints.merge(scan[1])
    return scan[0]


def sum_gram_matrices(log: PartitionedLog, learner: AdditiveLearner) -> list[FloatArray]:
    compute = partial(_compute_gram_matrices, learner.copy_without_rows())
    return log.map_reduce(compute, _add_gram_matrices) or []


def _scan_partition(template: Fingerprints, seed: int, partition: Partition) -> _Scan:
    fingerprints = template.create_empty()
    fingerprints.add_rows(*partition.batch)
    return sample_partition(partition, seed), fingerprints


def _merge_scans(*scans: _Scan) -> _Scan:
    reservoirs, parts = zip(*scans, strict=True)
    fingerprints = parts[0].create_empty()
    for part in parts:
        fingerprints.merge(part)
    return StratifiedReservoir.merge(*reservoirs), fingerprints


def _compute_gram_matrices(learner: AdditiveLearner, partition: Partition) -> list[FloatArray]:
    blocks = partition.batch.split_rows(_BLOCK_ROW_COUNT)
    return reduce(_add_gram_matrices, map(learner.compute_gram_matrices, blocks))


def _add_gram_matrices(*parts: list[FloatArray]) -> list[FloatArray]:
    return [sum(matrices[1:], matrices[0]) for matrices in zip(*parts, strict=True)]
