"""The Gaussian posterior over all weights, factorised so that its size is linear in the arms.

Given the weights that several arms share, the arms' own weights are independent. The posterior is
therefore that of the shared weights, and for each arm that of its own weights given those.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_internal
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.linear.gram import compute_inverse_cholesky
from kernelbandits.storage import Range, Shape, storable

# The rows of a workspace.
_OWN_FEATURES, _OWN_GAIN, _NET_FEATURES, _SHARED_GAIN, _SHARED_TERMS = range(5)


@storable("linear-posterior", version=1)
class Posterior(NamedTuple):
    """Arrays of own weights are padded to one width; `own_counts` says how many each arm has."""

    shared_features: Annotated[IntArray, Shape("shared_count"), Range()]  # of each weight
    shared_signs: Annotated[FloatArray, Shape("arm_count", "shared_count")]
    shared_mean: Annotated[FloatArray, Shape("shared_count")]
    shared_covariance: Annotated[FloatArray, Shape("shared_count", "shared_count")]
    own_features: Annotated[IntArray, Shape("arm_count", "width"), Range()]
    own_counts: Annotated[IntArray, Shape("arm_count"), Range(1, "width + 1")]
    own_mean: Annotated[FloatArray, Shape("arm_count", "width")]
    own_covariance: Annotated[FloatArray, Shape("arm_count", "width", "width")]  # given the shared
    # The mean of the own weights falls by this matrix times an increase of the shared weights.
    coupling: Annotated[FloatArray, Shape("arm_count", "width", "shared_count")]

    def compute_weights(self, feature_count: int) -> FloatArray:
        """(arms, features): each arm's mean weight on each feature."""
        weights = np.zeros((len(self.own_counts), feature_count))
        arms = np.arange(len(self.own_counts))[:, None]
        np.add.at(weights, (arms, self.shared_features), self.shared_signs * self.shared_mean)
        np.add.at(weights, (arms, self.own_features), self.own_mean)
        return weights

    def get_features(self, arm: int) -> tuple[IntArray, IntArray, FloatArray]:
        """An arm's own features, the shared features, and the arm's signs for those."""
        own_features = self.own_features[arm, : self.own_counts[arm]]
        return own_features, self.shared_features, self.shared_signs[arm]

    def compute_variances(self, design: FloatArray, arm: int) -> FloatArray:
        """The variance of one arm's latent function at each row of features."""
        count = self.own_counts[arm]
        own = design.take(self.own_features[arm, :count], axis=1)
        net = design.take(self.shared_features, axis=1) * self.shared_signs[arm]
        net -= own @ self.coupling[arm, :count]
        given_shared = np.vecdot(own @ self.own_covariance[arm, :count, :count], own)
        return np.maximum(given_shared + np.vecdot(net @ self.shared_covariance, net), 0.0)

    def map_arm_arrays(self, function: Callable[[np.ndarray], np.ndarray]) -> Posterior:
        """Apply `function` to each array whose first axis is the arm."""
        names = ["shared_signs", *self._fields[4:]]
        return self._replace(**{name: function(getattr(self, name)) for name in names})

    def allocate_workspace(self) -> FloatArray:
        """For the compiled functions of this module."""
        return np.empty((5, max(self.coupling.shape[1:])))


def solve_posterior(
    gram_matrices: Sequence[FloatArray],
    shared_features: IntArray,
    shared_signs: FloatArray,
    shared_prior_variances: FloatArray,
    own_features: Sequence[IntArray],
    own_prior_variances: Sequence[FloatArray],
) -> Posterior:
    """The posterior from each arm's Gram matrix of [own features, shared features, response]."""
    counts = np.array([len(features) for features in own_features])
    arm_count, width, shared_count = len(counts), counts.max(), len(shared_features)
    padded_features = np.zeros((arm_count, width), np.int64)
    own_covariance = np.zeros((arm_count, width, width))
    regression = np.zeros((arm_count, width, shared_count + 1))
    pooled = np.zeros((shared_count + 1, shared_count + 1))
    for arm, (gram, count) in enumerate(zip(gram_matrices, counts, strict=True)):
        factor = compute_inverse_cholesky(gram[:count, :count], own_prior_variances[arm])
        explained = factor @ gram[:count, count:]
        pooled += gram[count:, count:] - explained.T @ explained
        padded_features[arm, :count] = own_features[arm]
        own_covariance[arm, :count, :count] = factor.T @ factor
        regression[arm, :count] = factor.T @ explained
    factor = compute_inverse_cholesky(pooled[:-1, :-1], shared_prior_variances)
    shared_mean = factor.T @ (factor @ pooled[:-1, -1])
    coupling = np.ascontiguousarray(regression[:, :, :-1])
    return Posterior(
        shared_features=shared_features,
        shared_signs=shared_signs,
        shared_mean=shared_mean,
        shared_covariance=factor.T @ factor,
        own_features=padded_features,
        own_counts=counts,
        own_mean=regression[:, :, -1] - coupling @ shared_mean,
        own_covariance=own_covariance,
        coupling=coupling,
    )


@jit_internal(fastmath=True)
def write_shared_terms(posterior: Posterior, features: FloatArray, workspace: FloatArray) -> None:
    """Prepare `workspace` for `compute_arm_mean` of any number of arms."""
    terms = workspace[_SHARED_TERMS]
    for weight, feature in enumerate(posterior.shared_features):
        terms[weight] = posterior.shared_mean[weight] * features[feature]


@jit_internal(forceinline=True, fastmath=True)
def compute_arm_mean(
    posterior: Posterior, features: FloatArray, arm: int, workspace: FloatArray
) -> float:
    mean = 0.0
    for weight in range(len(posterior.shared_features)):
        mean += posterior.shared_signs[arm, weight] * workspace[_SHARED_TERMS, weight]
    for weight in range(posterior.own_counts[arm]):
        mean += posterior.own_mean[arm, weight] * features[posterior.own_features[arm, weight]]
    return mean


@jit_internal(forceinline=True, fastmath=True)
def _multiply_covariance(covariance: FloatArray, vector: FloatArray, out: FloatArray) -> float:
    """Write `covariance @ vector`, and return the quadratic form."""
    quadratic_form = 0.0
    for row in range(len(vector)):
        total = 0.0
        for column in range(len(vector)):
            total += covariance[row, column] * vector[column]
        out[row] = total
        quadratic_form += total * vector[row]
    return max(quadratic_form, 0.0)


@jit_internal(fastmath=True)
def _add_outer_product(
    matrix: FloatArray, left: FloatArray, right: FloatArray, scale: float
) -> None:
    for row in range(len(left)):
        row_scale = scale * left[row]
        for column in range(len(right)):
            matrix[row, column] += row_scale * right[column]


@jit_internal(forceinline=True, fastmath=True)
def compute_own_variance(
    posterior: Posterior, features: FloatArray, arm: int, workspace: FloatArray
) -> float:
    """An arm's variance given the shared weights: the part that only its own pulls can remove."""
    own = workspace[_OWN_FEATURES, : posterior.own_counts[arm]]
    for weight in range(len(own)):
        own[weight] = features[posterior.own_features[arm, weight]]
    return _multiply_covariance(posterior.own_covariance[arm], own, workspace[_OWN_GAIN])


@jit_internal(fastmath=True)
def compute_shared_variance(
    posterior: Posterior, features: FloatArray, arm: int, workspace: FloatArray
) -> float:
    """The rest of the variance. `compute_own_variance` must have filled `workspace`."""
    net = workspace[_NET_FEATURES, : len(posterior.shared_features)]
    for weight, feature in enumerate(posterior.shared_features):
        net[weight] = posterior.shared_signs[arm, weight] * features[feature]
    for own in range(posterior.own_counts[arm]):
        value = workspace[_OWN_FEATURES, own]
        for weight in range(len(net)):
            net[weight] -= value * posterior.coupling[arm, own, weight]
    return _multiply_covariance(posterior.shared_covariance, net, workspace[_SHARED_GAIN])


@jit_internal(fastmath=True)
def condition_on_row(
    posterior: Posterior,
    arm: int,
    workspace: FloatArray,
    residual: float,
    variance_given_shared: float,
    total_variance: float,
) -> None:
    """A rank-one update in place. `compute_shared_variance` must have filled `workspace`.

    Both variances are those of `residual`, noise included.
    """
    own_gain = workspace[_OWN_GAIN, : posterior.own_counts[arm]]
    net = workspace[_NET_FEATURES, : len(posterior.shared_features)]
    shared_gain = workspace[_SHARED_GAIN, : len(posterior.shared_features)]
    step = residual / total_variance
    for other in range(len(posterior.own_counts)):
        for own in range(posterior.own_counts[other]):
            coupled_gain = 0.0
            for weight in range(len(net)):
                coupled_gain += posterior.coupling[other, own, weight] * shared_gain[weight]
            posterior.own_mean[other, own] -= step * coupled_gain
    for own in range(len(own_gain)):
        posterior.own_mean[arm, own] += step * own_gain[own]
    for weight in range(len(net)):
        posterior.shared_mean[weight] += step * shared_gain[weight]
    own_precision = 1.0 / variance_given_shared
    _add_outer_product(posterior.shared_covariance, shared_gain, shared_gain, -1.0 / total_variance)
    _add_outer_product(posterior.own_covariance[arm], own_gain, own_gain, -own_precision)
    _add_outer_product(posterior.coupling[arm], own_gain, net, own_precision)
