"""A fitted model: its terms, their feature map and the posterior over their weights."""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits.models.additive.terms.definitions import (
    COMMON_INTERCEPT_VARIANCE,
    CONSTANT_FACTOR,
    OWN_INTERCEPT_VARIANCE,
    Basis,
    Term,
    TermPosterior,
)
from kernelbandits.models.additive.terms.features import FeatureMap, JointKernel, build_feature_map
from kernelbandits.models.additive.terms.omitted_variance import OmittedTermVariance
from kernelbandits.models.linear.gram import BLOCK_ROW_COUNT, WeightedRows, compute_gram_matrix
from kernelbandits.models.linear.likelihood import Likelihood, Sites
from kernelbandits.models.linear.posterior import Posterior, solve_posterior
from kernelbandits.storage import Range, Shape, check_state, storable
from kernelbandits.tables.quantizer import Quantizer

_INTERCEPT_PSEUDO_ARM_COUNT = 3  # the weight of OWN_INTERCEPT_VARIANCE against the arms' estimates


@storable("additive-fitted-model", version=1)
class FittedModel(NamedTuple):
    likelihood: Likelihood
    noise_variances: Annotated[FloatArray, Shape("arm_count"), Range()]  # in latent units
    omitted_variance: OmittedTermVariance
    term_posteriors: dict[Term, TermPosterior]
    kernel: JointKernel
    bases: list[Basis]  # in the order of `feature_map`
    feature_map: FeatureMap
    shared_prior_variances: Annotated[FloatArray, Shape(None)]
    own_prior_variances: Annotated[list[Annotated[FloatArray, Shape(None)]], Shape("arm_count")]
    posterior: Posterior

    def validate_state(self) -> None:
        posterior, feature_count = self.posterior, self.feature_map.basis_sizes.sum()
        check_state(len(self.bases) == len(self.feature_map.bases), "the number of bases")
        check_state(
            [*map(len, self.own_prior_variances)] == posterior.own_counts.tolist()
            and len(self.shared_prior_variances) == len(posterior.shared_features),
            "the number of prior variances",
        )
        check_state(
            max(posterior.shared_features.max(), posterior.own_features.max()) < feature_count,
            "a weight's feature index",
        )
        scopes = {term.scope for term in self.term_posteriors}
        check_state(
            all(len(scope) <= 2 and {*scope} <= {*range(self.arm_count)} for scope in scopes),
            "a term's scope",
        )

    @property
    def arm_count(self) -> int:
        return len(self.noise_variances)

    def get_max_column(self) -> int:
        """The largest column index that any part refers to, or -1."""
        bases = [*self.bases, *(term.basis for term in self.term_posteriors), self.kernel.inputs]
        columns = [factor.column for factors in bases for factor in factors]
        return max(columns + self.feature_map.columns.tolist(), default=-1)

    def get_feature_slices(self) -> dict[Basis, slice]:
        stops = self.feature_map.basis_sizes.cumsum().tolist()
        return dict(zip(self.bases, map(slice, [0, *stops[:-1]], stops, strict=True), strict=True))

    def compute_weights(self) -> FloatArray:
        """(arms, features): the posterior means."""
        return self.posterior.compute_weights(int(self.feature_map.basis_sizes.sum()))

    def estimate_intercept_variance(self) -> float:
        """The variance of the arms' own intercepts."""
        posterior = self.posterior
        arms, last = np.arange(self.arm_count), posterior.own_counts - 1
        squares = posterior.own_mean[arms, last] ** 2 + posterior.own_covariance[arms, last, last]
        total = squares.sum() + _INTERCEPT_PSEUDO_ARM_COUNT * OWN_INTERCEPT_VARIANCE
        return float(total) / (len(arms) + _INTERCEPT_PSEUDO_ARM_COUNT)

    def predict_played_arms(
        self, values: FloatArray, rows_by_arm: list[IntArray], with_variance: bool
    ) -> FloatArray:
        """(2, rows): the latent mean of each row's own arm, and its variance or zero."""
        weights, moments = self.compute_weights(), np.zeros((2, len(values)))

        def predict_block(arm: int, start: int, stop: int) -> None:
            rows = rows_by_arm[arm][start:stop]
            design = self.feature_map.compute_design(values, rows)
            moments[0, rows] = design[:, :-1] @ weights[arm]
            if with_variance:
                moments[1, rows] = self.posterior.compute_variances(design, arm)

        for arm, rows in enumerate(rows_by_arm):
            map_blocks(partial(predict_block, arm), len(rows), BLOCK_ROW_COUNT)
        return moments

    def compute_gram_matrices(self, rows: WeightedRows) -> list[FloatArray]:
        """Each arm's sufficient statistics. Those of two sets of rows add up."""
        return [
            rows.compute_gram_matrix(self.feature_map, arm, *self.posterior.get_features(arm))
            for arm in range(self.arm_count)
        ]

    def compute_new_gram_matrices(
        self, values: FloatArray, rows_by_arm: list[IntArray], rewards: FloatArray
    ) -> list[FloatArray]:
        """`compute_gram_matrices` of rows without sites, which are taken at the posterior mean."""

        def compute_sites(
            weights: FloatArray, rows: IntArray, features: FloatArray, feature_mask: BoolArray
        ) -> Sites:
            return self.likelihood.compute_sites(rewards[rows], features @ weights[feature_mask])

        return [
            compute_gram_matrix(
                self.feature_map,
                values,
                rows_by_arm[arm],
                partial(compute_sites, weights),
                *self.posterior.get_features(arm),
            )
            for arm, weights in enumerate(self.compute_weights())
        ]

    def solve_weights(self, gram_matrices: list[FloatArray]) -> FittedModel:
        """The same terms, with the posterior that follows from `gram_matrices` alone."""
        old = self.posterior
        posterior = solve_posterior(
            [gram / noise for gram, noise in zip(gram_matrices, self.noise_variances, strict=True)],
            old.shared_features,
            old.shared_signs,
            self.shared_prior_variances,
            [old.get_features(arm)[0] for arm in range(self.arm_count)],
            self.own_prior_variances,
        )
        return self._replace(posterior=posterior)

    def convert_units(self, likelihood: Likelihood) -> FittedModel:
        """The same predictions, from a Gaussian likelihood with another center and scale."""
        old, posterior = self.likelihood, self.posterior
        ratio = old.scale / likelihood.scale
        shared_mean = posterior.shared_mean * ratio
        shared_mean[-1] += (old.center - likelihood.center) / likelihood.scale
        posterior = posterior._replace(shared_mean=shared_mean, own_mean=posterior.own_mean * ratio)
        noise = self.noise_variances * ratio**2
        return self._replace(likelihood=likelihood, noise_variances=noise, posterior=posterior)

    def add_arm(self) -> FittedModel:
        """The new arm has the effects that are common to all arms, and an intercept of its own."""
        variance = self.estimate_intercept_variance()
        posterior = self.posterior.map_arm_arrays(
            lambda array: np.concatenate([array, np.zeros_like(array[:1])])
        )
        posterior.shared_signs[-1] = (self.posterior.shared_signs == 1).all(axis=0)
        posterior.own_counts[-1], posterior.own_covariance[-1, 0, 0] = 1, variance
        return self._replace(
            noise_variances=np.append(self.noise_variances, max(self.noise_variances.max(), 1.0)),
            own_prior_variances=[*self.own_prior_variances, np.array([variance])],
            posterior=posterior,
        )

    def remove_arm(self, arm: int) -> FittedModel:
        term_posteriors = {
            term._replace(scope=tuple(other - (other > arm) for other in term.scope)): posterior
            for term, posterior in self.term_posteriors.items()
            if arm not in term.scope
        }
        own_priors = self.own_prior_variances
        return self._replace(
            noise_variances=np.delete(self.noise_variances, arm),
            term_posteriors=term_posteriors,
            own_prior_variances=own_priors[:arm] + own_priors[arm + 1 :],
            posterior=self.posterior.map_arm_arrays(lambda array: np.delete(array, arm, axis=0)),
        )


def create_intercept_model(likelihood: Likelihood, arm_count: int) -> FittedModel:
    """Intercepts alone, at their priors."""
    no_values, ranks = np.zeros((1, 0)), {(CONSTANT_FACTOR, CONSTANT_FACTOR): 1}
    quantizer = Quantizer.fit(no_values, np.zeros(0, bool))
    intercept = np.zeros(1, np.int64)
    shared_priors = np.array([COMMON_INTERCEPT_VARIANCE])
    own_priors = [np.array([OWN_INTERCEPT_VARIANCE])] * arm_count
    return FittedModel(
        likelihood=likelihood,
        noise_variances=np.ones(arm_count),
        omitted_variance=OmittedTermVariance(),
        term_posteriors={},
        kernel=JointKernel(),
        bases=list(ranks),
        feature_map=build_feature_map(ranks, JointKernel(), quantizer, no_values),
        shared_prior_variances=shared_priors,
        own_prior_variances=own_priors,
        posterior=solve_posterior(
            [np.zeros((3, 3))] * arm_count,
            intercept,
            np.ones((arm_count, 1)),
            shared_priors,
            [intercept] * arm_count,
            own_priors,
        ),
    )
