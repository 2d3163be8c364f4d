"""The result of a refit, and its predictions for many rows."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.typing import BoolArray, Float32Array, FloatArray, IntArray
from kernelbandits.models.catalog.arm_effects import (
    ArmEffects,
    Intercepts,
    Smoother,
    find_arms,
    smooth_rows,
)
from kernelbandits.models.catalog.basis import BLOCK_ROW_COUNT, Basis
from kernelbandits.models.catalog.gram import build_design, split_rows
from kernelbandits.models.catalog.layouts import Products
from kernelbandits.models.catalog.link import Link, compute_expected_rewards
from kernelbandits.models.catalog.online import (
    OnlineState,
    Posterior,
    create_state_ref,
    expand_arms,
)
from kernelbandits.models.catalog.shift import Shift, ShiftedArms, shift_arms
from kernelbandits.models.catalog.terms import Term, TermPosterior
from kernelbandits.storage import Range, Shape, check_state, storable


@dataclass(frozen=True, kw_only=True)
class FittedModelState:
    link: Link
    context_basis: Basis
    arm_basis: Basis
    posterior: Posterior
    intercepts: Intercepts
    smoother: Smoother
    shift: Shift
    terms: dict[Term, TermPosterior]
    term_indices: Annotated[IntArray, Shape(None), Range()]  # in `terms`, of each weight

    def validate_state(self) -> None:
        posterior = self.posterior
        context_features = np.append(posterior.context_features, self.smoother.input_features)
        check_state(
            len(self.term_indices) == len(posterior.mean) > 0
            and self.term_indices.max() < len(self.terms)
            and context_features.max() < len(self.context_basis.outputs)
            and max(int(posterior.arm_features.max()), self.shift.feature)
            < len(self.arm_basis.outputs)
            == len(posterior.omitted_covariance),
            "a weight refers to a term or a feature that does not exist",
        )


class RowFeatures(NamedTuple):
    """Paired rows."""

    contexts: Float32Array
    arms: Float32Array
    arm_indices: IntArray  # in the model's intercepts, or -1


@storable("catalog-fitted-model", version=1, state=FittedModelState)
class FittedModel:
    """Updates change its arrays in place, and nothing else, so other threads can go on reading."""

    def __init__(self, state: FittedModelState, spare_count: int = 0) -> None:
        self.link, self.context_basis, self.arm_basis = (
            state.link,
            state.context_basis,
            state.arm_basis,
        )
        self.posterior, self.terms, self.term_indices = (
            state.posterior,
            state.terms,
            state.term_indices,
        )
        self.effects = ArmEffects.allocate(state.intercepts, state.smoother, spare_count)
        self.shift = state.shift
        self.spare_count = spare_count  # the number of rows that `effects` can still take
        self.state_ref = create_state_ref(
            OnlineState(
                self.link,
                self.context_basis,
                self.arm_basis,
                self.posterior,
                self.effects,
                self.shift,
            )
        )

    def to_state(self) -> FittedModelState:
        intercepts, smoother = self.effects.trim()
        return FittedModelState(
            link=self.link,
            context_basis=self.context_basis,
            arm_basis=self.arm_basis,
            posterior=self.posterior,
            intercepts=intercepts,
            smoother=smoother,
            shift=self.shift,
            terms=self.terms,
            term_indices=self.term_indices,
        )

    def restore_state(self, state: FittedModelState) -> None:
        FittedModel.__init__(self, state)

    __getstate__, __setstate__ = to_state, restore_state

    @property
    def has_smoother(self) -> bool:
        return len(self.effects.smoother.input_features) > 0

    def compute_arm_features(self, arms: FloatArray) -> Float32Array:
        if len(arms) <= BLOCK_ROW_COUNT:  # passing a basis takes longer than a few candidates do
            return expand_arms(self.state_ref, arms)
        return self.arm_basis.compute_features(arms)

    def compute_row_features(self, contexts: FloatArray, arms: FloatArray) -> RowFeatures:
        context_features = self.context_basis.compute_features(contexts)
        if self.shift.feature < 0:
            arm_features = self.arm_basis.compute_features(arms)
        else:
            arm_features = self.shift_arms(context_features, arms).features
        return RowFeatures(
            context_features, arm_features, find_arms(self.effects, arms[:, 0].copy())
        )

    def shift_arms(self, context_features: Float32Array, arms: FloatArray) -> ShiftedArms:
        weights = context_features @ self.build_weight_matrix().astype(np.float32)
        return shift_arms(self.arm_basis, self.shift, weights, np.ascontiguousarray(arms))

    def build_weight_matrix(self, is_included: BoolArray | bool = True) -> FloatArray:
        """(context features, arm features): the posterior means of the included weights."""
        posterior = self.posterior
        matrix = np.zeros((len(self.context_basis.outputs), len(self.arm_basis.outputs)))
        np.add.at(matrix, posterior[:2], posterior.mean * is_included)
        return matrix

    def get_covariance(self) -> FloatArray:
        return np.triu(self.posterior.covariance) + np.triu(self.posterior.covariance, 1).T

    def sum_terms(self, rows: RowFeatures, is_included: BoolArray | bool = True) -> FloatArray:
        """Without the terms of the shift, whose effect is in the arm features."""
        is_shift = self.posterior.arm_features == self.shift.feature
        matrix = self.build_weight_matrix(is_included & ~is_shift).astype(np.float32)
        return np.vecdot(rows.contexts @ matrix, rows.arms).astype(float)

    def compute_means(self, rows: RowFeatures) -> FloatArray:
        """The latent means, without the smoother."""
        return self.sum_terms(rows) + np.append(self.effects.intercepts.means, 0)[rows.arm_indices]

    def compute_variances(self, rows: RowFeatures) -> FloatArray:
        covariance, ones = self.get_covariance(), np.ones(len(rows.arms))
        products = Products(*self.posterior[:2], np.arange(len(covariance)))
        intercepts = self.effects.intercepts
        variances = np.append(intercepts.variances, intercepts.prior_variance)[rows.arm_indices]
        for block in split_rows(np.arange(len(ones))):
            design = build_design(*rows[:2], products, block, ones, ones)[:, :-1].astype(float)
            variances[block] += np.vecdot(design @ covariance, design).clip(min=0)
        return variances

    def predict_rewards(self, contexts: FloatArray, arms: FloatArray) -> FloatArray:
        """The expected reward of each pair of rows."""
        rows = self.compute_row_features(contexts, arms)
        means = self.compute_means(rows) + smooth_rows(self.effects, rows[2], rows.contexts)[0]
        variances = self.compute_variances(rows) if self.link.is_binary else 0.0
        return compute_expected_rewards(self.link, arms, means, variances)
