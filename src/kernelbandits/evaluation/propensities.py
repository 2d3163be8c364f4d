"""Propensities estimated from the contexts.

The default model, cross-fitted, learns to tell a row's logged arm from another arm drawn at random.
Isotonic regression then calibrates its scores, arm by arm. Within each step of that regression an
arm's weights average exactly 1, so no weight is larger than the log justifies.

For the log of a learning policy the estimate is the probability averaged over time. Its inverse is
the contextual adaptive weight that minimizes the variance: each round counts in proportion to its
probability of taking the arm in that context.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.arm_spaces import GridSpace
from kernelbandits.evaluation.cross_fitting import predict_out_of_fold
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.log_batches import LogBatch
from kernelbandits.evaluation.support import ESTIMATED_LIMITS, assess_support
from kernelbandits.policies.base import Policy
from kernelbandits.tables.schema import Encoded

MAX_ARM_COUNT = 128  # beyond it the sample has too few rows per arm for a calibration
_FOLD_COUNT = 2  # the models only rank the rows; the calibration uses all of them
MIN_OVERLAP_PROPENSITY = 0.05  # as a multiple of the uniform probability
_SCORE_RANGE = 1e-12, 1 - 1e-12


class PropensityModel:
    """`overlap` is the share of rows in which no allowed arm has a negligible propensity."""

    def __init__(self, log: EncodedLog) -> None:
        if log.arm_count > MAX_ARM_COUNT:
            raise ValueError(
                f"estimating propensities takes up to {MAX_ARM_COUNT} arms, not {log.arm_count:,}"
            )
        if not log.has_single_arms:
            raise ValueError("propensities cannot be estimated for slates or candidates")
        self._log, sample = log, log.sample
        self._classifiers = [self._train_classifier(fold) for fold in range(_FOLD_COUNT)]
        scores, masks = self._compute_scores(sample), sample.get_masks(log.arm_count)
        self._calibrations = [
            _calibrate_scores(scores[mask, arm], sample.arm_indices[mask] == arm)
            for arm, mask in enumerate(masks.T)
        ]
        relative_propensities = self._apply_calibrations(scores) * masks.sum(axis=1, keepdims=True)
        has_overlap = (relative_propensities >= MIN_OVERLAP_PROPENSITY) | ~masks
        self.overlap = float(has_overlap.all(axis=1).mean())

    def predict_logged(self, batch: LogBatch) -> FloatArray:
        """The propensity of each row's logged arm."""
        propensities = batch.get_logged_entries(
            self._apply_calibrations(self._compute_scores(batch))
        )
        # A row outside the sample can have taken an arm that no similar row in the sample took.
        minimums = [rates[rates > 0].min(initial=1.0) for _, rates in self._calibrations]
        return np.maximum(propensities, np.array(minimums)[batch.arm_indices])

    def _train_classifier(self, held_out_fold: int) -> Policy:
        log, rng = self._log, np.random.default_rng([self._log.seed, held_out_fold])
        rows = np.flatnonzero(log.assign_folds(log.sample, _FOLD_COUNT) != held_out_fold)
        logged_arms = log.sample.arm_indices[rows]
        offsets = rng.integers(1, max(log.arm_count, 2), len(rows))
        arms = np.append(logged_arms, (logged_arms + offsets) % log.arm_count)
        # Shuffled, so that a change of the logging policy is averaged and not tracked as drift.
        examples = rng.permutation(len(arms))
        if log.arm_count == 2:  # the examples of arm 0 mirror those of arm 1
            examples = examples[arms[examples] == 1]
        classifier = log.space.create_model()
        classifier.schema = log.schema.copy()
        values = log.sample.values[np.tile(rows, 2)[examples]]
        classifier.learn_many(
            Encoded(values), log.space.arms.get_names(arms[examples]), examples < len(rows)
        )
        return classifier

    def _compute_scores(self, batch: LogBatch) -> FloatArray:
        arm_count = self._log.arm_count
        rates = predict_out_of_fold(self._classifiers, self._log, batch).clip(*_SCORE_RANGE)
        if arm_count == 2:
            rates[:, 0] = 1 - rates[:, 1]
        scores = batch.get_masks(arm_count) * rates / (rates + (arm_count - 1) * (1 - rates))
        # In single precision a score does not depend on the batch in which it was computed.
        return (scores / scores.sum(axis=1, keepdims=True)).astype(np.float32)

    def _apply_calibrations(self, scores: FloatArray) -> FloatArray:
        pairs = zip(self._calibrations, scores.T, strict=True)
        return np.column_stack(
            [
                rates[np.searchsorted(edges, column, side="right")]
                for (edges, rates), column in pairs
            ]
        )


def _calibrate_scores(scores: FloatArray, is_logged: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """A step function, as the scores at which its value changes, and its values."""
    if not len(scores):
        return np.zeros(0), np.zeros(1)
    unique_scores, indices, counts = np.unique(scores, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(indices, is_logged) / counts, weights=counts)
    return unique_scores[fit.blocks[1:-1]], fit.x[fit.blocks[:-1]]


def needs_adaptive_weights(log: EncodedLog) -> bool:
    """Whether an arm has rows enough for an estimate, but its varying propensities give none."""
    if log.arm_count > MAX_ARM_COUNT or not log.has_single_arms or isinstance(log.space, GridSpace):
        return False
    sample = log.sample
    for arm, mask in enumerate(sample.get_masks(log.arm_count).T):
        is_logged = sample.arm_indices == arm
        if is_logged.sum() < ESTIMATED_LIMITS.min_effective_sample_size:
            continue
        weights = (is_logged / sample.propensities)[mask]
        support = assess_support(weights, np.ones(len(weights)), weights @ weights, False)
        if support.warning and np.ptp(sample.propensities[is_logged]) > 0:
            return True
    return False
