"""Dask data frames, on a cluster of separate processes."""

import copy
import os
import pickle
import signal
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.evaluation.simulation import sweep
from kernelbandits.observations import buffer, reservoir
from kernelbandits.observations.partitions import ObservationBatch, Partition

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")

ARMS = ["keep", "offer", "rare"]
COLUMNS = ["x", "city", "late", "noise"]
ROW_COUNT = 200_000  # more than the sample holds
TOLERANCE = 1e-6


def make_log(row_count):
    """Sorted by city, and `late` is empty at first, so no partition is representative."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "city": np.sort(rng.choice(["east", "north", "west"], row_count)),
            "late": np.where(
                np.arange(row_count) < row_count / 2, None, rng.choice(["a", "b"], row_count)
            ),
            "noise": rng.integers(10, size=row_count),
            "arm": rng.choice(ARMS, row_count, p=[0.6, 0.39, 0.01]),
        }
    )
    effect = np.sin(log.x) + (log.city == "west")
    return log.assign(reward=(log.arm == "offer") * effect + rng.normal(size=row_count))


@cache
def create_untrained(policy_class):
    """Its copies share their salts, so their fingerprints are comparable."""
    return policy_class(ARMS, seed=0)


def train_policy(log, policy_class=kb.AdaptiveSparkle):
    policy = copy.deepcopy(create_untrained(policy_class))
    policy.learn_many(log[COLUMNS], log["arm"], log["reward"])
    return policy


@pytest.fixture(scope="module")
def client():
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        yield client


@pytest.fixture(scope="module")
def log():
    return make_log(ROW_COUNT)


@pytest.fixture(scope="module")
def local_policy(log):
    return train_policy(log)


def create_worker_killer(marker):
    """An identity function that kills the first worker to find the file `marker`."""

    def kill_once(value):
        with suppress(FileNotFoundError):
            marker.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    return kill_once


def test_fit_with_worker_failure_matches_local_fit(client, log, local_policy, tmp_path):
    marker, read_counter = tmp_path / "marker", tmp_path / "reads"
    kill_once = create_worker_killer(marker)

    def read(part):
        with read_counter.open("a") as file:
            file.write(".")
        if read_counter.stat().st_size == 10:  # halfway through the pass that draws the sample
            marker.touch()
        return kill_once(part)

    frame = dd.from_pandas(log, npartitions=7)
    workers = set(client.run(os.getpid).values())
    policy = train_policy(frame.map_partitions(read, meta=frame))
    assert len(workers - set(client.run(os.getpid).values())) == 1
    assert (policy.rounds, policy.schema.kinds) == (ROW_COUNT, local_policy.schema.kinds)
    assert sorted(policy.schema.get_levels("city")) == ["east", "north", "west"]
    assert_allclose(policy.predict(log[::100]), local_policy.predict(log[::100]), atol=TOLERANCE)
    np.testing.assert_equal(
        policy.fingerprints.get_sample(), local_policy.fingerprints.get_sample()
    )
    assert set(policy.selected_features()[:2]) == {"x", "city"}


def test_streamed_fit_matches_local_fit(log, local_policy):
    policy = kb.AdaptiveSparkle(ARMS)
    parts = [log[start : start + 17_000] for start in range(0, ROW_COUNT, 17_000)]
    policy.learn_batches(lambda: ((part[COLUMNS], part.arm, part.reward) for part in parts))
    assert_allclose(policy.predict(log[::100]), local_policy.predict(log[::100]), atol=TOLERANCE)


def test_partition_sample_and_inference_copy_are_small(local_policy):
    arms, size = np.arange(50_000) % 2, 2 * buffer.MAX_ROW_COUNT
    piece = Partition(
        ObservationBatch(np.zeros((50_000, 3)), arms, arms / 1), 0, np.full(2, 2_500_000)
    )
    assert len(reservoir.sample_partition(piece, 0).keys) == pytest.approx(size / 100, rel=0.15)
    assert (
        len(pickle.dumps(local_policy._copy_for_inference())) < len(pickle.dumps(local_policy)) / 10
    )


def test_decisions_are_lazy_exact_and_repeatable(client, log, local_policy, tmp_path):
    policy, row_count = storage.loads(storage.dumps(local_policy)), log[::50].reset_index(drop=True)
    policy.min_probability = 0.2
    expected = policy.probabilities(row_count, ["keep", "offer"])
    dd.from_pandas(row_count, npartitions=4).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    decisions = policy.choose_many(frame[COLUMNS], ["offer", "keep"])
    policy.remove_arm("offer")  # does not affect the lazy result

    probabilities, arms = decisions.probabilities.compute(), decisions.arm.compute()
    assert list(probabilities) == ARMS
    assert_allclose(probabilities, expected, atol=1e-12)
    assert_allclose(decisions.probability.compute(), expected[arms.to_numpy()[:, None] == ARMS])
    assert np.mean(arms == "offer") == pytest.approx(expected[:, 1].mean(), abs=0.02)
    assert_array_equal(frame.assign(chosen=decisions.arm).compute().chosen, arms)
    assert_array_equal(decisions.arm.tail(50), arms[-50:])


def test_partitions_and_calls_draw_independently(client):
    frame, policy = (
        dd.concat([dd.from_pandas(pd.DataFrame({"x": np.zeros(50)}))] * 2),
        kb.baselines.Uniform(2),
    )
    draws = [policy.choose_many(frame).arm.compute().to_numpy().reshape(2, 50) for _ in range(2)]
    assert len(np.unique(np.concatenate(draws), axis=0)) == 4


@pytest.mark.parametrize("policy_class", [kb.AdaptiveSparkle, kb.baselines.LinUcb])
def test_column_kinds_are_inferred_from_all_partitions(client, policy_class):
    log = make_log(600).assign(late=["2024-01-31"] * 400 + ["never"] * 200)
    frame = dd.from_pandas(log, npartitions=6)
    policy, reference = (
        train_policy(frame[frame.city != "north"], policy_class),
        train_policy(log[log.city != "north"], policy_class),
    )
    assert (
        policy.schema.kinds
        == reference.schema.kinds
        == ["number", "category", "category", "number"]
    )
    assert_allclose(policy.predict(log), reference.predict(log), atol=TOLERANCE)


@pytest.mark.parametrize("write_index", [False, True])
def test_small_parquet_files_keep_rows_aligned(client, tmp_path, write_index):
    """Dask fuses small files into partitions, by a factor that depends on the columns read."""
    log = make_log(600)
    dd.from_pandas(log, npartitions=20).to_parquet(tmp_path, write_index=write_index)
    frame = dd.read_parquet(tmp_path)
    policy, reference = (train_policy(table, kb.baselines.LinUcb) for table in (frame, log))
    assert_allclose(policy.predict(log), reference.predict(log), atol=TOLERANCE)
    with pytest.raises(ValueError, match="cannot be matched"):
        policy.learn_many(frame[COLUMNS], frame.arm, frame.reward[frame.x > 0])


def test_invalid_input_raises_and_preserves_state(client):
    log, policy = make_log(90), train_policy(make_log(50))
    log.loc[65, "reward"] = np.nan
    frame, before = dd.from_pandas(log, npartitions=3), storage.dumps(policy)
    with pytest.raises(ValueError, match="partition 2: the reward in row 5"):
        policy.learn_many(frame[COLUMNS], frame.arm, frame.reward)
    with pytest.raises(ValueError, match="arms must be a Dask series"):
        policy.learn_many(frame[COLUMNS], log.arm, frame.reward)
    with pytest.raises(ValueError, match="cannot be matched"):
        policy.learn_many(frame[COLUMNS], frame.arm, frame.shuffle("x").reward)
    with pytest.raises(ValueError, match="lacks column 'city'"):
        policy.choose_many(frame.drop(columns="city"))
    with pytest.raises(ValueError, match="unknown arm"):
        policy.choose_many(frame, [["keep"]] * 90)
    assert storage.dumps(policy) == before


def test_sweep_with_worker_failure_matches_local_runs(client, tmp_path):
    kill_once = create_worker_killer(marker := tmp_path / "marker")

    class CrashingUniform(kb.baselines.Uniform):
        def selected_features(self):
            return kill_once([])

    contexts = np.random.default_rng(0).normal(size=(100, 2))
    client.wait_for_workers(2)
    expected = sweep(CrashingUniform(2), contexts, contexts, range(4))
    marker.touch()
    runs = sweep(CrashingUniform(2), contexts, contexts, range(4), executor=client)
    assert not marker.exists()
    assert_array_equal([run.regret for run in runs], [run.regret for run in expected])
