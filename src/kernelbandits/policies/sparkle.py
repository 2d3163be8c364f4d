"""Algorithm 1 of the SPARKLE paper. By its line numbers:

1        epochs (14) and tolerances (15)                      schedule.py
3, 4     for each epoch q, and each round in it               Sparkle._learn
5 to 7     screen the arms with epochs 1 to q - 1, by (13)    _iterate_screenings
8          pull a remaining arm uniformly at random           Sparkle._probabilities
9, 10    when the epoch ends, take each arm's own rounds      Sparkle._finish_epoch
11, 12     and fit (7) to them, with the penalties (16)       Sparkle._fit_estimator
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_integer, require_positive
from kernelbandits.kernels import Kernel
from kernelbandits.kernels.matern import MAX_ORDER
from kernelbandits.models.penalized.basis import validate_kernel
from kernelbandits.models.penalized.design import convert_sparse_to_csc
from kernelbandits.models.penalized.fitting import fit_doubly_penalized
from kernelbandits.models.penalized.lengthscale import learn_kernel
from kernelbandits.models.penalized.model import AdditiveModel
from kernelbandits.models.penalized.unit_grid import UnitGrid
from kernelbandits.observations.sliding_window import SlidingWindow
from kernelbandits.policies.arm_means import ArmMeans
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.probabilities import compute_uniform_probabilities
from kernelbandits.policies.schedule import Schedule
from kernelbandits.storage import Range, check_state, storable

MAX_ROWS = 50_000  # bounds memory: a longer epoch is fitted on its last rows
MIN_PULLS = 5  # an arm with fewer in an epoch keeps its previous estimator
_MIN_RELATIVE_UNIT = 1e-9  # of the largest reward, so that rounding error eliminates no arm


@runtime_checkable
class Estimator(Protocol):
    """An arm's fitted reward function."""

    @property
    def intercept(self) -> float: ...
    @property
    def kernel(self) -> Kernel | None: ...
    @property
    def min_column_count(self) -> int: ...
    def predict(self, values: Matrix) -> FloatArray: ...
    def explain_row(self, row: FloatArray, names: list[Any]) -> dict[Any, float]: ...
    def compute_column_norms(self, column_count: int) -> FloatArray: ...


@storable("epoch", version=1)
class Epoch(NamedTuple):
    """A finished epoch: each arm's estimator, if it has one, and epsilon in reward units."""

    estimators: list[Estimator | None]
    tolerance: Annotated[float, Range()]


@storable("sparkle", version=1)
class Sparkle(Policy):
    """Screens the arms with each past epoch's estimators, then draws uniformly from the rest.

    Epochs are counted in observed rewards, and continue past the horizon. The defaults are
    invariant to the reward's unit. The paper's own settings are `c1=1.5e-5, c3=0.01,
    reward_unit=1, intercept=False`.

    Args:
        arms: The arms' names, or a count.
        horizon: T, the planned number of rounds.
        sparsity: s0, an upper bound on the number of columns that affect one arm.
        smoothness: m, the Sobolev order in (14) to (16).
        kernel: On the unit interval; None is Matern(nu=smoothness - 1/2), with a lengthscale
            that is learned for each arm in each epoch.
        c1: Scales the epochs (14); None is `Schedule.with_default_c1`.
        c3, c4: Scale the penalties (16).
        first_q: The number of the first epoch in (14) and (15).
        reward_unit: The unit of (15) and (16); None is each epoch's standard deviation.
        intercept: Whether each estimator has an unpenalized constant.

    >>> from kernelbandits.evaluation.problems import sines
    >>> contexts, _, rewards = sines(300, columns=10)
    >>> policy = Sparkle(2, horizon=1000, sparsity=2, seed=0)
    >>> for context, reward in zip(contexts, rewards):
    ...     arm = policy.choose(context).arm
    ...     policy.learn(context, arm, reward[arm])
    >>> policy.epoch, sorted(policy.selected_features()[:3])
    (2, [1, 2, 3])
    """

    horizon: int
    sparsity: int
    smoothness: float
    kernel: Kernel | None
    c1: float | None
    c3: float
    c4: float
    first_q: int
    reward_unit: float | None
    intercept: bool
    _epochs: list[Epoch]
    _epoch_start: Annotated[int, Range(0, "rounds + 1")]
    _window: SlidingWindow  # the rows of the current epoch
    _means: ArmMeans  # the prediction for an arm without an estimator
    _has_concurrent_reads = True  # an epoch is appended only when it is complete

    def __init__(
        self,
        arms: int | Iterable[Arm],
        horizon: int,
        *,
        sparsity: int = 5,
        smoothness: float = 2.5,
        kernel: Kernel | None = None,
        c1: float | None = None,
        c3: float = 0.3,
        c4: float = 1.0,
        first_q: int = 1,
        reward_unit: float | None = None,
        intercept: bool = True,
        seed: int | None = None,
        min_probability: float = 0.0,
    ) -> None:
        super().__init__(arms, seed=seed, min_probability=min_probability)
        self.horizon, self.sparsity, self.smoothness = horizon, sparsity, smoothness
        self.c1, self.c3, self.c4, self.first_q = c1, c3, c4, first_q
        self.kernel, self.reward_unit, self.intercept = kernel, reward_unit, bool(intercept)
        self._validate_settings()
        self._epochs, self._epoch_start = [], 0
        self._window, self._means = SlidingWindow(MAX_ROWS), ArmMeans(len(self.arms))

    def _validate_settings(self) -> None:
        require_integer("horizon", self.horizon, at_least=1)
        require_integer("sparsity", self.sparsity, at_least=1)
        require_integer("first_q", self.first_q, at_least=0, at_most=1)
        for name in "smoothness", "c3", "c4":
            require_positive(name, getattr(self, name))
        for name in "c1", "reward_unit":
            if (value := getattr(self, name)) is not None:
                require_positive(name, value)
        if not 1 <= self.smoothness <= MAX_ORDER:
            raise ValueError(
                f"smoothness must lie between 1 and {MAX_ORDER}, not {self.smoothness!r}"
            )
        validate_kernel(self.kernel)

    def validate_state(self) -> None:
        super().validate_state()
        self._validate_settings()
        arm_count, column_count = len(self.arms), self.schema.width
        self._window.check_sizes(arm_count, column_count)
        check_state(len(self._means) == arm_count, "it must have one mean per arm")
        for estimators, _ in self._epochs:
            check_state(len(estimators) == arm_count, "an epoch must have one estimator per arm")
            check_state(
                all(e is None or e.min_column_count <= column_count for e in estimators),
                "an estimator uses a column that the schema lacks",
            )

    @property
    def epoch(self) -> int:
        """q, the number of the current epoch."""
        return self.first_q + len(self._epochs)

    @property
    def schedule(self) -> Schedule:
        """Equations (14) to (16), for the current columns and arms."""
        T, d = max(int(self.horizon), 2), max(self.schema.width, 1)
        schedule = Schedule(T, d, self.sparsity, self.smoothness, self.c1 or 1.0, self.c3, self.c4)
        return schedule if self.c1 else schedule.with_default_c1(self.first_q, len(self.arms))

    @property
    def rounds_left(self) -> int:
        """The number of rewards until the epoch ends.

        The decision rule is constant until then, so these rounds may be played as one batch. The
        value is 1 before the first reward, because the number of columns is still unknown.
        """
        return max(self._compute_epoch_end() - self.rounds, 1) if self.rounds else 1

    def _compute_epoch_end(self) -> int:
        return self._epoch_start + self.schedule.epoch_length(self.epoch)

    def candidates(self, contexts: Any, allowed: Any = None, epoch: int | None = None) -> BoolArray:
        """The (rows, arms) masks of the candidate sets during `epoch`, by default the current one.

        A row with one candidate lies in that arm's exploitation region (19), and a row with
        several in their exploration regions (18).
        """
        epoch = self.epoch if epoch is None else epoch
        require_integer("epoch", epoch, at_least=self.first_q, at_most=self.epoch)
        with self._locks.reader:
            values = self.schema.encode_table(contexts)
            masks = self._arms.build_masks(allowed, values.shape[0])
            return _screen_arms(self._epochs[: epoch - self.first_q], values, masks)

    # Lines 5 to 8: screen, then pull uniformly at random.

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        return compute_uniform_probabilities(_screen_arms(self._epochs, values, masks))

    # Lines 9 to 12: when an epoch ends, fit each arm on that epoch's rows alone.

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        self._means.add_rewards(arms, rewards)
        start = 0
        while start < len(arms):
            epoch_end = self._compute_epoch_end() - self.rounds
            stop = min(max(epoch_end, start + 1), len(arms))
            self._window.add_rows(values[start:stop], arms[start:stop], rewards[start:stop])
            if stop >= epoch_end:
                self._epochs.append(self._finish_epoch())
                self._epoch_start, self._window = self.rounds + stop, SlidingWindow(MAX_ROWS)
            start = stop

    def _finish_epoch(self) -> Epoch:
        values, arms, rewards = self._window.values, self._window.arms, self._window.rewards
        min_unit = _MIN_RELATIVE_UNIT * np.abs(rewards).max()
        unit = self.reward_unit or float(max(rewards.std(), min_unit))
        estimators = self._get_latest_estimators()
        for arm in range(len(self.arms)):
            if len(pulls := np.flatnonzero(arms == arm)) < MIN_PULLS:
                continue
            if self.schema.width:
                estimators[arm] = self._fit_estimator(values[pulls], rewards[pulls], unit)
            else:
                estimators[arm] = AdditiveModel.from_constant(float(rewards[pulls].mean()))
        return Epoch(estimators, unit * self.schedule.tolerance(self.epoch))

    def _fit_estimator(self, values: Matrix, rewards: FloatArray, unit: float) -> Estimator:
        """Lines 11 and 12: the doubly penalized estimator (7), with the penalties of (16)."""
        rho, lam = self.schedule.penalties(len(rewards))
        values, is_categorical = convert_sparse_to_csc(values), self.schema.categorical
        kernel = self.kernel or learn_kernel(values, rewards, is_categorical, self.smoothness - 0.5)
        grid = UnitGrid(values, is_categorical, kernel)
        return fit_doubly_penalized(
            values, rewards, grid, unit * rho, unit * lam, intercept=self.intercept
        ).model

    # Interpretation

    def get_kernels(self) -> dict[Arm, Kernel | None]:
        """The kernel of each arm's latest estimator; None while it is yet to be learned."""
        with self._locks.state:
            pairs = zip(self.arms, self._get_latest_estimators(), strict=True)
            return {arm: (e and e.kernel) or self.kernel for arm, e in pairs}

    def _get_latest_estimators(self) -> list[Estimator | None]:
        return [*self._epochs[-1].estimators] if self._epochs else [None] * len(self.arms)

    def _predict(self, values: Matrix) -> FloatArray:
        """Each arm's estimate from the last epoch in which it was a candidate at the context."""
        predictions = np.tile(self._means.compute_means(), (values.shape[0], 1))
        masks = np.ones(predictions.shape, bool)
        for _, estimates, _ in _iterate_screenings(self._epochs, values, masks):
            np.copyto(predictions, estimates, where=~np.isnan(estimates))
        return predictions

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        baseline, last_estimators = self._means.compute_means(), {}
        masks = np.ones((1, len(self.arms)), bool)
        for epoch, estimates, _ in _iterate_screenings(self._epochs, row[None], masks):
            for arm, estimator in enumerate(epoch.estimators):
                if estimator is not None and not np.isnan(estimates[0, arm]):
                    last_estimators[arm] = estimator
        terms: dict[Any, FloatArray] = {}
        for arm, estimator in last_estimators.items():
            baseline[arm] = estimator.intercept
            for name, term in estimator.explain_row(row, self.schema.names).items():
                terms.setdefault(name, np.zeros(len(baseline)))[arm] = term
        return baseline, terms

    def _importance(self) -> FloatArray:
        squares = np.zeros(self.schema.width)
        for estimator in filter(None, self._get_latest_estimators()):
            squares += estimator.compute_column_norms(len(squares)) ** 2
        return np.sqrt(squares / len(self.arms))

    # Modification and storage

    def _add_arm(self) -> None:
        self._means.add_arm()
        for epoch in self._epochs:
            epoch.estimators.append(None)

    def _remove_arm(self, index: int) -> None:
        self._means.remove_arm(index)
        self._window.remove_arm(index)
        for epoch in self._epochs:
            del epoch.estimators[index]

    def _add_columns(self, count: int) -> None:
        self._window.pad_columns(self.schema.width, np.nan)

    def _copy_for_inference(self) -> Self:
        return copy.deepcopy(self, {id(self._window): SlidingWindow(MAX_ROWS)})

    def _can_decide_without_rows(self) -> bool:
        return True


def _iterate_screenings(
    epochs: list[Epoch], values: Matrix, candidates: BoolArray
) -> Iterator[tuple[Epoch, FloatArray, BoolArray]]:
    """Lines 6 and 7: yield each epoch, its estimates, and the candidates that remain after (13).

    An estimate is NaN for an eliminated arm, and for an arm without an estimator, which remains.
    """
    for epoch in epochs:
        estimates = np.full(candidates.shape, np.nan)
        for arm in np.flatnonzero(candidates.any(axis=0)):
            if (estimator := epoch.estimators[arm]) is not None:
                np.copyto(estimates[:, arm], estimator.predict(values), where=candidates[:, arm])
        maxima = np.fmax.reduce(estimates, axis=1, keepdims=True)
        candidates = candidates & ~(estimates < maxima - epoch.tolerance)
        yield epoch, estimates, candidates


def _screen_arms(epochs: list[Epoch], values: Matrix, candidates: BoolArray) -> BoolArray:
    for _, _, candidates in _iterate_screenings(epochs, values, candidates):  # noqa: B020
        if np.count_nonzero(candidates) == len(candidates):  # (17): a single candidate remains
            break
    return candidates
