"""The Gaussian processes and forests that complement the additive model, and their refits."""

from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, Float32Array, FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import CONSTANT_FACTOR, Factor, FactorKind
from kernelbandits.models.additive.terms.features import FeatureMap, JointKernel, build_feature_map
from kernelbandits.models.experts.forest import (
    Forests,
    create_empty_forests,
    fit_forests,
    observe_rows,
)
from kernelbandits.models.gaussian_process.metric import fit_metric
from kernelbandits.models.gaussian_process.online import (
    ArmProcesses,
    create_processes,
    observe_points,
)
from kernelbandits.models.linear.gram import group_rows_by_arm
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import Quantizer

# The posterior standard deviations that a Gaussian process adds to its score. Where arms are
# exclusive a failure rules one out near that context, so exploration pays much more.
_OPTIMISM = 0.3
_EXCLUSIVE_OPTIMISM = 1.0
_MAX_POINT_COUNT = 320  # inducing points per arm; the cost of a row is quadratic in them
_DISPLACEMENT = 0.05  # in lengthscales; a larger one hides rows better, and blurs boundaries
_MIN_INPUT_VARIANCE = 0.1  # keeps a rare indicator from being scaled up to unit variance
MAX_ARM_COUNT = 128  # a decision's cost is linear in the arms
_MAX_INPUT_COUNT = 640  # and in the inputs
_TOTAL_POINT_COUNT = 8192  # and in the inducing points of all arms


class TrainingRows(NamedTuple):
    """Rows in the order of their rounds. A target is an event's indicator, or a clipped reward."""

    values: FloatArray
    arm_indices: IntArray
    targets: FloatArray
    is_binary: bool
    can_be_exclusive: bool  # False where events differ in size, as sales at several prices do
    categorical: BoolArray
    column_variances: FloatArray  # of each column's effect in the additive model


@storable("nonparametric-experts", version=1)
class Experts(NamedTuple):
    """Both predict `(target - target_offset) / target_scale` from the features of `input_map`."""

    input_map: FeatureMap
    projection: Annotated[Float32Array, Shape(None, None)]  # from inputs to the processes' points
    processes: ArmProcesses
    forests: Forests
    arm_slots: Annotated[IntArray, Shape(None), Range(-1)]  # -1 for an arm added since the refit
    target_offset: float
    target_scale: float

    def validate_state(self) -> None:
        slot_count, axis_count, _ = self.processes.points.shape
        input_count = self.input_map.basis_sizes.sum()
        check_state(self.projection.shape == (input_count, axis_count), "the projection's shape")
        check_state(self.forests.get_max_input() < input_count, "a split's input")
        check_state(len(self.forests.roots) in (0, slot_count), "the number of forests")
        check_state((self.arm_slots < slot_count).all(), "an arm's slot")

    @property
    def input_count(self) -> int:
        return len(self.projection)

    def compute_inputs(self, values: FloatArray) -> Float32Array:
        return self.input_map.compute_features(values).astype(np.float32)

    def standardize_targets(self, targets: FloatArray) -> FloatArray:
        return (targets - self.target_offset) / self.target_scale


@cache
def _create_empty_input_map() -> FeatureMap:
    no_values = np.zeros((1, 0))
    return build_feature_map(
        {}, JointKernel(), Quantizer.fit(no_values, np.zeros(0, bool)), no_values
    )


def create_empty_experts(arm_count: int) -> Experts:
    return Experts(
        input_map=_create_empty_input_map(),
        projection=np.zeros((0, 0), np.float32),
        processes=create_processes(np.zeros(0), 0),
        forests=create_empty_forests(),
        arm_slots=np.full(arm_count, -1),
        target_offset=0.0,
        target_scale=1.0,
    )


def drop_models(experts: Experts, keep_processes: bool, keep_forests: bool) -> Experts:
    if not (keep_processes or keep_forests):
        return create_empty_experts(len(experts.arm_slots))
    no_processes = create_processes(experts.processes.prior_means, experts.projection.shape[1])
    return experts._replace(
        processes=experts.processes if keep_processes else no_processes,
        forests=experts.forests if keep_forests else create_empty_forests(),
    )


def _select_factors(rows: TrainingRows, quantizer: Quantizer) -> list[Factor]:
    """The simple factors that vary: first those of columns with an effect, then the most varied."""
    values = rows.values[:: len(rows.values) // 1024 + 1]
    missing_rates = np.isnan(values).mean(axis=0)
    is_varied = np.fmax.reduce(values) > np.fmin.reduce(values)
    zero_rates = (values == 0).mean(axis=0)
    rates = {
        Factor(FactorKind.LINEAR, column): min(1 - zero_rates.item(column), 0.5)
        for column in np.flatnonzero(is_varied & ~rows.categorical).tolist()
    }
    for column in np.flatnonzero((missing_rates > 0) & (missing_rates < 1)).tolist():
        rates[Factor(FactorKind.MISSING, column)] = missing_rates.item(column)
    for column in np.flatnonzero(is_varied & rows.categorical).tolist():
        levels = quantizer.get_values(column, np.arange(np.diff(quantizer.level_starts)[column]))
        counts = (values[:, [column]] == levels).sum(axis=0)
        # One indicator describes two levels, and a level that occurs once identifies its row.
        for level in np.flatnonzero(counts[: 1 if len(levels) == 2 else None] > 1).tolist():
            rates[Factor(FactorKind.LEVEL, column, levels.item(level))] = counts[level] / len(
                values
            )
    has_effect = (rows.column_variances > 0).tolist()
    ranked = sorted(rates, key=lambda f: -has_effect[f.column] - rates[f] * (1 - rates[f]))
    return ranked[:_MAX_INPUT_COUNT]


def _get_input_relevance(input_map: FeatureMap, rows: TrainingRows) -> FloatArray:
    """Each input's prior relevance: 1, plus the relative size of its column's additive effect."""
    columns = input_map.columns[input_map.factors[input_map.bases[:, 0], 1]]
    sizes = np.sqrt(rows.column_variances[columns])
    return 1 + sizes / (sizes.mean() + 1e-12)


def fit_inputs(rows: TrainingRows, arm_count: int) -> Experts:
    """Experts with an input map for `rows`, and no fitted model."""
    quantizer = Quantizer.fit(rows.values, rows.categorical, margin=0.03)
    ranks = {(factor, CONSTANT_FACTOR): 1 for factor in _select_factors(rows, quantizer)}
    offset, scale = (0.0, 1.0) if rows.is_binary else (rows.targets.mean(), rows.targets.std())
    return create_empty_experts(arm_count)._replace(
        input_map=build_feature_map(ranks, JointKernel(), quantizer, rows.values),
        projection=np.zeros((len(ranks), 0), np.float32),
        processes=create_processes(np.zeros(arm_count), 0),
        arm_slots=np.arange(arm_count),
        target_offset=float(offset),
        target_scale=float(scale) or 1.0,
    )


def refit_processes(
    experts: Experts, rows: TrainingRows, inputs: Float32Array, holdout_count: int
) -> tuple[Experts, FloatArray]:
    """With new processes, and their predictions for the last rows, which the metric omits."""
    split = len(inputs) - holdout_count
    arms, targets = rows.arm_indices, experts.standardize_targets(rows.targets)
    arm_count = len(experts.arm_slots)
    arm_counts = np.bincount(arms, minlength=arm_count)
    arm_means = (np.bincount(arms, targets, arm_count) + 4 * targets.mean()) / (arm_counts + 4)
    relevance = _get_input_relevance(experts.input_map, rows)
    scales = np.sqrt(relevance / (inputs[-512:].var(axis=0) + _MIN_INPUT_VARIANCE))
    residuals = targets - arm_means[arms]
    projection, noise_ratio, is_exclusive = fit_metric(
        inputs[:split],
        arms[:split],
        targets[:split],
        residuals[:split],
        scales,
        rows.can_be_exclusive,
    )
    capacity = min(
        _MAX_POINT_COUNT, _TOTAL_POINT_COUNT // arm_count, 3 * int(arm_counts.max()) + 32
    )
    amplitude = float(residuals.std()) / (1 + noise_ratio) ** 0.5
    processes = create_processes(
        np.zeros(arm_count) if is_exclusive else arm_means,
        projection.shape[1],
        capacity,
        noise_ratio,
        _EXCLUSIVE_OPTIMISM if is_exclusive else _OPTIMISM * amplitude,
        is_exclusive,
        _DISPLACEMENT,
    )
    predictions, points = np.empty(len(arms)), inputs @ projection
    observe_points(processes, arms, points, targets, processes.allocate_workspace(), predictions)
    refitted = experts._replace(projection=projection, processes=processes)
    return refitted, predictions[split:]


def refit_forests(
    experts: Experts,
    rows: TrainingRows,
    inputs: Float32Array,
    noise_ratio: float,
    holdout_count: int = 0,
) -> tuple[Experts, FloatArray]:
    """With new forests, and their predictions for the last rows, which only update the leaves."""
    arms, targets = rows.arm_indices, experts.standardize_targets(rows.targets)
    split = len(arms) - holdout_count
    rows_by_arm = group_rows_by_arm(arms[:split], len(experts.arm_slots))
    relevance, predictions = _get_input_relevance(experts.input_map, rows), np.empty(holdout_count)
    forests = fit_forests(inputs[:split], rows_by_arm, targets[:split], relevance, noise_ratio)
    observe_rows(forests, arms[split:], inputs[split:], targets[split:], predictions)
    return experts._replace(forests=forests), predictions
