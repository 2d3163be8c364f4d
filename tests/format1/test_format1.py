"""Format 1 files load, reproduce their recorded outputs and accept further updates."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits import storage

with zipfile.ZipFile(Path(__file__).with_name("files.zip")) as archive:
    FILES = {name: archive.read(name) for name in archive.namelist()}
EXPECTED = json.loads(FILES["expected.json"])


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_policy_loads_and_resumes(name):
    policy, expected = storage.loads(FILES[f"{name}.kb"]), EXPECTED["policies"][name]
    contexts = expected["contexts"]
    decisions = policy.choose_many(contexts)
    assert policy.seed is None  # these files have the default seed of format 1
    tolerance = 0.05 if isinstance(policy, kb.AdaptiveSparkle) else 1e-4  # it explores differently
    np.testing.assert_allclose(decisions.probabilities, expected["probabilities"], atol=tolerance)
    np.testing.assert_allclose(policy.predict(contexts), expected["predictions"], atol=1e-5)
    assert policy.selected_features() == expected["selected"]

    rounds = policy.rounds
    for context in contexts * 6:  # enough for a refit
        arm = policy.choose(context).arm
        policy.learn(context, arm, arm == "letter")
    assert policy.rounds == rounds + 72
    assert np.isfinite(policy.predict(contexts)).all()


def test_every_policy_class_has_fixture():
    classes = {expected["class"] for expected in EXPECTED["policies"].values()}
    assert classes == {"AdaptiveSparkle", "Sparkle", *kb.baselines.__all__}


@pytest.mark.parametrize("method", EXPECTED["optimizers"])
def test_optimizer_loads_and_resumes(method):
    optimizer, expected = storage.loads(FILES[f"{method}.kb"]), EXPECTED["optimizers"][method]
    assert [list(trial) for trial in optimizer.history] == expected["history"]
    assert optimizer.pending == [expected["pending"]]
    assert optimizer.predict(expected["pending"]) == pytest.approx(expected["prediction"], abs=1e-5)

    optimizer.tell(expected["pending"], 0.0)
    for _ in range(5):
        x = optimizer.ask()
        optimizer.tell(x, x["rate"])
    assert (len(optimizer.history), optimizer.pending) == (len(expected["history"]) + 6, [])
