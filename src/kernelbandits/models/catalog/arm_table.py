"""Encoded arms, with their features under the latest basis."""

from functools import cached_property

import numpy as np

from kernelbandits._internal.typing import Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.basis import Basis
from kernelbandits.models.catalog.fitted_model import FittedModel


class ArmTable:
    """Each row of `values` is an arm's key, then its columns. The values must not change.

    Features are computed at the first decision after a refit, so that the time of a refit does not
    depend on the size of the catalogue.
    """

    def __init__(self, values: FloatArray) -> None:
        self.values = values
        self._cache: tuple[Basis, Float32Array] | None = None

    @cached_property
    def all_rows(self) -> IntArray:
        return np.arange(len(self.values))

    def get_features(self, model: FittedModel) -> Float32Array:
        basis, cache = model.arm_basis, self._cache  # read once, since other threads may replace it
        if cache is None or cache[0] is not basis:
            cache = self._cache = basis, model.compute_arm_features(self.values)
        return cache[1]
