"""Missing and late rewards: what is learnt, exported and reported must be unbiased."""

import numpy as np
import polars as pl
import pytest

from kernelbandits.service.database import settlement


@pytest.fixture
def read_export(run_command):
    def read_export(target):
        run_command("export", "--db", target, "-o", "log.parquet")
        return pl.read_parquet("log.parquet")

    return read_export


@pytest.mark.parametrize("success_count", [5, 55, 85, 99])
def test_successes_are_not_used_before_the_failures(
    start_server, db, read_export, monkeypatch, success_count
):
    monkeypatch.setattr(settlement, "BATCH_SIZE", 64)
    server = start_server(db, missing_reward=0.0, reward_window=150)
    server.post_batch("/decisions", [{"id": index, "context": {}} for index in range(100)])
    server.post_batch("/rewards", [{"id": index, "reward": 1} for index in range(success_count)])
    server.run_tasks()
    assert server.get_health()["learnt"] == server.get_json("/results")["reward_count"] == 0
    assert read_export(db).is_empty()
    server.clock.now += 100
    assert read_export(db)["reward"].mean() == success_count / 100  # before any settlement
    server.run_tasks()
    assert server.load_model().policy.rounds == 100
    assert server.get_json("/results")["mean_reward"] == success_count / 100


def test_complete_prefix_is_learnt_early_if_failures_are_posted(start_server, db, read_export):
    server = start_server(db, missing_reward=0.0)
    server.send_traffic("complete", 20)
    server.clock.now += 1
    server.post_decision("pending")
    server.send_traffic("behind", 10)
    server.run_tasks()
    assert server.get_health()["learnt"] == len(read_export(db)) == 20
    server.post_reward("pending", 0)
    server.run_tasks()
    assert server.get_health()["learnt"] == 31


def test_each_decision_keeps_its_own_deadline_and_default(start_server, db):
    server = start_server(db, missing_reward=-1.0, reward_window=9999)
    server.post_decision("long")
    server.stop()
    server = start_server(db, missing_reward=5.0, reward_window=60)
    server.post_decision("short")
    server.run_tasks(61)
    assert server.get_json("/results")["mean_reward"] == 5
    assert server.get_decision("long")["reward"] is None
    server.run_tasks(9999)
    assert server.get_json("/results")["mean_reward"] == 2
    assert server.get_decision("long")["defaulted"]


def test_ignored_decision_is_not_learnt_and_its_late_reward_counts(start_server, db):
    server = start_server(db, reward_window=60)
    server.post_decision("unrewarded")
    server.post_decision("late")
    server.run_tasks()
    assert server.post_reward("late", 1).json()["late"]
    assert server.get_decision("unrewarded")["reward"] is None
    results = server.get_json("/results")
    assert (results["reward_count"], results["late_count"], results["unsettled_count"]) == (1, 1, 1)


@pytest.mark.parametrize("settings", [{}, {"policy": None, "arms": ["a", "b", "c"]}])
def test_late_rewards_replace_defaults_everywhere(start_server, db, read_export, settings):
    server = start_server(db, missing_reward=0.0, reward_window=60, **settings)
    requests = [{"id": index, "context": {}, "allowed": ["ab"[index % 2]]} for index in range(400)]
    server.post_batch("/decisions", requests)
    server.post_batch("/rewards", [{"id": index, "reward": 1} for index in range(1, 400, 20)])
    server.run_tasks()
    assert server.load_model().policy.predict([{}])[0, 0] < 0.05
    late_ids = [index for index in range(0, 400, 2) if index % 10 < 4]
    responses = server.post_batch("/rewards", [{"id": index, "reward": 1} for index in late_ids])
    assert all(response["late"] for response in responses)
    server.run_tasks()

    model = server.load_model()
    # Learning both the default and the late reward would give 0.29 for arm a.
    np.testing.assert_allclose(model.policy.predict([{}])[0, :2], [0.4, 0.1], atol=0.03)
    assert (
        model.reward_count == server.get_health()["rewards"] == server.get_health()["learnt"] == 400
    )
    results = server.get_json("/results")
    assert (results["arms"]["a"]["mean_reward"], results["late_share"]) == (0.4, 0.8)
    exported = read_export(db).filter(arm="a")
    assert exported["reward"].mean() == exported["_late"].mean() == 0.4
