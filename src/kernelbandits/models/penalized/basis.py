"""A kernel's eigenfunctions on a set of nodes.

In this basis the RKHS norm of a function is the Euclidean norm of its coefficients, and a few
leading coefficients approximate a smooth function well.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.kernels import Kernel

_MIN_RELATIVE_EIGENVALUE = 1e-14  # smaller eigenvalues are rounding error


@dataclass(frozen=True, eq=False)
class Basis:
    """`table[node, i]` is function i at a node.

    A value's code is fixed-point: the high bits are a node, and the low `fraction_bits` are the
    interpolation weight of the next node.
    """

    table: FloatArray
    fraction_bits: int = 0

    @cached_property
    def eigenvalues(self) -> FloatArray:
        """Each function's sum of squares over the nodes, on which the functions are orthogonal."""
        return np.sum(self.table**2, axis=0)


class Component(NamedTuple):
    """One column's function: `coefficients` on the leading basis functions, minus `offset`."""

    column: int
    coefficients: FloatArray
    offset: float
    norm: float  # the root mean square over the training rows


def compute_eigenfunctions(gram: FloatArray) -> FloatArray:
    """A table T with T T' = `gram`, whose columns are orthogonal and of decreasing norm."""
    values, vectors = np.linalg.eigh(gram)
    retained = np.flatnonzero(values > _MIN_RELATIVE_EIGENVALUE * values[-1])[::-1]
    return np.ascontiguousarray(vectors[:, retained] * np.sqrt(values[retained]))


def validate_kernel(kernel: Kernel | None) -> None:
    if not isinstance(kernel, Kernel | None):
        raise ValueError(f"kernel must be None or one of kernelbandits.kernels, not {kernel!r}")
