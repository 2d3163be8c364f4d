import io
import re

import numpy as np
import polars as pl
import pytest

from kernelbandits.cli.app import main

CLEAN = pl.DataFrame(
    {
        "Heat": [20, 35, 50, 65, 80, 45, 70],
        "Dose": [0.5, 2.25, 1.0, 1.75, 0.75, 1.5, 2.0],
        "Solvent": ["oil", "water", "oil", "water", "water", "oil", "oil"],
        "Yield": [10.5, 31.0, 44.25, 52.0, 30.5, None, 41.0],
    }
)
MESSY = (
    "\ufeffSpring campaign;;;;;;\r\nRun;Date; Heat ;Dose;Solvent;Yield;Notes\r\n"
    "1;02.01.2026;20;0,5;oil;10,5;\r\n2;03.01.2026;35;2,25;water;31;cloudy\r\n;;;;;;\r\n"
    "3;03.01.2026;50;1;Oil ;44,25;\r\n4;04.01.2026;65;1,75;water;52;\r\n"
    "5;05.01.2026;80;0,75;water;30,5;\r\n6;05.01.2026;45;1,5;oil;NA;\r\n7;06.01.2026;70;2;oil;41;\r\n"
)


@pytest.fixture
def suggest(tmp_path, capsys):
    """Run the command on a frame, text or file. Returns its rows and its standard error."""

    def run(table, *arguments, status=0):
        path = tmp_path / "experiments.csv"
        if isinstance(table, pl.DataFrame):
            table.write_csv(path)
        elif isinstance(table, str):
            path.write_bytes(table.encode())
        else:
            path = table
        with pytest.raises(SystemExit) as ending:
            main(["suggest", str(path), *map(str, arguments)])
        out, stderr = capsys.readouterr()
        assert ending.value.code == status, stderr
        return pl.read_csv(io.StringIO(out)) if out else None, stderr

    return run


def test_suggestions_are_new_and_within_printed_space(suggest):
    rows, stderr = suggest(CLEAN, "--maximize", "yield", "-n", 6)
    assert "Heat: 20 to 80 in steps of 1" in stderr and "one of 'oil', 'water'" in stderr
    assert "6 done, 1 pending, 0 failed" in stderr
    assert pl.concat([rows, CLEAN.drop("Yield")], how="vertical_relaxed").n_unique() == 13
    assert rows["Heat"].is_between(20, 80).all() and rows["Dose"].is_between(0.5, 2.25).all()


@pytest.mark.filterwarnings("default")
def test_file_formats_give_identical_suggestions(suggest, tmp_path):
    CLEAN.write_parquet(tmp_path / "a.parquet")
    CLEAN.write_ndjson(tmp_path / "a.jsonl")
    CLEAN.write_excel(tmp_path / "a.xlsx")
    CLEAN.write_csv(tmp_path / "a.tsv", separator="\t")
    expected, _ = suggest(CLEAN, "--maximize", "Yield", "-n", 3)
    for table in *tmp_path.glob("a.*"), MESSY:
        rows, stderr = suggest(table, "--maximize", "Yield", "-n", 3)
        assert rows.equals(expected)
    assert all(f"'{name}' is left out" in stderr for name in ("Run", "Date", "Notes"))


@pytest.mark.filterwarnings("default")
def test_record_columns_are_detected_by_header(suggest):
    records = {"Start date": 46091, "Run no.": 101, "sample_id": 7}
    table = CLEAN.rename({"Heat": "Run time", "Dose": "Acid"}).with_columns(
        (first + pl.int_range(7)).alias(name) for name, first in records.items()
    )
    rows, stderr = suggest(table, "--maximize", "Yield")
    assert rows.columns == ["Run time", "Acid", "Solvent"] and "'Start date' is left out" in stderr
    rows, _ = suggest(table, "--maximize", "Yield", "--features", "Acid", "--features", "sample_id")
    assert rows.columns == ["Acid", "sample_id"]


def test_repeated_suggestions_converge(suggest):
    loss = ((pl.col("a") - 3.3) ** 2 + (pl.col("b") - 0.6) ** 2).alias("loss")
    table = pl.DataFrame({"a": [1.5, 4.5], "b": [2.5, 1.5]})
    for _ in range(7):
        ranges = "--range", "a=0:5", "--range", "B=0:5"
        rows, _ = suggest(table.with_columns(loss), "--minimize", "loss", "-n", 3, *ranges)
        table = pl.concat([table, rows], how="vertical_relaxed")
    assert table.select(loss).min().item() < 0.02


def test_range_may_exclude_past_experiments(suggest):
    rows, _ = suggest(CLEAN, "--maximize", "Yield", "-n", 4, "--range", "heat=60:62")
    assert rows["Heat"].is_between(60, 62).all()


def test_failed_rows_are_excluded(suggest):
    text = "k;y\n1;0,5\n5;Failed\n3;1,125\n2;\n"
    rows, stderr = suggest(text, "--maximize", "y", "-n", 3)
    assert "2 done, 1 pending, 1 failed" in stderr and "only 1 untried" in stderr
    assert rows["k"].to_list() == [4]


def test_detected_total_is_preserved(suggest):
    shares = np.random.default_rng(0).dirichlet([2, 2, 2], 10).round(3) * 100
    table = pl.DataFrame(shares, schema=list("abc")).with_columns(y=pl.col("a") * pl.col("b"))
    rows, stderr = suggest(table, "--maximize", "y", "-n", 5)
    assert "a + b + c = 100" in stderr
    assert rows.sum_horizontal().to_numpy() == pytest.approx(100)
    rows, _ = suggest(table, "--maximize", "y", "-n", 5, "--no-blends")
    assert rows.sum_horizontal().to_numpy() != pytest.approx(100)


def test_real_mixture_total_is_preserved(suggest, data_dir):
    result = "Conductivity (measured) (S/cm)"
    rows, _ = suggest(data_dir / "p3ht.csv", "--maximize", result, "-n", 5)
    assert rows.sum_horizontal().to_numpy() == pytest.approx(100)


def test_candidates_are_untried_and_formulas_escaped(suggest, tmp_path):
    (tmp_path / "stock.csv").write_text(
        "solvent,price,dose,heat\nOIL,1,0.5,20\noil,1,1.5,45\n=1+1,2,0.123456789,90\nwater,3,1,30\n"
    )
    rows, _ = suggest(CLEAN, "--maximize", "Yield", "-n", 2, "--candidates", tmp_path / "stock.csv")
    assert sorted(rows.rows()) == [(30, 1, "water"), (90, 0.123456789, "'=1+1")]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (CLEAN, [], "either"),
        (CLEAN, ["--maximize", "Yield", "--minimize", "yield"], "only once"),
        (CLEAN, ["--maximize", "Yeild"], "did you mean 'Yield'"),
        (CLEAN, ["--maximize", "Solvent", "--drop", "Yield"], "'Solvent', row 2"),
        (CLEAN, ["--maximize", "Dose"], "'Yield'"),
        (CLEAN, ["--maximize", "Yield", "--range", "Heat=9"], "NAME=LOW:HIGH"),
        (CLEAN, ["--maximize", "Yield", "--range", "Heat=9:1"], "NAME=LOW:HIGH"),
        (CLEAN, ["--maximize", "Yield", "--range", "Solvent=0:1"], "'Solvent'"),
        (CLEAN, ["--maximize", "Yield", "--range", "Cold=0:1"], "'Cold'"),
        ("x,y\n1.5,2\n2.5,3 or so?\n4,1\n", ["--maximize", "y"], "'y', row 3"),
        ("x,y\n1.5,2\n2.5,trace\n4,1\n", ["--maximize", "y"], "row 3: 'trace'"),
        ("x,y\n1.5,2\n2.5,<5\n4,1\n", ["--maximize", "y", "--type", "y=number"], "row 3: '<5'"),
        ("s,y\nA,trace\nB,2\nC,1\n", ["--maximize", "y"], "row 2: 'trace'"),
        ("x,z,y\n", ["--maximize", "y", "--range", "x=0:1"], "'z': it has no values yet"),
        (CLEAN, ["--maximize", "Yield", "--constraint", "Haet <= 5"], "did you mean 'Heat'"),
        (CLEAN, ["--maximize", "Yield", "--constraint", "Heat + Dose <= 5"], "'Heat + Dose <= 5'"),
        (CLEAN, ["--maximize", "Yield", "--fix", "Heat=warm"], "--fix Heat: expected a number"),
        (CLEAN, ["--maximize", "Yield", "--fix", "Yield=3"], "'Yield' is not a setting"),
        ("x,y\n7,2\n8,3\n", ["--maximize", "y"], "every setting has been tried"),
    ],
)
def test_invalid_input_is_named_in_error(suggest, table, arguments, message):
    rows, stderr = suggest(table, *arguments, status=1)
    assert rows is None and message in stderr


def create_campaign(row_count=14, second_name="signal"):
    """The yield peaks at heat 60, and the second outcome follows it."""
    rng = np.random.default_rng(0)
    heat = rng.uniform(20, 90, row_count).round(1)
    results = 80 - (heat - 60) ** 2 / 40 + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "heat": heat,
            "pressure": rng.integers(800, 2900, row_count),
            second_name: (0.9 * results + rng.normal(25, 3, row_count)).round(1),
            "yield": results.round(2),
        }
    )


def test_second_outcome_stops_command_until_settled(suggest):
    _, stderr = suggest(create_campaign(), "--maximize", "yield", status=1)
    assert "'signal' looks like an outcome" in stderr
    for arguments in ["--drop", "signal"], ["--features", "heat", "--features", "pressure"]:
        rows, _ = suggest(create_campaign(), "--maximize", "yield", *arguments)
        assert rows.columns == ["heat", "pressure"] and abs(rows["heat"][0] - 60) < 10


def test_correlation_in_few_rows_is_no_evidence(suggest):
    rows, _ = suggest(create_campaign(9), "--maximize", "yield")
    assert "signal" in rows.columns
    _, stderr = suggest(create_campaign(9, "ee (%)"), "--maximize", "yield", status=1)
    assert "its name is that of an outcome" in stderr


def test_several_objectives_print_front_and_predictions(suggest, tmp_path):
    table = create_campaign().rename({"pressure": "<b>p</b>"})
    arguments = "--maximize", "yield", "--maximize", "signal", "--report", tmp_path / "page.html"
    rows, stderr = suggest(table, *arguments, "-n", 2)
    assert rows.columns == ["heat", "<b>p</b>"] and "Pareto front" in stderr
    assert re.search(r"2: yield = \S+ \(sd \S+\), signal = ", stderr)
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 4 and "<b>p</b>" not in page and "&lt;b&gt;p" in page


@pytest.mark.filterwarnings("default")
def test_constraints_bound_settings_and_outcomes(suggest):
    constraints = "Signal >= 80", "heat + pressure / 100 <= 70", "heat >= 45"
    arguments = [part for text in constraints for part in ("--constraint", text)]
    rows, stderr = suggest(create_campaign(), "--maximize", "yield", "-n", 4, *arguments)
    assert rows.columns == ["heat", "pressure"] and "Outcome signal: at least 80" in stderr
    assert (rows["heat"] + rows["pressure"] / 100 <= 70 + 1e-9).all() and rows["heat"].min() >= 45


def test_fixed_values_may_be_new(suggest):
    arguments = "--fix", "solvent=Ether", "--fix", "heat=95.5", "-n", 3
    rows, _ = suggest(CLEAN, "--maximize", "Yield", *arguments)
    assert rows.drop("Dose").unique().rows() == [(95.5, "Ether")] and rows.n_unique() == 3


@pytest.mark.filterwarnings("default")
def test_screening_sheet_with_units_notes_and_summaries(suggest):
    lines = [
        "reagent,conc,what I saw,yield",
        ",M,,%",
        "tosyl,0.05,turned very dark,4",
        "nosyl,0.1,some solid was left in the flask,31",
        "mesyl,0.2,clear,12",
        "triflyl,0.05,it foamed,55",
        "brosyl,0.1,no change after an hour,PENDING",
        "Average,0.1,,25.5",
        "Max,0.2,,55",
    ]
    rows, stderr = suggest("\n".join(lines), "--maximize", "yield", "-n", 8)
    assert rows.columns == ["reagent", "conc"] and set(rows["conc"]) == {0.05, 0.1, 0.2}
    assert "4 done, 1 pending" in stderr and "Average" not in rows["reagent"]
    assert all(f"row {number} " in stderr for number in (2, 8, 9)) and "free text" in stderr


def test_level_named_like_statistic_is_an_experiment(suggest):
    text = "pooling,rate,y\nmean,0.5,1\nmean,0.7,5\nsum,0.2,4\nmax,0.9,2\n"
    assert "4 done" in suggest(text, "--maximize", "y")[1]


@pytest.mark.filterwarnings("default")
def test_exhausted_factorial_becomes_ranges(suggest):
    table = pl.DataFrame(
        {"a": [1.0, 2.0] * 3, "b": [10, 10, 20, 20, 30, 30], "y": [1, 3, 2, 5, 4, 4]}
    )
    rows, stderr = suggest(table, "--maximize", "y")
    assert "become ranges" in stderr and rows["b"][0] % 10


@pytest.mark.filterwarnings("default")
def test_header_only_sheet_starts_campaign(suggest, tmp_path):
    header = "heat,conc,solvent,yield,notes\n"
    space = "--range", "heat=20:80", "--levels", "conc=0.1,0.25,1", "--levels", "solvent=oil,water"
    constraint = "--constraint", "heat + 40 * conc <= 70"
    rows, _ = suggest(header, "--maximize", "yield", "-n", 8, *space, *constraint)
    assert rows.n_unique() == 8 and set(rows["solvent"]) == {"oil", "water"}
    assert set(rows["conc"]) <= {0.1, 0.25, 1} and (rows["heat"] + 40 * rows["conc"] <= 70).all()

    rows.write_csv(tmp_path / "stock.csv")
    arguments = "--candidates", tmp_path / "stock.csv", "-n", 8
    assert sorted(suggest(header, "--maximize", "yield", *arguments)[0].rows()) == sorted(
        rows.rows()
    )


def test_candidate_descriptors_guide_suggestions(suggest, tmp_path):
    angles = np.random.default_rng(0).permutation(40)
    library = pl.DataFrame({"ligand": [f"L{angle}" for angle in angles], "angle": angles})
    library.write_csv(tmp_path / "library.csv")
    tried = library.filter(pl.col("angle") % 5 == 0).select(
        "ligand", y=-((pl.col("angle") - 27) ** 2)
    )
    rows, stderr = suggest(tried, "--maximize", "y", "--candidates", tmp_path / "library.csv")
    assert rows.rows()[0] in [("L26",), ("L27",), ("L28",)] and "angle (descriptor)" in stderr
