"""The gamma-exponential family."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import loggamma, poch

from kernelbandits._internal.validation import require_positive
from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.kernels.squared_exponential import SquaredExponential
from kernelbandits.storage import storable


@storable("gamma-exponential", version=1)
@dataclass(frozen=True)
class GammaExponential(Kernel):
    """k = exp(-u^gamma), where u = r / lengthscale and 0 < gamma <= 2.

    At gamma = 2 it is a squared exponential, and the paper's polynomial rates do not apply.

    >>> [GammaExponential(gamma).regularity(dim=1).holder for gamma in (1.5, 2)]
    [0.75, inf]
    """

    gamma: float = 1.5

    def validate_state(self) -> None:
        super().validate_state()
        require_positive("gamma", self.gamma, at_most=2)

    def _profile(self, u: np.ndarray) -> np.ndarray:
        return np.exp(-(u**self.gamma))

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        if self.gamma == 2:
            return SquaredExponential(lengthscale=math.sqrt(0.5)).spectral_density(w, dim)
        return np.vectorize(_integrate_mellin_barnes, otypes=[float])(w, self.gamma, dim)

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(self.gamma if self.gamma < 2 else math.inf, sharp=True)


def _integrate_mellin_barnes(w: float, gamma: float, dim: int) -> float:
    """S(w) as an integral along a line -gamma < Re s < dim of the complex plane.

    The kernel is a mixture of the powers r^-s, whose transforms are known. Unlike the Hankel
    integral, this one decays exponentially, so it stays accurate far into the tail.
    """
    if w == 0:
        return np.pi ** (dim / 2) * poch(1 + dim / 2, dim / gamma - dim / 2)

    def compute_log_integrand(s: np.ndarray) -> np.ndarray:
        gammas = loggamma(1 + s / gamma) + loggamma((dim - s) / 2) - loggamma(1 + s / 2)
        return gammas + (s - dim) * math.log(w / 2)

    margin = gamma / 4  # from the poles at both ends
    lines = np.linspace(margin - gamma, dim - margin, 32)
    line = lines[compute_log_integrand(lines).argmin()]  # minimizes cancellation
    heights = np.arange(0, 30 * gamma + 12 * math.sqrt(dim * gamma), margin / 8)
    values = np.exp(compute_log_integrand(line + 1j * heights)).real
    return np.pi ** (dim / 2 - 1) / 2 * float(np.trapezoid(values, heights))
