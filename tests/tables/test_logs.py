import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from kernelbandits.tables.files import delimited
from kernelbandits.tables.labelled import read_labelled
from kernelbandits.tables.logs import LogFile
from kernelbandits.tables.schema import Schema

EXPORTED = """\
arm,reward,propensity,_id,_allowed,age,city
b,1,0.5,e1,"[""a"",""b"",""gone""]",30,north
a,0,1,e2,"[""a""]",40,south
b,0.5,0.25,e3,,50,north
"""


@pytest.fixture
def open_log(tmp_path):
    def write_and_open(text=EXPORTED, **options):
        (tmp_path / "log.csv").write_text(text)
        return LogFile(tmp_path / "log.csv", arm="arm", reward="reward", **options)

    return write_and_open


def test_metadata_columns_are_not_context(open_log):
    assert open_log().columns == ["age", "city"]
    contexts, arms, rewards, propensities, allowed, *_ = open_log(
        propensity="Propensity"
    ).read_all()
    assert contexts.rows() == [(30, "north"), (40, "south"), (50, "north")]
    assert (list(arms), list(rewards)) == (["b", "a", "b"], [1, 0, 0.5])
    assert_array_equal(propensities, [0.5, 1, 0.25])
    assert_array_equal(allowed, [[True, True], [True, False], [True, True]])


def test_drop_and_features_select_columns(open_log):
    assert open_log(drop=["AGE"]).columns == ["city"]
    assert open_log(features=["_id", "age"]).columns == ["_id", "age"]
    assert_array_equal(open_log(propensity="1/4").read_all().propensities, [0.25] * 3)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (("a,0,", "a,NaN,"), {}, "'reward', row 3: the reward is missing"),
        (("a,0,", "a,won,"), {}, "'reward', row 3: 'won' is not a number"),
        (("a,0,", ",0,"), {}, "'arm', row 3: the arm is missing"),
        (("0.25", "25"), {"propensity": "propensity"}, "row 4: a propensity is above 0"),
        (('"[""a""]"', "a"), {}, "'_allowed', row 3"),
        (("", ""), {"propensity": "0"}, "above 0"),
        (("", ""), {"features": ["reward"]}, "cannot be context"),
        (("0,1,e2", "0,1.0001,e2"), {"propensity": "propensity"}, "at most 1, not 1.0001"),
        (("", ""), {"drop": ["spend"]}, "no column 'spend'"),
        (("", ""), {"arms": ["a", "c"]}, "row 2: arm 'b' is not among"),
    ],
)
def test_invalid_log_error_names_cause(open_log, change, options, message):
    with pytest.raises(ValueError, match=message):
        open_log(EXPORTED.replace(*change), **options).read_all()


@pytest.mark.filterwarnings("ignore:.*variants of a level")
def test_arm_spellings_merge_across_batches(open_log, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50)
    named = open_log("arm,reward,x\n" + "Mail,1,1\n" * 20 + " MAIL,0,1\nNone,0,2\n" * 20)
    assert (named.arms, named.row_count) == (["Mail", "None"], 60)
    assert [arm for batch in named.read_batches() for arm in batch.arms].count("Mail") == 40
    assert open_log("arm,reward,x\n10,yes,1\n2.0,no,1\n2,no,1\n").arms == [2, 10]


def test_many_arms_need_several_rows_each(open_log):
    rows = "".join(f"item {index},1,1\n" for index in range(1001))
    with pytest.raises(ValueError, match="1,001 different values in 1,001 rows"):
        open_log("arm,reward,x\n" + rows)
    assert len(open_log("arm,reward,x\n" + 3 * rows).arms) == 1001


@pytest.mark.filterwarnings("ignore:.*variants of a level")
def test_schema_determines_kinds_and_spellings(open_log):
    rows = [
        {"Post Code": "02134", "gene": "Aa", "area": "NA", "member": True, "size": "10"},
        {"Post Code": "AB1", "gene": "aa", "area": "Europe", "member": False, "size": "XL"},
    ]
    schema = Schema()
    expected = schema.encode_table(rows, learn=True)
    text = (
        "size,member,area,gene,post_code,arm,reward\n10.0,Y,NA,Aa,2134,1,0\nxl,0,EUROPE,aa,ab1,0,0"
    )
    records = open_log(text, schema=schema, arms=[0, 1, 2]).read_all()
    assert_array_equal(schema.encode_table(records.contexts), expected)
    assert list(records.arms) == [1, 0]


def test_positional_schema_takes_columns_in_order(open_log):
    schema = Schema()
    expected = schema.encode_table([[30, "north"], [40, "south"], [50, "north"]], learn=True)
    assert_array_equal(schema.encode_table(open_log(schema=schema).read_all().contexts), expected)
    with pytest.raises(ValueError, match="2 columns by position"):
        open_log(schema=schema, drop=["age"])


def test_stated_type_determines_schema_kind(open_log):
    text = "arm,reward,day,plan\na,1,2024-01-01,2\n"
    schema = Schema()
    schema.encode_table(
        open_log(text, types={"day": "category", "plan": "category"}).read_all().contexts, True
    )
    assert schema.kinds == ["category", "category"]


def test_read_labelled_builds_reward_matrix(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,up,down,label\n1,5,6,yes\n2,7,8,no\n")
    contexts, arms, rewards = read_labelled(path, label="label", drop=["up", "down"])
    assert (contexts.columns, arms) == (["x"], ["no", "yes"])
    assert_array_equal(rewards, np.eye(2)[::-1])
    contexts, arms, rewards = read_labelled(path, rewards=["down", "up"])
    assert (contexts.columns, arms) == (["x", "label"], ["down", "up"])
    assert_array_equal(rewards, [[6, 5], [8, 7]])


def test_propensity_above_one_by_rounding_is_clipped(open_log):
    log = open_log(EXPORTED.replace("0,1,e2", "0,1.0000001,e2"), propensity="propensity")
    assert_array_equal(log.read_all().propensities, [0.5, 1, 0.25])


def test_group_column_is_not_context(open_log):
    log = open_log(group="City")
    assert log.columns == ["age"]
    assert log.read_all().groups.to_list() == ["north", "south", "north"]


def test_log_without_context_columns(open_log):
    assert open_log(drop=["age", "city"]).read_all().contexts.shape == (3, 0)


@pytest.mark.filterwarnings("ignore:.*variants of a level")
@pytest.mark.parametrize("prices", [["7.50", "10.0", "7.5", "10"], ["7,50", "10,0", "7,5", "10"]])
def test_equal_numbers_are_one_arm(open_log, prices):
    text = "arm;reward\n" + "".join(f"{price};1\n" for price in prices)
    log = open_log(text)
    assert len(log.arms) == 2 and list(log.read_all().arms) == log.arms[::-1] * 2
    assert len(open_log(text, types={"arm": "text"}).arms) == 4


@pytest.mark.parametrize("decimals", [0, 2])
def test_continuous_arm_column_raises(open_log, decimals):
    prices = np.random.default_rng(0).uniform(5, 500, 600)
    text = "arm,reward\n" + "".join(f"{price:.{decimals}f},1\n" for price in prices)
    with pytest.raises(ValueError, match="--arm-range"):
        open_log(text)
    assert len(open_log(text, types={"arm": "category"}).arms) > 300


def format_slates(slates, candidates=None):
    cell = candidates and json.dumps(candidates)
    rows = [
        {"arm": arm, "reward": 1, "_id": index, "_position": position, "_candidates": cell}
        for index, slate in enumerate(slates)
        for position, arm in enumerate(slate)
    ]
    return pl.DataFrame(rows).write_csv()


@pytest.mark.parametrize("candidates", [None, {"a": {"price": 1}, "b": {}, "c": {"price": 3}}])
def test_earlier_arms_of_a_slate_are_excluded_across_batches(open_log, monkeypatch, candidates):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    log = open_log(format_slates(["cab", "ba"], candidates))
    batches = list(log.read_batches())
    assert [batch.positions.item() for batch in batches] == [0, 1, 2, 0, 1]
    available = ["abc", "ab", "b", "abc", "ac"]
    assert ["".join(np.array(log.arms)[batch.allowed[0]]) for batch in batches] == available
    if candidates:
        assert ["".join(batch.candidates[0]) for batch in batches] == available
        assert [batch.features[0] for batch in batches] == [candidates[arm] for arm in "cabba"]
        assert log.arm_features == list(candidates.values())


def test_many_candidate_names_are_not_listed(open_log):
    log = open_log(format_slates([["7"]], {str(index): {"size": index} for index in range(1001)}))
    batch = log.read_all()
    assert (log.arms, log.lists_all_arms, batch.allowed, batch.positions) == ([], False, None, None)
    assert (list(batch.arms), batch.features) == (["7"], [{"size": 7}])


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"b": {}}, "row 2: the arm must be a candidate, not 'a'"),
        ({"a": 1}, "'_candidates', row 2: expected an object"),
        ("a", "'_candidates', row 2: expected an object"),
    ],
)
def test_invalid_candidates_raise(open_log, candidates, message):
    with pytest.raises(ValueError, match=message):
        open_log(format_slates(["a"], candidates)).read_all()


def test_position_column_may_count_from_one(open_log):
    with pytest.warns(UserWarning, match="counts from 1"):
        log = open_log("arm,reward,slot\na,1,2\nb,0,1\n", position="slot")
    assert (log.columns, list(log.read_all().positions)) == ([], [1, 0])
    with pytest.raises(ValueError, match="row 2: a position is an integer from 0, not -1"):
        open_log("arm,reward,slot\na,1,-1\nb,0,0\n", position="slot").read_all()
