"""The feature map: from a row of values to the features whose weights the model learns."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from kernelbandits._internal.jit import (
    REASSOCIATE,
    WITHOUT_ALLOCATION,
    jit_entry_point,
    jit_internal,
)
from kernelbandits._internal.typing import BoolArray, ByteArray, FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import (
    CONSTANT_FACTOR,
    INDICATOR_SCALE,
    MAX_RANK,
    PAIR_RANK,
    SPLINE_MODES,
    Basis,
    Factor,
    FactorKind,
)
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import MISSING_CODE, OTHER_CODE, Quantizer, quantize_row

type FeatureWorkspace = tuple[FloatArray, ByteArray]

_LINEAR_MODE = SPLINE_MODES[:, 0].copy()
_CENTERING_ROW_COUNT = 256  # more rows centre the factors more exactly, and slow each refit


@storable("additive-joint-kernel", version=1)
class JointKernel(NamedTuple):
    """Nystrom features of one kernel over several factors."""

    inputs: Annotated[tuple[Factor, ...], Shape("input_count")] = ()
    input_scales: Annotated[FloatArray, Shape("input_count")] = np.zeros(0)
    landmarks: Annotated[FloatArray, Shape("input_count", "landmark_count")] = np.zeros((0, 0))
    projection: Annotated[FloatArray, Shape(None, "landmark_count")] = np.zeros((0, 0))


@storable("additive-feature-map", version=1)
class FeatureMap(NamedTuple):
    """Bases in the form that compiled code reads. Their features are concatenated in order."""

    columns: Annotated[IntArray, Shape("slot_count"), Range()]  # a slot is an index into this
    quantizer: Quantizer  # of those columns
    # Each factor's kind and slot. The joint kernel's inputs come first.
    factors: Annotated[IntArray, Shape("factor_count", 2), Range()]
    constants: Annotated[FloatArray, Shape("factor_count", 2)]  # each factor's value and mean
    bases: Annotated[IntArray, Shape(None, 4), Range()]  # a factor and its rank, twice
    input_scales: Annotated[FloatArray, Shape("input_count")]
    landmarks: Annotated[FloatArray, Shape("input_count", "landmark_count")]
    projection: Annotated[FloatArray, Shape(None, "landmark_count")]
    imputes_levels: bool = True  # whether an unknown or missing level gets the column's average

    def validate_state(self) -> None:
        (kinds, slots), (left, left_rank, right, right_rank) = self.factors.T, self.bases.T
        has_column = (kinds != FactorKind.CONSTANT) & (kinds != FactorKind.KERNEL)
        check_state(len(self.quantizer.origin) == len(self.columns), "the quantizer's width")
        check_state((slots[has_column] < len(self.columns)).all(), "a factor's slot")
        check_state(len(self.landmarks) <= len(kinds), "the joint kernel's inputs")
        max_ranks = np.where(has_column, MAX_RANK, 1)
        is_kernel = kinds[left] == FactorKind.KERNEL
        check_state(
            (left_rank <= np.where(is_kernel, len(self.projection), max_ranks[left])).all()
            and (right_rank <= np.where(is_kernel, 1, max_ranks[right])).all()
            and self.basis_sizes.all(),
            "a basis's rank",
        )

    @property
    def basis_sizes(self) -> IntArray:
        return self.bases[:, 1] * self.bases[:, 3]

    def compute_design(self, values: FloatArray, rows: IntArray) -> FloatArray:
        """The features of `values[rows]`, with an uninitialised last column for the response."""
        design = np.empty((len(rows), self.basis_sizes.sum() + 1))
        _write_design(self, values, rows, self.allocate_workspace(), design)
        return design

    def compute_features(self, values: FloatArray) -> FloatArray:
        return self.compute_design(values, np.arange(len(values)))[:, :-1]

    def restrict_features(self, features: IntArray) -> tuple[FeatureMap, BoolArray]:
        """A map of only the bases that hold `features`, and a mask of the features that it has."""
        sizes = self.basis_sizes
        is_needed = np.zeros(len(sizes), dtype=bool)
        is_needed[np.repeat(np.arange(len(sizes)), sizes)[features]] = True
        return self._replace(bases=self.bases[is_needed]), np.repeat(is_needed, sizes)

    def allocate_workspace(self) -> FeatureWorkspace:
        """For `write_features`."""
        float_count = 2 * len(self.columns) + len(self.factors) + self.landmarks.shape[1]
        return np.empty(float_count), np.empty(len(self.columns), np.uint8)


def build_feature_map(
    ranks: Mapping[Basis, int], kernel: JointKernel, quantizer: Quantizer, values: FloatArray
) -> FeatureMap:
    """Arrange bases of the given ranks, with each factor centred on its mean in `values`."""
    if not any(first.kind == FactorKind.KERNEL for first, _ in ranks):
        kernel = JointKernel()
    factors = [*kernel.inputs, CONSTANT_FACTOR, *(side for basis in ranks for side in basis)]
    indices = {factor: index for index, factor in enumerate(dict.fromkeys(factors))}
    columns = np.array(sorted({factor.column for factor in indices} - {-1}), np.int64)
    slots = {column: slot for slot, column in enumerate(columns.tolist())}

    def encode_basis(first: Factor, second: Factor, rank: int) -> tuple[int, int, int, int]:
        second_rank = PAIR_RANK if second.kind == FactorKind.SPLINE else 1
        return indices[first], rank // second_rank, indices[second], second_rank

    feature_map = FeatureMap(
        columns,
        quantizer.select_columns(columns),
        np.array([(int(kind), slots.get(column, 0)) for kind, column, _ in indices], np.int64),
        np.array([(factor.value, 0.0) for factor in indices]),
        np.array([encode_basis(*basis, rank) for basis, rank in ranks.items()], np.int64).reshape(
            -1, 4
        ),
        *kernel[1:],
    )
    centered = [index for factor, index in indices.items() if factor.column >= 0]
    single_bases = np.full((len(centered), 4), (0, 1, indices[CONSTANT_FACTOR], 1))
    single_bases[:, 0] = centered
    rows = np.arange(0, len(values), -(-len(values) // _CENTERING_ROW_COUNT))
    design = feature_map._replace(bases=single_bases).compute_design(values, rows)
    feature_map.constants[centered, 1] = design[:, :-1].mean(0)
    return feature_map


@register_jitable
def evaluate_rational_quadratic(squared_distance: Any) -> Any:
    """The joint kernel, which mixes lengthscales and needs no exponential."""
    return 1.0 / (1.0 + squared_distance)


@jit_internal(fastmath=REASSOCIATE)
def _write_kernel_features(
    feature_map: FeatureMap, inputs: FloatArray, kernel_values: FloatArray, out: FloatArray
) -> None:
    landmarks, projection = feature_map.landmarks, feature_map.projection
    for landmark in range(len(kernel_values)):
        kernel_values[landmark] = 0.0
    for axis in range(len(landmarks)):
        coordinate = inputs[axis] * feature_map.input_scales[axis]
        for landmark in range(len(kernel_values)):
            kernel_values[landmark] += (coordinate - landmarks[axis, landmark]) ** 2
    for landmark in range(len(kernel_values)):
        kernel_values[landmark] = evaluate_rational_quadratic(kernel_values[landmark])
    for feature in range(len(out)):
        total = 0.0
        for landmark in range(len(kernel_values)):
            total += projection[feature, landmark] * kernel_values[landmark]
        out[feature] = total


@jit_internal(forceinline=True)
def write_features(
    feature_map: FeatureMap, row: FloatArray, workspace: FeatureWorkspace, out: FloatArray
) -> None:
    floats, codes = workspace
    factors, constants, bases = feature_map.factors, feature_map.constants, feature_map.bases
    slot_count = len(feature_map.columns)
    cells = floats[:slot_count]
    first_modes = floats[2 * slot_count : 2 * slot_count + len(factors)]
    for slot in range(slot_count):
        cells[slot] = row[feature_map.columns[slot]]
    quantize_row(feature_map.quantizer, cells, floats[slot_count:], codes)

    for factor in range(len(factors)):
        kind, slot = factors[factor, 0], factors[factor, 1]
        if kind == FactorKind.LEVEL:
            value = INDICATOR_SCALE * (cells[slot] == constants[factor, 0])
            if codes[slot] >= OTHER_CODE and feature_map.imputes_levels and not value:
                value = constants[factor, 1]
        elif kind == FactorKind.STEP:
            value = INDICATOR_SCALE * (cells[slot] > constants[factor, 0])
        elif kind == FactorKind.MISSING:
            value = INDICATOR_SCALE * (codes[slot] == MISSING_CODE)
        elif kind == FactorKind.CONSTANT or kind == FactorKind.KERNEL:
            value = 1.0
        else:
            value = _LINEAR_MODE[codes[slot]]
        first_modes[factor] = value - constants[factor, 1]

    for basis in range(len(bases)):
        left, rank, right = bases[basis, 0], bases[basis, 1], bases[basis, 2]
        if factors[left, 0] == FactorKind.KERNEL:
            kernel_values = floats[2 * slot_count + len(factors) :]
            _write_kernel_features(feature_map, first_modes, kernel_values, out[:rank])
            out = out[rank:]
            continue
        for right_mode in range(bases[basis, 3]):
            scale = first_modes[right]
            if right_mode:
                scale = SPLINE_MODES[codes[factors[right, 1]], right_mode]
            out[0] = first_modes[left] * scale
            for mode in range(1, rank):
                out[mode] = SPLINE_MODES[codes[factors[left, 1]], mode] * scale
            out = out[rank:]


@jit_entry_point(**WITHOUT_ALLOCATION)
def _write_design(
    feature_map: FeatureMap,
    values: FloatArray,
    rows: IntArray,
    workspace: FeatureWorkspace,
    out: FloatArray,
) -> None:
    for index in range(len(rows)):
        write_features(feature_map, values[rows[index]], workspace, out[index])
