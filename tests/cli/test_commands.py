"""demo, simulate, columns, train and decide, and what the commands share."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kernelbandits as kb
from kernelbandits.cli import training_passes
from kernelbandits.cli.app import COMMANDS, main
from kernelbandits.cli.options import POLICIES, make_policy
from kernelbandits.tables.files import delimited

TRAIN = "train log.csv --arm offer --reward paid --drop right -o policy.kb"


@pytest.fixture
def run(capsys):
    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """The offer `=gift` is right in the north, and `call` elsewhere. Sorted by the right offer."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "age": rng.integers(18, 80, 400),
            "city": rng.choice(["north", "south", "west"], 400),
            "offer": rng.choice(["=gift", "call"], 400),
        }
    )
    table = table.with_columns(
        right=pl.col("city").replace_strict({"north": "=gift"}, default="call")
    ).with_columns(paid=(pl.col("offer") == pl.col("right")).cast(int))
    table.sort("right").write_csv("log.csv")
    return table


def test_simulate_json_lists_default_policy_first(run, log):
    output = run("simulate log.csv --label right --drop paid --policy Uniform --json")
    result = json.loads(output.out)
    adaptive, uniform = result["policies"]
    assert (adaptive["name"], uniform["name"]) == ("adaptive", "uniform")
    assert adaptive["regret"] < 40 < 160 < uniform["regret"]
    assert adaptive["top_columns"][0] == "city"
    north = (log["city"] == "north").sum()
    assert result["best_constant"] == {"arm": "call", "regret": north, "mistake_rate": north / 400}
    assert "category: 'city', 'offer'" in output.err


@pytest.mark.parametrize(("flag", "shuffle"), [("", 5), ("--in-order", None)])
def test_simulate_shuffles_by_seed_unless_in_order(run, flag, shuffle):
    line = f"simulate log.csv --reward paid --reward age --features city --seed 5 {flag}"
    table = pl.read_csv("log.csv")
    policy = kb.baselines.Uniform(["paid", "age"], seed=5)
    expected = kb.simulate(policy, table[["city"]], table[["paid", "age"]], shuffle=shuffle)
    result = json.loads(run(f"{line} --policy uniform --json").out)
    assert result["policies"][1]["regret"] == expected.regret[-1]


def test_simulate_prints_table_and_writes_plot(run):
    pytest.importorskip("matplotlib")
    lines = run("simulate log.csv --label right --features city --plot r.svg").out.splitlines()
    assert [line.split()[0] for line in lines] == ["400", "policy", "adaptive", "always"]
    assert "cumulative regret" in Path("r.svg").read_text("utf-8")


def test_make_policy_applies_settings_by_name():
    policies = {name: make_policy(name, ["a", "b"], rows=77, seed=0) for name in POLICIES}
    assert policies["sparkle"].horizon == 77
    assert policies["lasso-nonlinear"].degree > policies["lasso"].degree
    assert policies["kernel-ridge"].additive and not policies["kernel-ridge-naive"].additive


def test_decide_matches_library_on_csv_variant(run, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    assert "400 rows" in run(TRAIN).out
    Path("new.csv").write_text("ID;CITY;Age\n" + "007;NORTH;33,5\n=1+1;south;NA\n" * 100)
    output = run("decide policy.kb new.csv --keep id --seed 4")
    header, *rows = csv.reader(io.StringIO(output.out))
    assert header == ["ID", "arm", "probability"]
    assert [row[0] for row in rows] == ["007", "'=1+1"] * 100
    policy = kb.load("policy.kb")
    policy.reseed(4)
    expected = policy.choose_many({"age": [33.5, None] * 100, "city": ["north", "south"] * 100})
    assert [row[1].removeprefix("'") for row in rows] == list(expected.arm)
    assert [float(row[2]) for row in rows] == pytest.approx(expected.probability)
    assert np.mean(np.array(rows)[:, 1] == ["'=gift", "call"] * 100) > 0.9
    assert "note: column 'CITY': 'NORTH' is read as 'north'" in output.err


def test_decide_applies_seed_and_allowed_arms(run):
    run(f"{TRAIN} --policy uniform")
    first, repeated, other = (run(f"decide policy.kb log.csv --seed {n}").out for n in (1, 1, 2))
    assert first == repeated != other
    Path("new.jsonl").write_text('{"age": 1, "city": "x", "arm": 3, "_allowed": ["call"]}')
    assert run("decide policy.kb new.jsonl --keep arm").out.split() == [
        "input_arm,arm,probability",
        "3,call,1.0",
    ]


def test_decide_exits_silently_on_broken_pipe(run):
    run(f"{TRAIN} --policy uniform")
    Path("many.csv").write_text("age,city\n" + "30,north\n" * 50_000)
    command = [sys.executable, "-m", "kernelbandits", "decide", "policy.kb", "many.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        process.wait(timeout=120)
        assert process.stderr.read() == b""


def test_columns_shows_and_overrides_types(run):
    Path("t.csv").write_text("zip,plan,seen,blank,note\n02134,2,2024-01-31,,\x1b[2J\n10001,,,,x\n")
    lines = run("columns t.csv --type plan=category").out.splitlines()
    assert [line.split()[:3] for line in lines[2:6]] == [
        ["zip", "category", "0"],
        ["plan", "category", "1"],
        ["seen", "date", "1"],
        ["blank", "empty", "2"],
    ]
    assert lines[6].endswith(r"\x1b[2J | x")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate absent.csv --label right", "absent.csv: No such file"),
        ("simulate log.csv --label rihgt", "did you mean 'right'"),
        ("simulate log.csv", "either --label"),
        ("simulate log.csv --label right --policy best", "no policy 'best'"),
        ("simulate log.csv --label right --type age", "COLUMN=TYPE"),
        ("simulate log.csv --label right --type age=integer", "a type is one of"),
        ("simulate gap.csv --reward a --reward b", "column 'b', row 3: the reward is missing"),
        ("simulate gap.csv --label a", "the only arm is 1"),
        ("train gap.csv --arm a --reward b -o policy.kb", "row 3: the reward is missing"),
        ("train log.csv --arm offer --reward city -o policy.kb", "is not a number"),
        ("train log.csv --arm offer --reward paid -o absent/policy.kb", "no directory absent"),
        ("train log.csv --arm offer --reward paid -o log.csv", "is an input"),
        ("decide log.csv log.csv", "log.csv"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(run, line, message):
    Path("gap.csv").write_text("x,a,b\n1,1,0\n2,1,NaN\n")
    output = run(line, status=1)
    (error,) = output.err.splitlines()
    assert error.startswith("error: ") and message in error
    assert not output.out and not Path("policy.kb").exists()


def test_help_lists_commands_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "kernelbandits", "--help"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    assert all(f"  {name} " in output.stdout for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in output.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "polars", "numba", "fastapi"}


def test_demo_policy_has_lower_regret_than_uniform(run):
    rows = [line.split() for line in run("demo").out.splitlines()]
    adaptive, uniform = (
        np.array([float(row[1].replace(",", "")) for row in rows if row[:1] == [name]])
        for name in ("adaptive", "uniform")
    )
    assert len(adaptive) == 2 and (adaptive < uniform / 2).all()


def read_output(output):
    return pl.read_csv(output.out.encode(), infer_schema_length=None)


def test_decide_draws_independently_unless_policy_is_seeded(run):
    run(f"{TRAIN} --policy uniform")
    first, second = (read_output(run("decide policy.kb log.csv"))["arm"] for _ in range(2))
    assert 0.35 < (first == second).mean() < 0.65
    run(f"{TRAIN} --policy uniform --seed 3")
    first, second = (run("decide policy.kb log.csv") for _ in range(2))
    assert first.out == second.out and "its draws repeat" in first.err


@pytest.mark.parametrize("sample_size", [200, 400])
def test_train_rejects_outcome_column_unless_confirmed(run, log, monkeypatch, sample_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(training_passes, "SAMPLE_ROW_COUNTS", (sample_size, sample_size))
    log.with_columns(revenue=20 * pl.col("paid")).write_csv("log.csv")
    assert "'revenue'" in run(TRAIN, status=1).err.splitlines()[-1]
    assert not Path("policy.kb").exists()
    run(f"{TRAIN} --features revenue --features age")


def test_train_passes_half_life(run):
    run(f"{TRAIN} --half-life 150")
    assert kb.load("policy.kb").half_life == 150
    assert "does not take --half-life" in run(f"{TRAIN} --policy uniform --half-life 9", 1).err


def test_log_without_context_trains_a_multi_armed_bandit(run):
    Path("plain.csv").write_text("arm,reward\n" + "a,0\nb,1\n" * 50)
    assert "multi-armed" in run("train plain.csv --arm arm --reward reward -o policy.kb").err
    assert read_output(run("decide policy.kb log.csv --greedy")).rows() == [("b", 1.0)] * 400


def test_decide_applies_limits_to_the_whole_table(run, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    run(TRAIN)
    policy, contexts = kb.load("policy.kb"), pl.read_csv("log.csv")
    table = read_output(run("decide policy.kb log.csv --control call --max-share 0.2 --scores"))
    expected = policy.allocate_arms(contexts, control="call", max_share=0.2)
    assert table["arm"].str.strip_prefix("'").to_list() == list(expected)
    assert (table["arm"] != "call").sum() == 80 and (table["probability"] == 1).all()
    gift, call = policy.predict(contexts).T
    assert table.columns[2:] == ["reward_=gift", "reward_call", "lift_=gift"]
    np.testing.assert_allclose(table[:, 2:], np.column_stack([gift, call, gift - call]))
    assert set(read_output(run("decide policy.kb log.csv --cost =gift=5"))["arm"]) == {"call"}


@pytest.mark.parametrize("name", ["converted.parquet", "converted.csv"])
def test_train_reads_converted_log(run, log, name):
    lines = [
        f"{1 + (offer == 'call')}:{-paid}:0.5 |User age:{age} city={city}"
        for age, city, offer, _, paid in log.iter_rows()
    ]
    Path("log.vw").write_text("\n".join(lines))
    run(f"convert log.vw --from vw -o {name}")
    run(f"train {name} --arm arm --reward reward -o policy.kb")
    policy = kb.load("policy.kb")
    contexts = {"User.age": [30, 30], "User.city": ["north", "west"]}
    assert policy.arms == (1, 2) and list(policy.predict(contexts).argmax(axis=1)) == [0, 1]
