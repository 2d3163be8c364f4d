"""LinUCB: one ridge regression per arm, with upper confidence bounds."""

from collections.abc import Iterable
from math import isqrt
from typing import Annotated, Any

import numpy as np
from scipy.linalg.blas import dger

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_positive
from kernelbandits.baselines.batches import (
    count_rows_before_refit,
    iterate_dense_chunks,
    map_dense_chunks,
    validate_column_count,
)
from kernelbandits.baselines.encoder import FeatureEncoder
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.probabilities import compute_greedy_probabilities
from kernelbandits.storage import Shape, check_state, storable

_MAX_GRAM_ENTRIES = 2**26  # over all arms: 1 GB with the inverses
_FEATURES_PER_UPDATE = 16  # rank-one updates cost p^2 per row, and a new solve p^3
_REWARD, _INTERCEPT = 0, 1  # an augmented row is [reward, 1, features...]


@storable("lin-ucb", version=1)
class LinUcb(Policy):
    """Chooses the arm with the largest z'theta + alpha sqrt(z' A^-1 z), where A = I + Z'Z.

    z is 1 followed by the context's features. Numbers and rewards are standardized, with means and
    standard deviations that are updated whenever the round count doubles, so the policy is
    invariant to units. It stores only sums, so its memory does not grow with the rounds.

    >>> policy = LinUcb(["short", "long"])
    >>> ages = np.arange(20.0, 84.0)[:, None]
    >>> policy.learn_many(ages, ["short", "long"] * 32, np.tile([-1, 1], 32) * (ages[:, 0] - 50))
    >>> policy.choose([25.0]).arm, policy.choose([75.0]).arm
    ('short', 'long')
    """

    alpha: float
    _encoder: FeatureEncoder
    _reward_offset: float  # the first reward, subtracted to avoid catastrophic cancellation
    _grams: Annotated[FloatArray, Shape("arm_count", "p + 2", "p + 2")]  # of the augmented rows
    _centers: Annotated[FloatArray, Shape("p + 2")]
    _scales: Annotated[FloatArray, Shape("p + 2")]
    _inverses: Annotated[FloatArray, Shape("arm_count", "p + 1", "p + 1")]
    _thetas: Annotated[FloatArray, Shape("arm_count", "p + 1")]

    def __init__(
        self,
        arms: int | Iterable[Arm],
        *,
        alpha: float = 0.5,
        seed: int | None = None,
        min_probability: float = 0.0,
    ) -> None:
        super().__init__(arms, seed=seed, min_probability=min_probability)
        require_positive("alpha", alpha)
        self.alpha = alpha
        self._encoder, self._reward_offset = FeatureEncoder(), 0.0
        self._grams = np.zeros((len(self.arms), 2, 2))
        self._centers, self._scales = np.zeros(2), np.ones(2)
        self._solve_regressions()

    def validate_state(self) -> None:
        super().validate_state()
        require_positive("alpha", self.alpha)
        self._encoder.check_columns(self.schema.width)
        check_state(
            self._thetas.shape == (len(self.arms), len(self._encoder) + 1),
            "it must have one weight per arm and feature",
        )

    # Deciding

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        upper_bounds = map_dense_chunks(self._compute_upper_bounds, values)
        return compute_greedy_probabilities(upper_bounds, masks)

    def _compute_upper_bounds(self, values: FloatArray) -> FloatArray:
        z = self._standardize_features(values)
        variances = np.einsum("knp,np->nk", z @ self._inverses, z)
        return z @ self._thetas.T + self.alpha * np.sqrt(np.abs(variances))

    def _standardize_features(self, values: FloatArray) -> FloatArray:
        rows = _augment_rows(0.0, self._encoder.encode_rows(values))
        return ((rows - self._centers) * self._scales)[:, _INTERCEPT:]

    # Learning

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        validate_column_count(self, isqrt(_MAX_GRAM_ENTRIES // len(self.arms)))
        if not self.rounds:
            self._reward_offset = float(rewards[0])
        refit_row = count_rows_before_refit(self.rounds, len(arms), refits_per_doubling=1)
        max_updates = max(1, len(self._encoder) // _FEATURES_PER_UPDATE)
        is_incremental = not refit_row and len(arms) <= max_updates
        add_rows = self._update_regressions if is_incremental else self._accumulate_grams
        for start, stop in (0, refit_row), (refit_row, len(arms)):
            for rows, chunk in iterate_dense_chunks(values, start, stop):
                vectors = self._encoder.learn_rows(chunk, self.schema.categorical)
                self._pad_features()
                add_rows(_augment_rows(rewards[rows] - self._reward_offset, vectors), arms[rows])
            if start < stop == refit_row:
                self._update_standardization()
        if not is_incremental:
            self._solve_regressions()

    def _accumulate_grams(self, rows: FloatArray, arms: IntArray) -> None:
        for arm in np.unique(arms):
            arm_rows = rows[arms == arm]
            self._grams[arm] += arm_rows.T @ arm_rows

    def _update_regressions(self, rows: FloatArray, arms: IntArray) -> None:
        """Recursive least squares, by the Sherman-Morrison formula."""
        for row, arm in zip(rows, arms, strict=True):
            standardized = (row - self._centers) * self._scales
            y, z = standardized[_REWARD], standardized[_INTERCEPT:]
            gain = self._inverses[arm] @ z
            weight = 1.0 / (1.0 + abs(z @ gain))
            self._thetas[arm] += weight * (y - z @ self._thetas[arm]) * gain
            dger(-weight, gain, gain, a=self._inverses[arm].T, overwrite_a=True)
            dger(1.0, row, row, a=self._grams[arm].T, overwrite_a=True)

    def _update_standardization(self) -> None:
        self._centers, deviations = self._compute_moments()
        self._centers[_INTERCEPT] = 0.0
        is_scaled = np.append([True, False], self._encoder.is_numeric)
        self._scales = np.where(is_scaled, 0.0, 1.0)
        self._scales[_REWARD] = 1.0
        np.divide(1.0, deviations, out=self._scales, where=is_scaled & (deviations > 0))

    def _compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and standard deviation of each entry of an augmented row, over all arms."""
        row_count = max(self._grams[:, _INTERCEPT, _INTERCEPT].sum(), 1.0)
        means = self._grams[:, _INTERCEPT].sum(axis=0) / row_count
        variances = np.einsum("kpp->p", self._grams) / row_count - means**2
        return means, np.sqrt(np.maximum(variances, 0.0))

    def _solve_regressions(self) -> None:
        """Compute each arm's A^-1 and theta from its Gram matrix."""
        size = len(self._centers) - 1
        self._inverses = np.empty((len(self._grams), size, size))
        self._thetas = np.empty((len(self._grams), size))
        for arm, raw in enumerate(self._grams):
            one_sided = (raw - np.outer(self._centers, raw[_INTERCEPT])) * self._scales[:, None]
            gram = (one_sided - np.outer(one_sided[:, _INTERCEPT], self._centers)) * self._scales
            self._inverses[arm] = np.linalg.inv(gram[_INTERCEPT:, _INTERCEPT:] + np.eye(size))
            self._thetas[arm] = self._inverses[arm] @ gram[_INTERCEPT:, _REWARD]

    def _pad_features(self) -> None:
        """Append the encoder's new features. A numeric one has scale 0 until the next update."""
        old_count = len(self._centers) - 2
        if new_count := len(self._encoder) - old_count:
            self._grams = np.pad(self._grams, [(0, 0), (0, new_count), (0, new_count)])
            self._inverses = np.pad(self._inverses, [(0, 0), (0, new_count), (0, new_count)])
            self._inverses[:, -new_count:, -new_count:] = np.eye(new_count)
            self._thetas = np.pad(self._thetas, [(0, 0), (0, new_count)])
            self._centers = np.append(self._centers, np.zeros(new_count))
            self._scales = np.append(self._scales, ~self._encoder.is_numeric[old_count:])

    # Interpretation

    def _predict(self, values: Matrix) -> FloatArray:
        def predict_chunk(chunk: FloatArray) -> FloatArray:
            return self._standardize_features(chunk) @ self._thetas.T

        return self._unstandardize_rewards(map_dense_chunks(predict_chunk, values))

    def _unstandardize_rewards(self, standardized: FloatArray) -> FloatArray:
        return self._reward_offset + self._centers[_REWARD] + standardized / self._scales[_REWARD]

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        terms = (self._standardize_features(row[None]) * self._thetas).T
        sums = self._encoder.sum_by_column(terms[1:] / self._scales[_REWARD], self.schema.width)
        return self._unstandardize_rewards(terms[0]), dict(
            zip(self.schema.names, sums, strict=True)
        )

    def _importance(self) -> FloatArray:
        deviations = (self._compute_moments()[1] * self._scales)[2:] / self._scales[_REWARD]
        squares = ((self._thetas[:, 1:] * deviations) ** 2).mean(axis=0)
        return np.sqrt(self._encoder.sum_by_column(squares, self.schema.width))

    # Modification

    def _add_arm(self) -> None:
        self._grams = np.pad(self._grams, [(0, 1), (0, 0), (0, 0)])
        self._solve_regressions()

    def _remove_arm(self, index: int) -> None:
        self._grams = np.delete(self._grams, index, axis=0)
        self._solve_regressions()

    def _add_columns(self, count: int) -> None:
        old_size = len(self._centers)
        self._encoder.add_columns(range(self.schema.width - count, self.schema.width))
        self._pad_features()
        self._grams[:, old_size:] = self._grams[:, [_INTERCEPT]]
        self._grams[:, :, old_size:] = self._grams[:, :, [_INTERCEPT]]
        self._centers[old_size:] = 1.0
        self._solve_regressions()


def _augment_rows(rewards: FloatArray | float, vectors: FloatArray) -> FloatArray:
    rows = np.empty((len(vectors), vectors.shape[1] + 2))
    rows[:, _REWARD], rows[:, _INTERCEPT], rows[:, 2:] = rewards, 1.0, vectors
    return rows
