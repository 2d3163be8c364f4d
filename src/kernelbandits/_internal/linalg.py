"""Dense linear algebra on small symmetric matrices."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from kernelbandits._internal.typing import FloatArray, IntArray


def invert_cholesky(matrix: FloatArray, lower: bool = True) -> FloatArray:
    """The lower-triangular W with W'W = `matrix`^-1.

    Reads the lower triangle, or with `lower=False` the upper. Overwrites a Fortran-ordered input.
    """
    if not len(matrix):
        return np.zeros((0, 0))
    factor, failure_code = dpotrf(matrix, lower=lower, overwrite_a=True)
    if failure_code:
        raise np.linalg.LinAlgError(f"leading minor {failure_code} is not positive definite")
    inverse = dtrtri(factor, lower=lower, overwrite_c=True)[0]
    return inverse if lower else inverse.T


def take_submatrix(matrix: FloatArray, rows: IntArray, columns: IntArray) -> FloatArray:
    return matrix.take(rows, axis=0).take(columns, axis=1)
