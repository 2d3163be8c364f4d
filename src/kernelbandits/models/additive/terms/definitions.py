"""Terms, their factors and scopes, and the grid of priors that a term can have."""

from enum import IntEnum
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import CODE_COUNT, NODE_COUNT

# Stored weights refer to the features that these three and `SPLINE_MODES` define.
MAX_RANK = 32  # more spline modes fit rougher curves, at a cost that is quadratic in the weights
PAIR_RANK = 4  # the same for each spline factor of a pair
INDICATOR_SCALE = 2.0  # gives an indicator about the variance of a linear factor

COMMON_INTERCEPT_VARIANCE = 2.0
OWN_INTERCEPT_VARIANCE = 0.5  # the initial value; it is then estimated from the arms
SHAPE_COUNT = 4
AMPLITUDES = 4.0 ** np.arange(-7, 4)  # a term's prior variance, relative to that of the rewards


@storable("factor-kind", version=1)
class FactorKind(IntEnum):
    CONSTANT = 0
    LINEAR = 1
    LEVEL = 2
    MISSING = 3
    STEP = 4
    SPLINE = 5
    KERNEL = 6
    DENSE_LINEAR = 7


class TermFamily(IntEnum):
    """Each family has its own learnt prior."""

    INTERCEPT = 0
    SLOPE = 1
    STEP = 2
    CURVE = 3
    PAIR = 4
    JOINT = 5
    DENSE = 6


class ScopeKind(IntEnum):
    OWN = 0
    COMMON = 1
    OPPOSED = 2


type Scope = tuple[int, ...]
"""`(k,)` acts on arm k alone, `()` on all arms alike, and `(j, k)` raises j as it lowers k."""

_SCOPE_KINDS_BY_LENGTH = ScopeKind.COMMON, ScopeKind.OWN, ScopeKind.OPPOSED
_FAMILIES_BY_KIND = {
    FactorKind.CONSTANT: TermFamily.INTERCEPT,
    FactorKind.LINEAR: TermFamily.SLOPE,
    FactorKind.LEVEL: TermFamily.SLOPE,
    FactorKind.MISSING: TermFamily.SLOPE,
    FactorKind.STEP: TermFamily.STEP,
    FactorKind.SPLINE: TermFamily.CURVE,
    FactorKind.KERNEL: TermFamily.JOINT,
    FactorKind.DENSE_LINEAR: TermFamily.DENSE,
}


@storable("additive-factor", version=1)
class Factor(NamedTuple):
    """A function of one column. `value` is the level of a LEVEL, or the threshold of a STEP."""

    kind: FactorKind = FactorKind.CONSTANT
    column: Annotated[int, Range(-1)] = -1
    value: float = 0.0

    def validate_state(self) -> None:
        needs_column = FactorKind.CONSTANT < self.kind < FactorKind.KERNEL
        check_state(needs_column == (self.column >= 0), f"column {self.column} for {self.kind!r}")


CONSTANT_FACTOR = Factor()


@storable("additive-term", version=1)
class Term(NamedTuple):
    """A Gaussian process over the product of two factors, and the arms that it acts on."""

    scope: Scope
    first: Factor = CONSTANT_FACTOR
    second: Factor = CONSTANT_FACTOR

    @property
    def family(self) -> TermFamily:
        return TermFamily.PAIR if self.second.kind else _FAMILIES_BY_KIND[self.first.kind]

    @property
    def scope_kind(self) -> ScopeKind:
        return _SCOPE_KINDS_BY_LENGTH[len(self.scope)]

    @property
    def basis(self) -> Basis:
        return self[1:]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(factor.column for factor in self[1:] if factor.column >= 0)


type Basis = tuple[Factor, Factor]


@storable("additive-term-posterior", version=1)
class TermPosterior(NamedTuple):
    """The posterior over a term's prior: absent, or one of a grid of shapes and amplitudes."""

    variances: Annotated[FloatArray, Shape(None), Range()]  # of each weight; zero omits it
    option_probabilities: Annotated[FloatArray, Shape(SHAPE_COUNT, len(AMPLITUDES))]
    log_bayes_factor: float
    first_weight: float

    @property
    def inclusion_probability(self) -> float:
        return float(self.option_probabilities.sum())

    def get_thresholded_inclusion(self) -> float:
        """`inclusion_probability`, or 0 if that rests on the prior and not on the Bayes factor."""
        return self.inclusion_probability if self.log_bayes_factor > 1.0 else 0.0


def get_scope_signs(scope: Scope, arm_count: int) -> FloatArray:
    """The sign with which a term enters each arm's reward."""
    signs = np.zeros(arm_count) if scope else np.ones(arm_count)
    signs[list(scope)] = (1.0, -1.0)[: len(scope)]
    return signs


def _compute_spline_modes() -> FloatArray:
    """Eigenfunctions of the cubic-spline kernel on the grid, in order of rising frequency."""
    second_differences = np.diff(np.eye(NODE_COUNT), 2, axis=0)
    modes = np.linalg.svd(second_differences)[2][::-1][1 : MAX_RANK + 1].T.copy()
    modes[:, 0] = np.arange(NODE_COUNT) - (NODE_COUNT - 1) / 2
    table = np.zeros((CODE_COUNT, MAX_RANK))
    table[:NODE_COUNT] = modes / modes.std(axis=0) * np.sign(modes[-1])
    return table


SPLINE_MODES = _compute_spline_modes()

# The corner frequency and decay exponent of each shape's spectrum.
_CURVE_SHAPES = (2.0, 6.0), (4.5, 9), (3.0, 2.2), (9.0, 8)  # smooth, wavy, rough, oscillating
_PAIR_SHAPES = (1.0, 20.0), (1.5, 4.0), (3.0, 4.0)


def _compute_spectrum(corner: float, decay: float, rank: int) -> FloatArray:
    spectrum = 1 / (1 + (np.arange(1, rank + 1) / corner) ** decay)
    return np.where(spectrum > 1e-5, spectrum, 0.0) / spectrum.sum()


@cache
def get_spectra(first: FactorKind, second: FactorKind, rank: int) -> FloatArray:
    """(shapes, rank): how each shape divides a term's variance. A zero row is an unused shape."""
    spectra = np.zeros((SHAPE_COUNT, rank))
    if first == FactorKind.DENSE_LINEAR:
        spectra[0] = 10 / rank
    elif first == FactorKind.KERNEL:
        spectra[0], spectra[1] = 1.0, np.arange(1, rank + 1) / 10
    elif second != FactorKind.CONSTANT:
        for shape, parameters in enumerate(_PAIR_SHAPES[:rank]):
            spline = _compute_spectrum(*parameters, PAIR_RANK)
            sides = [spline if kind == FactorKind.SPLINE else [1.0] for kind in (first, second)]
            spectra[shape] = np.kron(*sides)
    elif first == FactorKind.SPLINE:
        for shape, parameters in enumerate(_CURVE_SHAPES):
            spectra[shape] = _compute_spectrum(*parameters, MAX_RANK)[:rank]
    else:
        spectra[0] = 1.0
    return spectra
