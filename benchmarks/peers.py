"""Other contextual-bandit methods, and the settings among which each is tuned.

They get help that a live system lacks: scalings, bins, spline bases and the rewards' mean and
spread all come from the whole problem. A peer is built on all the contexts, and is then asked
about round `t`: `choose(t)`, followed by `learn(t, arm, reward)`.
"""

from functools import partial

import lightgbm
import numpy as np
import vowpalwabbit
from mabwiser.mab import MAB, LearningPolicy
from scipy import stats
from skglm import GroupLasso
from sklearn.linear_model import Lasso
from sklearn.preprocessing import SplineTransformer


def find_flag_columns(contexts):
    return ((contexts == 0) | (contexts == 1)).all(0)


def standardize_columns(contexts):
    """Centred columns. Those that are not flags get unit spread, after a log if very skewed."""
    columns = contexts.copy()
    for j in np.flatnonzero(~find_flag_columns(contexts) & (np.ptp(contexts, axis=0) > 0)):
        column = contexts[:, j]
        if column.min() >= 0 and stats.skew(column) > 2:
            column = np.log1p(column)
        columns[:, j] = column / column.std()
    return columns - columns.mean(0)


def bin_by_octiles(contexts):
    edges = np.quantile(contexts, np.linspace(0, 1, 9)[1:-1], axis=0)
    return np.where(find_flag_columns(contexts), contexts, sum(contexts > edge for edge in edges))


class VowpalWabbit:
    """Action-dependent features, with each context column crossed with the arm."""

    def __init__(self, contexts, arms, seed, *, rule, binned, options=""):
        self.rows = bin_by_octiles(contexts) if binned else standardize_columns(contexts)
        feature = "_%d" if binned else ":%.3f"
        self.shared = "shared |c" + "".join(f" x{j}{feature}" for j in range(contexts.shape[1]))
        self.actions = [f"|a arm{arm}" for arm in range(arms)]
        self.rng = np.random.default_rng(seed)
        self.model = vowpalwabbit.Workspace(
            f"--quiet --cb_explore_adf -q ca {rule} {options} --random_seed {seed}"
        )

    def choose(self, t):
        # Parsed once for both the prediction and the update: the fastest use from Python.
        self.parsed = self.model.parse([self.shared % tuple(self.rows[t].tolist()), *self.actions])
        self.probabilities = self.model.predict(self.parsed)
        remaining = self.rng.random() * sum(self.probabilities)
        for arm, probability in enumerate(self.probabilities):
            remaining -= probability
            if remaining < 0:
                return arm
        return int(np.argmax(self.probabilities))

    def learn(self, t, arm, reward):
        self.parsed[1 + arm].set_label_string(f"0:{-reward:.5f}:{self.probabilities[arm]:.6g}")
        self.model.learn(self.parsed)
        self.model.finish_example(self.parsed)


class Mabwiser:
    """LinUCB or LinTS. Each update inverts a matrix, so on wide problems they come in batches."""

    def __init__(self, contexts, arms, seed, *, rule, alpha=1.0, l2=1.0):
        count, width = contexts.shape
        # An intercept of this size is not shrunk harder as l2 grows.
        self.rows = np.column_stack([standardize_columns(contexts), np.full(count, l2**0.5)])
        self.model = MAB(list(range(arms)), rule(alpha=alpha, l2_lambda=l2), seed=seed)
        self.arms = arms
        self.batch = 1 if width <= 50 else 10 if width <= 200 else 25
        self.chosen, self.rewards = np.zeros(count, int), np.zeros(count)
        self.learned_count = 0

    def choose(self, t):
        return self.model.predict(self.rows[t : t + 1]) if self.learned_count else t

    def learn(self, t, arm, reward):
        self.chosen[t], self.rewards[t] = arm, reward
        if t + 1 - self.learned_count == (self.batch if self.learned_count else self.arms):
            new = slice(self.learned_count, t + 1)
            self.model.partial_fit(self.chosen[new], self.rewards[new], self.rows[new])
            self.learned_count = t + 1


class ModelPerArm:
    """Greedy on one regression per arm, which is refitted each time its rows grow by 15%.

    Round t is a uniform draw with probability `explore * arms / t`.
    """

    def __init__(self, regression, contexts, arms, seed, *, explore=10, **settings):
        self.regression = regression(contexts, arms, seed, **settings)
        self.rng = np.random.default_rng(seed)
        self.explore = explore
        self.history = [{} for _ in range(arms)]  # round -> reward
        self.fitted_row_counts = [0] * arms

    def choose(self, t):
        arms = len(self.history)
        if self.rng.random() < self.explore * arms / (t + 1):
            return int(self.rng.integers(arms))
        if 0 in self.fitted_row_counts:
            return self.fitted_row_counts.index(0)
        return int(np.argmax(self.regression.predict(t)))

    def learn(self, t, arm, reward):
        history = self.history[arm]
        history[t] = reward
        if len(history) >= max(8, 1.15 * self.fitted_row_counts[arm]):
            self.regression.fit(arm, list(history), np.array(list(history.values())))
            self.fitted_row_counts[arm] = len(history)


class Trees:
    def __init__(self, contexts, arms, seed, **settings):
        self.rows = contexts
        self.settings = {"max_bin": 31, "num_threads": 1, "verbose": -1, "seed": seed} | settings
        self.boosters = [None] * arms

    def fit(self, arm, rounds, rewards):
        data = lightgbm.Dataset(self.rows[rounds], rewards)
        self.boosters[arm] = lightgbm.train(self.settings, data)

    def predict(self, t):
        return [trees.predict(self.rows[t : t + 1], num_threads=1)[0] for trees in self.boosters]


class ScaledLasso:
    """A lasso whose penalty is a share of the universal threshold at the estimated noise."""

    def __init__(self, features, solvers, threshold):
        self.rows, self.solvers, self.threshold = features, solvers, threshold
        self.noise = np.ones(len(solvers))
        self.slopes = np.zeros((len(solvers), features.shape[1]))
        self.intercepts = np.zeros(len(solvers))

    def fit(self, arm, rounds, rewards):
        features, solver = np.asfortranarray(self.rows[rounds]), self.solvers[arm]
        for _ in range(2):
            solver.alpha = self.threshold * self.noise[arm] / len(rounds) ** 0.5
            solver.fit(features, rewards)
            deviation = (rewards - features @ solver.coef_).std()
            self.noise[arm] = max(deviation, self.noise[arm] / 2, 0.02)
        self.slopes[arm], self.intercepts[arm] = solver.coef_, solver.intercept_

    def predict(self, t):
        return self.slopes @ self.rows[t] + self.intercepts


def create_linear_lasso(contexts, arms, seed, penalty=0.6):
    features = standardize_columns(contexts)
    features /= features.std(0).clip(1e-9)
    solvers = [Lasso(tol=1e-3, warm_start=True) for _ in range(arms)]
    return ScaledLasso(features, solvers, penalty * np.sqrt(2 * np.log(contexts.shape[1])))


def compute_spline_basis(column, knots):
    """Orthonormal cubic splines of the column's ranks."""
    splines = SplineTransformer(n_knots=knots).fit_transform(stats.rankdata(column)[:, None])
    directions, sizes, _ = np.linalg.svd(splines - splines.mean(0), full_matrices=False)
    return directions[:, sizes > 1e-3 * sizes[0]] * len(column) ** 0.5


def create_spline_lasso(contexts, arms, seed, penalty=0.6, knots=5):
    bases = [compute_spline_basis(column, knots) for column in contexts.T if np.ptp(column) > 0]
    sizes = [basis.shape[1] for basis in bases]
    thresholds = stats.chi2.isf(1 / contexts.shape[1], sizes) ** 0.5
    solvers = [
        GroupLasso(sizes, weights=thresholds, tol=1e-3, max_epochs=200, warm_start=True)
        for _ in range(arms)
    ]
    return ScaledLasso(np.hstack(bases), solvers, penalty)


def run_peer(peer, rewards):
    """The arms that a peer chooses, round by round."""
    chosen = []
    for t, arm_rewards in enumerate(stats.zscore(rewards, axis=None).tolist()):
        arm = peer.choose(t)
        peer.learn(t, arm, arm_rewards[arm])
        chosen.append(arm)
    return chosen


def _list_settings(*lines):
    return [{}] + [{"options": line} for line in lines]


SQUARECB = _list_settings(
    "--gamma_scale 1000 -l 2", "--gamma_scale 100 --coin", "-l 2 --ignore_linear c"
)
EPSILON = _list_settings("-l 2", "-l 2 --epsilon 0.02", "--coin --epsilon 0.1")

# name -> (constructor, settings to tune among)
PEERS = {
    "vw-squarecb": (partial(VowpalWabbit, rule="--squarecb", binned=False), SQUARECB),
    "vw-squarecb-binned": (partial(VowpalWabbit, rule="--squarecb", binned=True), SQUARECB),
    "vw-epsilon": (partial(VowpalWabbit, rule="", binned=False), EPSILON),
    "vw-epsilon-binned": (partial(VowpalWabbit, rule="", binned=True), EPSILON),
    "linucb": (
        partial(Mabwiser, rule=LearningPolicy.LinUCB),
        [{}, {"alpha": 0.3, "l2": 10}, {"alpha": 1, "l2": 100}, {"alpha": 2, "l2": 500}],
    ),
    "lints": (
        partial(Mabwiser, rule=LearningPolicy.LinTS),
        [{}, {"alpha": 0.2, "l2": 10}, {"alpha": 0.3, "l2": 100}],
    ),
    "lightgbm": (
        partial(ModelPerArm, Trees),
        [
            {},
            {"num_leaves": 2, "min_data_in_leaf": 5, "learning_rate": 0.3},
            {"num_leaves": 2, "min_data_in_leaf": 10, "explore": 20},
            {"num_leaves": 3, "min_data_in_leaf": 3, "learning_rate": 0.2, "explore": 2},
            {"num_leaves": 4, "min_data_in_leaf": 5, "learning_rate": 0.15, "explore": 5},
            {"num_leaves": 6, "min_data_in_leaf": 5, "extra_trees": True, "explore": 3},
        ],
    ),
    "lasso": (
        partial(ModelPerArm, create_linear_lasso),
        [{"explore": explore} for explore in (0.7, 2, 10, 30)]
        + [{"explore": explore, "penalty": 0.35} for explore in (2, 10)],
    ),
    "spline-group-lasso": (
        partial(ModelPerArm, create_spline_lasso),
        [
            *({"explore": explore} for explore in (1, 3, 10)),
            {"explore": 25, "penalty": 0.7},
            {"explore": 5, "knots": 3},
            {"explore": 10, "knots": 3, "penalty": 0.7},
        ],
    ),
}
