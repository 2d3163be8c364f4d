"""Subclasses as the manual tells users to write them. `states.zip` holds an instance of each."""

import math
from dataclasses import dataclass

import numpy as np

import kernelbandits as kb
from kernelbandits.kernels.regularity import Spectrum
from kernelbandits.optimize.methods.rule import Rule
from kernelbandits.storage import storable


@storable("user-greedy")
class Greedy(kb.Policy):
    def __init__(self, arms, *, seed=1, min_probability=0.05):
        super().__init__(arms, seed=seed, min_probability=min_probability)
        self._sums = np.zeros((len(self.arms), 2))

    def _learn(self, values, arms, rewards):
        np.add.at(self._sums, arms, np.column_stack([rewards, np.ones(len(arms))]))

    def _predict(self, values):
        return np.tile(self._sums[:, 0] / np.maximum(self._sums[:, 1], 1), (values.shape[0], 1))

    def _probabilities(self, values, masks):
        best = np.where(masks, self._predict(values), -np.inf).argmax(axis=1)
        return np.eye(len(self.arms))[best]

    def _add_arm(self):
        self._sums = np.vstack([self._sums, [0, 0]])

    def _remove_arm(self, position):
        self._sums = np.delete(self._sums, position, axis=0)

    def _add_columns(self, count):
        pass


@storable("user-custom-state")
class CustomStateGreedy(Greedy):
    """Drops an attribute that cannot be stored, and restores it on load."""

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "callback"}

    def __setstate__(self, state):
        vars(self).update(state, callback=len)


@storable("user-tagged")
class TaggedAdaptive(kb.AdaptiveSparkle):
    def __init__(self, arms, *, seed=1, tag="spring"):
        super().__init__(arms, seed=seed)
        self.tag = tag


@storable("user-kernel")
@dataclass(frozen=True)
class ScaledGaussian(kb.kernels.Kernel):
    rate: float = 0.5

    def _profile(self, u):
        return np.exp(-self.rate * u**2)

    def _density(self, w, dim):
        return (np.pi / self.rate) ** (dim / 2) * np.exp(-(w**2) / (4 * self.rate))

    def _spectrum(self, dim):
        return Spectrum(math.inf, sharp=True)


@storable("user-rule")
class RandomSearch(Rule):
    WIDTH = 1.0

    def __init__(self, setting, rng):
        super().__init__(setting, rng)
        self.observed_tickets = []

    def propose(self, pending):
        return self.rng.random(self.setting.dim), ("draw", len(self.observed_tickets))

    def observe(self, point, y, ticket):
        self.observed_tickets.append(ticket)
