"""A fitted solution of equation (7)."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray, Matrix
from kernelbandits.kernels import Kernel
from kernelbandits.models.penalized.curves import Curves
from kernelbandits.models.penalized.expansions import Expansions
from kernelbandits.models.penalized.given_grid import take_dense_columns
from kernelbandits.storage import Shape, check_state, storable
from kernelbandits.tables.quantizer import CODE_COUNT, NODE_COUNT

_CELLS_PER_CHUNK = 2**17  # keeps the temporary arrays of a prediction in cache


@storable("pair-interaction", version=1)
class Interaction(NamedTuple):
    """f(x, z) = sum_i first_i(x) second_i(z) - offset, for two columns x and z."""

    first: Curves | Expansions
    second: Curves | Expansions
    offset: float
    norm: float  # the empirical norm

    def validate_state(self) -> None:
        first, second = self.first.columns, self.second.columns
        check_state(
            len(first) == len(second) > 0 and np.ptp(first) == np.ptp(second) == 0,
            "it must have equally many factors of exactly two columns",
        )

    @property
    def columns(self) -> tuple[int, int]:
        return int(self.first.columns[0]), int(self.second.columns[0])

    def predict(self, values: Matrix) -> FloatArray:
        first = self.first.evaluate_functions(take_dense_columns(values, self.first.columns))
        second = self.second.evaluate_functions(take_dense_columns(values, self.second.columns))
        return np.vecdot(first, second) - self.offset


@storable("additive-model", version=1)
class AdditiveModel(NamedTuple):
    """f(x) = intercept + one function of each of `columns` + the interactions."""

    intercept: float
    curves: Curves | Expansions
    norms: Annotated[FloatArray, Shape(None)]  # each function's empirical norm
    kernel: Kernel | None  # None if the model is constant, or its file does not record the kernel
    interactions: tuple[Interaction, ...] = ()

    @staticmethod
    def from_constant(intercept: float) -> AdditiveModel:
        indices, knots, effects = (
            np.zeros(0, np.int64),
            np.zeros((0, NODE_COUNT)),
            np.zeros((0, CODE_COUNT)),
        )
        curves = Curves(indices, np.zeros(0, bool), indices, knots, effects)
        return AdditiveModel(intercept, curves, np.zeros(0), None)

    def validate_state(self) -> None:
        check_state(len(self.norms) == len(self.columns), "`norms` must have one entry per column")

    @property
    def columns(self) -> IntArray:
        return self.curves.columns

    @property
    def min_column_count(self) -> int:
        """The number of columns that an input must have."""
        paired = [column for term in self.interactions for column in term.columns]
        return max([*self.columns.tolist(), *paired], default=-1) + 1

    def compute_terms(self, values: Matrix) -> FloatArray:
        """The (n, columns) values of the functions of single columns, for (n, d) `values`."""
        return self.curves.evaluate_functions(take_dense_columns(values, self.columns))

    def explain_row(self, row: FloatArray, names: list[Any]) -> dict[Any, float]:
        """The functions of single columns at `row`, by column name."""
        terms = self.compute_terms(row[None])[0]
        return {names[column]: term for column, term in zip(self.columns, terms, strict=True)}

    def compute_column_norms(self, column_count: int) -> FloatArray:
        """Each column's norm, with half the mean square of each of its interactions."""
        norms = np.zeros(column_count)
        norms[self.columns] = self.norms
        for term in self.interactions:
            norms[[*term.columns]] = np.hypot(norms[[*term.columns]], term.norm / np.sqrt(2))
        return norms

    def predict(self, values: Matrix) -> FloatArray:
        width = max([len(self.columns), *(len(term.first.columns) for term in self.interactions)])
        chunk_rows = _CELLS_PER_CHUNK // (width + 1) + 1
        if values.shape[0] > chunk_rows:
            starts = range(0, values.shape[0], chunk_rows)
            return np.concatenate([self.predict(values[i : i + chunk_rows]) for i in starts])
        predictions = self.intercept + self.compute_terms(values).sum(axis=1)
        for term in self.interactions:
            predictions += term.predict(values)
        return predictions
