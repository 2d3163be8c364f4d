"""A group of columns that is selected as a whole: f_G = sum of f_j over j in G.

Its kernel is the sum of the columns' kernels. As in the group lasso, both penalties are multiplied
by sqrt(|G|). A column in several groups has one latent function in each, which are then summed.
"""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.penalized.basis import Component
from kernelbandits.models.penalized.codes import subtract_curve
from kernelbandits.models.penalized.multivariate_block import ColumnFeatures, MultivariateBlock


class GroupBlock(MultivariateBlock):
    """The candidate features are those of all `members`, concatenated."""

    def __init__(self, members: list[ColumnFeatures], is_centered: bool) -> None:
        super().__init__(np.concatenate([member.mean_squares for member in members]), is_centered)
        self.members, self.penalty_weight = members, len(members) ** 0.5
        self._offsets = np.cumsum([0, *(len(member.means) for member in members)])

    def list_components(self, unit: float) -> list[Component]:
        """Each member's function, multiplied by `unit`; none if the group is not selected."""
        if not self.coefficients.any():
            return []
        thetas = self._split_coefficients(unit * self._unrotate_coefficients()[0])
        return [m.build_component(theta) for m, theta in zip(self.members, thetas, strict=True)]

    def _split_coefficients(self, coefficients: FloatArray) -> list[FloatArray]:
        concatenated = np.zeros(self._offsets[-1])
        concatenated[self.features[: len(coefficients)]] = coefficients
        return np.split(concatenated, self._offsets[1:-1])

    def _evaluate_features(self, rows: slice, rank: int) -> FloatArray:
        features = self.features[:rank]
        member_indices = np.searchsorted(self._offsets, features, side="right") - 1
        design = np.empty((rank, self.members[0].codes.codes[0, rows].size))
        for index in np.unique(member_indices):
            is_member = member_indices == index
            member_features = features[is_member] - self._offsets[index]
            design[is_member] = self.members[index].evaluate_features(rows, member_features)
        return design

    def _project_residual(self, residual: FloatArray, rank: int) -> FloatArray:
        # The features need no centering here, since the residual of a centered fit sums to zero.
        parts = [m.codes.compute_histograms(residual, m.basis)[0] @ m.table for m in self.members]
        return np.concatenate(parts)[self.features[:rank]]

    def _subtract_function(self, coefficients: FloatArray, residual: FloatArray) -> None:
        for member, theta in zip(self.members, self._split_coefficients(coefficients), strict=True):
            curve = member.table @ theta - member.means @ theta
            subtract_curve(member.codes.codes[0], member.basis.fraction_bits, curve, residual)
