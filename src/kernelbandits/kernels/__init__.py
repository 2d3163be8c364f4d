"""Six kernel families, their spectra, and what a spectrum implies."""

from kernelbandits.kernels.base import Kernel
from kernelbandits.kernels.dirichlet import Dirichlet
from kernelbandits.kernels.gamma_exponential import GammaExponential
from kernelbandits.kernels.matern import Matern
from kernelbandits.kernels.piecewise_polynomial import PiecewisePolynomial
from kernelbandits.kernels.rational_quadratic import RationalQuadratic
from kernelbandits.kernels.regularity import Regularity
from kernelbandits.kernels.squared_exponential import SquaredExponential

__all__ = [
    "Dirichlet",
    "GammaExponential",
    "Kernel",
    "Matern",
    "PiecewisePolynomial",
    "RationalQuadratic",
    "Regularity",
    "SquaredExponential",
]
