"""The LASSO Bandit of Bastani and Bayati (2020), with the SPARKLE paper's settings."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_integer, require_positive
from kernelbandits.baselines.batches import (
    count_rows_before_refit,
    iterate_dense_chunks,
    map_dense_chunks,
    validate_column_count,
)
from kernelbandits.baselines.encoder import FeatureEncoder
from kernelbandits.baselines.lasso import Lasso, fit_lasso
from kernelbandits.observations.sliding_window import SlidingWindow
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.probabilities import compute_greedy_probabilities
from kernelbandits.storage import check_state, storable

MAX_ROWS = 10_000  # bounds the memory and the time of a refit
_REFITS_PER_DOUBLING = 16  # every round up to 32, then after each 3% to 6% of growth
_IMPORTANCE_ROWS = 200


def compute_forced_arms(rounds: IntArray, arm_count: int, q: int) -> IntArray:
    """The index of the arm that is forced in each of `rounds` (counted from 1), or -1.

    Each arm gets q consecutive rounds in the blocks of arm_count * q rounds numbered 1, 2, 4, ...

    >>> compute_forced_arms(np.arange(1, 10), arm_count=2, q=1).tolist()
    [0, 1, 0, 1, -1, -1, 0, 1, -1]
    """
    block, offset = np.divmod(rounds - 1, arm_count * q)
    return np.where(block & (block + 1), -1, offset // q)


@storable("lasso-bandit", version=1)
class LassoBandit(Policy):
    """Screens the arms by a lasso on forced samples, then chooses by a lasso on all samples.

    Args:
        arms: The arms' names, or a count.
        degree: The highest power of each number. The paper's nonlinear form has 10.
        q: The number of consecutive forced samples of each arm.
        h: Arms within h / 2 of the best forced-sample estimate are candidates. In reward units.
        lam1: The forced-sample penalty, in reward units.
        lam2: The all-sample penalty, which is multiplied by sqrt((ln t + ln d) / t).

    >>> policy = LassoBandit(["short", "long"])
    >>> ages = np.arange(20.0, 84.0)[:, None]
    >>> policy.learn_many(ages, ["short", "long"] * 32, np.tile([-1, 1], 32) * (ages[:, 0] - 50))
    >>> policy.predict([[60.0]]).round().tolist()
    [[-10.0, 10.0]]
    """

    degree: int
    q: int
    h: float
    lam1: float
    lam2: float
    _encoder: FeatureEncoder
    _forced_rows: SlidingWindow
    _all_rows: SlidingWindow
    _forced_fits: list[Lasso | None]
    _all_fits: list[Lasso | None]
    _has_concurrent_reads = True  # a fit is replaced only when it is complete

    def __init__(
        self,
        arms: int | Iterable[Arm],
        *,
        degree: int = 1,
        q: int = 1,
        h: float = 5.0,
        lam1: float = 0.01,
        lam2: float = 0.01,
        seed: int | None = None,
        min_probability: float = 0.0,
    ) -> None:
        super().__init__(arms, seed=seed, min_probability=min_probability)
        self.degree, self.q, self.h, self.lam1, self.lam2 = degree, q, h, lam1, lam2
        self._validate_settings()
        self._encoder = FeatureEncoder()
        self._forced_rows, self._all_rows = SlidingWindow(MAX_ROWS), SlidingWindow(MAX_ROWS)
        self._forced_fits, self._all_fits = [None] * len(self.arms), [None] * len(self.arms)

    def _validate_settings(self) -> None:
        require_integer("degree", self.degree, at_least=1, at_most=20)
        require_integer("q", self.q, at_least=1, at_most=2**31)
        for name in "h", "lam1", "lam2":
            require_positive(name, getattr(self, name))

    def validate_state(self) -> None:
        super().validate_state()
        self._validate_settings()
        self._encoder.check_columns(self.schema.width)
        feature_count = len(self._encoder)
        for window, fits in (
            (self._forced_rows, self._forced_fits),
            (self._all_rows, self._all_fits),
        ):
            window.check_sizes(len(self.arms), feature_count, is_dense=True)
            check_state(len(fits) == len(self.arms), "it must have two fits per arm")
            for fit in filter(None, fits):
                check_state((fit.features < feature_count).all(), "a fit uses an unknown feature")
                check_state((fit.powers <= self.degree).all(), "a fit has a power above `degree`")

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        estimates = map_dense_chunks(self._compute_estimates, values)
        forced_estimates, all_estimates = estimates.swapaxes(0, 1)
        maxima = np.fmax.reduce(np.where(masks, forced_estimates, np.nan), axis=1, keepdims=True)
        candidates = masks & ~(forced_estimates < maxima - self.h / 2)
        scores = np.where(np.isnan(all_estimates), np.inf, all_estimates)  # unfitted arms go first
        probabilities = compute_greedy_probabilities(scores, candidates)
        forced_arm = compute_forced_arms(np.array(self.rounds + 1), len(self.arms), self.q)
        if forced_arm >= 0:
            probabilities[masks[:, forced_arm]] = np.arange(len(self.arms)) == forced_arm
        return probabilities

    def _compute_estimates(self, values: FloatArray) -> FloatArray:
        """(rows, 2, arms): the forced-sample and all-sample estimates, or NaN without a fit."""
        vectors = self._encoder.encode_rows(values)
        estimates = np.full((len(values), 2, len(self.arms)), np.nan)
        for index, fits in enumerate([self._forced_fits, self._all_fits]):
            for arm, fit in enumerate(fits):
                if fit is not None:
                    estimates[:, index, arm] = fit.predict(vectors)
        return estimates

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        validate_column_count(self)
        rounds = self.rounds + 1 + np.arange(len(arms))
        is_forced = compute_forced_arms(rounds, len(self.arms), self.q) == arms
        refit_row = count_rows_before_refit(self.rounds, len(arms), _REFITS_PER_DOUBLING)
        for start, stop in (0, refit_row), (refit_row, len(arms)):
            for rows, chunk in iterate_dense_chunks(values, start, stop):
                with self._locks.exclude_readers():
                    vectors = self._encoder.learn_rows(chunk, self.schema.categorical)
                batch = vectors, arms[rows], rewards[rows]
                self._all_rows.add_rows(*batch)
                self._forced_rows.add_rows(*(part[is_forced[rows]] for part in batch))
            if start < stop == refit_row:
                self._refit_arms(self.rounds + refit_row)

    def _refit_arms(self, t: int) -> None:
        d = len(self._encoder) + (self.degree - 1) * int(self._encoder.is_numeric.sum())
        lam2 = self.lam2 * np.sqrt(np.log(max(t * d, 2)) / t)
        for fits, window, lam in [
            (self._forced_fits, self._forced_rows, self.lam1),
            (self._all_fits, self._all_rows, lam2),
        ]:
            for arm in np.unique(window.arms):
                pulls = window.arms == arm
                vectors, y = window.values[pulls], window.rewards[pulls]
                fits[arm] = fit_lasso(self._encoder, vectors, y, lam, self.degree, fits[arm])

    def _predict(self, values: Matrix) -> FloatArray:
        return np.nan_to_num(map_dense_chunks(self._compute_estimates, values)[:, 1])

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        baseline = np.array([0.0 if fit is None else fit.intercept for fit in self._all_fits])
        terms = self._compute_terms(self._encoder.encode_rows(row[None]))[:, 0]
        return baseline, dict(zip(self.schema.names, terms, strict=True))

    def _importance(self) -> FloatArray:
        if not len(self._all_rows):
            return np.zeros(self.schema.width)
        terms = self._compute_terms(self._all_rows.values[-_IMPORTANCE_ROWS:])
        return np.sqrt(terms.var(axis=1).mean(axis=1))

    def _compute_terms(self, vectors: FloatArray) -> FloatArray:
        """(columns, rows, arms): each column's contribution to the all-sample estimates."""
        terms = np.zeros((self.schema.width, len(vectors), len(self.arms)))
        for arm, fit in enumerate(self._all_fits):
            if fit is not None:
                columns = self._encoder.columns[fit.features]
                np.add.at(terms[:, :, arm], columns, fit.compute_terms(vectors).T)
        return terms

    def _add_arm(self) -> None:
        self._forced_fits.append(None)
        self._all_fits.append(None)

    def _remove_arm(self, index: int) -> None:
        del self._forced_fits[index], self._all_fits[index]
        self._forced_rows.remove_arm(index)
        self._all_rows.remove_arm(index)

    def _add_columns(self, count: int) -> None:
        self._encoder.add_columns(range(self.schema.width - count, self.schema.width))
        self._forced_rows.pad_columns(len(self._encoder), 1.0)
        self._all_rows.pad_columns(len(self._encoder), 1.0)
