"""The Dirichlet kernel of band-limited periodic functions."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import diric

from kernelbandits._internal.validation import require_integer
from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.storage import storable


@storable("dirichlet", version=1)
@dataclass(frozen=True)
class Dirichlet(Kernel):
    """k = the mean of cos(i u) over i = -order..order, where u = r / lengthscale.

    In several dimensions it is the product over the coordinates, because the paper's radial
    form is indefinite. Its spectrum is a lattice of point masses, so along an axis
    `spectral_density` is infinite on the lattice and 0 elsewhere: see `spectral_atoms`.

    >>> int(np.linalg.matrix_rank(Dirichlet(order=2, lengthscale=0.2)(np.linspace(0, 1, 50))))
    5
    """

    order: int = 3

    def validate_state(self) -> None:
        super().validate_state()
        require_integer("order", self.order, at_least=0)

    def spectral_atoms(self, dim: int = 1) -> tuple[np.ndarray, float]:
        """The lattice's frequencies along each axis, and the mass at each of its points."""
        self.check_dim(dim)
        frequencies = np.arange(-self.order, self.order + 1) / self.lengthscale
        return frequencies, (2 * np.pi / len(frequencies)) ** dim

    def _compute_gram(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        gram = np.ones((len(rows), len(columns)))
        for a, b in zip(rows.T, columns.T, strict=True):
            gram *= self._profile(a[:, None] - b)
        return gram

    def _profile(self, u: np.ndarray) -> np.ndarray:
        # Reduce to one period: `diric` is inaccurate at the other multiples of 2 pi.
        return diric(u - 2 * np.pi * np.round(u / (2 * np.pi)), 2 * self.order + 1)

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        nearest = np.minimum(np.round(w), self.order)
        return np.where(np.isclose(w, nearest, rtol=1e-12, atol=0), np.inf, 0.0)

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(math.inf, finite_rank=True)
