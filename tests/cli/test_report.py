import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import kernelbandits as kb
from kernelbandits.cli.app import main


def run_report(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["report", *map(str, arguments)])
    return stop.value.code


@pytest.fixture
def policy_file(tmp_path):
    rng = np.random.default_rng(0)
    plans, arms = rng.choice(["free", "paid"], 400), rng.choice(["tips", "upgrade"], 400)
    policy = kb.AdaptiveSparkle(["tips", "upgrade"])
    policy.learn_many({"plan": plans}, arms, (plans == "free") == (arms == "upgrade"))
    policy.save(tmp_path / "policy.kb")
    return tmp_path / "policy.kb"


def test_report_uses_retained_rows_by_default(policy_file, tmp_path):
    assert run_report(policy_file, "-o", tmp_path / "page.html") == 0
    assert "plan is “free”" in (tmp_path / "page.html").read_text("utf-8")


def test_table_replaces_retained_rows(policy_file, tmp_path):
    pl.DataFrame({"id": range(7), "Plan": "paid"}).write_csv(tmp_path / "rows.csv")
    assert (
        run_report(policy_file, "-o", tmp_path / "page.html", "--table", tmp_path / "rows.csv") == 0
    )
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "sample of 7 rows" in page
    assert "Everyone" in page


def test_output_cannot_replace_an_input(policy_file, capsys):
    assert run_report(policy_file, "-o", policy_file) == 1
    assert "is an input" in capsys.readouterr().err
    assert kb.load(policy_file).rounds == 400


def test_rules_file_holds_a_sql_expression(policy_file, tmp_path):
    assert run_report(policy_file, "--rules", tmp_path / "rules.sql") == 0
    query = f"SELECT {(tmp_path / 'rules.sql').read_text('utf-8')} FROM (SELECT 'free' AS plan)"
    with closing(sqlite3.connect(":memory:")) as connection:
        assert connection.execute(query).fetchall() == [("upgrade",)]
