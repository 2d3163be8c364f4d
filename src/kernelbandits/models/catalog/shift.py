"""For a numeric arm: one response curve, which the context shifts along the arm's axis.

The last arm column is the arm's coordinate in [0, 1], and the model sees it less a shift. The shift
is the sum of the terms on the SLOPE feature, which is minus the derivative of all other terms by
the coordinate. Those terms are thus the Gauss-Newton step of a refit, and the update by one reward
is that of an extended Kalman filter.
"""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_entry_point
from kernelbandits._internal.typing import Float32Array, FloatArray
from kernelbandits.models.catalog.basis import Basis, expand_rows
from kernelbandits.storage import Range, storable

_STEP = 0.03  # of the central difference; a larger one smooths a kink more


@storable("catalog-shift", version=1)
class Shift(NamedTuple):
    feature: Annotated[int, Range(-1)] = -1  # the index of SLOPE among the arm features, if any
    scale: Annotated[float, Range(1e-12)] = 1.0  # by which the derivative is divided in it


class ShiftedArms(NamedTuple):
    features: Float32Array
    slopes: FloatArray  # the derivative of the latent function by the shift
    shifts: FloatArray


@jit_entry_point
def shift_arms(basis: Basis, shift: Shift, weights: Float32Array, arms: FloatArray) -> ShiftedArms:
    """`weights` are those of the arm features, in one context for all arms or in one for each."""
    count, width = arms.shape
    values, shifts = np.empty((3 * count, width)), np.zeros(count)
    for row in range(count):
        if shift.feature >= 0:
            shifts[row] = weights[row % len(weights), shift.feature] / shift.scale
        for point in range(3):
            for column in range(width):
                values[point * count + row, column] = arms[row, column]
        values[row, -1] -= shifts[row]
        values[count + row, -1] -= shifts[row] + _STEP
        values[2 * count + row, -1] -= shifts[row] - _STEP
    features, slopes = expand_rows(basis, values), np.zeros(count)
    for row in range(count):
        for feature, weight in enumerate(weights[row % len(weights)]):
            difference = features[count + row, feature] - features[2 * count + row, feature]
            slopes[row] += weight * difference / (2 * _STEP)
        if shift.feature >= 0:
            features[row, shift.feature] = slopes[row] / shift.scale
    return ShiftedArms(features[:count], slopes, shifts)
