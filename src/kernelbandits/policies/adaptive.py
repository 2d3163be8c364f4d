"""The default policy: SPARKLE's model, with everything that Algorithm 1 asks for learnt instead."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.models import interpretation
from kernelbandits.models.learner import RewardLearner
from kernelbandits.models.protocols import ActionBatch
from kernelbandits.observations.buffer import RowAttributes, compute_capacity
from kernelbandits.observations.fingerprints import Fingerprints
from kernelbandits.observations.partitions import (
    BatchStream,
    ObservationBatch,
    Partition,
    PartitionedLog,
)
from kernelbandits.observations.reservoir import sample_partition
from kernelbandits.parameters import Real
from kernelbandits.policies import catalog_effects, large_logs
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.batches import validate_rewards
from kernelbandits.policies.catalog_effects import JOINT
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.policies.curves import Curve, choose_grid
from kernelbandits.policies.exploration import (
    add_drift_probes,
    write_probabilities,
    write_row_probabilities,
)
from kernelbandits.storage import check_state, storable

_BLOCK_ROW_COUNT = 4096  # smaller blocks spread better over threads, and make more calls
# Effects are averaged over this many kept rows: more are more exact, and slower.
_BACKGROUND_ROW_COUNT = 256
_IMPORTANCE_ROW_COUNT = 2048


@storable("adaptive-sparkle", version=1)
class AdaptiveSparkle(CatalogPolicy):
    """A contextual bandit that needs only the list of arms.

    It combines a sparse additive model, Gaussian processes and trees by their predictive error.
    Rewards that are mostly zero are modelled as an event times a size, and drift is detected.

    Args:
        arms: Names or a count; a `Real`, `Integer` or `Log` range for a numeric arm; or None if
            each decision brings its candidates.
        arm_features: One row per arm, in arm order, as an array or any table that contexts may be.
        half_life: The number of later rewards after which one counts half. Setting it turns the
            detection of drift off.

    >>> rng = np.random.default_rng(0)
    >>> policy = AdaptiveSparkle(["coat", "shirt"], seed=0)
    >>> for warmth, noise in rng.uniform(-10, 30, (200, 2)):
    ...     day = {"warmth": warmth, "noise": noise}
    ...     arm = policy.choose(day).arm
    ...     policy.learn(day, arm, (warmth > 12) == (arm == "shirt"))
    >>> policy.choose({"warmth": 25, "noise": 0}).arm, policy.selected_features()
    ('shirt', ['warmth'])
    """

    _learner: RewardLearner
    _has_concurrent_reads = True

    def __init__(
        self,
        arms: int | Iterable[Arm] | Real | None = None,
        *,
        arm_features: Any = None,
        seed: int | None = None,
        min_probability: float = 0.0,
        half_life: float | None = None,
    ) -> None:
        if half_life is not None and not 1 <= half_life < np.inf:
            raise ValueError(f"half_life must be at least 1 reward, or None, not {half_life!r}")
        super().__init__(arms, arm_features, seed, min_probability, half_life)
        self._learner = self._create_learner()

    def validate_state(self) -> None:
        super().validate_state()
        if self._catalog_learner is not None:
            return
        learner = self._learner.additive
        check_state(len(learner.pull_counts) == len(self.arms), "the model's number of arms")
        check_state(
            not self.rounds or len(learner.categorical) == self.schema.width,
            "the model's number of columns",
        )

    def _create_learner(self) -> RewardLearner:
        arm_count = len(self.arms) if self._catalog_learner is None else 1  # 1: unused
        return RewardLearner(arm_count, self.schema.categorical, self.half_life)

    def _release_plain_model(self) -> tuple[Matrix, RowAttributes]:
        buffer, self._learner = self._learner.additive.buffer, self._create_learner()
        return buffer.values, buffer.attributes

    def _sync_learner(self) -> RewardLearner:
        """The learner, with the schema's current columns."""
        if not self.rounds:
            self._learner = self._create_learner()
        self._learner.update_settings(self.schema.categorical, self.half_life)
        return self._learner

    def refit(self) -> None:
        """Select all terms again from the kept rows, which otherwise happens incrementally."""
        with self._locks.writer, self._locks.state:
            if self._catalog_learner is not None:
                self._catalog_learner.refit_structure(self._catalog.table)
            else:
                self._sync_learner().refit_structure()

    @property
    def drift_rounds(self) -> list[int]:
        """The values of `rounds` at which a change in the rewards was detected."""
        if self._catalog_learner is not None:
            return list(self._catalog_learner.drift_rounds)
        return list(self._learner.drift.detection_rounds)

    def forget_rounds(self, round_indices: Iterable[int]) -> None:
        """Delete the kept rows of these rounds, and refit from the others.

        A row's round index is the value of `rounds` just before it was learnt.
        """
        rounds = np.fromiter(round_indices, np.int64)
        with self._locks.writer, self._locks.state:
            if self._catalog_learner is not None:
                self._revise_catalog_rows(rounds, None)
            elif self.rounds:
                self.fingerprints.remove_rows(*self._sync_learner().forget_rounds(rounds))

    def revise_rewards(self, round_indices: Iterable[int], rewards: Any) -> None:
        """Replace the rewards of those of these rounds whose rows are kept, and refit."""
        rounds, rewards = np.fromiter(round_indices, np.int64), validate_rewards(rewards)
        if len(rounds) != len(rewards):
            raise ValueError(f"got {len(rounds)} round_indices and {len(rewards)} rewards")
        with self._locks.writer, self._locks.state:
            if self._catalog_learner is not None:
                self._revise_catalog_rows(rounds, rewards)
            elif self.rounds:
                old_rows, new_rows = self._sync_learner().revise_rewards(rounds, rewards)
                self.fingerprints.remove_rows(*old_rows)
                self.fingerprints.add_rows(*new_rows)

    def sample(self, rows: int = 4096) -> Matrix:
        """Up to `rows` kept contexts, encoded, and distributed like all that were learnt."""
        with self._locks.state:
            if self._catalog_learner is not None:
                return self._get_view().sample_contexts(rows)[:, 1:]
            return self._learner.additive.buffer.sample_contexts(rows)

    def noise(self) -> FloatArray:
        """The standard deviation of each arm's reward about its prediction."""
        with self._locks.state:
            if self._catalog_learner is not None:
                return catalog_effects.estimate_noise(self._get_view())
            return interpretation.estimate_noise(
                self._learner.get_predictor(), self._sample_background()
            )

    def _sample_background(self, row_count: int = _BACKGROUND_ROW_COUNT) -> FloatArray:
        rows = self.sample(row_count)
        if not rows.shape[0]:
            return interpretation.synthesize_rows(
                self._learner.get_predictor(), self.schema.width, row_count
            )
        return self._learner.additive.select_dense_columns(rows)

    def _get_dense_columns(self) -> IntArray:
        """The schema's index of each column that `select_dense_columns` returns."""
        screened = self._learner.get_predictor().additive.screened_columns
        return np.arange(self.schema.width) if screened is None else screened

    def curve(self, column: Any, values: Any = None, level: float = 0.95) -> Curve:
        """The effect of one column, at given numeric `values` or across those seen."""
        with self._locks.state:
            if self._catalog_learner is not None:
                return catalog_effects.compute_context_curve(
                    self._get_view(), column, values, level
                )
            return self._compute_curve(column, values, level)

    def _compute_curve(self, column: Any, values: Any, level: float) -> Curve:
        index, predictor = self.schema.get_column_index(column), self._learner.get_predictor()
        if values is None:
            cells = predictor.additive.buffer.values[:, [index]]
            cells = cells.toarray() if sparse.issparse(cells) else cells
            values = choose_grid(cells, self.schema.categorical[index])
        grid = np.asarray(values, dtype=float)
        slots = np.flatnonzero(self._get_dense_columns() == index)
        background_rows = self._sample_background()
        bands = interpretation.compute_partial_dependence(
            predictor, slots, grid, background_rows, level
        )
        labels = [self.schema.format_value(column, value) for value in grid]
        return Curve(self.schema.names[index], grid, labels, *bands)

    def _probabilities(self, values: Matrix, masks: BoolArray) -> FloatArray:
        if self._catalog_learner is not None:
            return super()._probabilities(values, masks)
        predictor, probabilities = self._learner.get_predictor(), np.zeros(masks.shape)

        def fill_block(start: int, stop: int) -> None:
            actions = ActionBatch.from_masks(masks[start:stop])
            moments = predictor.predict_moments(values[start:stop], actions)
            block = np.empty(len(actions.arm_indices))
            write_probabilities(
                moments, actions, predictor.additive.pull_counts, predictor.has_unknown_sizes, block
            )
            add_drift_probes(
                predictor.detector,
                moments,
                actions,
                predictor.has_unknown_sizes,
                self.rounds,
                block,
            )
            probabilities[start:stop][masks[start:stop]] = block

        map_blocks(fill_block, len(masks), _BLOCK_ROW_COUNT)
        return probabilities

    def _row_probabilities(self, row: FloatArray, mask: BoolArray) -> FloatArray:
        if self._catalog_learner is not None:
            return super()._row_probabilities(row, mask)
        predictor = self._learner.get_predictor()
        if predictor.additive.screened_columns is not None:
            row = predictor.additive.select_dense_columns(row)
        probabilities = np.empty(len(mask))
        write_row_probabilities(predictor.state_ref, row, mask, self.rounds, probabilities)
        return probabilities

    def _learn_row(self, row: FloatArray, arm: int, reward: float) -> None:
        if self._catalog_learner is not None:
            super()._learn_row(row, arm, reward)
            return
        learner = self._learner
        is_current = learner.additive.categorical is self.schema.categorical and self.rounds
        if not is_current or self.half_life or learner.is_half_life_fixed:
            learner = self._sync_learner()
        learner.learn_row(row, arm, reward)

    def _predict(self, values: Matrix) -> FloatArray:
        if self._catalog_learner is not None:
            return super()._predict(values)
        predictor = self._learner.get_predictor()

        def predict_block(start: int, stop: int) -> FloatArray:
            block = predictor.additive.select_dense_columns(values[start:stop])
            return predictor.predict_rewards(block)

        return np.concatenate(map_blocks(predict_block, values.shape[0], _BLOCK_ROW_COUNT))

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        if self._catalog_learner is not None:
            super()._learn(values, arms, rewards)
            return
        learner, batch = self._sync_learner(), ObservationBatch(values, arms, rewards)
        max_row_count = compute_capacity(values.shape[1], sparse.issparse(values)) // 2
        if len(arms) > max_row_count and not self.half_life:
            partition = Partition(batch, 0, np.bincount(arms, minlength=len(self.arms)))
            log = BatchStream(lambda: [batch], len(self.arms))
            reservoir = sample_partition(partition, self.rounds)
            learner.learn_log(reservoir, partial(large_logs.sum_gram_matrices, log))
        else:
            for block in batch.split_rows(max_row_count):
                learner.update_posterior(block)

    def _learn_log(self, log: PartitionedLog) -> None:
        if self.half_life or self._catalog_learner is not None:
            super()._learn_log(log)
        elif reservoir := large_logs.sample_log(log, self.fingerprints, self.rounds):
            self._sync_learner().learn_log(reservoir, partial(large_logs.sum_gram_matrices, log))
            self.rounds += int(reservoir.arm_counts.sum())

    def _copy_for_inference(self) -> Self:
        if self._catalog_learner is not None:
            return super()._copy_for_inference()
        policy = copy.copy(self)
        policy._learner, policy.fingerprints = self._learner.copy_without_rows(), Fingerprints()
        return copy.deepcopy(policy)

    def _can_decide_without_rows(self) -> bool:
        return True

    def _explain(self, row: FloatArray) -> tuple[FloatArray, dict[Any, FloatArray]]:
        if self._catalog_learner is not None:
            return super()._explain(row)
        predictor = self._learner.get_predictor()
        baseline, terms = interpretation.compute_contributions(
            predictor, predictor.additive.select_dense_columns(row), self._sample_background()
        )
        named_terms, columns = {}, self._get_dense_columns()
        for slots, term in terms.items():
            names = [self.schema.names[columns[slot]] for slot in slots]
            name = names[0] if len(names) == 1 else " * ".join(map(str, names)) or JOINT
            named_terms[name] = term
        return baseline, named_terms

    def _importance(self) -> FloatArray:
        if self._catalog_learner is not None:
            return super()._importance()
        predictor, sizes = self._learner.get_predictor(), np.zeros(self.schema.width)
        background_rows = self._sample_background(_IMPORTANCE_ROW_COUNT)
        importance = interpretation.compute_importance(predictor, background_rows)
        sizes[self._get_dense_columns()] = importance
        return sizes

    def _add_arm(self) -> None:
        self._learner.add_arm()

    def _remove_arm(self, index: int) -> None:
        self._learner.remove_arm(index)

    def _add_columns(self, count: int) -> None:
        if self._catalog_learner is not None:
            super()._add_columns(count)
        else:
            self._sync_learner().add_columns(count)
