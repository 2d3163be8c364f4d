"""Fitted functions of unscaled columns, as kernel expansions."""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.kernels import Kernel
from kernelbandits.storage import Range, Shape, check_state, storable

_CHUNK_ROWS = 1024  # bounds the memory of a kernel matrix


@storable("expansion", version=1)
class Expansion(NamedTuple):
    """Equation (6) for one column: f(x) = sum_i weights_i k(x, nodes_i) - offset."""

    nodes: Annotated[FloatArray, Shape("node_count")]
    weights: Annotated[FloatArray, Shape("node_count")]
    node_values: Annotated[FloatArray, Shape("node_count")]
    offset: float
    is_uniform: bool  # whether the nodes are a grid that is fine enough to interpolate on

    def validate_state(self) -> None:
        check_state(len(self.nodes), "it has no nodes")

    def evaluate_at(self, kernel: Kernel, x: FloatArray) -> FloatArray:
        """Interpolate `node_values` where that is accurate, and evaluate the sum elsewhere."""
        values = np.interp(x, self.nodes, self.node_values)
        in_range = (x >= self.nodes[0]) & (x <= self.nodes[-1])
        remaining_rows = np.flatnonzero(~(in_range if self.is_uniform else np.isin(x, self.nodes)))
        for start in range(0, len(remaining_rows), _CHUNK_ROWS):
            rows = remaining_rows[start : start + _CHUNK_ROWS]
            values[rows] = kernel(x[rows], self.nodes) @ self.weights
        return values - self.offset


@storable("expansions", version=1)
class Expansions(NamedTuple):
    """One `Expansion` for each entry of `columns`."""

    columns: Annotated[IntArray, Shape("function_count"), Range()]
    kernel: Kernel
    functions: Annotated[list[Expansion], Shape("function_count")]

    def evaluate_functions(self, cells: FloatArray) -> FloatArray:
        """Function j at `cells[:, j]`, for each j."""
        terms = np.empty(cells.shape)
        for index, function in enumerate(self.functions):
            terms[:, index] = function.evaluate_at(self.kernel, cells[:, index])
        return terms

    def get_knots(self, index: int) -> FloatArray:
        return self.functions[index].nodes
