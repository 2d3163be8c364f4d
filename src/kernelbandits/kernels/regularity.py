"""From the tail of a spectrum to every rate of "Consequences of Kernel Regularity"."""

import math
from dataclasses import dataclass
from typing import NamedTuple

MAX_ORDER = 3  # the highest Hölder order whose constant is computed from a kernel


class Spectrum(NamedTuple):
    """A spectrum's tail is at most w^-(beta + dim); beta is infinite for superpolynomial decay."""

    beta: float
    sharp: bool = False  # the tail is also bounded below, which lower bounds on regret need
    finite_rank: bool = False


@dataclass(frozen=True)
class Regularity:
    """Rates for functions of `dim` variables. Regret grows as n^exponent, up to logarithms.

    An exponent of 1 is a vacuous bound, and None means that the paper has no result.
    """

    dim: int
    decay: float  # the spectrum falls as w^-decay (Proposition 1)
    holder: float  # the kernel's space lies in the Hölder space of this order (Proposition 3)
    besov: float | None  # it equals the Besov space B_{2,2} of this order (Proposition 4)
    information_gain: float  # gamma_n = O(n^this log(n)^information_gain_log) (Proposition 2)
    information_gain_log: float
    lower_bound: float | None  # no algorithm has a smaller exponent
    regret: dict[str, float]  # the paper's, by method name
    default_regret: dict[str, float]  # with the Hölder order limited to MAX_ORDER, as by default


def derive_regularity(spectrum: Spectrum, dim: int) -> Regularity:
    beta = spectrum.beta
    gain, gain_log = _compute_gain_exponents(spectrum, dim)
    return Regularity(
        dim=dim,
        decay=beta + dim,
        holder=beta / 2,
        besov=(beta + dim) / 2 if spectrum.sharp and math.isfinite(beta) else None,
        information_gain=gain,
        information_gain_log=gain_log,
        lower_bound=_compute_minimax_exponent(beta, dim) if spectrum.sharp else None,
        regret=_compute_regret_exponents(beta, gain, dim),
        default_regret=_compute_regret_exponents(min(beta, 2 * MAX_ORDER), gain, dim),
    )


def _compute_minimax_exponent(beta: float, dim: int) -> float:
    return 0.5 + dim / (2 * beta + 2 * dim)  # (beta + 2d) / (2 beta + 2d)


def _compute_regret_exponents(beta: float, gain: float, dim: int) -> dict[str, float]:
    """For algorithms that use Hölder order beta / 2, and information gain n^gain."""
    minimax, from_gain = _compute_minimax_exponent(beta, dim), (1 + gain) / 2
    return {
        "gp-ucb": min(0.5 + gain, 1.0),
        "sup-kernel-ucb": from_gain,
        "ucb-meta": minimax,
        # Theorem 1. Its "tightened" exponent is the smaller one only if dim < beta - 2.
        "lp-gp-ucb": minimax if beta <= 2 else min(1 - 1 / (beta + dim), 0.5 + gain),
        "bpe": from_gain,
        "gp-threds": from_gain,
        "rips": from_gain,
    }


def _compute_gain_exponents(spectrum: Spectrum, dim: int) -> tuple[float, float]:
    """Proposition 2: the powers of n and of log n."""
    beta = spectrum.beta
    if math.isinf(beta):
        return 0.0, 1.0 if spectrum.finite_rank else dim + 1.0
    tight = beta >= 2 or (beta >= 1 and dim % 2 == 1)
    power = dim / (beta + dim) if tight else min(dim / beta, 1.0)
    return power, 1 - power
