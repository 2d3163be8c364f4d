"""Local polynomials, for the two algorithms that rely on Hölder smoothness."""

import math
from itertools import combinations_with_replacement

import numpy as np

from kernelbandits._internal.typing import FloatArray


def compute_monomials(points: FloatArray, alpha: float) -> FloatArray:
    """A column for each monomial of degree below alpha, at points of the unit cube, centred."""
    padded = np.column_stack([np.ones(len(points)), 2 * points - 1])
    terms = combinations_with_replacement(range(padded.shape[1]), math.ceil(alpha) - 1)
    return padded[:, np.array(list(terms), dtype=int)].prod(axis=2)


def compute_reproducing_weights(
    points: FloatArray, targets: FloatArray, alpha: float
) -> FloatArray | None:
    """For each target, the minimum-norm weights on `points` that reproduce those monomials.

    Returns None if the design is rank deficient, as it is for any number of collinear points.
    """
    design = compute_monomials(points, alpha)
    weights, _, rank, _ = np.linalg.lstsq(design.T, compute_monomials(targets, alpha).T)
    return weights.T if rank == design.shape[1] else None
