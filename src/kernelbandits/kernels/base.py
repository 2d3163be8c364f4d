"""The base class of kernels. A subclass defines its formulas at lengthscale 1."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from kernelbandits._internal.validation import require_integer, require_positive
from kernelbandits.kernels.regularity import MAX_ORDER, Regularity, Spectrum, derive_regularity
from kernelbandits.storage import storable


@storable("kernel", version=1)
@dataclass(frozen=True)
class Kernel(ABC):
    """A stationary, positive semi-definite kernel with k(x, x) = 1."""

    lengthscale: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self.validate_state()

    def validate_state(self) -> None:
        require_positive("lengthscale", self.lengthscale)

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """The matrix of k(x, y) over the rows of X and Y. A flat array holds points on a line."""
        rows = _validate_points("X", X)
        columns = rows if Y is None else _validate_points("Y", Y)
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} columns but Y has {columns.shape[1]}")
        self.check_dim(rows.shape[1])
        return self._compute_gram(rows / self.lengthscale, columns / self.lengthscale)

    def profile(self, r: ArrayLike) -> np.ndarray:
        """The kernel's value at distance r."""
        return self._profile(np.abs(np.asarray(r, dtype=float)) / self.lengthscale)

    def spectral_density(self, w: ArrayLike, dim: int = 1) -> np.ndarray:
        """S(w), the integral of k(|x|) exp(-i w.x) over R^dim, at angular frequency |w|."""
        self.check_dim(dim)
        frequency = np.abs(np.asarray(w, dtype=float)) * self.lengthscale
        return self.lengthscale**dim * self._density(frequency, dim)

    def regularity(self, dim: int = 1) -> Regularity:
        """Smoothness, information gain and regret rates that follow from the spectrum's tail."""
        self.check_dim(dim)
        return derive_regularity(self._spectrum(dim), dim)

    def holder_constant(self, order: float) -> float:
        """The L for which a unit-norm function is within L distance^order of a polynomial.

        It is the largest norm of the m-th difference at step h, over m! h^order, where
        m = ceil(order). Up to order 1 that is the exact bound sqrt(2 - 2 k(h)) / h^order.
        """
        require_positive("order", order, at_most=min(MAX_ORDER, self.regularity().holder))
        m = math.ceil(order)
        # Smaller steps would lose the difference to rounding.
        steps = self.lengthscale * np.geomspace(10 ** (-4 / m), 10, 200)
        squared_norms = sum(
            (-1) ** abs(i) * math.comb(2 * m, m + i) * self.profile(i * steps)
            for i in range(-m, m + 1)
        )
        return float(np.max(np.sqrt(np.abs(squared_norms)) / steps**order) / math.factorial(m))

    def check_dim(self, dim: int) -> None:
        """Reject a dimension in which the kernel is not positive semi-definite."""
        require_integer("dim", dim, at_least=1)

    def _compute_gram(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._profile(cdist(rows, columns))

    @abstractmethod
    def _profile(self, u: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _density(self, w: np.ndarray, dim: int) -> np.ndarray: ...

    @abstractmethod
    def _spectrum(self, dim: int) -> Spectrum: ...


def _validate_points(name: str, values: ArrayLike) -> np.ndarray:
    points = np.asarray(values, dtype=float)
    if points.ndim not in (1, 2) or not np.isfinite(points).all():
        raise ValueError(f"{name} must hold finite numbers, one point per row")
    return points[:, None] if points.ndim == 1 else points
