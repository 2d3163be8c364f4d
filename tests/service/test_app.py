"""Request validation, responses, authentication and metrics."""

import shutil
from collections import Counter
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from kernelbandits.baselines import Uniform
from kernelbandits.service.requests import MAX_BODY_BYTES

JSON_HEADERS = {"Content-Type": "application/json"}

INVALID_REQUESTS = [
    ("/decisions", '{"id": "e", "context": {"age": NaN}}', "'context.age'"),
    ("/decisions", '{"id": "e", "context": {"user": {"age": -Infinity}}}', "'context.user.age'"),
    ("/decisions", '{"id": "e", "context": {"age": 1e999}}', "'age'"),
    ("/decisions", '{"id": "e", "context": {"a": "\\ud800"}}', "body"),
    ("/decisions", '{"id": "e", "context": {"\\ud800": 1}}', "body"),
    ("/decisions", '{"id": "e", "context": ' + "[" * 9 + "]" * 9 + "}", "nested"),
    ("/decisions", '{"id": "e", "context": [' + "1," * 10_000 + "1]}", "10,000 fields"),
    ("/decisions", '{"id": "e", "context": {"' + "n" * 257 + '": 1}}', "256 characters"),
    ("/decisions", '{"id": "e", "context": "text"}', "context"),
    ("/decisions", '{"id": "e"}', "context"),
    ("/decisions", '{"id": "e", "context": {}, "allowed": ["z"]}', "unknown arm 'z'"),
    ("/decisions", '{"id": "e", "context": {}, "allowed": []}', "allowed"),
    ("/decisions", '{"id": "e", "context": {}, "allowed": "a"}', "allowed"),
    ("/decisions", '{"id": "e", "context": {}, "alowed": ["a"]}', "alowed"),
    ("/decisions", '{"id": "e\\n", "context": {}}', "id"),
    ("/decisions", b'{"id": "e", "context": {"a": "\xff"}}', "context"),
    ("/decisions", '{"id": "", "context": {}}', "id"),
    ("/decisions", '{"id": "a\\u0000", "context": {}}', "id"),
    ("/decisions", '{"id": "e", "context": ' + "[" * 100_000, "body"),
    ("/decisions", '{"id": "' + "e" * 257 + '", "context": {}}', "id"),
    ("/decisions", '{"id": "e", ', "body"),
    ("/decisions", "[]", "body"),
    ("/rewards", '{"id": "first", "reward": NaN}', "reward"),
    ("/rewards", '{"id": "first", "reward": 1e300}', "reward"),
    ("/rewards", '{"id": "first", "reward": "1"}', "reward"),
    ("/rewards", '{"id": "first", "reward": null}', "reward"),
    ("/rewards", '{"id": "first", "reward": 1, "position": 1}', "position"),
    ("/rewards", '{"id": "first", "reward": 1, "event_id": ""}', "event_id"),
    ("/decisions", '{"id": "e", "context": {}, "subject": ""}', "subject"),
    ("/decisions/batch", '[{"id": "e", "context": {}}, {"id": "f"}]', "`context` - at `$[1]`"),
    (
        "/decisions/batch",
        "[" + '{"id": 1, "context": {}},' * 1000 + '{"id": 1, "context": {}}]',
        "<= 1000",
    ),
    ("/rewards/batch", '{"id": "first", "reward": 1}', "body"),
]


def test_invalid_request_names_its_field_and_writes_nothing(start_server, sqlite):
    server = start_server(sqlite)
    server.post_decision("first")
    before = server.get_health()
    for path, body, expected_text in INVALID_REQUESTS:
        response = server.http.post(path, content=body, headers=JSON_HEADERS)
        assert (response.status_code, response.json()["code"]) == (422, "invalid"), body[:80]
        assert expected_text in response.json()["message"]
    assert server.get_health() == before


def test_non_json_content_type_is_rejected(start_server, sqlite):
    headers = {"Content-Type": "text/plain"}
    response = start_server(sqlite).http.post(
        "/rewards", content='{"id":"e","reward":1}', headers=headers
    )
    assert "Content-Type" in response.json()["message"]


def test_body_size_limit_applies_with_and_without_content_length(start_server, sqlite):
    server, body = start_server(sqlite), b'{"id": "e", "context": {}}'.ljust(MAX_BODY_BYTES)
    assert server.http.post("/decisions", content=body, headers=JSON_HEADERS).status_code == 200
    for content in (body + b" ", iter([body, b" "])):
        assert (
            server.http.post("/decisions", content=content, headers=JSON_HEADERS).status_code == 413
        )


def test_text_round_trips_unchanged(start_server, db):
    server = start_server(db)
    context = {"<script>": "=1+1", "nul\x00": "'; --\x00", "big": 10**30, "é": [None, {"k": True}]}
    for decision_id in ("a/b?c=%s #", "'); DROP TABLE kb_decisions; --", "猫" * 256):
        assert server.post_decision(decision_id, context).json()["id"] == decision_id
        assert server.get_decision(quote(decision_id, safe=""))["context"] == context
    assert server.get_decision("%00")["code"] == "unknown_id"


def test_logged_probabilities_match_draw_frequencies(start_server, sqlite):
    server = start_server(sqlite, min_probability=0.2, seed=0)
    server.send_traffic("train", 60)
    server.run_tasks()
    responses = [server.post_decision(n, {"x": 1}, allowed=["c", "a"]).json() for n in range(200)]
    logged = {response["arm"]: response["probability"] for response in responses}
    assert logged == pytest.approx({"a": 0.8, "c": 0.2})
    drawn = Counter(response["arm"] for response in responses)["c"]
    assert stats.binomtest(drawn, 200, 0.2).pvalue > 0.01
    assert stats.binomtest(drawn, 200, 1 / 3).pvalue < 0.01  # a wrong probability is rejected
    assert server.get_decision(0)["allowed"] == ["a", "c"]


def test_numeric_arm_names_are_returned_as_numbers(start_server, sqlite, tmp_path):
    Uniform(3).save(tmp_path / "numbers.kb")
    server = start_server(sqlite, policy=tmp_path / "numbers.kb")
    assert server.post_decision("e", allowed=[2]).json() == {
        "id": "e",
        "arm": 2,
        "probability": 1.0,
    }


def test_token_is_required_except_for_public_routes(start_server, sqlite):
    server = start_server(sqlite, token="secret")
    for header in ("", "Bearer wrong", "Basic secret", "Bearer"):
        server.http.headers["Authorization"] = header
        assert server.post_decision("e").status_code == 401
        for path in ("/metrics", "/results", "/dashboard", "/experiments/default/health"):
            assert server.http.get(path).status_code == 401
    assert server.http.get("/results", auth=("", "secret")).status_code == 401
    assert server.http.get("/dashboard", auth=("", "wrong")).status_code == 401
    assert server.get_decision("e")["code"] == "unauthorised"
    assert server.get_health()["decisions"] == 0
    assert server.http.get("/docs").status_code == 200
    openapi = server.http.get("/openapi.json").json()
    assert {"/decisions", "/rewards", "/decisions/{id}"} < set(openapi["paths"])
    assert openapi["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    server.http.headers["Authorization"] = "Bearer secret"
    assert server.post_decision("e").status_code == 200


def test_public_host_header_is_rejected_without_token(start_server, sqlite):
    server = start_server(sqlite)  # in process: the host names below are only header text
    server.post_decision("e")

    def get_status(host):
        return server.http.get("/decisions/e", headers={"Host": host}).status_code

    assert {get_status(host) for host in ("localhost:8000", "127.0.0.1", "[::1]:80")} == {200}
    assert {get_status(host) for host in ("site.example", "localhost.example:8000")} == {401}


def test_metrics_count_each_event_once_and_omit_ids(start_server, sqlite):
    server = start_server(sqlite)
    server.send_traffic("private", 12)
    server.send_traffic("private", 12)
    server.run_tasks()
    server.post_decision("lacks-x", {})
    server.get_decision("private-1")
    server.http.get("/private")
    text = server.http.get("/metrics").text
    values = {
        (sample.name.removeprefix("kernelbandits_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["decisions_total",] == 13
    assert values["rewards_total",] == values["learnt_total",] == 12
    assert values["missing_cells_total",] == 1
    assert values["request_seconds_count", "/decisions/batch", "200"] == 2
    assert values["request_seconds_count", "/decisions/{id}", "200"] == 1
    assert "private" not in text


def test_batch_matches_single_requests_and_isolates_errors(start_server, db, tmp_path):
    batch_server, single_server = start_server(db), start_server(str(tmp_path / "single.db"))
    for server in (batch_server, single_server):
        server.send_traffic("train", 40)
        server.run_tasks()
    requests = [{"id": index, "context": {"x": index % 5 - 2}} for index in range(80)]
    requests[3]["allowed"], requests[4]["allowed"] = ["c", "b"], ["unknown"]
    requests += [requests[0], {"id": 1, "context": {"x": "other"}}]
    responses = batch_server.post("/decisions/batch", requests).json()
    for request, response in zip(requests, responses, strict=True):
        expected = {"id": str(request["id"])} | single_server.post("/decisions", request).json()
        assert response == pytest.approx(expected)
    assert [response["code"] for response in responses if "code" in response] == [
        "invalid",
        "conflict",
    ]
    rewards = [{"id": 0, "reward": 1}, {"id": 4, "reward": 1}, {"id": 0, "reward": 2}]
    codes = [item.get("code") for item in batch_server.post("/rewards/batch", rewards).json()]
    assert codes == [None, "unknown_id", "conflict"]
    assert batch_server.post("/decisions/batch", []).json() == []


def test_reward_outside_range_is_rejected(start_server, sqlite):
    server = start_server(sqlite, reward_range="-1:1")
    server.post_decision("e")
    assert [server.post_reward("e", value).status_code for value in (100, -1.5, -1)] == [
        422,
        422,
        200,
    ]


@pytest.mark.parametrize("seed", [None, 0])
def test_draws_repeat_in_a_database_copy_only_with_a_seed(start_server, sqlite, tmp_path, seed):
    start_server(sqlite, seed=seed).stop()
    copy_path = shutil.copy(sqlite, tmp_path / "copy.db")
    requests = [{"id": index, "context": {}} for index in range(50)]
    first, second = (
        start_server(str(path), seed=None).post_batch("/decisions", requests)
        for path in (sqlite, copy_path)
    )
    assert (first == second) == (seed is not None)
