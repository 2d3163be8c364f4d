"""kNN-UCB (Reeve, Mellor and Brown, 2018): upper bounds from an adaptive number of neighbors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_positive
from kernelbandits.baselines.batches import (
    iterate_dense_chunks,
    map_dense_chunks,
    validate_column_count,
)
from kernelbandits.baselines.encoder import FeatureEncoder
from kernelbandits.observations.sliding_window import SlidingWindow
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.probabilities import compute_greedy_probabilities
from kernelbandits.storage import storable

MAX_ROWS = 10_000  # every decision scans and sorts this many


@storable("knn-ucb", version=1)
class KnnUcb(Policy):
    """Chooses the largest mean + U, where each arm uses the k that minimizes its U.

    Among the k nearest past contexts of all arms, U = sqrt(theta ln(t) / N) + phi r, where N is
    the arm's pull count and r the largest distance. Each feature is scaled to a range of 1. The
    rule assumes unit noise; for other units, multiply `phi` by the unit and `theta` by its square.

    >>> policy = KnnUcb(["left", "right"])
    >>> x = np.linspace(-1, 1, 200)[:, None]
    >>> policy.learn_many(x, ["left", "right"] * 100, np.tile([-1, 1], 100) * x[:, 0])
    >>> policy.choose([-0.9]).arm, policy.choose([0.9]).arm
    ('left', 'right')
    """

    theta: float
    phi: float
    _encoder: FeatureEncoder
    _window: SlidingWindow

    def __init__(
        self,
        arms: int | Iterable[Arm],
        *,
        theta: float = 2.0,
        phi: float = 1.0,
        seed: int | None = None,
        min_probability: float = 0.0,
    ) -> None:
        super().__init__(arms, seed=seed, min_probability=min_probability)
        self.theta, self.phi = theta, phi
        self._validate_settings()
        self._encoder, self._window = FeatureEncoder(), SlidingWindow(MAX_ROWS)

    def _validate_settings(self) -> None:
        require_positive("theta", self.theta)
        require_positive("phi", self.phi)

    def validate_state(self) -> None:
        super().validate_state()
        self._validate_settings()
        self._encoder.check_columns(self.schema.width)
        self._window.check_sizes(len(self.arms), len(self._encoder), is_dense=True)

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        upper_bounds = map_dense_chunks(self._compute_estimates, values).sum(axis=1)
        return compute_greedy_probabilities(upper_bounds, masks)

    def _predict(self, values: Matrix) -> FloatArray:
        return map_dense_chunks(self._compute_estimates, values)[:, 0]

    def _compute_estimates(self, values: FloatArray) -> FloatArray:
        """(rows, 2, arms): each arm's mean and U, or 0 and infinity for an arm without pulls."""
        points, arms, rewards = self._window.values, self._window.arms, self._window.rewards
        scales, confidence = (
            self._encoder.compute_unit_scales(),
            self.theta * np.log(self.rounds + 1),
        )
        estimates = np.zeros((len(values), 2, len(self.arms)))
        estimates[:, 1] = np.inf
        for vector, out in zip(self._encoder.encode_rows(values), estimates, strict=True):
            bias_bounds = self.phi * _compute_distances(points, vector, scales)
            _minimize_widths(np.argsort(bias_bounds), bias_bounds, arms, rewards, confidence, *out)
        return estimates

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        validate_column_count(self)
        for rows, chunk in iterate_dense_chunks(values):
            vectors = self._encoder.learn_rows(chunk, self.schema.categorical)
            self._window.add_rows(vectors, arms[rows], rewards[rows])

    def _get_used_columns(self) -> list[Any]:
        return self.schema.names

    def _add_arm(self) -> None:
        """An arm without stored rows has an infinite upper bound."""

    def _remove_arm(self, index: int) -> None:
        self._window.remove_arm(index)

    def _add_columns(self, count: int) -> None:
        self._encoder.add_columns(range(self.schema.width - count, self.schema.width))
        self._window.pad_columns(len(self._encoder), 1.0)


@jit_entry_point(fastmath={"reassoc", "contract"})
def _compute_distances(points: FloatArray, vector: FloatArray, scales: FloatArray) -> FloatArray:
    distances = np.empty(len(points))
    for row in range(len(points)):
        squared_distance = 0.0
        for j in range(len(vector)):
            difference = (points[row, j] - vector[j]) * scales[j]
            squared_distance += difference * difference
        distances[row] = np.sqrt(squared_distance)
    return distances


@jit_entry_point
def _minimize_widths(
    order: IntArray,
    bias_bounds: FloatArray,
    arms: IntArray,
    rewards: FloatArray,
    confidence: float,
    means: FloatArray,
    widths: FloatArray,
) -> None:
    """Scan the rows by increasing distance. An arm's U can decrease only at one of its pulls."""
    pull_counts, reward_sums = np.zeros(len(means)), np.zeros(len(means))
    for row in order:
        arm = arms[row]
        pull_counts[arm] += 1
        reward_sums[arm] += rewards[row]
        width = np.sqrt(confidence / pull_counts[arm]) + bias_bounds[row]
        if width < widths[arm]:
            means[arm], widths[arm] = reward_sums[arm] / pull_counts[arm], width
