"""Space-filling designs on the unit cube."""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray


def create_low_discrepancy_grid(count: int, dim: int) -> FloatArray:
    """Equally spaced points if `dim` is 1, otherwise a Sobol sequence. `count` is a power of 2."""
    if dim == 1:
        return np.linspace(0, 1, count)[:, None]
    from scipy.stats.qmc import Sobol  # slow to import, and the default method never needs it

    return Sobol(dim, scramble=False).random(count) + 0.5 / count


def list_lattice_indices(per_axis: int, dim: int) -> IntArray:
    """The index vectors of a lattice with `per_axis` cells along each axis."""
    return np.indices((per_axis,) * dim).reshape(dim, -1).T


def sample_latin_hypercube(count: int, dim: int, rng: np.random.Generator) -> FloatArray:
    """Random points, one in each of `count` strata of every axis."""
    strata = rng.random((count, dim)).argsort(axis=0)
    return (strata + rng.random((count, dim))) / count
