"""No context may corrupt the model, cause valid requests to fail or prevent a restart."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbandits.baselines import LinUcb
from kernelbandits.service.training import column_detector
from kernelbandits.service.training.column_detector import ColumnDetector
from kernelbandits.service.training.examples import TrainingExample
from kernelbandits.service.training.model import ServedModel

MALFORMED_CONTEXTS = [
    {"x": "unknown"},
    {},
    [],
    [1, "two", None],
    {"x": None},
    {"x": True},
    {"x": 1e308},
    {"x": -(10**400)},
    {"x": "NaN"},
    {"x": "1e999"},
    {"x": "0001-01-01T00:00+23:00"},
    {"x": {"x": [1]}},
    {"x": "long" * 10_000},
    {"": "", " ": " ", "x (number)": "?"},
    {f"junk {index}": index for index in range(5000)},
]


def get_columns(server):
    return server.load_model().columns


def send_contexts(server, name, contexts):
    for index, context in enumerate(contexts):
        server.post_decision(f"{name}-{index}", context).raise_for_status()
        server.post_reward(f"{name}-{index}", 0).raise_for_status()


def test_default_policy_learns_despite_malformed_contexts(start_server, sqlite, caplog):
    server = start_server(sqlite, policy=None, arms=["a", "b", "c"], seed=0)
    for repeat in range(3):
        send_contexts(server, f"odd-{repeat}", MALFORMED_CONTEXTS)
        server.run_tasks()
        server.send_traffic(f"good-{repeat}", 60)
        server.run_tasks()
    server.stop()
    server = start_server(sqlite, policy=None)
    assert server.chooses_best_arms()
    assert server.load_model().policy.rounds == 3 * (len(MALFORMED_CONTEXTS) + 60)
    assert not caplog.records


def test_field_that_starts_as_text_gets_a_numeric_column(start_server, sqlite):
    server = start_server(sqlite, seed=0, min_probability=0.3)
    send_contexts(server, "text", [{"x": "unknown"}] * 10)
    server.run_tasks()
    server.send_traffic("good", 100)
    server.run_tasks()
    assert get_columns(server) == {"x": "category", "x (number)": "number"}
    assert server.load_model().policy.predict([[None, 1.0]]).argmax() == 0


def test_new_field_becomes_a_column(start_server, sqlite):
    server = start_server(sqlite, seed=0, min_probability=0.3)
    send_contexts(server, "early", [{"city": "Leeds", "since": "2024-05-01", "new": False}] * 10)
    server.run_tasks()
    server.send_traffic("good", 100)
    server.run_tasks()
    assert get_columns(server) == {
        "city": "category",
        "since": "date",
        "new": "flag",
        "x": "number",
    }
    rows = [[None, None, None, x] for x in (1.0, -1.0)]
    assert server.load_model().policy.predict(rows).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("named", [True, False])
def test_trained_policy_keeps_its_columns(start_server, sqlite, tmp_path, named):
    rng, policy = np.random.default_rng(0), LinUcb(["a", "b"])
    x, arms = rng.normal(size=300), rng.choice(["a", "b"], 300)
    policy.learn_many({"x": x} if named else x[:, None], arms, np.where(arms == "a", x, -x))
    policy.save(tmp_path / "trained.kb")
    server = start_server(sqlite, policy=tmp_path / "trained.kb")
    for value, best in ((2, "a"), ("-2", "b")):
        assert server.post_decision(best, {"x": value} if named else [value]).json()["arm"] == best
    server.send_traffic("more", 20, extra={"left out on purpose": 1})
    server.run_tasks()
    assert list(get_columns(server)) == (["x"] if named else ["0"])
    assert server.load_model().policy.rounds == 320


def test_wide_contexts_need_more_occurrences():
    detector, wide = ColumnDetector(), {f"field {index}": 1 for index in range(1000)}
    columns = detector.detect_new_columns([wide] * 5, {})
    assert len(columns) < 250
    assert len(columns | detector.detect_new_columns([wide] * 20, columns)) == 1000


def test_columns_and_tracked_fields_are_bounded(monkeypatch):
    monkeypatch.setattr(column_detector, "MAX_COLUMN_COUNT", 3)
    monkeypatch.setattr(column_detector, "MAX_TRACKED_FIELD_COUNT", 10)
    detector = ColumnDetector()
    contexts = [{f"one-off {n}": 1, "a": 1, "b": 1, "c": 1} for n in range(20)]
    assert len(detector.detect_new_columns(contexts, {"old": "number"})) == 2
    assert len(detector._occurrence_counts) <= 10


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=3),
    st.datetimes().map(str),
    st.floats().map(str),
)
NAMES = st.sampled_from(["x", "x (number)", "arm", "context.arm", "", "(no context)"])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.lists(st.dictionaries(NAMES, CELLS), min_size=1, max_size=3), max_size=3))
def test_arbitrary_contexts_are_learnt(batches):
    model = ServedModel(LinUcb(["a"]))
    numbers = itertools.count(1)
    for contexts in batches:
        model.learn_examples(
            [
                TrainingExample(
                    next(numbers),
                    0,
                    0,
                    0,
                    1.0,
                    True,
                    "e",
                    0.0,
                    json.dumps(context),
                    None,
                    "a",
                )
                for context in contexts * 5
            ]
        )
    assert model.policy.rounds == 5 * sum(map(len, batches))


def test_empty_contexts_are_a_multi_armed_bandit(start_server, sqlite):
    server = start_server(sqlite, policy=None, arms=["a", "b"])
    responses = server.post_batch(
        "/decisions", [{"id": index, "context": {}} for index in range(60)]
    )
    server.post_batch(
        "/rewards", [{"id": r["id"], "reward": int(r["arm"] == "b")} for r in responses]
    )
    server.run_tasks()
    response = server.post_decision("next", {}).json()
    assert (response["arm"], get_columns(server)) == ("b", {})
    assert response["probability"] > 0.8


def test_json_numbers_are_not_parsed_again_as_text(start_server, sqlite, run_command):
    server = start_server(sqlite)
    send_contexts(
        server, "e", [{"price": 1.234, "size": "1,5", "n": 2}, {"price": True, "n": 3.5}] * 5
    )
    run_command("export", "--db", sqlite, "-o", "log.parquet")
    frame = pl.read_parquet("log.parquet")
    assert frame.select("price", "size", "n").row(0) == (1.234, "1,5", 2.0)
