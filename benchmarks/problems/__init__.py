"""The contextual-bandit problems on which policies are compared.

The scenarios and the tables are read from the directory that KERNELBANDITS_DATA names.
"""

import os
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks.problems.development import DEVELOPMENT
from benchmarks.problems.drifting import DRIFTING
from benchmarks.problems.held_out import HELD_OUT

SCENARIOS = (
    "sines-k2-s5-d30",
    "sines-k5-s2-d100",
    "sines-k2-s2-d500",
    "linear-k3-d100",
    "skewed-k4-d200",
    "clicks-k4-d50",
    "interaction-k3-d30",
)
TABLES = ("warfarin", "mushroom", "shuttle", "adult", "magic", "splice", "madelon", "pcmac")
SMALL_TABLES = (
    *("banana", "chess", "churn", "contraceptive", "german", "hpc"),
    *("letter", "penbased", "segment", "texture", "twonorm", "vehicle"),
)
GROUPS = {
    "scenarios": SCENARIOS,
    "tables": TABLES,
    "small-tables": SMALL_TABLES,
    "held-out": tuple(HELD_OUT),
    "development": tuple(DEVELOPMENT),
    "many-classes": ("isolet",),
}


def get_data_directory():
    if "KERNELBANDITS_DATA" not in os.environ:
        raise SystemExit("set KERNELBANDITS_DATA to the directory of public data sets")
    return Path(os.environ["KERNELBANDITS_DATA"]).resolve()


@cache
def data_script(path):
    """A script that is kept with the public data sets."""
    return SimpleNamespace(**runpy.run_path(str(get_data_directory() / path)))


@cache
def _load_table(name, raw):
    loader = data_script("load.py")
    if name not in SMALL_TABLES:
        return loader.frame(name) if raw else loader.load(name)
    table = pd.read_csv(get_data_directory() / "tables" / f"{name}.csv.gz")
    labels = pd.factorize(table.pop("label"), sort=True)[0]
    return table if raw else loader.encode(table).to_numpy(), np.eye(labels.max() + 1)[labels]


def make_problem(name, seed, *, raw=False, horizon=None):
    """Contexts (n, d), mean rewards (n, K) and observed rewards (n, K).

    Categories are one-hot columns of an array. With `raw`, a problem that has named columns comes
    as a data frame instead, text and missing values included. `horizon` applies to the scenarios.
    """
    if name in SCENARIOS:
        return data_script("../scenarios.py").make(name, seed, horizon)
    rng = np.random.default_rng(seed)
    if generate := (DEVELOPMENT | HELD_OUT | DRIFTING).get(name):
        contexts, means, rewards = generate(rng)
        if isinstance(contexts, pd.DataFrame) and not raw:
            contexts = pd.get_dummies(contexts).to_numpy(float)
    else:
        contexts, is_correct = _load_table(name, raw)
        order = rng.permutation(len(is_correct))
        contexts = contexts.iloc[order].reset_index(drop=True) if raw else contexts[order]
        means = rewards = is_correct[order]
    if isinstance(contexts, np.ndarray):
        contexts = np.ascontiguousarray(contexts, dtype=float)
    return contexts, means, rewards


def list_rows(contexts):
    """Contexts one at a time, as an application holds them: arrays or mappings."""
    return contexts.to_dict("records") if isinstance(contexts, pd.DataFrame) else list(contexts)
