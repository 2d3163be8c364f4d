import json
from datetime import datetime

import polars as pl
import pytest

from kernelbandits.tables.logs import LogFile
from kernelbandits.tables.vowpal_wabbit.convert import convert_log

ACTIONS = [{"_tag": "tea", "j": [{"size": 2, "_note": "x"}]}, {"kind": "cold"}, {"_tag": "soup"}]
DECISION = {
    "_label_cost": -2,
    "_label_probability": 0.25,
    "_label_Action": 2,
    "_labelIndex": 1,
    "EventId": "e1",
    "Timestamp": "2024-01-02T03:04:05.1234567+01:00",
    "a": [2, 1, 3],
    "o": [{"v": 2}],
    "c": {"User": {"age": 3, "_ua": "x", "vector": [0.5, 1]}, "zip": "007", "_multi": ACTIONS},
}


@pytest.fixture
def convert(tmp_path):
    def convert_content(*content):
        is_text = isinstance(content[0], str)
        (tmp_path / "log").write_text("\n".join(content if is_text else map(json.dumps, content)))
        return pl.concat(convert_log(tmp_path / "log", "vw" if is_text else "dsjson"))

    return convert_content


def test_single_line_text_features(convert):
    with pytest.warns(UserWarning, match="left out 1 unlabelled"):
        frame = convert(
            "2:-1:0.5 'first |User age:34 city=york |Page:2 arm arm | reward",
            "| unlabelled",
            "1:0:0.25 3 second|User city:leeds | tag=a tag=b",
        )
    assert frame.to_dict(as_series=False) == {
        "arm": ["2", "1"],
        "reward": [1, 0],
        "propensity": [0.5, 0.25],
        "_id": ["first", "second"],
        "_allowed": [None, '["1", "3"]'],
        "User.age": [34, 0],
        "User.city": ["york", "leeds"],
        "Page.arm": [4, 0],
        "context.reward": [1, 0],
        "tag=a": [0, 1],
        "tag=b": [0, 1],
    }


@pytest.mark.parametrize("shared", [["shared |User age:3"], []])
def test_multiline_text_names_actions_by_tag_or_index(convert, shared):
    tagged = ["'tea |A size:2", "0:-1:0.5 soup|A size:3"]
    frame = convert(*shared, *tagged, "", *shared, "|A kind=x", "0:2:0.1 |A kind=y")
    assert frame.select("arm", "reward", "propensity").rows() == [("soup", 1, 0.5), ("1", -2, 0.1)]
    assert [json.loads(cell) for cell in frame["_candidates"]] == [
        {"tea": {"A.size": 2}, "soup": {"A.size": 3}},
        {"0": {"A.kind": "x"}, "1": {"A.kind": "y"}},
    ]
    assert ("User.age" in frame.columns) == bool(shared)


def test_text_slots_and_continuous_actions(convert):
    actions = ["ccb action 'a | x", "ccb action 'b | y", "ccb action 'c | z"]
    frame = convert(
        "ccb shared | u", *actions, "ccb slot 2:-1:0.5,0:0.5 0,2 |", "ccb slot 0:0:0.5 |"
    )
    assert frame.select("arm", "reward", "_position", "_allowed").rows() == [
        ("c", 1, 0, '["a", "c"]'),
        ("a", 0, 1, None),
    ]
    assert convert("ca 18.5:2:1.5 | u").row(0)[:3] == (18.5, -2, 1.5)


def test_dsjson_decision(convert):
    with pytest.warns(UserWarning, match="left out 2 unlabelled"):
        frame = convert({"RewardValue": 1}, DECISION, DECISION | {"_skipLearn": True})
    assert frame.row(0, named=True) == {
        "arm": "2",
        "reward": 2,
        "propensity": 0.25,
        "_id": "e1",
        "_time": datetime(2024, 1, 2, 2, 4, 5, 123000),
        "_candidates": '{"tea": {"j.size": 2.0}, "2": {"kind": "cold"}, "soup": {}}',
        "User.age": 3,
        "User.vector.0": 0.5,
        "User.vector.1": 1,
        "zip": "007",
    }


def test_dsjson_slots(convert):
    outcomes = [
        {"_label_cost": -1, "_a": [2, 0], "_p": [0.6, 0.4]},
        {"_label_cost": 0, "_a": 0, "_p": 1},
    ]
    frame = convert({"c": {"_multi": ACTIONS}, "_outcomes": outcomes})
    assert frame.select("arm", "reward", "propensity", "_position", "_id").rows() == [
        ("soup", 1, 0.6, 0, "line-1"),
        ("tea", 0, 1, 1, "line-1"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (["1:0:0.5 | a", "1:x:0.5 | a"], "line 2: the cost must be a finite number"),
        (["1:0 | a"], "line 1: expected a label ACTION:COST:PROBABILITY"),
        (["1:0:0 | a"], "line 1: a probability is above 0"),
        (["arm,reward"], "line 1: expected 'LABEL . FEATURES'"),
        (["shared | a", "0:1:0.5 | b", "shared | a", "0:1:0.5 | b"], "blank line missing"),
        (["| a"], "none of the 1 events has a label"),
        ([DECISION, [1]], "line 2: not a DSJSON event"),
        ([DECISION | {"_labelIndex": 3}], "line 1: action index 3 is out of range"),
    ],
)
def test_malformed_log_error_names_line(convert, content, message):
    with pytest.raises(ValueError, match=message):
        convert(*content)


@pytest.mark.parametrize(
    ("line", "source_format"),
    [(json.dumps(DECISION), "dsjson"), ("1:0:0.5 | a", "vw"), ("shared |U a", "vw")],
)
def test_unconverted_log_error_names_convert(tmp_path, line, source_format):
    (tmp_path / "log.json").write_text(line)
    with pytest.raises(ValueError, match=f"kernelbandits convert .* --from {source_format}"):
        LogFile(tmp_path / "log.json", arm="_label_Action", reward="_label_cost")


@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("decisionservice.json", 3),
        ("dsjson_cb.json", 23),
        ("cats_room_temp.json", 100),
        ("cb_load.dat", 113),
        ("rcv1_raw_cb_small_p1.vw", 499),
    ],
)
def test_public_sample_has_one_row_per_event(data_dir, name, row_count):
    frame = pl.concat(convert_log(data_dir / "vw" / name, "dsjson" if "json" in name else "vw"))
    assert frame.height == row_count
