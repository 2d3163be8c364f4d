"""Retries, reward events and failed writes, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kernelbandits.service.http import health


def test_repeated_decision_returns_first_response_after_training_and_restart(start_server, db):
    server = start_server(db)
    first = server.post_decision("e", {"x": 1, "y": {"p": "q", "r": 2}}, allowed=["a", "b"]).json()
    server.send_traffic("train", 40)
    server.run_tasks()
    server.stop()
    server = start_server(db)
    assert (
        server.post_decision("new", allowed=["a", "b"]).json()["probability"]
        != first["probability"]
    )
    again = server.post_decision("e", {"y": {"r": 2.0, "p": "q"}, "x": 1}, allowed=["b", "a"])
    assert again.json() == first
    assert (server.get_decision("e")["model"], server.get_decision("new")["model"]) == (1, 2)
    assert server.get_health()["decisions"] == 42


def test_reused_id_with_another_request_conflicts(start_server, db):
    server = start_server(db)
    server.post_decision("e", {"x": 1})
    for context in ({"x": 2}, {"x": True}, {"x": "1"}, {"x": 1, "y": None}, [1]):
        assert server.post_decision("e", context).status_code == 409
    assert server.post_decision("e", {"x": 1}, allowed=["a"]).status_code == 409
    assert server.post_decision("e", {"x": 1}, subject="s").status_code == 409
    assert server.get_decision("e")["context"] == {"x": 1}


def test_first_reward_wins(start_server, db):
    server = start_server(db)
    assert (
        server.post_reward("e", 1).status_code == server.http.get("/decisions/e").status_code == 404
    )
    server.post_decision("e")
    assert [server.post_reward("e", value).status_code for value in (0.1, 0.1, 1)] == [
        200,
        200,
        409,
    ]
    assert (server.get_decision("e")["reward"], server.get_health()["rewards"]) == (0.1, 1)


def test_concurrent_duplicates_count_once(start_server, db):
    server = start_server(db)
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(lambda _: server.post_decision("e").text, range(32)))
        statuses = list(
            pool.map(lambda value: server.post_reward("e", value).status_code, range(32))
        )
    assert len(set(responses)) == 1
    assert sorted(statuses) == [200] + [409] * 31
    assert server.get_decision("e")["reward"] == statuses.index(200)


@pytest.mark.parametrize(("aggregation", "expected"), [("first", 1), ("sum", 26), ("max", 20)])
def test_reward_events_are_idempotent_and_aggregated(start_server, db, aggregation, expected):
    server = start_server(db, reward_aggregation=aggregation, reward_window=150)
    server.post_decision("e")
    for event_id, reward in [("click", 1), ("buy", 20), ("click", 1), (None, 5), (None, 5)]:
        server.post_reward("e", reward, event_id=event_id).raise_for_status()
    assert server.post_reward("e", 2, event_id="click").status_code == 409
    server.run_tasks()
    assert server.get_json("/results")["reward_count"] == (aggregation == "first")
    server.run_tasks()
    results = server.get_json("/results")
    assert (results["reward_count"], results["mean_reward"]) == (1, expected)
    decision = server.get_decision("e")
    assert (decision["reward"], len(decision["events"])) == (expected, 3)


def test_failed_write_returns_503_changes_nothing_and_fails_health(start_server, db):
    server = start_server(db)
    server.post_decision("before")
    expected_health = server.get_health()
    # The trigger's insert fails, after the request's own row is in.
    if db.startswith("postgres"):
        fault = "ALTER TABLE kb_queue ADD CONSTRAINT fault CHECK (false) NOT VALID"
        repair = "ALTER TABLE kb_queue DROP CONSTRAINT fault"
    else:
        fault = "CREATE TRIGGER fault AFTER INSERT ON kb_queue BEGIN SELECT RAISE(ABORT, ''); END"
        repair = "DROP TRIGGER fault"
    server.execute_sql(fault)
    for response in (server.post_decision("during"), server.post_reward("before", 1)):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert server.http.get("/health").status_code == 503
    assert server.get_decision("during")["code"] == "unknown_id"
    assert server.get_decision("before")["reward"] is None
    server.execute_sql(repair)
    server.post_decision("before").raise_for_status()
    assert server.get_health() == expected_health
    assert server.post_reward("before", 0).status_code == 200


def test_full_disk_returns_503(start_server, sqlite):
    server = start_server(sqlite)
    server.execute_sql("PRAGMA max_page_count = 1")
    assert server.post_decision("e", {"text": "x" * 100_000}).status_code == 503
    assert server.execute_sql("SELECT count(*) FROM kb_decisions") == 0


def test_locked_state_fails_health_but_not_requests(start_server, postgres, monkeypatch):
    monkeypatch.setattr(health, "HEALTH_TIMEOUT_SECONDS", 0.2)
    server = start_server(postgres)
    with psycopg.connect(postgres) as connection:
        connection.execute("LOCK TABLE kb_state, kb_experiments")
        assert "does not respond" in server.get_health()["message"]
        assert (
            server.post_decision("e").status_code == server.post_reward("e", 1).status_code == 200
        )
    monkeypatch.undo()
    assert server.get_health()["status"] == "ok"
