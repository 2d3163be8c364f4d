"""E-mails to 30% of Hillstrom's customers: AdaptiveSparkle beside a LightGBM model per arm.

    python -m benchmarks.hillstrom

The reward is `visit`. All policies are cross-fitted on the same folds and scored by snips.
"""

from time import process_time

import lightgbm
import numpy as np
from threadpoolctl import threadpool_limits

import kernelbandits as kb
from benchmarks.problems import data_script

ARMS = np.array(["No E-Mail", "Mens E-Mail", "Womens E-Mail"])
SMALL_TREES = {"num_leaves": 4, "min_data_in_leaf": 200, "learning_rate": 0.05}


class LightGbmPerArm(kb.Policy):
    """Greedy on one classifier per arm. It learns from one batch of numeric columns."""

    def __init__(self, arms, settings):
        super().__init__(arms)
        self.settings = settings

    def _learn(self, values, arms, rewards):
        settings = {"objective": "binary", "num_threads": 1, "verbose": -1} | self.settings
        self.models = [
            lightgbm.train(settings, lightgbm.Dataset(values[arms == arm], rewards[arms == arm]))
            for arm in range(len(self.arms))
        ]

    def _predict(self, values):
        return np.column_stack([model.predict(values, num_threads=1) for model in self.models])

    def _probabilities(self, values, masks):
        return np.eye(len(self.arms))[np.where(masks, self._predict(values), -1).argmax(axis=1)]

    def _reject_change(self, *_):
        raise NotImplementedError("the arms and columns are fixed")

    _add_arm = _remove_arm = _add_columns = _reject_change


def format_estimate(estimate, sign=""):
    return "{:{s}.4f} ({:{s}.4f} to {:{s}.4f})".format(
        estimate.value, estimate.low, estimate.high, s=sign
    )


def main():
    loader = data_script("load.py")
    log = loader.logged("hillstrom")
    one_hot, outcomes = loader.encode(log.context), (ARMS[log.arm], log.reward, log.propensity)
    policies = {
        "AdaptiveSparkle": (kb.AdaptiveSparkle(sorted(ARMS)), log.context),
        "LightGBM per arm, defaults": (LightGbmPerArm(ARMS, {}), one_hot),
        "LightGBM per arm, 4 leaves": (LightGbmPerArm(ARMS, SMALL_TREES), one_hot),
    }
    print("| Policy | Visit rate | Lift over random targeting | CPU seconds |\n|---|--:|--:|--:|")
    for name, (policy, contexts) in policies.items():
        start_time = process_time()
        result = kb.evaluate(
            policy, contexts, *outcomes, "snips", cross_fit=True, control="No E-Mail", max_share=0.3
        )
        cells = format_estimate(result), format_estimate(result.lift_over_random, "+")
        print(f"| {name} | {' | '.join(cells)} | {process_time() - start_time:.1f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
