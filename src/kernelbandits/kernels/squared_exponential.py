"""The squared-exponential kernel."""

import math
from dataclasses import dataclass

import numpy as np

from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.storage import storable


@storable("squared-exponential", version=1)
@dataclass(frozen=True)
class SquaredExponential(Kernel):
    """k = exp(-u^2 / 2), where u = r / lengthscale.

    >>> SquaredExponential().regularity(dim=3).regret["gp-ucb"]
    0.5
    """

    def _profile(self, u: np.ndarray) -> np.ndarray:
        return np.exp(-(u**2) / 2)

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        return (2 * np.pi) ** (dim / 2) * np.exp(-(w**2) / 2)

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(math.inf, sharp=True)
