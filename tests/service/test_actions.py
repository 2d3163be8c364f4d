"""Candidates, catalogues, numeric arms and slates."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import kernelbandits as kb
from kernelbandits.baselines import Uniform

LOG_OPTIONS = ["--arm", "arm", "--reward", "reward", "--propensity", "propensity"]


def test_candidate_features_generalize_to_new_names(start_server, db, run_command):
    server, rng = start_server(db, policy=None), np.random.default_rng(0)
    assert "candidates" in server.post_decision("no arms").json()["message"]
    requests = [
        {
            "id": index,
            "context": {},
            "candidates": {
                f"{index}-{j}": {"item": {"quality": q}, "note": ["?", 1, None][index % 3]}
                for j, q in enumerate(rng.random(3).tolist())
            },
        }
        for index in range(150)
    ]
    rewards = [
        {
            "id": request["id"],
            "reward": rng.normal(request["candidates"][response["arm"]]["item"]["quality"], 0.1),
        }
        for request, response in zip(
            requests, server.post_batch("/decisions", requests), strict=True
        )
    ]
    server.post_batch("/rewards", rewards)
    server.run_tasks()
    assert server.load_model().reward_count == 150
    candidates = {
        "poor": {"item": {"quality": 0.1}},
        "good": {"item": {"quality": "0.9"}},
        "new": None,
    }
    response = server.post_decision("next", {}, candidates=candidates).json()
    assert (response["arm"], response["probability"] > 0.8) == ("good", True)
    assert server.post_decision("next", {}, candidates=["good"]).status_code == 409
    assert (
        server.post_decision("only", {}, candidates=candidates, allowed=["poor"]).json()["arm"]
        == "poor"
    )
    assert server.get_decision("next")["candidates"] == candidates
    assert server.post_decision("no arms").status_code == 422

    run_command("export", "--db", db, "-o", "log.parquet")
    run_command("train", "log.parquet", *LOG_OPTIONS, "-o", "trained.kb")
    assert "item.quality" in kb.load("trained.kb").compute_arm_importance()
    exported = json.loads(pl.read_parquet("log.parquet")["_candidates"][0])
    assert exported["0-1"] == {
        "item.quality": requests[0]["candidates"]["0-1"]["item"]["quality"],
        "note": "?",
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('"candidates": {}', "at least one"),
        ('"candidates": {"a": {}, "a": {}}', "'a' is listed twice"),
        ('"candidates": ["a", "a"]', "'a' is listed twice"),
        ('"candidates": {"a\\u0000": {}}', "printable"),
        ('"candidates": {"a": 1}', "candidates"),
        ('"candidates": {"a": {"price": 1e999}}', "'a.price' is inf"),
        ('"candidates": ["a"], "count": 2', "count"),
        ('"candidates": ["a"], "allowed": ["z"]', "unknown arm 'z'"),
        ('"count": 0', "count"),
    ],
)
def test_invalid_arms_are_rejected(start_server, sqlite, fields, message):
    server = start_server(sqlite, policy=None, arms=["a", "b"])
    body, headers = f'{{"id": 1, "context": {{}}, {fields}}}', {"Content-Type": "application/json"}
    response = server.http.post("/decisions", content=body, headers=headers)
    assert response.status_code == 422
    assert message in response.json()["message"]
    assert server.get_health()["decisions"] == 0


def test_slate_probabilities_are_conditional_and_include_the_holdout(
    start_server, sqlite, tmp_path
):
    Uniform(["a", "b", "c"]).save(tmp_path / "uniform.kb")
    server = start_server(sqlite, policy=tmp_path / "uniform.kb", control="a", holdout=0.4)
    requests = [{"id": index, "context": {}, "count": 2} for index in range(600)]
    responses = server.post_batch("/decisions", requests)
    probabilities = {tuple(each["arms"]): np.prod(each["probabilities"]) for each in responses}
    assert (len(probabilities), sum(probabilities.values())) == (6, pytest.approx(1))
    counts = [sum(tuple(each["arms"]) == slate for each in responses) for slate in probabilities]
    assert stats.chisquare(counts, 600 * np.array([*probabilities.values()])).pvalue > 0.01
    assert stats.chisquare(counts).pvalue < 0.01  # probabilities without the holdout are rejected


def test_slate_positions_are_settled_learnt_and_exported(start_server, db, run_command):
    server = start_server(
        db, policy=None, arms=["a", "b", "c"], missing_reward=0.0, reward_window=50
    )
    requests = [{"id": index, "context": {}, "count": 2} for index in range(60)]
    responses = server.post_batch("/decisions", requests)
    assert server.post_decision(0, {}, count=2).json() == responses[0]
    assert server.post_decision(0, {}, count=3).status_code == 409
    assert (
        server.post_reward(0, 1).status_code
        == server.post_reward(0, 1, position=2).status_code
        == 422
    )
    server.post_batch(
        "/rewards", [{"id": index, "reward": 1, "position": 1} for index in range(55)]
    )
    server.run_tasks()
    assert server.get_decision(0)["rewards"] == [0, 1]
    assert server.get_json("/results")["reward_count"] == 120
    first, second = server.load_model().policy.predict([{}, {}], positions=[0, 1]).mean(axis=1)
    assert first < 0.2 < 0.7 < second
    run_command("export", "--db", db, "-o", "log.parquet")
    run_command("train", "log.parquet", *LOG_OPTIONS, "-o", "trained.kb")
    assert kb.load("trained.kb").predict([{}], positions=1).mean() > 0.7
    frame = pl.read_parquet("log.parquet").select("_id", "_position", "arm", "propensity", "reward")
    slots = zip(responses[0]["arms"], responses[0]["probabilities"], strict=True)
    assert frame.head(2).rows() == [("0", slot, *pair, slot) for slot, pair in enumerate(slots)]


def test_numeric_arm_finds_the_optimum(start_server, sqlite):
    server = start_server(sqlite, policy=None, arm_range="5:10:0.5", control="5")
    assert server.post_decision("one", {}, allowed=["7.50", 7.5]).json()["arm"] == 7.5
    assert server.post_decision("outside", {}, allowed=[11]).status_code == 422
    responses = server.post_batch(
        "/decisions", [{"id": index, "context": {}} for index in range(150)]
    )
    assert {each["arm"] for each in responses if each["holdout"]} == {5}
    rewards = [{"id": each["id"], "reward": -((each["arm"] - 8) ** 2)} for each in responses]
    server.post_batch("/rewards", rewards)
    server.run_tasks()
    policy = server.load_model().policy
    assert policy.arms[policy.predict([{}]).argmax()] == 8
    server.stop()
    with pytest.raises(ValueError, match="--replace-model"):
        start_server(sqlite, policy=None, arm_range="5:20")


def test_catalogue_file_can_change_between_restarts(start_server, sqlite, tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("item,price\n" + "".join(f"sku-{index},{index}\n" for index in range(1, 30)))
    server = start_server(sqlite, policy=None, arm_features=path)
    responses = server.post_batch(
        "/decisions", [{"id": index, "context": {}} for index in range(100)]
    )
    server.post_batch(
        "/rewards", [{"id": each["id"], "reward": int(each["arm"][4:])} for each in responses]
    )
    server.run_tasks()
    assert (
        "no feature row" in server.post_decision("e", {}, candidates=["absent"]).json()["message"]
    )
    server.stop()
    path.write_text("item,price\nsku-1,1\nsku-2,2\nnew,25\n")
    server = start_server(sqlite, policy=None, arm_features=path)
    assert server.post_decision("e", {}).json()["arm"] == "new"
    assert server.get_decision("e")["allowed"] == ["sku-1", "sku-2", "new"]
    assert server.load_model().reward_count == 100
