"""The Matérn family."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gamma, k0, k1, kv, poch

from kernelbandits._internal.validation import require_positive
from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.storage import storable

MAX_ORDER = 1000


@storable("matern", version=1)
@dataclass(frozen=True)
class Matern(Kernel):
    """k = 2^(1 - nu) z^nu K_nu(z) / Gamma(nu), where z = sqrt(2 nu) r / lengthscale.

    >>> kernel = Matern(nu=1.5, lengthscale=0.3)
    >>> kernel.profile([0.0, 0.5]).round(3).tolist(), kernel.regularity(dim=2).holder
    ([1.0, 0.217], 1.5)
    """

    nu: float = 2.5

    def validate_state(self) -> None:
        super().validate_state()
        require_positive("nu", self.nu, at_most=MAX_ORDER)

    def _profile(self, u: np.ndarray) -> np.ndarray:
        return compute_scaled_bessel(self.nu, math.sqrt(2 * self.nu) * u)

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        at_zero = (2 * np.pi / self.nu) ** (dim / 2) * poch(self.nu, dim / 2)
        return at_zero * (1 + w**2 / (2 * self.nu)) ** -(self.nu + dim / 2)

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(2 * self.nu, sharp=True)


def compute_scaled_bessel(order: float, z: np.ndarray) -> np.ndarray:
    """z^order K_order(z), scaled to 1 at z = 0. High orders use a recurrence, against overflow."""
    if order <= 2:
        return _compute_low_order(order, z)
    steps = math.ceil(order) - 2
    start = order - steps
    previous, current = _compute_low_order(start - 1, z), _compute_low_order(start, z)
    for nu in start + np.arange(steps):
        previous, current = current, current + z**2 / (4 * nu * (nu - 1)) * previous
    return current


def _compute_low_order(order: float, z: np.ndarray) -> np.ndarray:
    if order == 0.5:
        return np.exp(-z)
    if order == 1.5:
        return (1 + z) * np.exp(-z)
    clipped = np.maximum(z, 1e-100)
    if order in (1, 2):  # k0 and k1 are several times as fast as kv
        values = clipped * k1(clipped) + (clipped**2 / 2 * k0(clipped) if order == 2 else 0)
    else:
        values = 2 * (clipped / 2) ** order * kv(order, clipped) / gamma(order)
    return np.where(z == 0, 1.0, values)
