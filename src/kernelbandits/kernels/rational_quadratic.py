"""The rational-quadratic family."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gamma, kv, poch

from kernelbandits._internal.validation import require_positive
from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.matern import MAX_ORDER, compute_scaled_bessel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.storage import storable


@storable("rational-quadratic", version=1)
@dataclass(frozen=True)
class RationalQuadratic(Kernel):
    """k = (1 + u^2 / (2 alpha))^-alpha, where u = r / lengthscale.

    Its spectrum has the shape of a Matérn kernel. (The paper's appendix B.1 misprints it.)

    >>> round(float(RationalQuadratic(alpha=2).spectral_density(2.0, dim=1)), 4)
    0.2877
    """

    alpha: float = 2.0

    def validate_state(self) -> None:
        super().validate_state()
        require_positive("alpha", self.alpha, at_most=MAX_ORDER)

    def _profile(self, u: np.ndarray) -> np.ndarray:
        return (1 + u**2 / (2 * self.alpha)) ** -self.alpha

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        order, z = self.alpha - dim / 2, math.sqrt(2 * self.alpha) * w
        volume = (2 * np.pi * self.alpha) ** (dim / 2)
        if order > 0:
            return volume / poch(order, dim / 2) * compute_scaled_bessel(order, z)
        with np.errstate(divide="ignore"):  # the kernel is not integrable, so S(0) is infinite
            return 2 * volume * (z / 2) ** order * kv(order, z) / gamma(self.alpha)

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(math.inf)
