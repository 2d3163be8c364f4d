"""The features that one side of the model can offer to a refit."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.basis import (
    MODE_COUNT,
    MODES,
    Basis,
    compute_similarities,
    look_up_features,
)
from kernelbandits.models.catalog.terms import JOINT, RESERVED_COLUMN, Factor, FactorKind
from kernelbandits.tables.quantizer import (
    CODE_COUNT,
    MISSING_CODE,
    NODE_COUNT,
    OTHER_CODE,
    Quantizer,
)

_GRID_MARGIN = 0.03  # the share of the grid that is left for values beyond those seen
REFERENCE_ROW_COUNT = 256  # of the observations, and as many of the catalogue
_INDICATOR_SCALE = 2.0  # gives a balanced indicator unit variance
_MIN_LINE_DEVIATION = 0.4  # so that a nearly constant column is not amplified
MAX_LEVEL_COUNT = 64  # of one column, in a dense term
_MAX_COMPONENT_COUNT = 64
_LINEAR_INDICATOR_SCALE = 1.4  # more gives categories more weight beside numeric columns
_MAX_KERNEL_INPUT_COUNT = 16
_KERNEL_INPUT_VARIANCE = 0.5  # summed over the inputs; more makes the kernel rougher
# More landmarks resolve more eigenfunctions, and slow each refit and each new candidate.
_MAX_LANDMARK_COUNT = 48
_LANDMARKS_PER_INPUT = 12
_LANDMARK_NEIGHBOR_COUNT = 3
_MIN_EIGENVALUE_SHARE = 1e-4  # smaller eigenvalues amplify float32 rounding errors


class Lookups(NamedTuple):
    """The arguments of `look_up_features`."""

    columns: IntArray
    functions: IntArray
    centers: FloatArray
    scales: FloatArray


class FeatureBlock(NamedTuple):
    """A factor's features: lookups, a projection of `linear_lookups`, or a kernel on that."""

    variances: FloatArray  # the prior variance of each feature's weight, up to a common factor
    frequencies: FloatArray  # the share of the observations in which each feature is not zero
    lookups: Lookups | None = None
    projection: FloatArray | None = None
    landmarks: FloatArray | None = None  # (landmarks, projections)
    rotation: FloatArray | None = None


class Dictionary:
    """Built from the observed `values` and from `catalog_values`, which have no rewards.

    `column_relevance` weights the columns of the joint kernel.
    """

    def __init__(
        self,
        values: FloatArray,
        catalog_values: FloatArray,
        categorical: BoolArray,
        column_relevance: FloatArray,
    ) -> None:
        self.categorical, self.column_relevance = categorical, column_relevance
        all_values = np.concatenate([values, catalog_values])
        self.quantizer = Quantizer.fit(all_values, categorical, _GRID_MARGIN)
        all_codes = self.quantizer.quantize_rows(all_values)
        self.codes = all_codes[: len(values)]
        self._reference_codes = np.concatenate(
            [take_evenly(self.codes, REFERENCE_ROW_COUNT), all_codes[len(values) :]]
        )
        self.code_counts = _count_codes(self.codes)
        reference_counts = _count_codes(self._reference_codes)[:, :NODE_COUNT]
        self._is_present = self.code_counts[:, :NODE_COUNT] + reference_counts > 0
        self.curve_ranks = np.clip(self._is_present.sum(axis=1) - 1, 0, MODE_COUNT) * ~categorical
        self._standardize_modes(reference_counts)
        self.latent_directions = np.zeros((0, 0))  # over `linear_lookups`; see `low_rank`
        self.latent_variances = np.zeros(0)
        self.slopes = np.zeros(0)  # the SLOPE feature of each row, if there is one
        self._levels: dict[int, FloatArray] = {}
        self._blocks: dict[Factor, FeatureBlock] = {}

    def _standardize_modes(self, counts: IntArray) -> None:
        """Center each mode and scale each line. A two-valued column becomes an indicator."""
        shares, line = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), MODES[:, 0]
        self._centers = shares @ MODES[:NODE_COUNT]
        variances = shares @ line[:NODE_COUNT] ** 2 - self._centers[:, 0] ** 2
        self._line_scales = 1 / np.sqrt(np.maximum(variances, _MIN_LINE_DEVIATION**2))
        flags = np.flatnonzero(self.curve_ranks == 1)
        low, high = np.nonzero(self._is_present[flags])[1].reshape(-1, 2).T
        self._centers[flags, 0] = line[np.where(shares[flags, high] > 0.75, high, low)]
        self._line_scales[flags] = _INDICATOR_SCALE / (line[high] - line[low])

    # Lookups

    def create_mode_lookups(self, columns: IntArray, modes: IntArray) -> Lookups:
        scales = np.where(modes == 0, self._line_scales[columns], 1.0)
        return Lookups(columns, modes, self._centers[columns, modes], scales)

    def create_indicator_lookups(self, columns: IntArray, codes: IntArray) -> Lookups:
        count = len(columns)
        return Lookups(
            columns, codes + MODE_COUNT, np.zeros(count), np.full(count, _INDICATOR_SCALE)
        )

    def get_levels(self, column: int, max_count: int = MAX_LEVEL_COUNT) -> FloatArray:
        """The values of the features of a category's LEVELS factor."""
        if column not in self._levels:
            level_count = int(self._is_present[column].sum())
            self._levels[column] = self.quantizer.get_values(column, np.arange(level_count))
        return self._levels[column][:max_count]

    @cached_property
    def linear_lookups(self) -> Lookups:
        """Each numeric column's line, and the indicators of levels and of missing cells."""
        numeric = np.flatnonzero(self.curve_ranks)
        is_used = np.zeros(self.code_counts.shape, bool)
        is_used[self.categorical, :MAX_LEVEL_COUNT] = self._is_present[
            self.categorical, :MAX_LEVEL_COUNT
        ]
        is_used[:, MISSING_CODE], is_used[RESERVED_COLUMN] = (
            self.code_counts[:, MISSING_CODE] > 0,
            False,
        )
        columns, codes = np.divmod(np.flatnonzero(is_used), CODE_COUNT)
        indicators = self.create_indicator_lookups(columns, codes)
        return concatenate_lookups(
            self.create_mode_lookups(numeric, np.zeros_like(numeric)),
            indicators._replace(scales=np.full(len(indicators.scales), _LINEAR_INDICATOR_SCALE)),
        )

    @cached_property
    def _reference_lines(self) -> tuple[FloatArray, FloatArray]:
        """The centered `linear_lookups` of the reference rows, and their means."""
        lines = look_up_features(self._reference_codes, *self.linear_lookups)[:, 1:].astype(float)
        means = lines.mean(axis=0)
        return lines - means, means

    def compute_centered_lines(self) -> Float32Array:
        lines = look_up_features(self.codes, *self.linear_lookups)[:, 1:]
        return lines - self._reference_lines[1].astype(np.float32)

    def _center_projection(self, directions: FloatArray) -> FloatArray:
        return np.vstack([-self._reference_lines[1] @ directions, directions])

    # Blocks

    def get_block(self, factor: Factor) -> FeatureBlock:
        """The block has no features if the rows do not support `factor`."""
        if factor not in self._blocks:
            self._blocks[factor] = self._create_block(factor)
        return self._blocks[factor]

    def _create_block(self, factor: Factor) -> FeatureBlock:
        column = factor.column
        match factor.kind:
            case FactorKind.CONSTANT:
                return FeatureBlock(np.ones(1), np.ones(1))
            case FactorKind.CURVE:
                modes = np.arange(self.curve_ranks[column])
                lookups = self.create_mode_lookups(np.full(len(modes), column), modes)
                return FeatureBlock(np.ones(len(modes)), np.ones(len(modes)), lookups)
            case FactorKind.LEVEL:
                levels = self.get_levels(column, NODE_COUNT)
                return self._create_indicator_block(column, np.flatnonzero(levels == factor.level))
            case FactorKind.MISSING:
                return self._create_indicator_block(column, np.array([MISSING_CODE]))
            case FactorKind.SLOPE:  # a placeholder, since no basis can compute it
                block = self._create_indicator_block(
                    column, np.full(len(self.slopes[:1]), OTHER_CODE)
                )
                return block._replace(frequencies=block.variances)
            case FactorKind.LEVELS:
                level_count = len(self.get_levels(column))
                block = self._create_indicator_block(
                    column, np.arange(level_count * (level_count > 1))
                )
                return block._replace(variances=block.variances / _INDICATOR_SCALE**2)
            case FactorKind.LINES:
                numeric = np.flatnonzero(self.curve_ranks)
                lookups = self.create_mode_lookups(numeric, np.zeros_like(numeric))
                return FeatureBlock(np.ones(len(numeric)), np.ones(len(numeric)), lookups)
            case FactorKind.LATENT:
                return self._create_projection_block(self.latent_directions, self.latent_variances)
            case FactorKind.LINEAR:
                variances, directions = self._principal_components
                return self._create_projection_block(directions / np.sqrt(variances), variances)
            case FactorKind.KERNEL | FactorKind.JOINT:
                return self._create_kernel_block(factor)

    def _create_indicator_block(self, column: int, codes: IntArray) -> FeatureBlock:
        frequencies = self.code_counts[column, codes] / len(self.codes)
        lookups = self.create_indicator_lookups(np.full(len(codes), column), codes)
        return FeatureBlock(np.ones(len(codes)), frequencies, lookups)

    def _create_projection_block(
        self, directions: FloatArray, variances: FloatArray
    ) -> FeatureBlock:
        if not len(variances):
            return FeatureBlock(variances, variances)
        projection = self._center_projection(directions)
        return FeatureBlock(variances / variances.sum(), np.ones(len(variances)), None, projection)

    @cached_property
    def _principal_components(self) -> tuple[FloatArray, FloatArray]:
        lines = self._reference_lines[0] / np.sqrt(len(self._reference_codes))
        if lines.shape[1] <= len(lines):
            return _decompose(lines.T @ lines, _MAX_COMPONENT_COUNT)
        variances, scores = _decompose(lines @ lines.T, _MAX_COMPONENT_COUNT)
        return variances, lines.T @ scores / np.sqrt(variances)

    def _create_kernel_block(self, factor: Factor) -> FeatureBlock:
        """Nyström approximations of the eigenfunctions, with unit variance over the landmarks."""
        if factor == JOINT:
            relevance = self.column_relevance[self.linear_lookups.columns]
            inputs = np.argsort(-relevance, kind="stable")[: np.count_nonzero(relevance)]
            inputs = inputs[:_MAX_KERNEL_INPUT_COUNT]
            directions = (
                np.equal.outer(np.arange(len(relevance)), inputs) * relevance[inputs] ** 0.5
            )
        else:
            directions = self._principal_components[1][:, :_MAX_KERNEL_INPUT_COUNT]
        points = self._reference_lines[0] @ directions
        if (total_variance := np.sum(points**2) / len(points)) < 1e-9:
            return FeatureBlock(np.zeros(0), np.zeros(0))
        scale = np.sqrt(_KERNEL_INPUT_VARIANCE / total_variance)
        landmarks = _choose_landmarks(scale * points)
        norms = np.sum(landmarks**2, axis=1)
        distances = (norms[:, None] + norms - 2 * landmarks @ landmarks.T).astype(np.float32)
        kernel = compute_similarities(distances)[:, 1:].astype(float)
        means = kernel.mean(axis=0)
        variances, vectors = _decompose(kernel - means - means[:, None] + means.mean(), len(means))
        rotation = vectors * np.sqrt(len(means)) / variances
        return FeatureBlock(
            variances / variances.sum(),
            np.ones(len(variances)),
            None,
            self._center_projection(scale * directions),
            landmarks,
            np.vstack([-means @ rotation, rotation]),
        )

    # Bases

    def create_basis(self, factors: Iterable[Factor]) -> Basis:
        """A basis whose outputs are the features of one factor after another."""
        lookups, projections = [self.linear_lookups], []
        kernels: list[tuple[int, FloatArray, FloatArray]] = []
        stage_sizes, stages, starts, sizes = [1 + len(lookups[0].columns), 0, 0], [], [], []
        for block in map(self.get_block, factors):
            stage = (block.projection is not None) + (block.landmarks is not None)
            is_constant = block.lookups is None and block.projection is None
            stages.append(stage)
            starts.append(0 if is_constant else stage_sizes[stage])
            sizes.append(len(block.variances))
            if block.lookups is not None:
                lookups.append(block.lookups)
                stage_sizes[0] += sizes[-1]
            if block.landmarks is not None and block.rotation is not None:
                kernels.append((stage_sizes[1], block.landmarks, block.rotation))
                stage_sizes[2] += sizes[-1]
            if block.projection is not None:
                projections.append(block.projection)
                stage_sizes[1] += block.projection.shape[1]
        projection = np.zeros(stage_sizes[:2], np.float32)
        if projections:
            projection[: len(projections[0])] = np.hstack(projections)
        shifts = np.cumsum([0, *stage_sizes])[stages] + starts - (np.cumsum(sizes) - sizes)
        return Basis(
            np.arange(len(self.categorical)),
            self.quantizer,
            *concatenate_lookups(*lookups),
            projection,
            *_combine_kernels(kernels, *stage_sizes[1:]),
            shifts.repeat(sizes) + np.arange(sum(sizes)),
        )


def _choose_landmarks(points: FloatArray) -> FloatArray:
    """Means of the nearest neighbors of distinct points, so that no landmark reveals one row."""
    distinct_rows = np.unique(points.sum(axis=1).round(9), return_index=True)[1]
    centers = points[
        take_evenly(
            np.sort(distinct_rows), min(_MAX_LANDMARK_COUNT, _LANDMARKS_PER_INPUT * points.shape[1])
        )
    ]
    distances = np.sum(points**2, axis=1) - 2 * centers @ points.T
    count = min(_LANDMARK_NEIGHBOR_COUNT, len(points) - 1)
    return points[np.argpartition(distances, count)[:, :count]].mean(axis=1)


def concatenate_lookups(*lookups: Lookups) -> Lookups:
    return Lookups(*map(np.concatenate, zip(*lookups, strict=True)))


def take_evenly(rows: np.ndarray, max_count: int) -> np.ndarray:
    count = min(len(rows), max_count)
    return rows[np.arange(count) * len(rows) // max(count, 1)]


def _count_codes(codes: np.ndarray) -> IntArray:
    """(columns, CODE_COUNT) counts of (rows, columns) codes."""
    offsets = CODE_COUNT * np.arange(codes.shape[1])
    return np.bincount((codes + offsets).ravel(), minlength=CODE_COUNT * len(offsets)).reshape(
        -1, CODE_COUNT
    )


def _decompose(covariance: FloatArray, max_count: int) -> tuple[FloatArray, FloatArray]:
    """The largest eigenvalues that are not negligible, in descending order, and their vectors."""
    values, vectors = np.linalg.eigh(covariance)
    count = np.count_nonzero(values > _MIN_EIGENVALUE_SHARE * max(values.sum(), 1e-3))
    order = len(values) - 1 - np.arange(count)[:max_count]
    return values[order], vectors[:, order]


def _combine_kernels(
    kernels: list[tuple[int, FloatArray, FloatArray]], projection_count: int, feature_count: int
) -> tuple[Float32Array, Float32Array]:
    """`Basis.distance_map` and `Basis.rotation`, from each kernel's first projection and arrays."""
    landmark_count = sum(len(landmarks) for _, landmarks, _ in kernels)
    distance_map = np.zeros((2 * projection_count + 1, landmark_count), np.float32)
    all_rotations = np.zeros((landmark_count + 1, feature_count), np.float32)
    first_landmark = first_feature = 0
    for first_input, landmarks, rotation in kernels:
        inputs = 1 + first_input + np.arange(landmarks.shape[1])
        own_landmarks = slice(first_landmark, first_landmark := first_landmark + len(landmarks))
        own_features = slice(first_feature, first_feature := first_feature + rotation.shape[1])
        distance_map[0, own_landmarks] = np.sum(landmarks**2, axis=1)
        distance_map[inputs, own_landmarks] = -2 * landmarks.T
        distance_map[inputs + projection_count, own_landmarks] = 1.0
        all_rotations[0, own_features] = rotation[0]
        all_rotations[1:][own_landmarks, own_features] = rotation[1:]
    return distance_map, all_rotations
