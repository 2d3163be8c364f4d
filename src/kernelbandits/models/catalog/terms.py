"""What a term is: the product of a function of the context and a function of the arm."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from kernelbandits._internal.typing import FloatArray
from kernelbandits.storage import Range, Shape, storable

RESERVED_COLUMN = 0
"""The model's first context column is the slate position, and its first arm column the arm key."""


@storable("catalog-factor-kind", version=1)
class FactorKind(IntEnum):
    CONSTANT = 0
    CURVE = 1  # smooth functions of one numeric column
    LEVEL = 2  # the indicator of one level of a category
    MISSING = 3  # the indicator of a missing cell
    SLOPE = 4  # a numeric arm's derivative; see `shift`
    LEVELS = 5  # the indicators of a category's most frequent levels
    LINES = 6  # every numeric column, in column order
    LINEAR = 7  # the principal components of all columns
    LATENT = 8  # the directions of a low-rank bilinear fit
    KERNEL = 9  # eigenfunctions of a kernel over all columns
    JOINT = 10  # eigenfunctions of a kernel over the columns that other terms use


@storable("catalog-factor", version=1)
class Factor(NamedTuple):
    """A block of features of one side, which is the context or the arm."""

    kind: FactorKind = FactorKind.CONSTANT
    column: int = -1
    level: float = 0.0


CONSTANT = Factor()
LINES, LINEAR, LATENT, KERNEL, JOINT = (
    Factor(FactorKind[name]) for name in ("LINES", "LINEAR", "LATENT", "KERNEL", "JOINT")
)
RESERVED_LEVELS = Factor(FactorKind.LEVELS, RESERVED_COLUMN)
SLOPE = Factor(FactorKind.SLOPE, RESERVED_COLUMN)


@storable("catalog-term", version=1)
class Term(NamedTuple):
    """Weights on the products of two factors' features.

    A match has a single weight, on the sum of the products of corresponding features: the dot
    product of two embeddings, or the indicator that two categories have the same level.
    """

    context: Factor
    arm: Factor
    is_match: bool = False

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.context, self.arm

    @property
    def is_sparse(self) -> bool:
        """Whether it has at most one column a side. A dense term has many small weights."""
        return max(self.context.kind, self.arm.kind) < FactorKind.LEVELS


INTERCEPT = Term(CONSTANT, CONSTANT)


@storable("catalog-term-posterior", version=1)
class TermPosterior(NamedTuple):
    variances: Annotated[FloatArray, Shape(None), Range()]  # each weight's prior variance
    confidence: float  # the inclusion probability, or 0 if it comes from the prior alone
    # A dense term's variances are `amplitude * shares ** exponent`, normalized.
    amplitude: Annotated[float, Range()] = 0.0
    exponent: Annotated[float, Range()] = 1.0
