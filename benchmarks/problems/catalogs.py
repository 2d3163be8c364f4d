"""Problems whose arms have features, or are numbers."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kernelbandits as kb
from benchmarks.problems import data_script

GROUPS = {
    "scenarios": ("catalog", "news", "embeddings", "price", "dose", "uninformative"),
    "tables": (
        "jester",
        "oboe",
        "aslib_sat18",
        "buchwald_hartwig",
        "suzuki",
        "coat",
        "warfarin-dose",
    ),
}
ARM_RANGES = {
    "price": kb.Real(5, 50, step=1),
    "dose": kb.Real(0, 1, step=0.02),
    "warfarin-dose": kb.Real(5, 100, step=2.5),
}


class CatalogProblem(NamedTuple):
    matrices: Any  # numeric contexts, arm_features, available, means and rewards, for the peers
    contexts: Any  # one raw context per round
    arm_features: Any

    def create_policy(self, name, seed):
        if name in ARM_RANGES:
            return kb.AdaptiveSparkle(ARM_RANGES[name], seed=seed)
        return kb.AdaptiveSparkle(len(self.arm_features), arm_features=self.arm_features, seed=seed)

    def compute_regret(self, chosen):
        means = np.where(self.matrices.available, self.matrices.means, -np.inf)
        return float(np.sum(means.max(axis=1) - means[np.arange(len(means)), chosen]))


def load_problem(name, seed):
    """The generators and loaders are kept with the public data sets."""
    scenarios = data_script("../action_scenarios.py")
    if name in GROUPS["scenarios"]:
        matrices = scenarios.make_problem(name, seed)
        return CatalogProblem(matrices, matrices.contexts, matrices.arm_features)
    directory = Path(os.environ["KERNELBANDITS_DATA"]).resolve()
    if str(directory.parent) not in sys.path:
        sys.path.append(str(directory.parent))
    tables = data_script("../action_tables.py")
    if name == "warfarin-dose":
        matrices, contexts, arms = tables.load_warfarin_dose(seed)
    else:
        matrices, contexts, arms = tables.load_problem(directory / "actions" / name, seed)
    return CatalogProblem(matrices, contexts.to_dict("records"), arms)
