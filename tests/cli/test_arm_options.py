"""Catalogues, candidates, numeric arms and slates on the command line."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kernelbandits as kb
from kernelbandits.cli.app import main

TRAIN = "train log.csv --arm arm --reward reward -o policy.kb"
SIZES = {index: index / 10 for index in range(11)}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("users.csv").write_text("id,target\nlow,0.1\nhigh,0.9\n")
    pl.DataFrame({"item": list(SIZES), "size": list(SIZES.values())}).write_csv("items.csv")

    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output.err if status else output.out

    return run_command


def write_log(arms, sizes, **columns):
    """The reward is highest where the arm's size equals the row's target."""
    targets = np.random.default_rng(1).random(len(arms))
    rewards = -((np.array(sizes) - targets) ** 2)
    pl.DataFrame({"target": targets, "arm": arms, "reward": rewards} | columns).write_csv("log.csv")


def read_csv(text):
    return pl.read_csv(text.encode())


def test_catalog_generalizes_to_the_arms_of_another_file(run):
    arms = np.random.default_rng(0).integers(1, 11, 600)
    write_log(arms, arms / 10)
    run(f"{TRAIN} --arm-features items.csv")
    assert kb.load("policy.kb").arms == tuple(SIZES)
    Path("new.csv").write_text("Item;Size\nsmall;0,12\nmedium;0,5\nlarge;0,88\n")
    table = read_csv(run("decide policy.kb users.csv --arm-features new.csv --greedy"))
    assert table["arm"].to_list() == ["small", "large"]

    table = read_csv(run("decide policy.kb users.csv --count 3 --keep id --seed 0"))
    assert table[:, :2].rows() == [(name, index) for name in ("low", "high") for index in range(3)]
    policy, allowed = kb.load("policy.kb"), list(SIZES)
    for arm, probability in table[:3, 2:].rows():
        assert policy.probabilities([[0.1]], allowed)[0, arm] == pytest.approx(probability)
        allowed.remove(arm)
    assert "only 11 candidates" in run("decide policy.kb users.csv --count 12", 1)


def test_numeric_arm(run):
    prices = np.random.default_rng(0).uniform(0, 1, 600).round(3)
    write_log(prices, prices)
    assert "--arm-range" in run(TRAIN, 1)
    assert "row 2: the arm must be from 0 to 0.5" in run(f"{TRAIN} --arm-range 0:0.5", 1)
    assert "LOW:HIGH" in run(f"{TRAIN} --arm-range 5", 1)
    assert "Arms: 0 to 1 in steps of 0.05" in run(f"{TRAIN} --arm-range 0:1:0.05")
    table = read_csv(run("decide policy.kb users.csv --greedy"))
    assert table["arm"].to_list() == pytest.approx([0.1, 0.9], abs=0.11)


@pytest.mark.parametrize("name_count", [40, 1200])
def test_candidates_in_log_and_in_requests(run, name_count):
    sizes = np.random.default_rng(0).random(name_count).tolist()
    pairs = np.arange(1200).reshape(-1, 2) % name_count
    cells = [json.dumps({f"n{i}": {"size": sizes[i]} for i in pair}) for pair in pairs]
    write_log([f"n{i}" for i in pairs[:, 0]], [sizes[i] for i in pairs[:, 0]], _candidates=cells)
    run(TRAIN)
    candidates = {"small": {"size": 0.1}, "large": {"size": 0.9}}
    requests = [{"target": target, "_candidates": candidates} for target in (0.9, 0.1)]
    Path("requests.jsonl").write_text("\n".join(map(json.dumps, requests)))
    table = read_csv(run("decide policy.kb requests.jsonl --greedy"))
    assert table["arm"].to_list() == ["large", "small"]
    table = read_csv(run("decide policy.kb requests.jsonl --count 2"))
    assert set(table["arm"][:2]) == set(candidates) and table["probability"][1] == 1


def test_position_effect_is_learnt(run):
    positions = np.arange(400) % 2
    pl.DataFrame({"arm": list("aabb") * 100, "slot": positions, "reward": 1 - positions}).write_csv(
        "log.csv"
    )
    run(f"{TRAIN} --position slot")
    policy = kb.load("policy.kb")
    assert policy.predict([{}, {}], positions=[0, 1])[:, 0] == pytest.approx([1, 0], abs=0.1)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("item,size\n1,1\n2,2\n1,3\n", "row 4: arm '1' is listed twice"),
        ("item,size\n1,1\n", "row 3: arm '2' is not among"),
        ("item\n1\n2\n", "no feature column"),
    ],
)
def test_invalid_catalog_raises(run, items, message):
    write_log([1, 2], [0, 0])
    Path("items.csv").write_text(items)
    assert message in run(f"{TRAIN} --arm-features items.csv", 1)


@pytest.mark.parametrize("option", ["--arm-features items.csv", "--arm-range 0:10:1"])
def test_simulate_with_related_arms(run, option):
    targets = np.random.default_rng(0).random(300)
    rewards = {str(arm): -((size - targets) ** 2) for arm, size in reversed(SIZES.items())}
    pl.DataFrame({"target": targets} | rewards).write_csv("table.csv")
    arguments = " ".join(f"--reward {name}" for name in rewards)
    result = json.loads(run(f"simulate table.csv {arguments} {option} --policy uniform --json"))
    adaptive, uniform = result["policies"]
    assert adaptive["regret"] < uniform["regret"] / 2
