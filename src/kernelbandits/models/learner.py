"""The default model for plain arms: keeps its parts up to date, and decides when each refits."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernelbandits._internal.threads import one_blas_thread
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.models import online
from kernelbandits.models.additive import effects
from kernelbandits.models.additive.learner import AdditiveLearner
from kernelbandits.models.drift.monitor import DriftMonitor
from kernelbandits.models.events import EventModel
from kernelbandits.models.experts.ensemble import Ensemble
from kernelbandits.models.experts.fitting import MAX_ARM_COUNT, TrainingRows
from kernelbandits.models.predictor import Predictor
from kernelbandits.models.protocols import ActionBatch, Moments, RewardModel
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.observations.reservoir import StratifiedReservoir
from kernelbandits.storage import Range, check_state, storable

# The additive model refits this many times less often with binary rewards, where the experts follow
# the first rows, and at most the second where they carry the prediction. Both save time.
_BINARY_REFIT_SLOWDOWN = 2.0
_MAX_REFIT_SLOWDOWN = 8.0
# With more of the weight on the experts, the additive model's residuals follow the policy's own
# changes, and would be taken for gradual drift.
_MAX_EXPERT_SHARE_FOR_DRIFT_TEST = 0.3
_MIN_EXPERT_ROW_COUNT = 8
_VARIANCE_ROW_COUNT = 128  # enough to rank the columns' additive effects

_FIRST_PUBLICATION_LOCK = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class RewardLearnerState:
    additive: AdditiveLearner
    # None stands for the state that a part starts in, given `additive`.
    events: EventModel | None
    ensemble: Ensemble | None
    drift: DriftMonitor | None
    is_half_life_fixed: bool
    restart_round: Annotated[int, Range(-(2**62), 2**62)]  # the ensemble's row counts start here

    def validate_state(self) -> None:
        arm_count, screened = self.additive.model.arm_count, self.additive.screened_columns
        column_count = len(self.additive.categorical if screened is None else screened)
        if self.events:
            check_state(len(self.events.event_counts) == arm_count, "the event model's arms")
        if self.events and (sizes := self.events.sizes):
            shape = sizes.model.arm_count, len(sizes.categorical)
            is_dense = sizes.screened_columns is None and not sizes.buffer.is_sparse
            check_state(shape == (arm_count, column_count) and is_dense, "the size model's shape")
        if self.drift:
            check_state(len(self.drift.detector.moments) == arm_count, "the drift detector's arms")
        if self.ensemble:
            experts = self.ensemble.experts
            check_state(len(experts.arm_slots) == arm_count, "the experts' arms")
            check_state((experts.input_map.columns < column_count).all(), "an expert's column")


@storable("reward-learner", version=1, state=RewardLearnerState)
class RewardLearner(RewardModel):
    """One thread may update it while others use `get_predictor()`."""

    _predictor: Predictor | None = None
    _next_refit_round = 0  # of any part
    _fast_path_stop_round = 0  # at which the buffer's allocation is full

    def __init__(self, arm_count: int, categorical: BoolArray, half_life: float | None) -> None:
        self.additive = AdditiveLearner(arm_count, categorical, half_life)
        self.events, self.ensemble = EventModel(self.additive), Ensemble(arm_count)
        self.drift = DriftMonitor(arm_count, 0)
        self.is_half_life_fixed, self.restart_round = bool(half_life), 0

    def to_state(self) -> RewardLearnerState:
        return RewardLearnerState(
            additive=self.additive,
            events=self.events,
            ensemble=self.ensemble,
            drift=self.drift,
            is_half_life_fixed=self.is_half_life_fixed,
            restart_round=self.restart_round,
        )

    def restore_state(self, state: RewardLearnerState) -> None:
        additive, arm_count = state.additive, state.additive.model.arm_count
        self.additive, self.events = additive, state.events or EventModel(additive)
        self.ensemble = state.ensemble or Ensemble(arm_count, additive.schedule.next_refit_round)
        self.drift = state.drift or DriftMonitor(arm_count, additive.round_count)
        self.is_half_life_fixed, self.restart_round = state.is_half_life_fixed, state.restart_round

    __getstate__, __setstate__ = to_state, restore_state  # a copy omits the compiled references

    def copy_without_rows(self) -> RewardLearner:
        """A learner that predicts identically, and is small enough to send to every worker."""
        result = copy.copy(self)
        result.additive = self.additive.copy_without_rows()
        result.events = self.events.copy_without_rows()
        return result

    def update_settings(self, categorical: BoolArray, half_life: float | None) -> None:
        """Follow the policy, where a column's kind is undecided until its first value."""
        self.additive.categorical, self.is_half_life_fixed = categorical, half_life is not None
        self.additive.half_life = half_life or self.drift.half_life

    # Predicting

    def get_predictor(self) -> Predictor:
        """The last published view. Every update calls this before it changes anything."""
        if self._predictor is None:
            with _FIRST_PUBLICATION_LOCK:
                if self._predictor is None:
                    self._publish_predictor()
        assert self._predictor
        return self._predictor

    def _publish_predictor(self) -> None:
        self._predictor = Predictor(self.additive, self.events, self.ensemble, self.drift.detector)
        ensemble_round = self.restart_round + self.ensemble.get_next_refit_count()
        additive, sizes = self.additive, self.events.sizes
        self._next_refit_round = min(
            ensemble_round, self.drift.next_test_round, additive.schedule.next_refit_round
        )
        has_free_size = not sizes or sizes.count_free_rows() > 0
        self._fast_path_stop_round = (
            additive.round_count + additive.count_free_rows() * has_free_size
        )

    def predict_moments(self, contexts: Matrix, actions: ActionBatch) -> Moments:
        return self.get_predictor().predict_moments(contexts, actions)

    # Learning

    def learn_row(self, row: FloatArray, arm: int, reward: float) -> None:
        additive, predictor = self.additive, self._predictor or self.get_predictor()
        buffer, distinct, round_index = (
            additive.buffer,
            additive.distinct_rewards,
            additive.round_count,
        )
        if round_index >= self._fast_path_stop_round or (
            len(distinct) < 3 and reward not in distinct
        ):
            self.update_posterior(ObservationBatch(row[None], np.array([arm]), np.array([reward])))
            return
        size_count = predictor.sizes.buffer.row_count if predictor.sizes else 0
        flags = online.learn_row(
            predictor.state_ref, row, arm, reward, round_index, buffer.row_count, size_count
        )
        buffer.row_count += 1
        additive.round_count += 1
        if flags or round_index + 1 >= self._next_refit_round:
            self._handle_flags(flags, arm, reward, round_index)

    def _handle_flags(self, flags: int, arm: int, reward: float, round_index: int) -> None:
        additive, has_changed = self.additive, bool(flags & online.HAS_CHANGED)
        if flags & online.NEEDS_REFIT:
            additive.schedule.request_early_refit(additive.buffer.row_count)
            self._next_refit_round = min(self._next_refit_round, additive.schedule.next_refit_round)
        are_sizes_due = flags & online.HAS_SIZE and self.events.count_appended_size(
            arm, reward, round_index, bool(flags & online.SIZES_NEED_REFIT)
        )
        if has_changed or are_sizes_due or additive.round_count >= self._next_refit_round:
            self._refit_due_parts([arm] if has_changed else [], round_index)

    def update_posterior(self, batch: ObservationBatch) -> None:
        """`batch` has at most half as many rows as the buffer's capacity."""
        additive, changed_arms = self.additive, dict[int, None]()
        state_ref, first_round = self.get_predictor().state_ref, additive.round_count

        def observe_experts(row: FloatArray, arm: int, prediction: float, target: float) -> None:
            if online.observe_outcome(state_ref, row, arm, prediction, target, first_round):
                changed_arms[arm] = None

        if additive.append_batch(batch, observe_experts):
            additive.refit(until_converged=True)
            self._refit_after_log()
        else:
            self._refit_due_parts(list(changed_arms), first_round)

    def learn_log(
        self,
        reservoir: StratifiedReservoir,
        sum_gram_matrices: Callable[[AdditiveLearner], list[FloatArray]],
    ) -> None:
        """See `AdditiveLearner.learn_log`. The experts and the sizes learn from the sample."""
        self.get_predictor()
        self.additive.learn_log(reservoir, sum_gram_matrices, self._refit_after_log)
        self._publish_predictor()

    def _refit_after_log(self) -> None:
        self.drift.first_round = self.additive.round_count
        self._refit_dependents(is_stream=False)

    # Refitting

    def refit_structure(self) -> None:
        if self.additive.has_enough_rows():
            self.get_predictor()
            self.additive.refit_structure()
            self._refit_dependents(is_stream=False)

    def _refit_due_parts(self, changed_arms: list[int], first_new_round: int) -> None:
        additive = self.additive
        old_likelihood, old_columns = additive.model.likelihood, additive.screened_columns
        self._respond_to_drift(changed_arms)
        if additive.is_refit_due():
            additive_share = max(1 - self.ensemble.get_expert_share(), 1 / _MAX_REFIT_SLOWDOWN)
            slowdown = (_BINARY_REFIT_SLOWDOWN if old_likelihood.is_binary else 1) / additive_share
            if additive.refit(False, slowdown, is_sparse_only=additive_share <= 0.5):
                self.events.count_events(additive)
        has_same_events = additive.model.likelihood.has_same_events(old_likelihood)
        if not has_same_events or additive.screened_columns is not old_columns:
            self._refit_dependents(is_stream=True)
            return
        self.events.update_sizes(additive, first_new_round)
        if additive.round_count >= self.restart_round + self.ensemble.get_next_refit_count():
            self._refit_experts(is_stream=True)
        self._publish_predictor()

    def _refit_dependents(self, is_stream: bool) -> None:
        """Fit the event model and the experts from the buffered rows alone."""
        additive = self.additive
        self.events, self.ensemble = EventModel(additive), Ensemble(additive.model.arm_count)
        self.drift.reset_detector(additive.round_count)
        self.restart_round = additive.round_count - int(additive.pull_counts.sum())
        if additive.buffer.row_count >= self.ensemble.get_next_refit_count():
            self._refit_experts(is_stream)
        self._publish_predictor()

    def _refit_experts(self, is_stream: bool) -> None:
        additive, row_count = self.additive, self.additive.round_count - self.restart_round
        if not additive.has_enough_rows():
            self.ensemble.postpone_refits(row_count)
            return
        is_supported = additive.model.arm_count <= MAX_ARM_COUNT and not additive.buffer.is_sparse
        rows = additive.sample_independent_rows() if is_supported else np.arange(0)
        if len(rows) < _MIN_EXPERT_ROW_COUNT:
            self.ensemble = Ensemble(
                additive.model.arm_count, 2 * row_count + _MIN_EXPERT_ROW_COUNT
            )
            return
        if not is_stream and not additive.half_life:  # a log may be sorted by any column
            rows = np.random.default_rng(0).permutation(rows)
        rows = rows[-self.ensemble.get_max_row_count(len(additive.categorical), is_stream) :]
        values, is_binary = additive.buffer.values[rows], additive.model.likelihood.is_binary
        with one_blas_thread():
            training_rows = TrainingRows(
                values=values,
                arm_indices=additive.buffer.attributes.arm_indices[rows],
                targets=additive.compute_targets(rows),
                is_binary=is_binary,
                can_be_exclusive=is_binary and not self.events.sizes,
                categorical=additive.categorical,
                column_variances=effects.compute_column_variances(
                    additive.model, values[-_VARIANCE_ROW_COUNT:]
                ),
            )
            self.ensemble.refit_experts(
                training_rows, row_count, is_stream, lambda n: additive.predict_left_out(rows[-n:])
            )

    # Forgetting and revising

    def _get_additive_learners(self) -> list[AdditiveLearner]:
        return [self.additive, self.events.sizes] if self.events.sizes else [self.additive]

    def _respond_to_drift(self, changed_arms: list[int]) -> None:
        additive, drift = self.additive, self.drift
        if changed_arms and self.is_half_life_fixed:
            drift.reset_detector(additive.round_count)
        elif changed_arms:
            first_rounds = drift.locate_changes(changed_arms, additive)
            for learner in self._get_additive_learners():
                rows = learner.buffer.attributes
                learner.delete_rows(rows.round_indices < first_rounds[rows.arm_indices])
            self.ensemble.request_refit()
            self.restart_round = additive.round_count - int(additive.pull_counts.sum())
        if additive.round_count >= drift.next_test_round:
            drift.schedule_test(additive)
            is_testable = self.ensemble.get_expert_share() <= _MAX_EXPERT_SHARE_FOR_DRIFT_TEST
            if not self.is_half_life_fixed and (drift.half_life or is_testable):
                drift.update_half_life(additive)

    def forget_rounds(self, round_indices: IntArray) -> ObservationBatch:
        """Delete the buffered rows of these rounds, refit without them, and return them."""
        buffer = self.additive.buffer
        is_deleted = np.isin(buffer.attributes.round_indices, round_indices)
        deleted = buffer.get_batch(np.flatnonzero(is_deleted))
        if is_deleted.any():
            self.get_predictor()
            self.additive.delete_rows(is_deleted)
            self.additive.refit_structure()
            self._refit_dependents(is_stream=False)
        return deleted

    def revise_rewards(
        self, round_indices: IntArray, rewards: FloatArray
    ) -> tuple[ObservationBatch, ObservationBatch]:
        """Overwrite the rewards of these rounds and refit. Returns the rows before and after."""
        buffer = self.additive.buffer
        _, rows, indices = np.intersect1d(
            buffer.attributes.round_indices, round_indices, return_indices=True
        )
        old_rows = buffer.get_batch(rows)
        if len(rows):
            self.get_predictor()
            self.additive.revise_rewards(rows, rewards[indices])
            self.additive.refit(until_converged=True)
            self._refit_dependents(is_stream=False)
        return old_rows, old_rows._replace(rewards=rewards[indices])

    # Changes of arms and columns, during which no other thread may read

    def _select_arms(self, arms: IntArray) -> None:
        """Rearrange the arrays over arms. -1 stands for a new arm."""
        experts, likelihood = self.ensemble.experts, self.additive.model.likelihood
        self.ensemble.experts = experts._replace(arm_slots=np.append(experts.arm_slots, -1)[arms])
        self.drift.detector = self.drift.detector.select_arms(arms, self.additive.round_count)
        self.events.select_arms(arms, likelihood.center if likelihood.is_binary else 0.0)
        self._discard_predictor()

    def _discard_predictor(self) -> None:
        self._predictor = None

    def add_arm(self) -> None:
        arms = np.append(np.arange(self.additive.model.arm_count), -1)
        for learner in self._get_additive_learners():
            learner.add_arm()
        self._select_arms(arms)

    def remove_arm(self, arm: int) -> None:
        arms = np.delete(np.arange(self.additive.model.arm_count), arm)
        for learner in self._get_additive_learners():
            learner.remove_arm(arm)
        self.ensemble.request_refit()
        self._select_arms(arms)

    def add_columns(self, count: int) -> None:
        self.additive.add_columns(count)
        if self.events.sizes and self.additive.screened_columns is None:
            self.events.sizes.categorical = self.additive.categorical
            self.events.sizes.add_columns(count)
        self._discard_predictor()
