"""The coverage of 95% intervals for catalogues, numeric arms, candidates and slates.

    python -m benchmarks.arm_coverage [--logs N] [KIND ...]

A policy is trained on one log, and scored on further logs of 2,000 decisions: all of them by snips,
and a fifth by dr. Its true value is that of the best choices, less its regret on new contexts.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

import kernelbandits as kb
from benchmarks.coverage import print_row

DECISION_COUNT, POPULATION_SIZE = 2000, 500_000
ITEMS = np.random.default_rng(0).normal(size=(20, 2))
POSITION_EFFECTS = np.array([1.0, 0.7, 0.4])


class Log(NamedTuple):
    contexts: np.ndarray
    arms: Any
    means: np.ndarray
    propensities: np.ndarray
    arguments: dict  # of `evaluate`


def draw_arms(rng, probabilities):
    arms = rng.multinomial(1, probabilities).argmax(axis=1)
    return arms, probabilities[np.arange(len(arms)), arms]


def compute_item_means(x, features):
    return features[..., 0] * x[..., 0] + 0.5 * features[..., 1]


def compute_regret(probabilities, means):
    return np.mean(means.max(axis=1) - (probabilities * means).sum(axis=1))


class Catalog:
    def create_policy(self):
        return kb.AdaptiveSparkle(len(ITEMS), arm_features=ITEMS, seed=0)

    def draw_log(self, rng, x):
        arms, propensities = draw_arms(rng, softmax(0.3 * x[:, [1]] * ITEMS[:, 0], axis=1))
        return Log(x, arms, compute_item_means(x, ITEMS[arms]), propensities, {})

    def compute_optimum(self, rng, x):
        return compute_item_means(x[:, None], ITEMS).max(axis=1).mean()

    def compute_regret(self, policy, rng, x):
        return compute_regret(policy.probabilities(x), compute_item_means(x[:, None], ITEMS))


class NumericArm:
    def create_policy(self):
        return kb.AdaptiveSparkle(kb.Real(0, 1), seed=0)

    def compute_means(self, x, doses):
        return -8 * (doses - 0.5 - 0.15 * np.tanh(x[..., 0])) ** 2

    def draw_log(self, rng, x):
        doses = rng.random(len(x))
        return Log(x, doses, self.compute_means(x, doses), 1.0, {})

    def compute_optimum(self, rng, x):
        return 0.0

    def compute_regret(self, policy, rng, x):
        means = self.compute_means(x[:, None], np.array(policy.arms))
        return -(policy.probabilities(x) * means).sum(axis=1).mean()


class Candidates:
    """Four candidates per row, whose names never repeat."""

    def create_policy(self):
        return kb.AdaptiveSparkle(seed=0)

    def draw_candidates(self, rng, row_count):
        features, first_name = rng.normal(size=(row_count, 4, 2)), int(rng.integers(2**40))
        names = first_name + np.arange(4 * row_count).reshape(-1, 4)
        sets = [
            dict(zip(*pair, strict=True)) for pair in zip(names.tolist(), features, strict=True)
        ]
        return names, features, sets

    def draw_log(self, rng, x):
        names, features, sets = self.draw_candidates(rng, len(x))
        slots, propensities = draw_arms(rng, softmax(0.4 * features[:, :, 1], axis=1))
        logged = np.arange(len(x)), slots
        means = compute_item_means(x, features[logged])
        return Log(x, names[logged], means, propensities, {"candidates": sets})

    def compute_optimum(self, rng, x):
        return compute_item_means(x[:, None], rng.normal(size=(len(x), 4, 2))).max(axis=1).mean()

    def compute_regret(self, policy, rng, x):
        _, features, sets = self.draw_candidates(rng, len(x))
        probabilities = policy.probabilities(x, candidates=sets)
        return compute_regret(probabilities, compute_item_means(x[:, None], features))


class Slates:
    """Three of eight arms."""

    def create_policy(self):
        return kb.AdaptiveSparkle(8, arm_features=ITEMS[:8], seed=0)

    def compute_means(self, x, slates):
        return (2 + compute_item_means(x[:, None], ITEMS[slates])) * POSITION_EFFECTS

    def draw_log(self, rng, x):
        scores, draws = 0.3 * x[:, [1]] * ITEMS[:8, 0], []
        for _ in POSITION_EFFECTS:
            draws.append(draw_arms(rng, softmax(scores, axis=1)))
            scores[np.arange(len(x)), draws[-1][0]] = -np.inf
        slates, propensities = map(np.column_stack, zip(*draws, strict=True))
        means, positions = self.compute_means(x, slates).ravel(), np.tile([0, 1, 2], len(x))
        return Log(
            x.repeat(3, axis=0),
            slates.ravel(),
            means,
            propensities.ravel(),
            {"positions": positions},
        )

    def compute_optimum(self, rng, x):
        slates = np.argsort(-compute_item_means(x[:, None], ITEMS[:8]))[:, :3]
        return self.compute_means(x, slates).mean()

    def compute_regret(self, policy, rng, x):
        slates = np.array([policy.rank_arms(row, 3).arms for row in x])
        return self.compute_optimum(rng, x) - self.compute_means(x, slates).mean()


KINDS = {
    "catalogue": Catalog(),
    "numeric arm": NumericArm(),
    "candidates": Candidates(),
    "slates": Slates(),
}


def train_policy(kind, rng):
    policy, log = kind.create_policy(), kind.draw_log(rng, rng.normal(size=(DECISION_COUNT, 3)))
    arguments = dict(log.arguments)
    if sets := arguments.pop("candidates", None):
        arguments["features"] = [each[arm] for each, arm in zip(sets, log.arms, strict=True)]
    policy.learn_many(log.contexts, log.arms, rng.normal(log.means), **arguments)
    return policy


def measure_kind(kind, log_count):
    rng = np.random.default_rng(1)
    policy = train_policy(kind, rng)
    population = rng.normal(size=(POPULATION_SIZE, 3))
    regret = kind.compute_regret(policy, rng, population[:DECISION_COUNT])
    true_value = kind.compute_optimum(rng, population) - regret
    outcomes = {"snips": [], "dr": [], "supported": []}
    for index in range(log_count):
        log = kind.draw_log(rng, rng.normal(size=(DECISION_COUNT, 3)))
        fields = log.contexts, log.arms, rng.normal(log.means), log.propensities
        for method in ("snips", "dr")[: 1 + (index % 5 == 0)]:
            result = kb.evaluate(policy, *fields, method, **log.arguments)
            outcomes["supported"].append(result.supported)
            outcomes[method] += [result.low <= true_value <= result.high] * result.supported
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--logs", type=int, default=150)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Arms | snips | dr | supported |\n|---|--:|--:|--:|")
    for name in options.kinds:
        print_row(name, measure_kind(KINDS[name], options.logs))
