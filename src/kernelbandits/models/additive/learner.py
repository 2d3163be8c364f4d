"""The additive model on a stream: a rank-one update for each row, and scheduled refits."""

import copy
from collections.abc import Callable
from typing import Annotated

import numpy as np
from scipy import sparse

from kernelbandits._internal.threads import one_blas_thread
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.models.additive import coreset, effects, online, sites
from kernelbandits.models.additive.refit_schedule import RefitSchedule
from kernelbandits.models.additive.screening.score_statistics import ScreeningData
from kernelbandits.models.additive.screening.sparse_columns import (
    UNSUPERVISED_COLUMN_COUNT,
    screen_sparse_columns,
)
from kernelbandits.models.additive.selection.refit import refit_terms
from kernelbandits.models.additive.terms.fitted_model import FittedModel, create_intercept_model
from kernelbandits.models.additive.terms.quantization import QuantizedRows
from kernelbandits.models.linear.gram import WeightedRows, group_rows_by_arm
from kernelbandits.models.linear.likelihood import Likelihood
from kernelbandits.observations.buffer import MAX_DENSIFIED_COLUMN_COUNT, ObservationBuffer
from kernelbandits.observations.partitions import ObservationBatch
from kernelbandits.observations.repeats import compute_repeat_weights, find_repeat_groups
from kernelbandits.observations.reservoir import StratifiedReservoir
from kernelbandits.storage import Range, Shape, check_state, storable

_MAX_AGE_IN_HALF_LIVES = 8  # older rows are evicted; their weight is under 0.4%
_MAX_ITERATION_COUNT = 8  # of a refit until convergence; more select more terms, and take longer
# A copy without rows keeps its posterior until it has buffered this share of its pulls again.
_MIN_BUFFERED_SHARE = 0.25
_POSTPONED_ROUND_COUNT = 64
_MAX_ORDERED_BATCH_SIZE = 16


@storable("additive-learner", version=1)
class AdditiveLearner:
    """With `models_sizes` the rewards are the sizes of events, and always Gaussian."""

    categorical: Annotated[BoolArray, Shape("column_count")]
    half_life: Annotated[float, Range(1)] | None
    buffer: ObservationBuffer
    model: FittedModel
    # Of a wide sparse table, the columns to which the terms' column indices refer.
    screened_columns: (
        Annotated[IntArray, Shape(MAX_DENSIFIED_COLUMN_COUNT), Range(0, "column_count")] | None
    )
    distinct_rewards: list[float]  # the first three
    pull_counts: Annotated[FloatArray, Shape("arm_count"), Range()]  # decayed by the half-life
    pull_counts_at_refit: Annotated[FloatArray, Shape("arm_count")]
    cusum_statistic: Annotated[FloatArray, Shape(1)]
    round_count: Annotated[int, Range(0, 2**62)]
    quantized_rows: QuantizedRows
    schedule: RefitSchedule
    models_sizes: bool
    has_repeats: bool

    def __init__(
        self,
        arm_count: int,
        categorical: BoolArray,
        half_life: float | None,
        models_sizes: bool = False,
    ) -> None:
        self.models_sizes, self.has_repeats = models_sizes, False
        self.categorical, self.half_life = categorical, half_life
        self.buffer = ObservationBuffer(len(categorical))
        self.model = create_intercept_model(Likelihood(False, 0.0, 1.0), arm_count)
        self.screened_columns, self.distinct_rewards, self.round_count = None, [], 0
        self.pull_counts, self.pull_counts_at_refit = np.zeros(arm_count), np.zeros(arm_count)
        self.cusum_statistic = np.zeros(1)
        self.quantized_rows, self.schedule = QuantizedRows(), RefitSchedule()

    def validate_state(self) -> None:
        buffer, quantizer = self.buffer, self.quantized_rows.quantizer
        columns = self.categorical if self.screened_columns is None else self.screened_columns
        check_state(buffer.values.shape[1] == len(self.categorical), "the buffer's width")
        check_state(self.model.arm_count == len(self.pull_counts), "the model's arms")
        check_state((buffer.attributes.arm_indices < self.model.arm_count).all(), "a row's arm")
        check_state(self.model.get_max_column() < len(columns), "a term's column")
        check_state(
            buffer.is_sparse or self.screened_columns is None or not buffer.row_count,
            "screened columns of dense rows",
        )
        row_count, width = self.quantized_rows.codes.shape
        check_state(
            quantizer is None
            or (len(quantizer.origin) == width == len(columns) and row_count <= buffer.row_count),
            "the shape of the quantized rows",
        )

    def copy_without_rows(self) -> AdditiveLearner:
        """A learner that predicts identically, and is small enough to send to every worker."""
        result = copy.copy(self)
        result.buffer, result.quantized_rows = (
            ObservationBuffer(len(self.categorical)),
            QuantizedRows(),
        )
        return result

    def build_state(self) -> online.AdditiveState:
        """Each call allocates new workspaces."""
        model = self.model
        return online.AdditiveState(
            model.feature_map,
            model.posterior,
            model.likelihood,
            model.noise_variances,
            model.omitted_variance,
            self.pull_counts,
            self.pull_counts_at_refit,
            self.cusum_statistic,
            self.buffer.allocated_values,
            self.buffer.allocated_attributes,
            np.empty(model.feature_map.basis_sizes.sum()),
            model.posterior.allocate_workspace(),
            model.feature_map.allocate_workspace(),
        )

    def count_free_rows(self) -> int:
        """The rows that compiled code may append to the state, which nothing else must change."""
        buffer = self.buffer
        allocated_count = 0 if buffer.is_sparse else len(buffer.allocated_values)
        return min(allocated_count, buffer.capacity) - buffer.row_count

    def select_dense_columns(self, values: Matrix) -> FloatArray:
        """The columns to which the model's terms refer, as a C-ordered float array."""
        if self.screened_columns is not None:
            values = values[..., self.screened_columns]
        values = values.toarray() if sparse.issparse(values) else values
        return np.ascontiguousarray(values, dtype=float)

    # Learning

    def append_batch(
        self,
        batch: ObservationBatch,
        on_observed: Callable[..., None] | None = None,
        round_indices: IntArray | None = None,
    ) -> bool:
        """Buffer at most half the capacity of rows, and condition on them one by one.

        `on_observed(row, arm, prediction, target)` is called after each. A batch that is large
        beside the earlier rows is left to the refit that it makes due, and the result is True.
        """
        buffer, schedule, row_count = self.buffer, self.schedule, len(batch.rewards)
        if buffer.row_count > max(buffer.capacity - row_count, buffer.capacity // 2):
            self._subsample_buffer()
        is_large = row_count > float(self.pull_counts.sum()) / 2 + 8
        if round_indices is None:
            round_indices = self.round_count + np.arange(row_count)
        self._append_observations(batch, round_indices)
        arm_counts = np.bincount(batch.arm_indices, minlength=len(self.pull_counts))
        self._count_observations(arm_counts, batch.rewards)
        self.round_count = round_indices.item(-1) + 1
        if is_large or buffer.is_sparse != (self.screened_columns is not None):
            schedule.next_refit_round = 0
            return True
        state_ref = online.create_state_ref(self.build_state())
        first_index = buffer.row_count - row_count
        values, offsets = self.select_dense_columns(batch.values), np.arange(row_count)
        if row_count > _MAX_ORDERED_BATCH_SIZE:  # a sorted batch would look like drift
            offsets = np.random.default_rng(row_count).permutation(row_count)
        for offset in offsets.tolist():
            needs_refit, *outcome = online.observe_row(
                state_ref, values[offset], first_index + offset
            )
            if needs_refit:
                schedule.request_early_refit(buffer.row_count)
            if on_observed:
                on_observed(values[offset], batch.arm_indices.item(offset), *outcome)
        return False

    def learn_log(
        self,
        reservoir: StratifiedReservoir,
        sum_gram_matrices: Callable[[AdditiveLearner], list[FloatArray]],
        on_fitted: Callable[[], None],
    ) -> None:
        """Select terms on a sample of a large log, then learn their weights from all of its rows.

        `sum_gram_matrices` returns the total of `compute_gram_matrices` over the log.
        `on_fitted` is called while the buffer still holds the whole sample.
        """
        old_row_count = self.buffer.row_count
        probabilities = reservoir.compute_inclusion_probabilities()
        self._append_observations(reservoir.batch, self.round_count + reservoir.row_indices)
        self.round_count += int(reservoir.arm_counts.sum())
        self._count_observations(reservoir.arm_counts, reservoir.distinct_rewards)
        self.refit(until_converged=True)
        if probabilities.min() < 1:
            with one_blas_thread():
                rows = self._update_sites()[0]
                # More rows can detect a smaller bias, so less of the tail may be clipped.
                likelihood = self.model.likelihood
                limit = likelihood.max_residual / probabilities.min() ** 0.5
                self.model = self.model._replace(likelihood=likelihood._replace(max_residual=limit))
                old_rows = [indices[indices < old_row_count] for indices in rows.rows_by_arm]
                old_grams = self.model.compute_gram_matrices(rows._replace(rows_by_arm=old_rows))
                grams = map(np.add, old_grams, sum_gram_matrices(self), strict=True)
                self.model = self.model.solve_weights(list(grams))
                probabilities = np.concatenate([np.ones(old_row_count), probabilities])
                coreset.reweight_coreset(self.model, rows, probabilities, self.buffer.attributes)
        on_fitted()
        if self.buffer.row_count > self.buffer.capacity:
            self._subsample_buffer()

    def compute_gram_matrices(self, batch: ObservationBatch) -> list[FloatArray]:
        """The sufficient statistics of `batch` for the model's weights. Changes nothing."""
        rows_by_arm = group_rows_by_arm(batch.arm_indices, len(self.pull_counts))
        values = self.select_dense_columns(batch.values)
        return self.model.compute_new_gram_matrices(values, rows_by_arm, batch.rewards)

    def _append_observations(self, batch: ObservationBatch, round_indices: IntArray) -> None:
        row_count = len(batch.rewards)
        self.buffer.append_rows(batch, round_indices)
        if self.model.likelihood.is_binary:
            self.buffer.attributes.site_precisions[-row_count:] = 0.0  # no site yet

    def _count_observations(self, arm_counts: IntArray, rewards: FloatArray) -> None:
        self.pull_counts += arm_counts
        distinct = [*dict.fromkeys([*self.distinct_rewards, *np.unique(rewards)[:3].tolist()])][:3]
        if distinct != self.distinct_rewards:
            self.distinct_rewards, self.schedule.next_refit_round = distinct, 0

    # Refitting

    def has_enough_rows(self) -> bool:
        """Whether the buffer represents what was learnt. That of a copy without rows does not."""
        buffer = self.buffer
        return buffer.row_count > min(
            _MIN_BUFFERED_SHARE * float(self.pull_counts.sum()), buffer.capacity / 4
        )

    def is_refit_due(self) -> bool:
        return self.round_count >= self.schedule.next_refit_round

    def refit_structure(self) -> None:
        """Refit from the buffered rows alone."""
        self.model = create_intercept_model(self.model.likelihood, len(self.pull_counts))
        if self.model.likelihood.is_binary:
            attributes = self.buffer.attributes
            attributes.site_precisions[attributes.sampling_weights == 1] = 0.0
        self.quantized_rows, self.schedule = QuantizedRows(), RefitSchedule()
        self.refit(until_converged=True)

    def refit(
        self, until_converged: bool, slowdown: float = 1.0, is_sparse_only: bool = False
    ) -> bool:
        """Select the terms again, and schedule the next refit `slowdown` times later than usual.

        `is_sparse_only` omits the dense and joint terms, which cost the most. Returns False,
        keeping the model, without `has_enough_rows`.
        """
        if not self.has_enough_rows():
            self.schedule.next_refit_round = self.round_count + _POSTPONED_ROUND_COUNT
            return False
        self._evict_expired_rows()
        had_terms, attributes = bool(self.model.term_posteriors), self.buffer.attributes
        self.model = sites.update_likelihood(
            self.model, attributes, self.distinct_rewards, self.models_sizes
        )
        until_converged |= had_terms and not self.model.term_posteriors
        is_binary = self.model.likelihood.is_binary
        if (
            until_converged
            or self.has_repeats
            or self.schedule.is_full_search_due(self.round_count)
        ):
            self.has_repeats = self._find_repeat_groups() is not None
        with one_blas_thread():
            for iteration in range(_MAX_ITERATION_COUNT if until_converged else 1):
                has_changed = self._select_terms(iteration in (1, 3), is_sparse_only)
                if not has_changed and iteration >= (3 if is_binary else 1):
                    break
        max_interval = min(self.buffer.capacity / 2, (self.half_life or np.inf) / 3)
        # A size model gets only some of the rounds.
        rounds = self.buffer.attributes.round_indices
        stride = (rounds.item(-1) - rounds.item(0) + 1) / len(rounds) if self.models_sizes else 1.0
        self.schedule.schedule_next_refit(
            self.round_count,
            self.pull_counts,
            is_binary,
            has_changed,
            max_interval,
            slowdown,
            stride,
        )
        self.pull_counts_at_refit, self.cusum_statistic = self.pull_counts.copy(), np.zeros(1)
        return True

    def _select_terms(self, is_full_search: bool, is_sparse_only: bool) -> bool:
        """One iteration. Returns whether any term was added or removed."""
        rows, residuals = self._update_sites()
        has_few_rows = self.buffer.row_count < min(4 * len(self.pull_counts), 24)
        if has_few_rows and not self.model.term_posteriors and not self.buffer.is_sparse:
            self.model = self.model.solve_weights(self.model.compute_gram_matrices(rows))
            return True
        if is_full_search := is_full_search or self.schedule.is_full_search_due(self.round_count):
            self.schedule.last_full_search_round = self.round_count
        arms = self.buffer.attributes.arm_indices
        data, rows = self._prepare_screening(rows, arms, residuals)
        arm_counts = np.bincount(arms, self._compute_row_weights(), len(self.pull_counts))
        self.model, changed_count = refit_terms(
            self.model,
            rows,
            data,
            arm_counts,
            is_full_search,
            is_sparse_only,
            self._estimate_intercept_variance(rows),
        )
        return changed_count > 0

    def _estimate_intercept_variance(self, rows: WeightedRows) -> float:
        """For sizes at least that of the arms' medians, since an arm may have very few events."""
        variance = self.model.estimate_intercept_variance()
        if not self.models_sizes:
            return variance
        medians = [np.median(rows.targets[indices]) for indices in rows.rows_by_arm if len(indices)]
        return max(variance, float(np.mean(np.square(medians))))

    def _update_sites(self) -> tuple[WeightedRows, FloatArray]:
        buffer = self.buffer
        if buffer.is_sparse and self.screened_columns is None:
            values = np.zeros((buffer.row_count, 0))
            self.model = create_intercept_model(self.model.likelihood, len(self.pull_counts))
        else:
            values = self.select_dense_columns(buffer.values)
        self.model, rows, residuals = sites.update_sites(
            self.model, values, buffer.attributes, self._compute_row_weights(), self.models_sizes
        )
        return rows, residuals

    def _prepare_screening(
        self, rows: WeightedRows, arms: IntArray, residuals: FloatArray
    ) -> tuple[ScreeningData, WeightedRows]:
        precisions = rows.weights / self.model.noise_variances[arms]
        # Rescaled by each arm's observed dispersion, so that its scores have unit variance.
        prior_weight = 2 * precisions.mean()
        dispersions = np.bincount(arms, (precisions * residuals) ** 2) + prior_weight
        precisions *= ((np.bincount(arms, precisions) + prior_weight) / dispersions)[arms]
        weighted_residuals = precisions * residuals
        categorical, column_counts = self.categorical, (len(self.categorical), 0)
        if self.buffer.is_sparse:
            used = {column for term in self.model.term_posteriors for column in term.columns}
            used.update(factor.column for factor in self.model.kernel.inputs)
            self.screened_columns = screen_sparse_columns(
                self.buffer.values, arms, weighted_residuals, self.screened_columns, used
            )
            rows = rows._replace(values=self.select_dense_columns(self.buffer.values))
            column_counts = UNSUPERVISED_COLUMN_COUNT, len(categorical) - len(self.screened_columns)
            categorical, self.quantized_rows = categorical[self.screened_columns], QuantizedRows()
        quantizer = self.quantized_rows.update_codes(rows.values, categorical, self.round_count)
        data = ScreeningData(
            quantizer,
            self.quantized_rows.codes,
            rows.rows_by_arm,
            weighted_residuals.astype(np.float32),
            precisions.astype(np.float32),
            *column_counts,
        )
        return data, rows

    # Rows for other experts

    def sample_independent_rows(self) -> IntArray:
        """Indices of buffered rows that a model without row weights can treat as a fair sample.

        A group of repeats gives one row. A coreset favours surprising rewards, so its rows are
        thinned in proportion to their sampling weights.
        """
        arms, weights = self.buffer.attributes.arm_indices, self.buffer.attributes.sampling_weights
        is_kept = np.ones(len(arms), bool)
        if (weights != 1).any():
            weights = weights / (np.bincount(arms, weights) / np.bincount(arms).clip(1))[arms]
            is_kept = (
                np.quantile(weights, 0.95) * np.random.default_rng(0).random(len(arms)) < weights
            )
        if self.has_repeats and (groups := self._find_repeat_groups()) is not None:
            is_kept &= np.isin(np.arange(len(arms)), np.unique(groups, return_index=True)[1])
        return np.flatnonzero(is_kept)

    def _predict_rows(self, rows: IntArray, with_variance: bool) -> FloatArray:
        arms = self.buffer.attributes.arm_indices[rows]
        values, rows_by_arm = (
            self.buffer.values[rows],
            group_rows_by_arm(arms, len(self.pull_counts)),
        )
        return self.model.predict_played_arms(values, rows_by_arm, with_variance)

    def compute_targets(self, rows: IntArray) -> FloatArray:
        """The events' indicators, or the rewards with outliers clipped."""
        likelihood, rewards = self.model.likelihood, self.buffer.attributes.rewards[rows]
        if likelihood.is_binary:
            return likelihood.is_event(rewards).astype(float)
        targets = likelihood.compute_sites(rewards, self._predict_rows(rows, False)[0])[1]
        return likelihood.compute_expected_rewards(targets)

    def predict_left_out(self, rows: IntArray) -> FloatArray:
        """Each row's target as predicted without that row's own site."""
        model, attributes = self.model, self.buffer.attributes.take_rows(rows)
        means, variances = self._predict_rows(rows, True)
        precisions, targets = attributes.site_precisions, attributes.site_targets
        if not model.likelihood.is_binary:
            precisions = precisions / model.noise_variances[attributes.arm_indices]
            targets = model.likelihood.compute_sites(attributes.rewards, means)[1]
        leverages = np.minimum(precisions * variances / attributes.sampling_weights, 0.9)
        cavity_means = means - leverages / (1 - leverages) * (targets - means)
        return effects.apply_link(model, cavity_means, variances / (1 - leverages))

    # Row weights and eviction

    def _find_repeat_groups(self) -> IntArray | None:
        if self.buffer.is_sparse:
            return None
        return find_repeat_groups(self.buffer.values, self.buffer.attributes.arm_indices)

    def _compute_row_weights(self) -> FloatArray:
        weights = self._compute_decay_weights()
        if self.has_repeats and (groups := self._find_repeat_groups()) is not None:
            rows = self.buffer.attributes
            ranks = np.searchsorted(np.sort(rows.rewards), rows.rewards)  # robust to outliers
            arm_means = np.bincount(rows.arm_indices, ranks) / np.maximum(
                np.bincount(rows.arm_indices), 1
            )
            weights *= compute_repeat_weights(groups, ranks - arm_means[rows.arm_indices])
        return weights

    def _compute_decay_weights(self) -> FloatArray:
        ages = self.round_count - 1 - self.buffer.attributes.round_indices
        return 0.5 ** (ages / self.half_life) if self.half_life else np.ones(len(ages))

    def delete_rows(self, is_deleted: BoolArray) -> None:
        """Delete buffered rows, and make a refit due."""
        self._keep_rows(np.flatnonzero(~is_deleted))
        self._recount_pulls()
        self.schedule = RefitSchedule()

    def revise_rewards(self, rows: IntArray, rewards: FloatArray) -> None:
        """Overwrite the rewards of buffered rows, and make a refit due."""
        attributes = self.buffer.attributes
        if self.model.likelihood.is_binary:
            attributes.site_precisions[rows[attributes.sampling_weights[rows] == 1]] = 0.0
        else:
            attributes.site_targets[rows] += rewards - attributes.rewards[rows]
        attributes.rewards[rows] = rewards
        self._count_observations(np.zeros(len(self.pull_counts), np.int64), rewards)
        self.schedule.next_refit_round = 0

    def _recount_pulls(self) -> None:
        rows = self.buffer.attributes
        weights = self._compute_decay_weights() * rows.sampling_weights
        self.pull_counts = np.bincount(rows.arm_indices, weights, len(self.pull_counts)).astype(
            float
        )

    def _evict_expired_rows(self) -> None:
        if self.half_life:
            ages = (self.round_count - self.buffer.attributes.round_indices) / self.half_life
            self._keep_rows(np.flatnonzero(ages <= max(_MAX_AGE_IN_HALF_LIVES, ages.min())))
            self._recount_pulls()

    def _keep_rows(self, rows: IntArray) -> None:
        self.quantized_rows.keep_rows(rows)
        self.buffer.keep_rows(rows)

    def _subsample_buffer(self) -> None:
        """Replace the rows by a coreset of half the capacity."""
        with one_blas_thread():
            rows = self._update_sites()[0]
            self.model = self.model.solve_weights(self.model.compute_gram_matrices(rows))
            kept, probabilities = coreset.sample_coreset(
                self.model, rows, self.buffer.capacity // 2, self.round_count
            )
            self.quantized_rows = QuantizedRows()
            self._keep_rows(kept)
            attributes = self.buffer.attributes
            rows_by_arm = group_rows_by_arm(attributes.arm_indices, len(self.pull_counts))
            rows = WeightedRows(
                rows.values[kept], rows_by_arm, rows.weights[kept], rows.targets[kept]
            )
            coreset.reweight_coreset(self.model, rows, probabilities, attributes)

    # Changes of arms and columns

    def add_arm(self) -> None:
        self.model = self.model.add_arm()
        self.pull_counts = np.append(self.pull_counts, 0.0)
        self.pull_counts_at_refit = np.append(self.pull_counts_at_refit, 0.0)

    def remove_arm(self, arm: int) -> None:
        self._keep_rows(np.flatnonzero(self.buffer.attributes.arm_indices != arm))
        arms = self.buffer.attributes.arm_indices
        arms -= arms > arm
        self.model = self.model.remove_arm(arm)
        self.pull_counts = np.delete(self.pull_counts, arm)
        self.pull_counts_at_refit = np.delete(self.pull_counts_at_refit, arm)
        self.schedule.next_refit_round = 0

    def add_columns(self, count: int) -> None:
        self.buffer.add_columns(count)
        self.quantized_rows = QuantizedRows()
