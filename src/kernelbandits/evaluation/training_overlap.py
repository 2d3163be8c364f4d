"""Detection of training rows in a log, from the fingerprints of both.

Equal fingerprints are no evidence: any two logs of a few categorical columns have equal rows. If
the logs are independent, however, the copies of a repeated row are split between them binomially.
Shared rows make more pairs of copies span both logs than that distribution allows.
"""

from enum import Enum, auto

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln, logsumexp

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.observations.fingerprints import ARM_BITS, REWARD_BITS, Fingerprints

# The false-positive rate is about exp(-MIN_LOG_EVIDENCE); a higher value misses small overlaps.
MIN_LOG_EVIDENCE = 10.0


class Overlap(Enum):
    NONE = auto()
    SOME = auto()
    SAME_ROWS = auto()


def detect_overlap(training: Fingerprints, logged: Fingerprints) -> Overlap:
    """Classify the relation between the rows of `logged` and those of `training`."""
    keys, counts = _join_samples(training, logged)
    if not counts.any(axis=1).all():
        return Overlap.NONE
    if np.array_equal(*counts):
        return Overlap.SAME_ROWS
    if _compute_log_evidence(counts) < MIN_LOG_EVIDENCE:
        return Overlap.NONE
    return Overlap.NONE if _is_repeated_experiment(keys, counts) else Overlap.SOME


def _is_repeated_experiment(keys: IntArray, counts: IntArray) -> bool:
    """Whether the logs share their contexts but, unlike copies, have independent arms."""
    first, second = (keys[log_counts > 0] for log_counts in counts)
    if _is_mostly_copied(first, second) or _is_mostly_copied(second, first):
        return False
    decision_keys, decision_counts = _sum_counts_by_key(keys >> REWARD_BITS, counts)
    _, context_counts = _sum_counts_by_key(decision_keys >> ARM_BITS, decision_counts)
    excess = _compute_log_evidence(context_counts) - _compute_log_evidence(decision_counts)
    return excess > MIN_LOG_EVIDENCE


def _is_mostly_copied(keys: IntArray, source_keys: IntArray) -> bool:
    """Whether rows with a context in `source_keys` also match it in both arm and reward.

    Mismatches must be at most half as frequent as after a permutation. An independent log can
    match in one field: in the arms under the same rule, or in rewards that are predictable.
    """
    rng = np.random.default_rng(0)
    for shift, bit_count in ((REWARD_BITS, ARM_BITS), (0, REWARD_BITS)):
        prefixes, source_prefixes = keys >> shift, source_keys >> shift
        prefixes = prefixes[np.isin(prefixes >> bit_count, source_prefixes >> bit_count)]
        permuted = prefixes >> bit_count << bit_count | rng.permutation(prefixes % 2**bit_count)
        mismatch_count = np.sum(~np.isin(prefixes, source_prefixes))
        if 2 * mismatch_count > np.sum(~np.isin(permuted, source_prefixes)):
            return False
    return True


def _join_samples(first: Fingerprints, second: Fingerprints) -> tuple[IntArray, IntArray]:
    """The keys within the range of both samples, and their (2, keys) counts."""
    first_keys, first_counts, first_max_key = first.get_sample()
    second_keys, second_counts, second_max_key = second.get_sample()
    keys, counts = np.append(first_keys, second_keys), block_diag(first_counts, second_counts)
    in_range = keys <= min(first_max_key, second_max_key)
    return _sum_counts_by_key(keys[in_range], counts[:, in_range])


def _sum_counts_by_key(keys: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    sums = [np.bincount(key_indices, log_counts) for log_counts in counts]
    return unique_keys, np.array(sums, np.int64)


def _compute_log_evidence(counts: IntArray) -> float:
    """Minus the log of the Chernoff bound on the p-value of the pairs that span both logs."""
    if not counts.min(axis=0).any():
        return 0.0
    totals = counts.sum(axis=0)
    share = counts[1].sum() / totals.sum()
    # The sizes of the logs are fixed. Subtracting the score's regression on them leaves the
    # observed score unchanged and removes the variance that independent binomials would add.
    slope = (1 - 2 * share) * totals[totals > 1].sum() / totals.sum()

    def compute_score(second: IntArray, total: IntArray) -> FloatArray:
        spanning_pair_count = second * (total - second)
        return spanning_pair_count / np.maximum(total - 1, 1) - slope * (second - share * total)

    tilts = np.geomspace(0.01, 1e4, 50)
    exponents = tilts * compute_score(counts[1], totals).sum()
    for total, key_count in zip(*np.unique(totals, return_counts=True), strict=True):
        mean, radius = total * share, 10 + 10 * np.sqrt(total * share * (1 - share))
        second = np.arange(int(max(mean - radius, 0)), int(min(mean + radius, total)) + 1)
        first = total - second
        log_pmf = gammaln(total + 1) - gammaln(first + 1) - gammaln(second + 1)
        log_pmf += first * np.log1p(-share) + second * np.log(share)
        tilted = log_pmf + np.outer(tilts, compute_score(second, total))
        exponents -= key_count * logsumexp(tilted, axis=1)
    return float(exponents.max())
