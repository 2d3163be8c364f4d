"""Write `states.zip`: format 1 files of the states that `files.zip` lacks, and the result of
`replay_object` for the files of both archives.

    python -m tests.format1.write_states

It runs only with the release that writes format 1 (commit 38d41df) installed.
"""

import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

import kernelbandits as kb
from kernelbandits import kernels, storage
from kernelbandits.optimize.methods.calibrated import RULES
from tests.format1 import replay, user_classes

ARMS = ["call", "letter"]
CUSTOMER_COLUMNS = ["age", "city", "member"]


def train_policy(policy, row_count, column_names, batch_count=4, noise=0.1):
    rng = np.random.default_rng(0)
    for _ in range(batch_count):
        contexts = replay.make_contexts(rng, row_count // batch_count, column_names)
        signal = replay.compute_signal(contexts)
        arms = rng.integers(2, size=len(signal))
        rewards = (2 * arms - 1) * signal + rng.normal(0, noise, len(signal))
        policy.learn_many(contexts, np.array(ARMS)[arms], rewards)
    return policy


def make_policies():
    joint = train_policy(kb.AdaptiveSparkle(ARMS, seed=1), 400, range(3))
    assert "(joint)" in joint.explain([0.1, 0.2, 0.3])["call"]
    with mock.patch("kernelbandits.additive.evidence.memory.MAX_ROWS", 256):  # for a small file
        subsampled = train_policy(kb.AdaptiveSparkle(ARMS, seed=1), 1200, CUSTOMER_COLUMNS, 12)
    assert len(subsampled.sample()) < 1200
    changed = train_policy(kb.AdaptiveSparkle([*ARMS, "visit"], seed=1), 200, CUSTOMER_COLUMNS)
    changed.remove_arm("visit")
    changed.add_arm("gift")
    wide = range(replay.SPARSE_COLUMN_COUNT)
    return {
        "adaptive-joint": joint,
        "adaptive-subsampled": subsampled,
        "adaptive-changed-arms": changed,
        "adaptive-sparse": train_policy(kb.AdaptiveSparkle(ARMS, seed=1), 120, wide),
        "sparkle-sparse": train_policy(kb.Sparkle(ARMS, 400, seed=1), 120, wide),
        "user-adaptive": train_policy(user_classes.TaggedAdaptive(ARMS), 120, CUSTOMER_COLUMNS),
        "user-greedy": train_policy(user_classes.Greedy(ARMS), 40, CUSTOMER_COLUMNS),
        "user-state": train_policy(user_classes.CustomStateGreedy(ARMS), 40, CUSTOMER_COLUMNS),
    }


def make_regressors():
    rng = np.random.default_rng(0)
    tables = {True: replay.make_customers(rng, 80), False: replay.make_contexts(rng, 60, range(3))}
    return {
        f"regressor-scale-{scale}".lower(): kb.SparseAdditiveRegressor(scale=scale).fit(
            table, replay.compute_signal(table)
        )
        for scale, table in tables.items()
    }


def make_kernels():
    families = [
        kernels.Dirichlet(order=4, lengthscale=0.5),
        kernels.GammaExponential(gamma=1.2, lengthscale=0.4),
        kernels.Matern(nu=1.5, lengthscale=0.3),
        kernels.PiecewisePolynomial(q=2, dim=2),
        kernels.RationalQuadratic(alpha=3.0),
        kernels.SquaredExponential(lengthscale=0.2),
        user_classes.ScaledGaussian(rate=0.7, lengthscale=0.6),
    ]
    return {f"kernel-{type(kernel).__name__.lower()}": kernel for kernel in families}


def make_optimizers():
    mixture = {"oil": (0, 80), "water": (0, 80), "salt": (0, 30), "heat": kb.Integer(20, 90)}
    table = {"dose": np.arange(40.0), "base": ["oil", "water", "wax", "gel"] * 10}
    with mock.patch.dict(RULES, {"random-search": user_classes.RandomSearch}):
        with mock.patch("kernelbandits.optimize.optimizer.METHODS", tuple(RULES)):
            user_rule = kb.Optimizer({"dose": kb.Integer(0, 30)}, "random-search", 30, seed=1)
        optimizers = {
            "totals": kb.Optimizer(mixture, seed=1, totals={("oil", "water", "salt"): 100}),
            "candidates": kb.Optimizer(candidates=table, budget=30, seed=1, minimize=True),
            "bounds-list": kb.Optimizer([(0, 1), (-2, 2)], seed=1, noise=0.1),
            "user-rule": user_rule,
        }
        for optimizer in optimizers.values():
            for index in range(14):
                optimizer.tell(optimizer.ask(), None if index == 5 else np.cos(index))
            optimizer.ask()
    return optimizers


def main():
    objects = make_policies() | make_regressors() | make_kernels() | make_optimizers()
    files = {f"{name}.kb": storage.dumps(value) for name, value in objects.items()}
    with zipfile.ZipFile(Path(__file__).with_name("files.zip")) as archive:
        earlier = {name: archive.read(name) for name in archive.namelist() if name.endswith(".kb")}
    answers = {
        name: replay.replay_object(storage.loads(data)) for name, data in (earlier | files).items()
    }
    files["answers.json"] = json.dumps(answers, default=np.ndarray.tolist)
    with zipfile.ZipFile(Path(__file__).with_name("states.zip"), "w", zipfile.ZIP_LZMA) as archive:
        for name, data in files.items():
            archive.writestr(name, data)


if __name__ == "__main__":
    main()
