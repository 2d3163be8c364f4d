import numpy as np
import pytest
from scipy import sparse, stats

import kernelbandits as kb
from kernelbandits.evaluation import encoded_log, off_policy
from kernelbandits.evaluation.encoded_log import EncodedLog

RNG = np.random.default_rng(0)
CUSTOMERS = RNG.permutation(2000) // 10
ATTRIBUTES, NOISE = RNG.normal(size=(200, 5))[CUSTOMERS], RNG.normal(size=2000)
STICKY_ARMS, RANDOM_ARMS = RNG.permutation(200)[CUSTOMERS] % 2, RNG.integers(2, size=2000)
AGES = RNG.integers(18, 80, 2000)


def encode_log(contexts, arms, propensities=0.5, groups=None):
    batch = contexts, arms, NOISE, propensities, None, groups
    return EncodedLog(lambda: [batch], 2, seed=0)


def count_unique(*columns):
    return len(set(zip(*columns, strict=True)))


@pytest.mark.parametrize(
    ("contexts", "arms", "groups"),
    [
        (ATTRIBUTES, RANDOM_ARMS, None),
        (sparse.csr_array(ATTRIBUTES), RANDOM_ARMS, None),
        ({"hour": NOISE, "Customer ID": CUSTOMERS}, RANDOM_ARMS, None),
        ({"hour": NOISE, "card": [f"k{index}" for index in CUSTOMERS]}, RANDOM_ARMS, None),
        ({"hour": NOISE, "income": ATTRIBUTES[:, 0]}, STICKY_ARMS, None),
        ({"hour": NOISE}, RANDOM_ARMS, [f"k{index}" for index in CUSTOMERS]),
    ],
    ids=["equal contexts", "sparse", "named", "many levels", "sticky arms", "groups"],
)
def test_rows_of_a_customer_share_a_cluster_and_a_fold(contexts, arms, groups):
    log = encode_log(contexts, arms, groups=groups)
    (batch,) = log.read_batches()
    folds = log.assign_folds(batch, 5)
    assert (
        count_unique(batch.cluster_ids) == count_unique(CUSTOMERS, batch.cluster_ids, folds) == 200
    )
    assert np.bincount(folds).min() > 200


@pytest.mark.parametrize(
    ("contexts", "arms", "propensities"),
    [
        ({"age": AGES, "region": AGES % 4, "member": RANDOM_ARMS[::-1]}, RANDOM_ARMS, 0.5),
        ({"hour": NOISE, "store": [f"s{index % 40}" for index in CUSTOMERS]}, RANDOM_ARMS, 0.5),
        ({"hour": NOISE, "id": np.arange(2000)}, RANDOM_ARMS, 0.5),
        ({"hour": NOISE, "age": AGES}, 1 * (AGES > 50), 0.5),
        ({"hour": NOISE, "age": AGES}, AGES % 2, 1.0),
        (RNG.normal(size=(6, 5))[CUSTOMERS % 6], RANDOM_ARMS, 0.5),
    ],
    ids=["chance", "segment", "row id", "confounder", "deterministic", "few contexts"],
)
def test_independent_rows_are_not_clustered(contexts, arms, propensities):
    assert encode_log(contexts, arms, propensities).cluster_rule is None


def test_missing_and_placeholder_identifiers_stay_independent():
    users = [None if i < 40 else "guest" if i < 100 else f"u{i}" for i in CUSTOMERS]
    (batch,) = encode_log({"user": users, "hour": NOISE}, RANDOM_ARMS).read_batches()
    assert count_unique(batch.cluster_ids) == 100 + 1000


def test_clusters_span_the_batches_of_a_sampled_log(monkeypatch):
    monkeypatch.setattr(encoded_log, "MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(encoded_log, "SAMPLE_ROW_COUNTS", (500, 500))
    parts = np.array_split(np.arange(2000), 7)
    batches = [(ATTRIBUTES[rows], RANDOM_ARMS[rows], NOISE[rows], 0.5) for rows in parts]
    log = EncodedLog(lambda: batches, 2, seed=0)
    first, second = (np.concatenate([b.cluster_ids for b in log.read_batches()]) for _ in range(2))
    assert count_unique(first) == count_unique(CUSTOMERS, first, second) == 200


def test_interval_matches_that_of_the_cluster_means():
    rewards, policy = NOISE + ATTRIBUTES[:, 0] * ATTRIBUTES[:, 1], np.full((2000, 2), 0.5)
    result = kb.evaluate(
        policy, AGES[:, None], RANDOM_ARMS, rewards, 0.5, "snips", groups=CUSTOMERS
    )
    expected_width = 2 * 1.97 * stats.sem(np.bincount(CUSTOMERS, rewards) / 10)
    assert result.high - result.low == pytest.approx(expected_width, rel=0.06)


def test_memorized_customers_give_a_false_lift_only_without_clusters(monkeypatch):
    rng = np.random.default_rng(1)
    contexts, rewards = rng.normal(size=(200, 80))[CUSTOMERS], rng.normal(size=200)[CUSTOMERS]
    log = kb.baselines.LinUcb(2), contexts, STICKY_ARMS, rewards, 0.5, "snips"
    assert kb.evaluate(*log, cross_fit=True).lift_over_best_arm.low < 0
    monkeypatch.setattr(encoded_log, "detect_clusters", lambda *_: None)
    monkeypatch.setattr(off_policy, "validate_columns", lambda *_: [])
    assert kb.evaluate(*log, cross_fit=True).lift_over_best_arm.low > 0
