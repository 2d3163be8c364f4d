"""The catalogue model on a stream: a rank-one update for each row, and scheduled refits."""

import copy
import dataclasses
import math
from typing import Annotated

import numpy as np

from kernelbandits._internal.threads import one_blas_thread
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.models.catalog import exploration
from kernelbandits.models.catalog.arm_effects import create_disabled_smoother
from kernelbandits.models.catalog.arm_table import ArmTable
from kernelbandits.models.catalog.coreset import reduce_rows
from kernelbandits.models.catalog.fitted_model import FittedModel
from kernelbandits.models.catalog.link import infer_link
from kernelbandits.models.catalog.online import condition_on_reward, observe_drift
from kernelbandits.models.catalog.refit import refit_model
from kernelbandits.models.catalog.sites import TrainingRows, build_training_rows
from kernelbandits.models.catalog.working_set import Columns
from kernelbandits.models.drift.detector import DriftDetector, create_detector, restart_detector
from kernelbandits.observations.buffer import (
    ObservationBuffer,
    ObservationBufferState,
    RowAttributes,
    write_attributes,
)
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import OTHER_CODE

MAX_COLUMN_COUNT = 2048  # of the context, and of the arms
# Frequent refits find terms sooner, and take most of the time of a short run.
_MIN_REFIT_GAP = 12
_MIN_GROWTH = 0.35  # of the rows, between two refits
_DOUBLING_INFORMATION = 8000  # the growth rises by 1 over this many rows, up to 1
_BINARY_ROW_INFORMATION = 0.3  # relative to a row with a real reward
_MAX_AGE_IN_HALF_LIVES = 8  # older rows are evicted; their weight is under 0.4%
_CONVERGENCE_REFIT_COUNT = 5  # after a large batch; each refit adds only a few terms
_MIN_SPARE_COUNT = 256


@storable("catalog-learner", version=1)
class CatalogLearner:
    """Learns from rows of `[position, *context, arm key, *arm columns]`.

    Reading methods are safe while one other thread learns, unless that changes the columns.
    """

    context_categorical: Annotated[BoolArray, Shape(None)]  # the position's flag is first
    arm_categorical: Annotated[BoolArray, Shape(None)]  # the key's flag is first
    half_life: Annotated[float, Range(1)] | None
    buffer: ObservationBuffer
    model: FittedModel | None
    round_count: Annotated[int, Range(0, 2**62)]
    next_refit_round: Annotated[int, Range(0, 2**62)]
    was_wide: bool  # every other refit lets dense terms enter
    detector: DriftDetector
    drift_rounds: list[int]

    def __init__(self, half_life: float | None) -> None:
        self.context_categorical, self.arm_categorical = np.ones(1, bool), np.ones(1, bool)
        self.half_life, self.buffer, self.model = half_life, ObservationBuffer(2), None
        self.round_count, self.next_refit_round, self.was_wide = 0, 0, True
        self.detector, self.drift_rounds = create_detector(1), []

    def validate_state(self) -> None:
        widths = len(self.context_categorical), len(self.arm_categorical)
        check_state(
            min(widths) and self.buffer.values.shape[1] == sum(widths), "the buffer's width"
        )
        check_state(len(self.detector.moments) == 1, "the drift detector's number of series")
        check_state(not self.buffer.is_sparse, "the buffer is sparse")
        if model := self.model:
            bases = model.context_basis, model.arm_basis
            for side, (basis, width) in enumerate(zip(bases, widths, strict=True)):
                columns = [*basis.columns, *(term.factors[side].column for term in model.terms)]
                check_state(max(columns) < width, "a term's column")
            check_state(model.link.column < widths[1], "the column of the amounts")

    def split_columns(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        width = len(self.context_categorical)
        return values[:, :width], values[:, width:]

    def set_columns(self, context_categorical: BoolArray, arm_categorical: BoolArray) -> None:
        """Follow the schemas. Added columns are missing in the kept rows."""
        contexts, arms = self.split_columns(self.buffer.values)
        self.context_categorical = np.append(True, context_categorical)
        self.arm_categorical = np.append(True, arm_categorical)
        widths = len(self.context_categorical), len(self.arm_categorical)
        if widths != (contexts.shape[1], arms.shape[1]):
            values = np.full((len(arms), sum(widths)), np.nan)
            values[:, : contexts.shape[1]] = contexts
            values[:, widths[0] : widths[0] + arms.shape[1]] = arms
            self.replace_rows(values, self.buffer.attributes)

    def replace_rows(self, values: FloatArray, attributes: RowAttributes) -> None:
        self.buffer.restore_state(ObservationBufferState(values=values, attributes=attributes))

    def adopt_rows(
        self, values: FloatArray, attributes: RowAttributes, round_count: int, catalog: ArmTable
    ) -> None:
        """Start from the kept rows of another model."""
        # Its sites may belong to another link, so only those of a coreset of two rewards are kept.
        if len(np.unique(attributes.rewards)) != 2:
            attributes.site_precisions[:] = attributes.sampling_weights
            attributes.site_targets[:] = attributes.rewards
        self.replace_rows(values, attributes)
        self.round_count = round_count
        self.refit_structure(catalog)

    def copy_without_rows(self) -> CatalogLearner:
        """A learner that predicts identically, and shares the model with this one."""
        result = copy.copy(self)
        result.buffer = ObservationBuffer(self.buffer.values.shape[1])
        # A refit would forget the omitted rows, so it waits for as many new ones.
        result.next_refit_round = self.round_count + self.buffer.row_count
        return result

    def remove_smoother(self) -> None:
        """The smoother holds projections of recent contexts, from which they could be recovered."""
        if self.model is not None:
            state = dataclasses.replace(self.model.to_state(), smoother=create_disabled_smoother())
            self.model = FittedModel(state)

    # Predicting

    def write_probabilities(
        self, context: FloatArray, arms: ArmTable, rows: IntArray, out: FloatArray
    ) -> None:
        """Write the probabilities of the arms in `rows` at those indices of the zeroed `out`."""
        if (model := self.model) is None:
            out[rows] = 1 / len(rows)
            return
        features = arms.get_features(model)
        exploration.write_probabilities(
            model.state_ref,
            context,
            arms.values,
            features,
            rows,
            self.round_count,
            out,
        )

    # Learning

    def learn_row(self, values: FloatArray, reward: float, catalog: ArmTable) -> None:
        buffer, index = self.buffer, self.buffer.row_count
        if index == len(buffer.allocated_values):  # which is at most the buffer's capacity
            self.learn_rows(values[None], np.array([reward]), catalog)
            return
        buffer.allocated_values[index] = values
        write_attributes.py_func(buffer.allocated_attributes, index, 0, reward, self.round_count)
        buffer.row_count += 1
        self.round_count += 1
        self._condition_on_latest_rows(1)
        if self.round_count >= self.next_refit_round:
            self._refit(catalog)

    def learn_rows(self, values: FloatArray, rewards: FloatArray, catalog: ArmTable) -> None:
        buffer, batch = self.buffer, ObservationBatch(values, np.zeros(len(rewards), int), rewards)
        for block in batch.split_rows(buffer.capacity // 2):
            row_count = len(block.rewards)
            if buffer.row_count + row_count > buffer.capacity:
                self._reduce_buffer(catalog)
            is_large = row_count > buffer.attributes.sampling_weights.sum() / 2 + 8
            buffer.append_rows(block, self.round_count + np.arange(row_count))
            self.round_count += row_count
            if self.model is not None and self.model.link.is_binary:
                buffer.attributes.site_precisions[-row_count:] = 0.0  # no site yet
            if self.round_count < self.next_refit_round:
                self._condition_on_latest_rows(row_count)
            if self.round_count >= self.next_refit_round:
                self._refit(catalog, _CONVERGENCE_REFIT_COUNT if is_large else 1)

    def _condition_on_row(self, index: int) -> int | None:
        """Returns the round at which the rewards changed, if this row reveals a change."""
        if (model := self.model) is None:
            return None
        if not model.spare_count:
            spare_count = max(_MIN_SPARE_COUNT, int(model.effects.counts.max()))
            model = self.model = FittedModel(model.to_state(), spare_count)
        model.spare_count -= 1
        values, attributes = self.buffer.allocated_values[index], self.buffer.allocated_attributes
        attributes.site_precisions[index], attributes.site_targets[index], prediction, outcome = (
            condition_on_reward(
                model.state_ref, values, len(self.context_categorical), attributes.rewards[index]
            )
        )
        if math.isnan(outcome):
            self.next_refit_round = 0
        elif not self.half_life:
            round_index, is_binary = attributes.round_indices.item(index), model.link.is_binary
            if observe_drift(self.detector, prediction, outcome, is_binary, round_index):
                change_round = self.detector.estimate_change_round(0)
                self.drift_rounds.append(round_index + 1)
                self.detector = restart_detector(
                    self.detector, 0, round_index, len(self.drift_rounds)
                )
                return change_round
        return None

    def _condition_on_latest_rows(self, row_count: int) -> None:
        for index in range(self.buffer.row_count - row_count, self.buffer.row_count):
            if (change_round := self._condition_on_row(index)) is not None:
                is_kept = self.buffer.attributes.round_indices >= change_round
                self.buffer.keep_rows(np.flatnonzero(is_kept))
                self.next_refit_round = 0
                return

    # Refitting

    def refit_structure(self, catalog: ArmTable) -> None:
        """Fit from nothing, so that the result depends on the kept rows and not on their order."""
        if self.buffer.row_count:
            self._refit(catalog, _CONVERGENCE_REFIT_COUNT + 1, is_restart=True)

    def _refit(self, catalog: ArmTable, refit_count: int = 1, is_restart: bool = False) -> None:
        if self.half_life:
            ages = (self.round_count - self.buffer.attributes.round_indices) / self.half_life
            self.buffer.keep_rows(np.flatnonzero(ages <= max(_MAX_AGE_IN_HALF_LIVES, ages.min())))
        columns = Columns(self.context_categorical, self.arm_categorical, catalog.values)
        with one_blas_thread():
            model, rows = self._build_training_rows(self.model, is_restart)
            if model is None and self.buffer.row_count > 32:
                refit_count = max(refit_count, _CONVERGENCE_REFIT_COUNT)
            for iteration in range(refit_count):
                if iteration:
                    model, rows = self._build_training_rows(model)
                is_wide = refit_count > 1 or not self.was_wide
                model = FittedModel(refit_model(model, rows, columns, is_wide), _MIN_SPARE_COUNT)
        self.was_wide = is_wide
        self.model, pull_count = model, float(rows.pull_counts.sum())
        information = pull_count * (_BINARY_ROW_INFORMATION if rows.link.is_binary else 1)
        gap = pull_count * min(_MIN_GROWTH + information / _DOUBLING_INFORMATION, 1.0)
        gap = min(gap, self.buffer.capacity / 2, (self.half_life or math.inf) / 3)
        self.next_refit_round = self.round_count + int(max(gap, _MIN_REFIT_GAP))

    def _build_training_rows(
        self, model: FittedModel | None, is_restart: bool = False
    ) -> tuple[FittedModel | None, TrainingRows]:
        """Also returns `model`, or None if the rewards have changed too much for it."""
        attributes, (contexts, arms) = (
            self.buffer.attributes,
            self.split_columns(self.buffer.values),
        )
        link = infer_link(attributes.rewards, arms, self.arm_categorical)
        if model is not None and model.link.is_binary != link.is_binary:
            if link.is_binary:
                attributes.sampling_weights[:] = 1.0
            attributes.site_precisions[:] = attributes.sampling_weights
            attributes.site_targets[:], model = attributes.rewards, None
        if model is not None and not link.is_binary:
            is_shifted = abs(link.offset - model.link.offset) > 3 * link.scale
            is_restart |= is_shifted or not 0.1 < link.scale / model.link.scale < 10
        if (model := None if is_restart else model) is None and link.is_binary:
            attributes.site_precisions[attributes.sampling_weights == 1] = 0.0
        ages = attributes.round_indices.max() - attributes.round_indices
        decay = 0.5 ** (ages / self.half_life) if self.half_life else np.ones(len(ages))
        return model, build_training_rows(model, link, contexts, arms, attributes, decay)

    def _reduce_buffer(self, catalog: ArmTable) -> None:
        """Leave the buffer half full."""
        with one_blas_thread():
            model, rows = self._build_training_rows(self.model)
            if model is None or model.link.is_binary != rows.link.is_binary:
                self._refit(catalog)
                model, rows = self._build_training_rows(self.model)
            assert model is not None
            size = self.buffer.capacity // 2
            kept = reduce_rows(model, rows, self.buffer.attributes, size, self.round_count)
        self.buffer.keep_rows(kept)

    # Forgetting

    def remove_arm(self, key: float) -> None:
        """Its rows stay for the shared terms, under another key, so its own effect is lost."""
        keys = self.split_columns(self.buffer.values)[1][:, 0]
        new_key = float(np.random.default_rng([int(key), self.round_count]).integers(2**48))
        keys[keys == key] = new_key
        if self.model is not None:
            state = copy.deepcopy(self.model.to_state())
            state.intercepts.keys[state.intercepts.keys == key] = new_key
            quantizer = state.arm_basis.quantizer
            quantizer.level_codes[quantizer.levels == key] = OTHER_CODE
            self.model = FittedModel(state)

    def find_rounds(self, round_indices: IntArray) -> tuple[IntArray, IntArray]:
        """The kept rows of these rounds, and the index of each in `round_indices`."""
        kept_rounds = self.buffer.attributes.round_indices
        return np.intersect1d(kept_rounds, round_indices, return_indices=True)[1:]

    def delete_rows(self, rows: IntArray, catalog: ArmTable) -> None:
        self.buffer.keep_rows(np.delete(np.arange(self.buffer.row_count), rows))
        self.refit_structure(catalog)
        if not self.buffer.row_count:
            self.model, self.next_refit_round = None, 0

    def revise_rewards(self, rows: IntArray, rewards: FloatArray, catalog: ArmTable) -> None:
        attributes = self.buffer.attributes
        if not (self.model and self.model.link.is_binary):
            # A row of the coreset stands for others too, whose rewards have not changed.
            changes = rewards - attributes.rewards[rows]
            attributes.site_targets[rows] += changes / attributes.sampling_weights[rows]
        attributes.rewards[rows] = rewards
        self.refit_structure(catalog)
