"""What a policy file holds about the people in its training log."""

from hashlib import blake2b

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.evaluation.off_policy import TrainingRowsError
from tests.format1.archives import FILES
from tests.format1.user_classes import Greedy
from tests.policies.cases import POLICY_FACTORIES

ROW_COUNT = 480
NEEDS_ROWS = {"knn-ucb", "kernel-ridge-naive", "lasso", "lin-ucb"}


def make_log():
    """Levels have equal counts, so any ordering by hash would show. Customers have effects."""
    rng = np.random.default_rng(0)
    customers = rng.permutation(ROW_COUNT) % 12
    contexts = pd.DataFrame(
        {
            "contact": [f"user{index}@example.org" for index in customers],
            "note": [f"remark {index}" for index in range(ROW_COUNT)],
            "colour": np.array(["crimson", "indigo"])[rng.permutation(ROW_COUNT) % 2],
            "city": np.array(["Leeds", "York", "Hull"])[rng.permutation(ROW_COUNT) % 3],
        }
        | {f"x{index}": rng.normal(size=ROW_COUNT) for index in range(3)}
    )
    arms = rng.integers(2, size=ROW_COUNT)
    effects = 2 * (contexts.city == "York") + 2 * (customers < 4) - 1.5
    effects += 2 * np.sin(contexts.x0 + contexts.x1 + contexts.x2)
    return contexts, arms, (arms * effects).to_numpy() + rng.normal(0, 0.1, ROW_COUNT)


CONTEXTS, ARMS, REWARDS = make_log()


def train_policy(create_policy):
    policy = create_policy(2)
    policy.learn_many(CONTEXTS[:-20], ARMS[:-20], REWARDS[:-20])
    for row in zip(CONTEXTS[-20:].to_dict("records"), ARMS[-20:], REWARDS[-20:], strict=True):
        policy.learn(*row)
    return policy


def assert_text_is_absent(data, texts):
    for text in texts:
        unsalted = int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
        for needle in text.encode(), np.float64(unsalted).tobytes(), str(unsalted).encode():
            assert needle not in data, text


@pytest.fixture(scope="module", params=POLICY_FACTORIES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def policy(name):
    return train_policy(POLICY_FACTORIES[name])


def test_file_holds_no_identifier_or_rare_text(policy):
    data = storage.dumps(policy)
    assert_text_is_absent(data, [*CONTEXTS.contact[:30], *CONTEXTS.note[:30]])
    assert_array_equal(storage.loads(data).predict(CONTEXTS), policy.predict(CONTEXTS))


def test_predictions_do_not_depend_on_salt(name, policy):
    reference = train_policy(POLICY_FACTORIES[name])
    cities = [each.schema.encode_table(CONTEXTS[:1])[0, 3] for each in (policy, reference)]
    assert cities[0] != cities[1]
    assert_array_equal(policy.predict(CONTEXTS), reference.predict(CONTEXTS))
    assert_array_equal(policy.probabilities(CONTEXTS), reference.probabilities(CONTEXTS))


def test_file_without_rows_decides_identically_or_is_refused(name, policy, tmp_path):
    path = tmp_path / "policy.kb"
    if name in NEEDS_ROWS:
        with pytest.raises(ValueError, match="include_rows=False is not available"):
            policy.save(path, include_rows=False)
        assert not path.exists()
        return
    policy.save(path, include_rows=False)
    data, loaded = path.read_bytes(), kb.load(path)
    assert_array_equal(loaded.probabilities(CONTEXTS), policy.probabilities(CONTEXTS))
    assert_array_equal(loaded.predict(CONTEXTS), policy.predict(CONTEXTS))
    assert len(loaded.schema.get_levels("city")) == (0 if name == "uniform" else 3)

    cells = np.column_stack([CONTEXTS[["x0", "x1", "x2"]], REWARDS])
    is_stored = np.array([[cell.tobytes() in data for cell in row] for row in cells])
    assert is_stored.sum(axis=1).max() < 3  # single cells remain as knots and thresholds
    loaded.learn_many(CONTEXTS[:50], ARMS[:50], REWARDS[:50])
    assert np.isfinite(loaded.predict(CONTEXTS)).all()


@pytest.mark.parametrize("include_rows", [True, False])
def test_loaded_policy_recognizes_its_training_log(tmp_path, include_rows):
    train_policy(kb.baselines.Uniform).save(tmp_path / "policy.kb", include_rows=include_rows)
    with pytest.raises(TrainingRowsError):
        kb.evaluate(kb.load(tmp_path / "policy.kb"), CONTEXTS[:300], ARMS[:300], REWARDS[:300], 0.5)


def test_subclass_must_declare_that_it_holds_no_rows(tmp_path):
    with pytest.raises(ValueError, match="_can_decide_without_rows"):
        Greedy(2).save(tmp_path / "policy.kb", include_rows=False)


@pytest.mark.parametrize("model", ["policy", "catalog", "regressor"])
def test_only_used_attributes_are_spelled(model):
    contexts, y = CONTEXTS[["contact", "colour", "city"]], 3.0 * (CONTEXTS.city == "York")
    y += CONTEXTS.contact.str.len() + np.random.default_rng(0).normal(0, 0.1, ROW_COUNT)
    if model != "regressor":
        arm_features = [[0.0], [1.0]] if model == "catalog" else None
        (fitted := kb.AdaptiveSparkle(2, arm_features=arm_features)).learn_many(contexts, ARMS, y)
    else:
        fitted = kb.SparseAdditiveRegressor(lam=0.1).fit(contexts, y)
    assert set(fitted.selected_features()) == {"contact", "city"}
    data = storage.dumps(fitted)
    assert_text_is_absent(data, ["crimson", "indigo", *CONTEXTS.contact[:30]])
    assert set(storage.loads(data).curve("city").labels) == {"Leeds", "York", "Hull"}
    assert not any("@" in label for label in fitted.curve("contact").labels)


def test_saving_format_1_policy_again_removes_unused_spellings():
    assert b"Leeds" in FILES["uniform.kb"]
    assert b"Leeds" not in storage.dumps(storage.loads(FILES["uniform.kb"]))
