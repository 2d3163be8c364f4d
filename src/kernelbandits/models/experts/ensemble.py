"""Decides which experts are worth their cost, and when to refit them."""

import math
from collections.abc import Callable

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray
from kernelbandits.models.experts.fitting import (
    Experts,
    TrainingRows,
    create_empty_experts,
    drop_models,
    fit_inputs,
    refit_forests,
    refit_processes,
)
from kernelbandits.models.experts.stacking import Expert, Stack, create_stack
from kernelbandits.storage import check_state, storable

_MAX_ROW_COUNT = 8192  # experts are refitted on this many recent rows; the cost is proportional
_TRIAL_ROW_COUNT = 2048  # the same on a stream while only the additive model is active
_MAX_CELL_COUNT = 2**21  # the same for rows times columns

# Factors by which the rows grow between refits or trials. Larger ones are faster, with more regret.
_FOREST_GROWTH = 1.3
_PROCESS_GROWTH = 1.9
_TRIAL_GROWTH = 3.5
_DISTANT_ERROR_RATIO = 1.5  # experts with this much more error than the additive model skip a trial
_FIRST_TRIAL_ROW_COUNT = 24
_MIN_HOLDOUT_TRIAL_ROW_COUNT = 60
_PROBATION_ROW_COUNT = 250  # plus 10 per arm: binary rewards need as many to compare the experts

# The gains in log-likelihood that activate an expert and keep it active. Lower ones use experts
# that help less, at their full cost.
_MIN_ACTIVATION_GAIN = 3.0
_MIN_RETENTION_GAIN = 0.2
_HOLDOUT_FRACTION = 0.35  # a larger one judges more exactly, but experts trained on fewer rows
_MAX_HOLDOUT_WEIGHT = 100  # in rows; less lets the one-step-ahead errors take over sooner
# Errors on pulled arms do not show how well many exclusive arms are ranked, which the Gaussian
# processes do best. There they keep a weight in this range, which falls with the squared error.
_EXCLUSIVE_WEIGHT_RANGE = 0.15, 0.5
_EXCLUSIVE_WEIGHT_PER_ERROR = 20.0

_ONLY_ADDITIVE = np.arange(len(Expert)) == Expert.ADDITIVE


@storable("expert-ensemble", version=1)
class Ensemble:
    """An expert that does not lower the stack's error is inactive and costs nothing, until a trial
    on held-out rows shows that it would. With binary rewards all start active, on probation.

    The `next_*` counts are rows, as `refit_experts` is given them.
    """

    experts: Experts
    stack: Stack
    next_forest_count: int
    next_process_count: int
    next_trial_count: int

    def __init__(self, arm_count: int, first_trial_count: int = _FIRST_TRIAL_ROW_COUNT) -> None:
        self.experts = create_empty_experts(arm_count)
        self.stack = create_stack(np.zeros((len(Expert), 0)), _ONLY_ADDITIVE)
        self.next_forest_count = self.next_process_count = self.next_trial_count = first_trial_count

    def validate_state(self) -> None:
        has_arms = len(self.experts.processes.points) > 0
        check_state(has_arms or not self.has_experts, "the active experts")

    @property
    def has_experts(self) -> bool:
        return any(self.stack.is_active.tolist()[1:])

    def compute_expert_gain(self) -> float:
        """The stack's log-likelihood over that of the additive model alone."""
        if not self.has_experts:
            return 0.0
        return self.stack.compute_log_likelihood_gain(self.stack.select_experts(_ONLY_ADDITIVE))

    def compute_error_ratio(self) -> float:
        """The stack's squared error over that of the additive model alone."""
        return float(
            np.exp(-2 * self.compute_expert_gain() / (self.stack.row_weight.item() + 1e-9))
        )

    def estimate_error_deviation(self) -> float:
        """The stack's root mean squared error, in units of the target."""
        return self.experts.target_scale * self.stack.estimate_noise_ratio(1.0) ** 0.5

    def get_expert_share(self, min_gain: float = _MIN_ACTIVATION_GAIN) -> float:
        """The other experts' weight, or 0 if they may have it by chance."""
        is_real = self.stack.min_weights.any() or self.compute_expert_gain() > min_gain
        return 1 - self.stack.weights.item(Expert.ADDITIVE) if is_real else 0.0

    def get_next_refit_count(self) -> int:
        _, has_process, has_forest = self.stack.is_active.tolist()
        counts = [] if has_process and has_forest else [self.next_trial_count]
        counts += [self.next_process_count] * (has_process or has_forest)
        return min(counts + [self.next_forest_count] * has_forest)

    def get_max_row_count(self, column_count: int, is_stream: bool) -> int:
        """The number of rows that `refit_experts` should be given, if there are as many."""
        count = _TRIAL_ROW_COUNT if is_stream and not self.has_experts else _MAX_ROW_COUNT
        return min(count, max(_MAX_CELL_COUNT // (column_count + 1), _TRIAL_ROW_COUNT // 4))

    def postpone_refits(self, row_count: int) -> None:
        self._schedule_refits(row_count, is_full=True, has_inactive=True)

    def request_refit(self) -> None:
        self.next_process_count = 0

    def refit_experts(
        self,
        rows: TrainingRows,
        row_count: int,
        is_stream: bool,
        predict_left_out: Callable[[int], FloatArray],
    ) -> None:
        """Refit what is due at `row_count`, replacing `experts` and `stack`.

        `predict_left_out(n)` gives the additive model's leave-one-out predictions for the last n
        of `rows`. Without `is_stream` the stack's errors are out of date, so all is refitted.
        """
        stack, experts, arm_count = self.stack, self.experts, len(self.experts.arm_slots)
        is_probation = (
            is_stream and rows.is_binary and row_count < _PROBATION_ROW_COUNT + 10 * arm_count
        )
        is_trial = not is_stream or (
            row_count >= self.next_trial_count and not stack.is_active.all()
        )
        has_new_arm = -1 in experts.arm_slots
        is_full = is_trial or has_new_arm or row_count >= self.next_process_count
        if is_full and is_stream and not is_probation:
            is_removable = ~_ONLY_ADDITIVE & (stack.min_weights == 0)
            stack = _prune_experts(stack, is_removable, _MIN_RETENTION_GAIN)
        self._schedule_refits(row_count, is_full, is_trial or not stack.is_active.all())
        is_trial &= is_probation or len(rows.targets) >= _MIN_HOLDOUT_TRIAL_ROW_COUNT
        is_needed = stack.is_active | is_trial
        if is_full and is_needed[1:].any():
            experts = fit_inputs(rows, arm_count)
        if not (is_needed[1:].any() and experts.input_count):
            self.experts = create_empty_experts(arm_count)
            self.stack = stack.select_experts(_ONLY_ADDITIVE)
            return

        inputs, targets = (
            experts.compute_inputs(rows.values),
            experts.standardize_targets(rows.targets),
        )
        noise_ratio = stack.estimate_noise_ratio(float(targets.var()))
        holdout_count = (
            int(_HOLDOUT_FRACTION * len(targets)) if is_trial and not is_probation else 0
        )
        predictions = np.empty((len(Expert), holdout_count))
        if is_full and is_needed[Expert.GAUSSIAN_PROCESS]:
            experts, predictions[Expert.GAUSSIAN_PROCESS] = refit_processes(
                experts, rows, inputs, holdout_count
            )
        if holdout_count:
            predictions[Expert.ADDITIVE] = experts.standardize_targets(
                predict_left_out(holdout_count)
            )
            errors = targets[-holdout_count:] - predictions[: Expert.FOREST]
            noise_ratio = min(float((errors**2).mean(axis=1).min() / (targets.var() + 1e-9)), 1.0)
            _, predictions[Expert.FOREST] = refit_forests(
                experts, rows, inputs, noise_ratio, holdout_count
            )
            squares = ((targets[-holdout_count:] - predictions) ** 2).mean(axis=1)
            if squares[1:].min() > _DISTANT_ERROR_RATIO * squares[Expert.ADDITIVE]:
                self.next_trial_count = int(_TRIAL_GROWTH**2 * row_count)
            # The fewer of all rows the experts see, the less likely they are to be better.
            min_gain = _MIN_ACTIVATION_GAIN + 1.5 * math.log(max(row_count / len(targets), 1))
            stack = _run_trial(stack, targets[-holdout_count:] - predictions, min_gain, is_stream)
        elif is_trial:
            stack = create_stack(np.zeros((len(Expert), 0)), is_needed)
        if stack.is_active[Expert.FOREST]:
            experts, _ = refit_forests(experts, rows, inputs, noise_ratio)
        if is_full:
            floors = np.zeros(len(Expert))
            if experts.processes.is_exclusive and arm_count > 2:
                floor = _EXCLUSIVE_WEIGHT_PER_ERROR * stack.estimate_noise_ratio(1.0)
                floors[Expert.GAUSSIAN_PROCESS] = np.clip(floor, *_EXCLUSIVE_WEIGHT_RANGE)
            stack = stack._replace(min_weights=floors).select_experts(
                stack.is_active | (floors > 0)
            )
        self.experts, self.stack = drop_models(experts, *stack.is_active[1:]), stack

    def _schedule_refits(self, row_count: int, is_full: bool, has_inactive: bool) -> None:
        self.next_forest_count = min(
            int(_FOREST_GROWTH * row_count) + 8, row_count + _MAX_ROW_COUNT
        )
        if is_full:
            self.next_process_count = min(
                int(_PROCESS_GROWTH * row_count), row_count + 4 * _MAX_ROW_COUNT
            )
        if has_inactive and row_count >= self.next_trial_count:
            self.next_trial_count = int(_TRIAL_GROWTH * row_count)


def _run_trial(stack: Stack, errors: FloatArray, min_gain: float, is_stream: bool) -> Stack:
    """The stack after its inactive experts have been judged on held-out `errors`."""
    trial = create_stack(errors, np.ones(len(Expert), bool))
    trial = _prune_experts(trial, ~stack.is_active, min_gain)
    if not is_stream:
        return trial
    if np.array_equal(trial.is_active, stack.is_active):
        return stack
    scale = min(_MAX_HOLDOUT_WEIGHT / errors.shape[1], 1.0)
    return trial._replace(
        error_products=scale * trial.error_products, row_weight=scale * trial.row_weight
    )


def _prune_experts(stack: Stack, is_removable: BoolArray, min_gain: float) -> Stack:
    """Deactivate, least useful first, each expert that adds under `min_gain` of log-likelihood."""
    while len(candidates := np.flatnonzero(is_removable & stack.is_active)):
        masks = stack.is_active & (np.arange(len(Expert)) != candidates[:, None])
        reduced = [*map(stack.select_experts, masks)]
        gains = [*map(stack.compute_log_likelihood_gain, reduced)]
        if min(gains) >= min_gain:
            break
        stack = reduced[int(np.argmin(gains))]
    return stack
