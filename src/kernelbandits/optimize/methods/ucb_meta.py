"""UCB-Meta (Liu et al. 2021): a misspecified linear bandit in each of equal bins."""

import math
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.optimize.grids import create_low_discrepancy_grid, list_lattice_indices
from kernelbandits.optimize.methods.polynomials import compute_monomials
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape


@storable("ucb-meta", version=1)
class UcbMeta(Rule):
    """Fit a polynomial in each bin, and sample the bin and point of largest upper bound."""

    WIDTH = 0.3
    OPTIONS = ("holder_order", "holder_constant")
    MAX_DIM = 20

    alpha: float
    m: Annotated[int, Range(1)]  # bins per axis
    epsilon: float  # bounds the approximation error of the polynomials
    corners: Annotated[IntArray, Shape("bin_count", "dim")]
    offsets: Annotated[FloatArray, Shape("offset_count", "dim")]
    features: Annotated[FloatArray, Shape("offset_count", None)]
    counts: Annotated[FloatArray, Shape("bin_count", "offset_count")]
    sums: Annotated[FloatArray, Shape("bin_count", "offset_count")]
    upper_bounds: Annotated[FloatArray, Shape("bin_count", "offset_count")]

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.alpha, L = setting.get_holder_class()
        self.m = compute_bins_per_axis(setting, self.alpha, L)
        self.corners = list_lattice_indices(self.m, setting.dim)
        # No point is more than half a diagonal from its bin's center.
        self.epsilon = L * (math.sqrt(setting.dim) / (2 * self.m)) ** self.alpha
        self.offsets = create_low_discrepancy_grid(32 if setting.dim == 1 else 128, setting.dim)
        self.features = compute_monomials(self.offsets, self.alpha)
        self.counts = np.zeros((len(self.corners), len(self.offsets)))
        self.sums = self.counts.copy()
        self.upper_bounds = np.full(self.counts.shape, np.inf)

    def propose(self, pending: FloatArray) -> tuple[FloatArray, tuple[int, int]]:
        tied_indices = np.flatnonzero(self.upper_bounds == self.upper_bounds.max())
        bin_index, offset_index = divmod(int(self.rng.choice(tied_indices)), len(self.offsets))
        return (self.corners[bin_index] + self.offsets[offset_index]) / self.m, (
            bin_index,
            offset_index,
        )

    def observe(
        self, point: FloatArray, y: float, proposal_metadata: tuple[int, int] | None
    ) -> None:
        bin_index, offset_index = proposal_metadata or self._find_nearest(point)
        self.counts[bin_index, offset_index] += 1
        self.sums[bin_index, offset_index] += y
        self.upper_bounds[bin_index] = self._compute_upper_bounds(
            self.counts[bin_index], self.sums[bin_index]
        )

    def _compute_upper_bounds(self, counts: FloatArray, sums: FloatArray) -> FloatArray:
        """U = phi' theta + b sqrt(phi' A^-1 phi) + epsilon (1 + sum_i |phi' A^-1 phi_i|)."""
        setting, phi = self.setting, self.features
        A = np.eye(phi.shape[1]) + (phi.T * counts) @ phi
        influence = phi @ np.linalg.solve(A, phi.T)
        log_term = np.linalg.slogdet(A)[1] + 2 * math.log(len(self.corners) / setting.delta)
        b = setting.B + setting.R * math.sqrt(log_term)
        bias = self.epsilon * (1 + np.abs(influence) @ counts)
        return influence @ sums + setting.c * (b * np.sqrt(influence.diagonal()) + bias)

    def _find_nearest(self, point: FloatArray) -> tuple[int, int]:
        corner = np.clip(np.floor(point * self.m), 0, self.m - 1)
        offset_index = np.linalg.norm(corner + self.offsets - point * self.m, axis=1).argmin()
        return int((self.corners == corner).all(axis=1).argmax()), int(offset_index)


def compute_bins_per_axis(setting: Setting, alpha: float, L: float) -> int:
    """(n / ln(n)^2)^(1 / (d + 2 alpha)), with n weighted by (L / R)^2 to balance bias and noise.

    There are at most n / 10 bins, and never more than 4,096.
    """
    n, d = max(setting.n, 3), setting.dim
    balanced = (n / math.log(n) ** 2 * L**2 / setting.ridge) ** (1 / (d + 2 * alpha))
    return max(min(round(balanced), int(min(n / 10, 4096) ** (1 / d) + 1e-9)), 1)
