"""Subject deletion and retention."""

from pathlib import Path

import numpy as np
import psycopg
import pytest

from kernelbandits.service import deletion
from kernelbandits.service.database.snapshots import list_versions, publish_snapshot, read_snapshot
from kernelbandits.service.training.model import load_model

SUBJECT, SECRET_TEXT, SECRET_NUMBER = "ada@example.org", "Marylebone", 123456.789
POLICY_SETTINGS = [{}, {"policy": None, "arms": ["a", "b", "c"]}]


def send_subject_events(server, name, count=3):
    context = {"x": SECRET_NUMBER, "street": SECRET_TEXT}
    for index in range(count):
        server.post_decision(f"{name}-{index}", context, subject=SUBJECT, allowed=["c"])
        server.post_reward(f"{name}-{index}", 1)


def read_database_files(target):
    if "://" not in target:
        return b"".join(path.read_bytes() for path in Path(target).parent.glob("log.db*"))
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        rows = connection.execute(
            "SELECT pg_read_binary_file(pg_relation_filepath(relation)) FROM pg_class, "
            "unnest(ARRAY[oid, reltoastrelid]) AS relation "
            "WHERE relnamespace = current_schema()::regnamespace AND relation != 0"
        )
        return b"".join(data for (data,) in rows)


def load_kept_models(server):
    versions = list_versions(server.database, 1)
    return [load_model(read_snapshot(server.database, 1, row.version)[1]) for row in versions]


@pytest.mark.parametrize("settings", POLICY_SETTINGS)
def test_deletion_covers_log_files_models_and_results(start_server, db, run_command, settings):
    server = start_server(db, control="c", holdout=0.2, **settings)
    for batch_index in range(2):
        server.send_traffic(batch_index, 30, {"street": "other"}, subject=f"other {batch_index}")
        send_subject_events(server, f"private-{batch_index}")
        server.run_tasks()
    send_subject_events(server, "private-training")
    server.experiment.settle_batch()
    stale = server.worker.train_next_snapshot(1)
    send_subject_events(server, "private-unsettled")
    markers = [SUBJECT.encode(), SECRET_TEXT.encode(), b"private-", str(SECRET_NUMBER).encode()]
    assert all(marker in read_database_files(db) for marker in markers)

    output = run_command("delete-subject", "--db", db, "--subject", SUBJECT)
    assert output.out == "Deleted 12 decisions, and rewrote 2 models.\n"
    assert not publish_snapshot(server.database, 1, *stale, "training")
    markers += [np.float64(SECRET_NUMBER).tobytes(), np.float32(SECRET_NUMBER).tobytes()]
    contents = read_database_files(db)
    assert [marker for marker in markers if marker in contents] == []
    assert [model.reward_count for model in load_kept_models(server)] == [0, 30, 60]
    assert server.post_reward("private-0-0", 1).status_code == 404
    results, health = server.get_json("/results"), server.get_health()
    lift = results["lift_over_control"]
    assert results["impression_count"] == results["reward_count"] == 60
    assert lift["policy_reward_count"] + lift["holdout_reward_count"] == 60
    assert health["decisions"] == health["rewards"] == 60
    server.send_traffic("after", 10)
    server.run_tasks()
    assert server.load_model().reward_count == 70


def test_interrupted_deletion_is_completed_by_another_run(
    start_server, db, run_command, monkeypatch
):
    server = start_server(db)
    server.send_traffic("e", 20)
    send_subject_events(server, "private")
    server.run_tasks()
    arguments = ["delete-subject", "--db", db, "--subject", SUBJECT]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(deletion, "_rewrite_models", lambda *_: 1 / 0)
        run_command(*arguments)
    server.send_traffic("more", 10)
    server.run_tasks()
    assert [model.reward_count for model in load_kept_models(server)] == [0, 23, 30]
    run_command(*arguments)
    assert [model.reward_count for model in load_kept_models(server)] == [0, 20, 30]
    assert server.execute_sql("SELECT count(*) FROM kb_examples") == 30


def test_retention_prunes_the_log_but_not_the_model_or_the_results(start_server, db, run_command):
    server = start_server(db, retention_days=1, policy=None, arms=["a", "b", "c"])
    server.send_traffic("old", 100)
    send_subject_events(server, "private")
    server.run_tasks(86_000)
    expected_results = server.get_json("/results")
    assert server.get_health()["decisions"] == 103
    server.run_tasks(401)
    for table in ("kb_decisions", "kb_rewards", "kb_queue"):
        assert server.execute_sql(f"SELECT count(*) FROM {table}") == 0
    assert server.get_json("/results") == expected_results
    server.send_traffic("new", 10)
    server.run_tasks()
    assert (server.get_health()["decisions"], server.load_model().reward_count) == (10, 113)
    run_command("delete-subject", "--db", db, "--subject", SUBJECT)
    assert server.load_model().reward_count == len(server.load_model().policy.sample()) == 110
    assert server.chooses_best_arms()


def test_deletion_removes_a_frequent_level_of_a_used_column(start_server, sqlite, run_command):
    server = start_server(sqlite, policy=None, arms=["a", "b", "c"])
    server.send_traffic("other", 60, {"street": "other"}, allowed=["c"])
    server.send_traffic("private", 60, {"street": SECRET_TEXT}, allowed=["a"], subject=SUBJECT)
    send_subject_events(server, "more", count=30)
    server.run_tasks()
    run_command("delete-subject", "--db", sqlite, "--subject", SUBJECT)
    assert SECRET_TEXT.encode() not in read_database_files(sqlite)


def test_retention_keeps_unsettled_and_untrained_decisions(start_server, db):
    server = start_server(db, retention_days=0.001, missing_reward=0.0, reward_window=150)
    server.post_decision("e")
    for _ in range(2):  # before its deadline, then too few for a first model
        server.run_tasks()
        assert server.get_health()["decisions"] == 1
