"""The model history and rollback."""

import json
from itertools import pairwise

import numpy as np
import pytest

from kernelbandits.service.database.snapshots import publish_snapshot, select_kept_versions


@pytest.mark.parametrize("missing_reward", [None, 0.0])
def test_rollback_discards_learnt_and_pending_rewards(
    start_server, db, run_command, missing_reward
):
    server = start_server(db, missing_reward=missing_reward, reward_window=50)
    server.send_traffic("good", 60)
    server.run_tasks()
    expected = server.load_model().policy.predict([[1.0]])
    server.send_traffic("bad", 60, sign=-100)
    server.run_tasks()
    assert not server.chooses_best_arms()
    server.send_traffic("bad, in training", 20, sign=-100)
    server.experiment.settle_batch()
    stale = server.worker.train_next_snapshot(1)
    server.send_traffic("bad, unsettled", 20, sign=-100)
    server.post_decision("rewarded afterwards")

    versions = json.loads(run_command("list-models", "--db", db, "--json").out)
    assert [(each["version"], each["reward_count"]) for each in versions] == [
        (1, 0),
        (2, 60),
        (3, 120),
    ]
    run_command("rollback", "--db", db, "--model", 2)
    assert not publish_snapshot(server.database, 1, *stale, "training")
    server.run_tasks()
    np.testing.assert_array_equal(server.load_model().policy.predict([[1.0]]), expected)

    server.post_reward("rewarded afterwards", 0)
    server.send_traffic("new", 10)
    server.run_tasks()
    assert server.load_model().reward_count == 70 + (missing_reward is None)
    assert server.chooses_best_arms()
    assert "rollback to 2" in run_command("list-models", "--db", db).out


def test_unknown_version_or_experiment_is_rejected(start_server, sqlite, run_command):
    start_server(sqlite)
    arguments = ["rollback", "--db", sqlite, "--model", 7]
    assert "version 7 is not kept" in run_command(*arguments, expected_status=1).err
    assert "['default']" in run_command(*arguments, "--experiment", "x", expected_status=1).err


@pytest.mark.parametrize(("byte_count", "min_recent_count"), [(1, 50), (30, 12), (600, 1)])
def test_history_fits_its_budget_and_thins_with_age(byte_count, min_recent_count):
    kept = set()
    for version in range(1, 1001):
        kept = select_kept_versions(dict.fromkeys([*kept, version], byte_count), 500)
        assert len(kept) <= max(1, min(100, 500 // byte_count))
    assert kept >= {*range(1001 - min_recent_count, 1001)}
    if len(kept) > 1:
        gaps = [later - earlier for earlier, later in pairwise(sorted(kept))]
        assert min(kept) == 1
        assert gaps[0] > 10 * gaps[-min_recent_count]


def test_expired_versions_leave_no_parts(start_server, db):
    server = start_server(db, history_megabytes=0)
    for batch_index in range(2):
        server.send_traffic(batch_index, 10)
        server.run_tasks()
    assert server.execute_sql("SELECT count(DISTINCT upload) FROM kb_model_parts") == 1
