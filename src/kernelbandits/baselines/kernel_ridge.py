"""The paper's ablations: Algorithm 1 with kernel ridge regression instead of equation (7)."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.linalg import solve

from kernelbandits._internal.typing import ByteArray, FloatArray, IntArray, Matrix
from kernelbandits._internal.validation import require_positive
from kernelbandits.baselines.batches import map_dense_chunks, validate_column_count
from kernelbandits.baselines.encoder import FeatureEncoder
from kernelbandits.kernels import Kernel, Matern
from kernelbandits.models.penalized.basis import Component
from kernelbandits.models.penalized.lengthscale import LENGTHSCALES
from kernelbandits.models.penalized.model import AdditiveModel
from kernelbandits.models.penalized.unit_grid import UnitGrid
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.sparkle import Estimator, Sparkle
from kernelbandits.storage import Shape, check_state, storable

MAX_PULLS = 2000  # a fit costs n^3, so an arm is fitted on its last pulls of the epoch
_VALIDATION_PULLS = 300  # the same limit for the selection of the lengthscale
_MAX_COORDINATE = 1e9  # in feature ranges: squares of larger distances could overflow
JOINT_TERM = "(all columns)"


@storable("kernel-ridge-bandit", version=1)
class KernelRidgeBandit(Sparkle):
    """`Sparkle`'s epochs and screening, with an estimator that selects no columns.

    Each arm minimizes |y - f|_n^2 + (ridge / n) |f|_RKHS^2. With `additive`, the kernel is a sum
    over the columns; otherwise it is one kernel on the distance over all of them. `settings` are
    the keyword arguments of `Sparkle`, of which `c3` and `c4` have no effect. Without a
    `kernel`, each fit selects its lengthscale by leave-one-out cross-validation.

    >>> policy = KernelRidgeBandit(2, horizon=120, additive=False)
    >>> x = np.linspace(-1, 1, 40)[:, None]
    >>> policy.learn_many(x, [0, 1] * 20, np.tile([-1, 1], 20) * x[:, 0])
    >>> policy.candidates([[-0.8], [0.0], [0.8]]).astype(int).tolist()
    [[1, 0], [1, 1], [0, 1]]
    """

    additive: bool
    ridge: float

    def __init__(
        self,
        arms: int | Iterable[Arm],
        horizon: int,
        *,
        additive: bool = True,
        ridge: float = 0.01,
        **settings: Any,
    ) -> None:
        self.additive, self.ridge = bool(additive), ridge
        super().__init__(arms, horizon, **settings)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        require_positive("ridge", self.ridge)

    def _learn(self, values: Matrix, arms: IntArray, rewards: FloatArray) -> None:
        validate_column_count(self)
        super()._learn(values, arms, rewards)

    def _fit_estimator(self, values: Matrix, rewards: FloatArray, unit: float) -> Estimator:
        values, rewards = map_dense_chunks(np.asarray, values[-MAX_PULLS:]), rewards[-MAX_PULLS:]
        mean = float(rewards.mean()) * self.intercept
        fit_model = self._fit_additive_model if self.additive else self._fit_joint_model
        return fit_model(values, rewards - mean, mean)

    def _can_decide_without_rows(self) -> bool:
        return self.additive  # a joint model is a kernel expansion over the rows

    def _get_used_columns(self) -> list[Any]:
        return self.schema.names

    def _solve_weights(self, gram: FloatArray, y: FloatArray) -> FloatArray:
        return solve(gram + self.ridge * np.eye(len(y)), y, assume_a="sym")

    def _select_kernel(self, compute_gram: Callable[[Kernel], FloatArray], y: FloatArray) -> Kernel:
        """The explicit kernel, or the Matérn kernel with the least leave-one-out error on `y`."""

        def compute_error(kernel: Kernel) -> float:
            inverse = np.linalg.inv(compute_gram(kernel) + self.ridge * np.eye(len(y)))
            return float(np.linalg.norm(inverse @ y / inverse.diagonal()))

        kernels = (Matern(self.smoothness - 0.5, lengthscale=value) for value in LENGTHSCALES)
        return self.kernel or min(kernels, key=compute_error)

    def _fit_additive_model(self, values: FloatArray, y: FloatArray, mean: float) -> AdditiveModel:
        def compute_gram(kernel: Kernel) -> FloatArray:
            rows = values[-_VALIDATION_PULLS:]
            grid = UnitGrid(rows, self.schema.categorical, kernel)
            return _compute_additive_gram(grid, grid.quantizer.quantize_columns(rows))

        kernel = self._select_kernel(compute_gram, y[-_VALIDATION_PULLS:])
        grid = UnitGrid(values, self.schema.categorical, kernel)
        codes = grid.quantizer.quantize_columns(values)
        weights = self._solve_weights(_compute_additive_gram(grid, codes), y)
        components = []
        for column, basis in enumerate(grid.bases):
            theta = np.bincount(codes[column], weights, len(basis.table)) @ basis.table
            norm = float(np.std((basis.table @ theta)[codes[column]]))
            components.append(Component(column, theta, 0.0, norm))
        norms = np.array([component.norm for component in components])
        return AdditiveModel(mean, grid.build_curves(components), norms, kernel)

    def _fit_joint_model(self, values: FloatArray, y: FloatArray, mean: float) -> JointModel:
        encoder = FeatureEncoder()
        points = _scale_vectors(encoder.learn_rows(values, self.schema.categorical), encoder)
        rows = slice(-_VALIDATION_PULLS, None)
        kernel = self._select_kernel(lambda kernel: kernel(points[rows]), y[rows])
        return JointModel(mean, encoder, kernel, points, self._solve_weights(kernel(points), y))


def _compute_additive_gram(grid: UnitGrid, codes: ByteArray) -> FloatArray:
    node_grams = {basis: basis.table @ basis.table.T for basis in set(grid.bases)}
    gram = np.zeros((codes.shape[1], codes.shape[1]))
    for basis, column_codes in zip(grid.bases, codes, strict=True):
        gram += node_grams[basis].take(column_codes, axis=1).take(column_codes, axis=0)
    return gram


@storable("joint-model", version=1)
class JointModel(NamedTuple):
    """f(x) = intercept + sum_i weights_i k(x, points_i), on scaled features."""

    intercept: float
    encoder: FeatureEncoder
    kernel: Kernel
    points: Annotated[FloatArray, Shape("point_count", None)]
    weights: Annotated[FloatArray, Shape("point_count")]

    def validate_state(self) -> None:
        check_state(self.points.shape[1] == len(self.encoder), "`points` must match the encoder")

    @property
    def min_column_count(self) -> int:
        return int(self.encoder.columns.max(initial=-1)) + 1

    def predict(self, values: Matrix) -> FloatArray:
        return self.intercept + map_dense_chunks(self._evaluate_expansion, values)

    def explain_row(self, row: FloatArray, names: list[Any]) -> dict[Any, float]:
        return {JOINT_TERM: self._evaluate_expansion(row[None]).item()}

    def compute_column_norms(self, column_count: int) -> FloatArray:
        return np.zeros(column_count)

    def _evaluate_expansion(self, values: FloatArray) -> FloatArray:
        points = _scale_vectors(self.encoder.encode_rows(values), self.encoder)
        return self.kernel(points, self.points) @ self.weights


def _scale_vectors(vectors: FloatArray, encoder: FeatureEncoder) -> FloatArray:
    """Give the bounding box a diagonal of 1, so that distances do not grow with the dimension."""
    scales = encoder.compute_unit_scales()
    dimension = max(int(np.count_nonzero(scales)), 1)
    return (vectors * scales).clip(-_MAX_COORDINATE, _MAX_COORDINATE) / np.sqrt(dimension)
