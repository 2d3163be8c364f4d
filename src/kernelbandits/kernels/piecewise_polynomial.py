"""Wendland's compactly supported piecewise polynomials."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import beta, gamma, hankel1e, hyp0f1, roots_jacobi

from kernelbandits._internal.validation import require_integer
from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.storage import storable


@storable("piecewise-polynomial", version=1)
@dataclass(frozen=True)
class PiecewisePolynomial(Kernel):
    """k = max(1 - u, 0)^(j + q) P_q(u), where u = r / lengthscale and j = dim // 2 + q + 1.

    It has 2q continuous derivatives, and is valid in up to `dim` dimensions.

    >>> PiecewisePolynomial(q=0, dim=1).profile([0.0, 0.25, 2.0]).tolist()
    [1.0, 0.75, 0.0]
    """

    q: int = 1
    dim: int = 1

    def validate_state(self) -> None:
        super().validate_state()
        require_integer("q", self.q, at_least=0, at_most=20)
        require_integer("dim", self.dim, at_least=1)

    def check_dim(self, dim: int) -> None:
        super().check_dim(dim)
        if dim > self.dim:
            raise ValueError(f"this kernel is valid up to dim={self.dim}; build it with dim={dim}")

    @property
    def _j(self) -> int:
        return self.dim // 2 + self.q + 1

    def _compute_coefficients(self) -> np.ndarray:
        """P_q, from (1 - u)^j by q rounds of g -> the integral of t g(t) from u to 1."""
        factor = np.ones(1)
        for power in range(self._j + 1, self._j + self.q + 1):
            factor = np.r_[0.0, factor, 0.0]
            for i in reversed(range(len(factor) - 1)):
                factor[i] = (factor[i] + (i + 1) * factor[i + 1]) / (power + i)
            factor = factor[:-1] / factor[0]
        return factor

    def _profile(self, u: np.ndarray) -> np.ndarray:
        u = np.minimum(u, 1.0)
        return (1 - u) ** (self._j + self.q) * polyval(u, self._compute_coefficients())

    def _density(self, w: np.ndarray, dim: int) -> np.ndarray:
        moments = beta(dim + np.arange(self.q + 1), self._j + self.q + 1)
        at_zero = 2 * np.pi ** (dim / 2) / gamma(dim / 2) * (self._compute_coefficients() @ moments)
        return at_zero * np.vectorize(_compute_relative_density, otypes=[float])(
            w, self.q + (dim + 1) / 2, self._j
        )

    def _spectrum(self, dim: int) -> Spectrum:
        return Spectrum(2 * self.q + 1, sharp=self.q > 0 or self.dim > 2)


def _compute_relative_density(w: float, e: float, j: int) -> float:
    """S(w) / S(0), a 1F2 function: the mean of 0F1(e + 1/2; -(wt)^2/4), t ~ Beta(2e, j)."""
    if w < 20 + 2 * e:
        nodes, weights = roots_jacobi(int(w) + 20, j - 1, 2 * e - 1)
        return float(np.average(hyp0f1(e + 0.5, -((w * (nodes + 1) / 4) ** 2)), weights=weights))

    # The integrand oscillates on [0, 1], so deform the contour to i * infinity, where it decays.
    logs, step = np.linspace(-36, math.log(60 + 8 * (e + j)), 400, retstep=True)
    heights = np.exp(logs)

    def integrate_vertical_ray(start: float) -> complex:
        t = start + 1j * heights / w
        hankel = hankel1e(e - 0.5, w * t) * np.exp(1j * w * t)
        # Next to 0 the Hankel function of a high order overflows, where t's power vanishes.
        return np.nansum(t ** (e - 0.5) * (1 - t) ** (j - 1) * hankel * (t - start)) * step

    return (
        gamma(e + 0.5)
        * (2 / w) ** (e - 0.5)
        / beta(2 * e, j)
        * (integrate_vertical_ray(0) - integrate_vertical_ray(1)).real
    )
