import csv
import json

import pytest

import kernelbandits as kb
from kernelbandits.service import export

LOG_OPTIONS = ["--arm", "arm", "--reward", "reward", "--propensity", "propensity"]


@pytest.fixture(autouse=True)
def use_small_pages(monkeypatch):
    monkeypatch.setattr(export, "PAGE_SIZE", 50)


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
def test_export_can_be_evaluated_trained_on_and_served(
    start_server, sqlite, run_command, tmp_path, file
):
    server = start_server(sqlite, seed=0)
    server.send_traffic("e", 200, extra={"arm": "left", "_id": 3, "when": "2024-05-01T10:00+02:00"})
    server.post_decision("odd", {"x": "unknown", "one-off": 1}, allowed=["c"])
    server.post_reward("odd", 0)
    run_command("export", "--db", sqlite, "-o", file)
    server.stop()

    assert json.loads(run_command("evaluate", file, *LOG_OPTIONS, "--json").out)
    run_command("train", file, *LOG_OPTIONS, "-o", "trained.kb")
    assert kb.load("trained.kb").schema.names == ["x", "context.arm", "context._id", "when"]
    with pytest.warns(match="replaced version"):
        server = start_server(sqlite, policy=tmp_path / "trained.kb", replace_model=True)
    server.post_decision("full", {"x": 1, "arm": "left", "_id": 3, "when": "2024-05-01"})
    assert server.experiment.missing_cell_count == 0
    assert server.chooses_best_arms()


def test_export_of_inconsistent_contexts_is_readable(start_server, sqlite, run_command):
    server = start_server(sqlite)
    for index in range(12):
        server.post_decision(index, {"x": "unknown", "Size": "S", "size ": 1, "Reward": 1, "": 2})
        server.post_reward(index, 0)
    server.run_tasks()
    server.send_traffic("e", 150, extra={"size": 3, "note": 'a,"b"\nc', "zip": "02134"})
    run_command("export", "--db", sqlite, "-o", "log.csv")
    run_command("train", "log.csv", *LOG_OPTIONS, "-o", "trained.kb")
    schema = kb.load("trained.kb").schema
    kinds = dict(zip(schema.names, schema.kinds, strict=True))
    assert (kinds["x"], kinds["x (number)"], kinds["zip"]) == ("category", "number", "category")


def test_current_policy_can_be_saved(start_server, sqlite, run_command):
    server = start_server(sqlite)
    server.send_traffic("e", 20)
    server.run_tasks()
    assert run_command("export", "--db", sqlite, "--save-policy", "live.kb").out == ""
    assert kb.load("live.kb").rounds == 20


def test_empty_export_has_a_header(start_server, sqlite, run_command):
    start_server(sqlite).stop()
    assert run_command("export", "--db", sqlite).out.startswith("arm,reward,propensity,")


def test_export_matches_the_responses(start_server, db, run_command):
    server = start_server(db)
    context = {"=1+1": "@x", "reward": 7, "n": "2"}
    arm = server.post_decision("=cmd", context, allowed=["b", "a"]).json()["arm"]
    server.post_reward("=cmd", 0.5)
    server.post_decision("open")
    output = run_command("export", "--db", db)
    assert list(csv.DictReader(output.out.splitlines())) == [
        {
            "arm": arm,
            "reward": "0.5",
            "propensity": "0.5",
            "_id": "'=cmd",
            "_time": "2023-11-14T22:13:20.000",
            "_model": "1",
            "_defaulted": "false",
            "_allowed": '["a", "b"]',
            "_late": "false",
            "'=1+1": "'@x",
            "context.reward": "7.0",
            "n": "2.0",
        }
    ]
    assert "left out 1 of 2" in output.err
    raw = list(csv.DictReader(run_command("export", "--db", db, "--raw").out.splitlines()))
    assert [row["_id"] for row in raw] == ["'=cmd", "open"]
    assert json.loads(raw[0]["_context"]) == context
    assert [event["reward"] for event in json.loads(raw[0]["_events"])] == [0.5]
