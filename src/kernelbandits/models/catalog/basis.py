"""From one side's encoded values to its features."""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point, jit_inlined
from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import SPLINE_MODES
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import CODE_COUNT, MISSING_CODE, Quantizer, quantize_row

MODE_COUNT = 12  # more spline modes resolve sharper curves, and cost more weights
MODES = np.ascontiguousarray(SPLINE_MODES[:, :MODE_COUNT])
BLOCK_ROW_COUNT = 1024  # keeps the intermediate arrays in cache


@storable("catalog-basis", version=1)
class Basis(NamedTuple):
    """Three stages of features. `outputs` selects from their concatenation.

    1. Lookups: the constant 1, then `(f(code) - center) * scale` for the code of one column, where
       f is a spline mode or, from `MODE_COUNT` on, the indicator of one code.
    2. Projections, which are linear in the lookups.
    3. Kernel features, which are linear in the similarities of the projections to landmarks.
    """

    columns: Annotated[IntArray, Shape("column_count"), Range()]
    quantizer: Quantizer  # of `columns`
    lookup_columns: Annotated[IntArray, Shape("lookup_count"), Range(0, "column_count")]
    lookup_functions: Annotated[IntArray, Shape("lookup_count"), Range(0, MODE_COUNT + CODE_COUNT)]
    lookup_centers: Annotated[FloatArray, Shape("lookup_count")]
    lookup_scales: Annotated[FloatArray, Shape("lookup_count")]
    projection: Annotated[Float32Array, Shape("lookup_count + 1", "projection_count")]
    # Squared distances are linear in [1, projections, projections ** 2].
    distance_map: Annotated[Float32Array, Shape(None, "landmark_count")]
    rotation: Annotated[Float32Array, Shape("landmark_count + 1", None)]  # first row: the offsets
    outputs: Annotated[IntArray, Shape(None), Range()]

    def validate_state(self) -> None:
        lookup_count, projection_count = self.projection.shape
        check_state(
            len(self.quantizer.origin) == len(self.columns)
            and len(self.distance_map) == 2 * projection_count + 1
            and (self.outputs < lookup_count + projection_count + self.rotation.shape[1]).all(),
            "the stages of a basis do not match in size",
        )

    def compute_features(self, values: FloatArray) -> Float32Array:
        features = np.empty((len(values), len(self.outputs)), np.float32)
        for start in range(0, len(values), BLOCK_ROW_COUNT):
            rows = slice(start, start + BLOCK_ROW_COUNT)
            features[rows] = expand_rows(self, np.ascontiguousarray(values[rows]))
        return features

    def select_outputs(self, indices: IntArray) -> Basis:
        """A basis with only these outputs, without the intermediate values that they do not use."""
        outputs, (lookup_count, projection_count) = self.outputs[indices], self.projection.shape
        is_used = np.zeros(lookup_count + projection_count + self.rotation.shape[1], bool)
        is_used[outputs] = is_used[0] = True
        lookups, projections, features = np.split(is_used, np.cumsum(self.projection.shape))
        landmarks = self.rotation[1:, features].any(axis=1)
        projections |= self.distance_map[1 + projection_count :, landmarks].any(axis=1)
        lookups |= self.projection[:, projections].any(axis=1)
        slots, lookup_columns = np.unique(self.lookup_columns[lookups[1:]], return_inverse=True)
        powers = np.concatenate([[True], projections, projections])
        return Basis(
            self.columns[slots],
            self.quantizer.select_columns(slots),
            lookup_columns,
            self.lookup_functions[lookups[1:]],
            self.lookup_centers[lookups[1:]],
            self.lookup_scales[lookups[1:]],
            self.projection[lookups].compress(projections, axis=1),
            self.distance_map[powers].compress(landmarks, axis=1),
            self.rotation[np.append(True, landmarks)].compress(features, axis=1),
            is_used.cumsum()[outputs] - 1,
        )


@jit_entry_point
def look_up_features(
    codes: np.ndarray,
    columns: IntArray,
    functions: IntArray,
    centers: FloatArray,
    scales: FloatArray,
) -> Float32Array:
    """The first stage of `Basis`. A spline mode is 0 at a missing cell."""
    features = np.empty((len(codes), len(columns) + 1), np.float32)
    for row in range(len(codes)):
        features[row, 0] = 1.0
        for lookup in range(len(columns)):
            code, function = codes[row, columns[lookup]], functions[lookup]
            if function >= MODE_COUNT:
                value = (code == function - MODE_COUNT) - centers[lookup]
            else:
                value = (code != MISSING_CODE) * (MODES[code, function] - centers[lookup])
            features[row, lookup + 1] = value * scales[lookup]
    return features


@jit_entry_point
def expand_rows(basis: Basis, values: FloatArray) -> Float32Array:
    row_count, column_count = len(values), len(basis.columns)
    codes = np.empty((row_count, column_count), np.uint8)
    cells, nodes = np.empty(column_count), np.empty(column_count)
    for row in range(row_count):
        for index in range(column_count):
            cells[index] = values[row, basis.columns[index]]
        quantize_row(basis.quantizer, cells, nodes, codes[row])
    lookups = look_up_features(
        codes,
        basis.lookup_columns,
        basis.lookup_functions,
        basis.lookup_centers,
        basis.lookup_scales,
    )
    projections = np.dot(lookups, basis.projection)
    kernel_features = _compute_kernel_features(basis.distance_map, basis.rotation, projections)

    first_projection = lookups.shape[1]
    first_kernel_feature = first_projection + projections.shape[1]
    features = np.empty((row_count, len(basis.outputs)), np.float32)
    for row in range(row_count):
        for index, output in enumerate(basis.outputs):
            if output < first_projection:
                features[row, index] = lookups[row, output]
            elif output < first_kernel_feature:
                features[row, index] = projections[row, output - first_projection]
            else:
                features[row, index] = kernel_features[row, output - first_kernel_feature]
    return features


@jit_inlined
def _compute_kernel_features(
    distance_map: Float32Array, rotation: Float32Array, projections: Float32Array
) -> Float32Array:
    row_count, projection_count = projections.shape
    powers = np.empty((row_count, 2 * projection_count + 1), np.float32)
    for row in range(row_count):
        powers[row, 0] = 1.0
        for index in range(projection_count):
            powers[row, 1 + index] = projections[row, index]
            powers[row, 1 + projection_count + index] = projections[row, index] ** 2
    return np.dot(compute_similarities(np.dot(powers, distance_map)), rotation)


@jit_entry_point
def compute_similarities(squared_distances: Float32Array) -> Float32Array:
    """A column of ones, then the rational quadratic kernel of each distance."""
    row_count, landmark_count = squared_distances.shape
    similarities, one = np.empty((row_count, landmark_count + 1), np.float32), np.float32(1.0)
    for row in range(row_count):
        similarities[row, 0] = one
        for landmark in range(landmark_count):
            similarities[row, landmark + 1] = one / (one + squared_distances[row, landmark])
    return similarities
