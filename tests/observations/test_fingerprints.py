import numpy as np
import pytest
from scipy import sparse

from kernelbandits import storage
from kernelbandits.observations.fingerprints import CAPACITY, Fingerprints

EMPTY = Fingerprints()  # records are comparable if they share its salt


def make_log(row_count, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 6)) * (rng.random((row_count, 6)) < 0.7)
    values[rng.random(values.shape) < 0.05] = np.nan
    return values, rng.integers(3, size=row_count), rng.normal(size=row_count)


def compute_fingerprints(values, arms, rewards):
    fingerprints = EMPTY.create_empty()
    fingerprints.add_rows(values, arms, rewards)
    return fingerprints


def assert_same_sample(first, second):
    np.testing.assert_equal(first.get_sample(), second.get_sample())


@pytest.mark.parametrize("container", [np.asfortranarray, np.float32, sparse.csr_array])
def test_array_formats_give_equal_fingerprints(container):
    values, arms, rewards = make_log(200)
    assert_same_sample(
        compute_fingerprints(container(values), arms, rewards),
        compute_fingerprints(values, arms, rewards),
    )


def test_sample_is_order_invariant_and_bounded():
    values, arms, rewards = make_log(2 * CAPACITY)
    row_by_row = EMPTY.create_empty()
    for row in np.random.default_rng(0).permutation(len(arms)):
        row_by_row.add_row(values[row], int(arms[row]), rewards[row])
    assert_same_sample(row_by_row, compute_fingerprints(values, arms, rewards))
    assert len(row_by_row.get_sample()[0]) == CAPACITY
    assert len(storage.dumps(row_by_row)) < 400_000


def test_merged_partitions_equal_single_batch():
    log = make_log(3 * CAPACITY)
    merged = EMPTY.create_empty()
    for part in (slice(100), slice(100, 20_000), slice(20_000, None)):
        merged.merge(compute_fingerprints(*(field[part] for field in log)))
    assert_same_sample(merged, compute_fingerprints(*log))


def test_key_depends_on_every_column_arm_and_reward():
    flags = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(float)
    arms, rewards = np.repeat([0, 1, 0, 1], 1024), np.repeat([0.0, 0.0, 1.0, 1.0], 1024)
    keys, _, _ = compute_fingerprints(np.tile(flags, (4, 1)), arms, rewards).get_sample()
    assert len(keys) == 4096


def test_keys_depend_on_salt():
    log, salted = make_log(200), Fingerprints()
    salted.add_rows(*log)
    shared_keys = np.intersect1d(salted.get_sample()[0], compute_fingerprints(*log).get_sample()[0])
    assert len(shared_keys) == np.count_nonzero(~np.nan_to_num(log[0]).any(axis=1))


def test_subsample_keeps_smallest_keys():
    fingerprints = compute_fingerprints(*make_log(200))
    keys, _, max_key = fingerprints.subsample(50).get_sample()
    assert keys.tolist() == fingerprints.get_sample()[0][:50].tolist()
    assert max_key == keys[-1]


def test_remove_arm_equals_omitting_its_rows():
    values, arms, rewards = make_log(300)
    fingerprints = compute_fingerprints(values, arms, rewards)
    fingerprints.remove_arm(1)
    kept = arms != 1
    assert_same_sample(
        fingerprints, compute_fingerprints(values[kept], arms[kept] // 2, rewards[kept])
    )


def test_added_column_preserves_keys():
    values, arms, rewards = make_log(50)
    before = compute_fingerprints(values, arms, rewards)
    after = before.create_empty()
    after.add_rows(np.column_stack([values, np.arange(50.0)]), arms, rewards)
    assert_same_sample(after, before)
