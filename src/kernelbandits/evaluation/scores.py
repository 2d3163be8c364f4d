"""Sums of the rows' doubly robust scores, from which all estimates and intervals follow.

A candidate is a way to choose arms: a rule under evaluation, a single arm or the logging policy.
For a row with reward r, importance weight w, and a reward model that predicts q for the logged arm
and d on average over the candidate's choice, the score is d + w (r - q).

Rows are summed in buckets. A cluster lies in one bucket, so buckets are independent, and memory
does not grow with the number of rows.
"""

import numpy as np
from scipy import sparse

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.log_batches import LogBatch

# Primes, so that regularly spaced cluster ids spread evenly. With b buckets a standard error has a
# relative error of 1 / sqrt(2 b); the smaller count bounds the memory for many candidates.
_BUCKET_COUNT, _REDUCED_BUCKET_COUNT = 16_381, 2_039
_MAX_UNREDUCED_CANDIDATE_COUNT = 128


class ScoreSums:
    """Candidates are indexed as `rule_count` rules, each of `single_arms`, and the logging policy.

    Arrays that depend on the propensities have a first axis with one entry for each weighting.
    """

    def __init__(
        self,
        log: EncodedLog,
        rule_count: int,
        single_arms: IntArray,
        costs: FloatArray,
        weighting_count: int,
    ) -> None:
        self.log, self.rule_count, self.single_arms, self.costs = (
            log,
            rule_count,
            single_arms,
            costs,
        )
        candidate_count = rule_count + len(single_arms) + 1
        is_reduced = candidate_count > _MAX_UNREDUCED_CANDIDATE_COUNT
        bucket_count = min(log.row_count, _REDUCED_BUCKET_COUNT if is_reduced else _BUCKET_COUNT)
        self.row_counts = np.zeros(bucket_count)
        self.predictions = np.zeros((bucket_count, candidate_count))  # d, less costs
        self.weights = np.zeros((weighting_count, bucket_count, candidate_count))
        self.weighted_residuals = np.zeros_like(self.weights)
        self.squared_weights = np.zeros((weighting_count, candidate_count))
        self.instabilities = np.zeros((weighting_count, bucket_count, rule_count))
        self.arm_totals = np.zeros((rule_count, log.arm_count))
        # Powers 1 to 4 of the negative and of the positive residuals, in units of `reward_scale`.
        self.residual_powers = np.zeros((2, 4))
        self.reward_scale = max(abs(log.min_reward), abs(log.max_reward))

    def add_batch(
        self,
        batch: LogBatch,
        probabilities: FloatArray,
        instabilities: FloatArray,
        predictions: FloatArray,
        propensities: list[FloatArray],
    ) -> None:
        """Add rows.

        Args:
            probabilities: (rules, rows, arms).
            instabilities: (rules, rows) standard errors of the logged arm's probability.
            predictions: (rows, arms) expected rewards.
            propensities: Those of the logged arms, for each weighting.
        """
        bucket_ids = batch.cluster_ids % len(self.row_counts)
        buckets, bucket_indices = np.unique(bucket_ids, return_inverse=True)
        ones = np.ones(batch.row_count)
        indicator = sparse.csc_array((ones, bucket_indices, np.arange(batch.row_count + 1)))
        masks, net_predictions = batch.get_masks(self.log.arm_count), predictions - self.costs
        residuals = batch.rewards - batch.get_logged_entries(predictions)

        self.row_counts[buckets] += indicator @ ones
        self.arm_totals += probabilities.sum(axis=1)
        averages = self._average_over_choices(net_predictions, probabilities, masks)
        logged_predictions = batch.get_logged_entries(net_predictions)
        self.predictions[buckets] += indicator @ np.column_stack([averages, logged_predictions])
        arm_matches = self.log.space.compute_matches(batch)
        matches = self._average_over_choices(arm_matches, probabilities, masks)
        for weighting, logged_propensities in enumerate(propensities):
            weights = np.column_stack([matches / logged_propensities[:, None], ones])
            self.weights[weighting, buckets] += indicator @ weights
            self.weighted_residuals[weighting, buckets] += indicator @ (
                weights * residuals[:, None]
            )
            self.squared_weights[weighting] += np.einsum("ij,ij->j", weights, weights)
            perturbations = instabilities * (residuals / logged_propensities)
            self.instabilities[weighting, buckets] += indicator @ perturbations.T
        parts = np.maximum([-residuals, residuals], 0) / self.reward_scale
        self.residual_powers += np.cumprod([parts] * 4, axis=0).sum(axis=2).T

    def _average_over_choices(
        self, matrix: np.ndarray, probabilities: FloatArray, masks: BoolArray
    ) -> FloatArray:
        """The mean of a (rows, arms) array under each rule's and single arm's choice.

        In a row that does not allow a single arm, that candidate draws uniformly from the others.
        """
        uniform_means = np.sum(matrix * masks, axis=1, keepdims=True) / masks.sum(1, keepdims=True)
        by_arm = np.where(masks[:, self.single_arms], matrix[:, self.single_arms], uniform_means)
        return np.hstack([np.einsum("ij,rij->ir", matrix, probabilities), by_arm])
