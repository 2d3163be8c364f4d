import csv
import gzip
import io
import json
from datetime import datetime, time, timedelta, timezone

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from kernelbandits.tables.files import delimited, formats
from kernelbandits.tables.files.writer import write_csv
from kernelbandits.tables.reader import find_column, read_batches, read_table

CLEAN = pl.DataFrame(
    {
        "city": ["Leeds", "St. John's, NL", None, "Zürich"],
        "spend": [1234.5, -0.25, None, 2e6],
        "member": [True, False, True, None],
        "joined": [datetime(2024, 1, 31), datetime(2023, 2, 1), None, datetime(2024, 12, 5)],
    }
)
PLAIN = """\
city,spend,member,joined
Leeds,1234.5,true,2024-01-31
"St. John's, NL",-0.25,false,2023-02-01
,,true,
Zürich,2000000,,2024-12-05
"""
VARIANTS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac, no last line end": PLAIN.replace("\n", "\r").rstrip(),
    "title": "Customers, by city\n\nExported:,2024\n" + PLAIN,
    "padded title": "Customers,,,\n,,,\n" + PLAIN,
    "empty rows": PLAIN.replace("\nZ", "\n\n,,,\n  \nZ") + "\n\n",
    "blank lines only": PLAIN.replace("\nZ", "\n\nZ") + "\n",
    "joined files": PLAIN.replace("\nZ", "\ncity,spend,member,joined\nZ"),
    "separator at the end": PLAIN.replace("\n", ",\n"),
    "index": "".join(f"{i or ''},{line}" for i, line in enumerate(PLAIN.splitlines(True))),
    "german": """\
sep=;
city;spend;member;joined
Leeds;1.234,5;TRUE;31.01.2024
St. John's, NL;-0,25;FALSE;01.02.2023
NA;NA;TRUE;NA
Zürich;2.000.000;;05.12.2024
""",
    "typed by hand": """\
 city , spend , member , joined
Leeds , "$1,234.50", Yes, 1/31/24
 "St. John's, NL", ($0.25), no, "Feb 1st, 2023"
n/a, -, YES, ?
Zürich, "$2,000,000", N/A, 5 December 2024
""",
    "windows-1252": PLAIN.encode("cp1252"),
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "pandas index": "".join(
        f"{i or 'Unnamed: 0'},{line}" for i, line in enumerate(PLAIN.splitlines(True))
    ),
    "tabs": PLAIN.replace(",", "\t").replace("\t NL", ", NL"),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / name, **options)

    return read_text


@pytest.fixture
def column(read):
    def read_cells(cells, kind=None, separator=","):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([("n", "x"), *enumerate(cells)])
        return read(text.getvalue(), types=kind and {"x": kind})["x"].to_list()

    return read_cells


@pytest.mark.filterwarnings("ignore:.*two-digit")
@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_equals_clean_table(read, variant):
    assert_frame_equal(read(VARIANTS[variant]), CLEAN)


def test_other_formats_equal_clean_table(read, tmp_path):
    assert_frame_equal(read(gzip.compress(PLAIN.encode()), "table.CSV.GZ"), CLEAN)
    assert_frame_equal(read(CLEAN.write_ndjson() + "\n", "table.jsonl"), CLEAN)
    CLEAN.write_parquet(tmp_path / "table[1].parquet")
    assert_frame_equal(read_table(tmp_path / "table[1].parquet"), CLEAN)


def test_workbook_sheet_selection_and_title_rows(tmp_path):
    table = CLEAN.with_columns(tiny=pl.Series([1.5e-12, 2, 3, 4]))
    workbook = openpyxl.Workbook()
    workbook.active.title = "Cover"
    for row in [["author"], ["sales"]]:
        workbook.active.append(row)
    sheet = workbook.create_sheet("Data")
    for row in [[], ["Customers"], [], table.columns, *table.rows()[:2], [], *table.rows()[2:]]:
        sheet.append([None, *row])
    workbook.save(path := tmp_path / "book.xlsx")
    with pytest.warns(UserWarning, match="largest sheet, 'Data'"):
        assert_frame_equal(read_table(path), table, check_dtypes=False, check_exact=True)
    assert read_table(f"{path}#Cover").rows() == [("sales",)]
    with pytest.raises(ValueError, match="no sheet 'Orders' among 'Cover', 'Data'"):
        read_table(f"{path}#Orders")


def test_nested_records_are_flattened(read, tmp_path):
    records = [{"user": {"age": 3, "tags": ["a"]}, "n": 1}, {"n": 2, "user": {"age": 4}}]
    expected = {"user.age": [3, 4], "user.tags": ['["a"]', None], "n": [1, 2]}
    assert read("\n".join(map(json.dumps, records)), "t.jsonl").to_dict(as_series=False) == expected
    pl.DataFrame(records).write_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "2.345", "NA"], [1.234, 2.345, None]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1\u00a0234,5 €", "\u22123 €", "7-"], [1234.5, -3, -7]),
        (["1'234.5", "+1e3", " .5 "], [1234.5, 1000, 0.5]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["12 kg", "7.5 kg", "#DIV/0!"], [12, 7.5, None]),
        (["13:30", "0:00:36"], [13.5, 0.01]),
        (["1", "250", "08"], [1, 250, 8]),
        (["02134", "10001"], ["02134", "10001"]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["None", "Some", "NA"], ["None", "Some", None]),
        (["K", "Na", "Nat", "Null", "null"], ["K", "Na", "Nat", "Null", None]),
        (["Na", ""], ["Na", None]),
        (["1", "Na", "2.5"], [1, None, 2.5]),
        (["1 days 12:00:00", "-1 days +18:00:00"], [1.5, -0.25]),
        (["2024-01-02 03:04:05+05:30", ""], [datetime(2024, 1, 1, 21, 34, 5), None]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["10 - 19", "20 - 29"], ["10 - 19", "20 - 29"]),
        (["2024-01-02T03:04:05.5+02:00"], [datetime(2024, 1, 2, 1, 4, 5, 500000)]),
        (["Tue, 02-Jan-2024 12:30 AM"], [datetime(2024, 1, 2, 0, 30)]),
        (["01.02.2024 1:30 pm"], [datetime(2024, 2, 1, 13, 30)]),
    ],
)
def test_notation_is_parsed(column, cells, values):
    assert column(cells) == values


@pytest.mark.parametrize(
    ("cell", "separator", "values_by_type"),
    [
        ("1.234", ";", {"decimal-point": 1.234, "decimal-comma": 1234}),
        ("1,234", ",", {"decimal-point": 1234, "decimal-comma": 1.234}),
        ("1/2/2024", ",", {"day-first": datetime(2024, 2, 1), "month-first": datetime(2024, 1, 2)}),
    ],
)
def test_ambiguous_notation_requires_a_type(column, cell, separator, values_by_type):
    with pytest.raises(ValueError, match=f"column 'x', row 2: '{cell}' can be read in two ways"):
        column([cell], separator=separator)
    assert {kind: column([cell], kind, separator)[0] for kind in values_by_type} == values_by_type


def test_other_columns_or_wildcard_type_resolve_notation(read):
    assert read("a;b\n1.234;0,5\n").row(0) == (1234, 0.5)
    assert read("a\tb\n1.234\t0,5\n").row(0) == (1234, 0.5)
    assert read("a;b\n1,234;0.5\n").row(0) == (1234, 0.5)
    assert read("a;b\n1.234;5,678\n", types={"*": "decimal-comma"}).row(0) == (1234, 5.678)


@pytest.mark.parametrize("invalid_text", ["12..5", "about 3", "inf", "1e999", "3,5", "O.5"])
def test_invalid_cell_in_number_column_raises(column, invalid_text):
    cells = [f"{i}.5" for i in range(30)]
    cells[7] = invalid_text
    with pytest.raises(
        ValueError, match=f"column 'x', row 9: ('{invalid_text}'|inf) is not a number"
    ):
        column(cells)
    with pytest.warns(UserWarning, match="1 such cells count as missing"):
        assert column(cells, "number")[6:9] == [6.5, None, 8.5]
    assert column(cells, "category") == cells


def test_frequent_word_in_number_column_raises(column):
    with pytest.raises(ValueError, match="row 2: 'unknown' is not a number"):
        column(["unknown"] * 100 + [str(i) for i in range(30)])


def test_mixed_units_and_invalid_dates_raise(column):
    with pytest.raises(ValueError, match="row 4: '3 lb' is not a number"):
        column(["1 kg", "2 kg", "3 lb"])
    with pytest.raises(ValueError, match="row 4: '2023-02-30' is not a date"):
        column(["2023-02-27", "2023-02-28", "2023-02-30"])


def test_level_variants_merge_with_warning_unless_type_is_text(column):
    cells = ["north  east", "North East", "North East", "NA"]
    with pytest.warns(UserWarning, match="'north  east' is read as 'North East'"):
        assert column(cells) == ["North East"] * 3 + [None]
    assert column(cells, "text") == cells


def test_totals_row_is_dropped_with_warning(read):
    with pytest.warns(UserWarning, match="row 6 is left out"):
        assert_frame_equal(read(PLAIN + "Total,2001234.25,,\n"), CLEAN)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "a,b,c\n1,2,3\n4,5\n", "row 3 has 2 cells where the header has 3"),
        ("t.csv", "a,b\n1,2\n\n3,4,5\n", "row 4 has 3 cells where the header has 2"),
        ("t.csv", "a,b\n1,2,3\n4,5,6\n", "row 2 has 3 cells where the header has 2"),
        ("t.csv", 'a,b\n1,"x\n2,y\n', "row 2 has a quotation mark"),
        ("t.csv", "a,b,a\n1,2,3\n", "'a' appears more than once"),
        ("t.csv", b"a,b\n1,\x81\x8d\n", "save it as UTF-8"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), "without a byte-order mark"),
        ("t.csv", ("a\n" + "é\n" * 10**4).encode() + b"\xe9\n", "mixed encodings"),
        ("t.csv", "a," * 20_001, "20,000 columns"),
        ("t.csv", "a" * 2**21, "a line may have"),
        ("t.csv.gz", gzip.compress(PLAIN.encode())[:-12], "ended before"),
        ("t.jsonl", '{"a": 1}\n[2]\n', "row 2"),
        ("t.jsonl", "".join(f'{{"key {i}": 1}}\n' for i in range(60_000)), "50,000,000 cells"),
        ("t.xlsx", PLAIN, "not a readable workbook"),
        ("t.parquet", PLAIN, "[Pp]arquet|PAR1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_file_error_names_file_and_cause(read, name, content, message):
    with pytest.raises(ValueError, match=f"{name}: .*({message})"):
        read(content, name)


def test_quotation_mark_inside_cell_is_text(read):
    assert read('a,b\n1,x 5"\n2,y 6"\n')["b"].to_list() == ['x 5"', 'y 6"']


def test_unselected_columns_are_not_parsed(read):
    assert read("Arm Name,when\nx,1/2/2024\n", columns=["arm_name"]).rows() == [("x",)]


def test_find_column():
    assert find_column(["x", "X"], "X") == "X"
    with pytest.raises(ValueError, match="could be any of"):
        find_column(["a b", "a_b"], "A B")
    with pytest.raises(ValueError, match="did you mean 'reward'"):
        find_column(["arm", "reward"], "rewrad")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_concatenated_batches_equal_table(tmp_path, monkeypatch, name):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "^x.*$": rng.normal(size=300),
            "note": rng.choice(['a "b"\nc,d', "e"], 300),
            "late": [None] * 200 + [1.5] * 100,
        }
    )
    table.write_csv(tmp_path / "t.csv")
    table.write_parquet(tmp_path / "t.parquet", row_group_size=70)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(formats, "BLOCK_CELLS", 200)
    assert max(batch.height for batch in read_batches(tmp_path / name)) < 30
    assert_frame_equal(read_table(tmp_path / name), table, check_exact=True)


def test_notation_of_first_batch_binds_later_batches(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    with pytest.raises(ValueError, match="row 102: '0,5' is not a number"):
        read("a\tb\n" + "1.234\tx\n" * 100 + "0,5\tx\n" * 100)


def test_formula_escaping_round_trips(read):
    texts = ["=1+1", "@SUM(A1)", "+x", "-2+3", "'=quoted", "\t=1", "-5", "it's", "<script>"]
    table = pl.DataFrame({"=name": texts, "^n.*$": texts})
    write_csv(table, written := io.StringIO())
    cells = [row[0] for row in csv.reader(io.StringIO(written.getvalue()))]
    assert cells == ["'=name", *(f"'{text}" for text in texts[:6]), *texts[6:]]
    assert_frame_equal(read(written.getvalue(), types=dict.fromkeys(table.columns, "text")), table)


@pytest.mark.filterwarnings("ignore:.*variants of a level")
@pytest.mark.parametrize("name", ["warfarin.csv", "adult.csv", "hillstrom.csv.gz"])
def test_public_files_agree_with_pandas(data_dir, name):
    expected = pd.read_csv(data_dir / name, low_memory=False).dropna(how="all")
    actual = read_table(data_dir / name)
    numeric = expected.dropna(axis=1, how="all").select_dtypes("number")
    assert actual.select(pl.col(pl.Float64)).columns == list(numeric)
    np.testing.assert_allclose(actual.select(list(numeric)).to_numpy(), numeric)


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("level", ["½", "£ sterling", "São Paulo", "ÉÈÀ", "“x”"])
def test_encoding_is_detected_from_a_late_character(read, encoding, level):
    content = "a,b\r\n" + f"{'x' * 998},1\r\n" * 600 + f"{level},2\r\n"
    table = read(content.encode(encoding))
    assert (table.height, table["a"][-1]) == (601, level)


def test_implausible_windows_1252_text_warns(read):
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        read("city,n\nМосква,1\nКазань,2\n".encode("cp1251"))  # noqa: RUF001


def test_two_digit_year_is_at_most_ten_years_ahead(column):
    year = datetime.now().year
    with pytest.warns(UserWarning, match=f"two-digit years are read as {year - 89} to {year + 10}"):
        dates = column([f"31/01/{(year + offset) % 100:02}" for offset in (10, 11)])
    assert [date.year for date in dates] == [year + 10, year - 89]


def test_na_among_codes_warns(column):
    with pytest.warns(UserWarning, match="'NA' is read as missing"):
        assert column(["EU", "NA", "APAC"]) == ["EU", None, "APAC"]


@pytest.mark.parametrize(
    ("head", "last_row", "expected"),
    [
        ("a,b\n" + "10001,1\n" * 60, "02134,1", ("02134", 1)),
        ("a,b\n" + "1,1\n" * 60, "N/A,0.5", (None, 0.5)),
        ("a;b\n" + "1;1\n" * 60, "1.000;0,5", (1000, 0.5)),
        ("a\tb\n" + "1\t\n" * 60, "1.000\t0,5", (1000, 0.5)),
        ("a,b\n" + "1,\n" * 60, '1.000,"0,5"', (1000, 0.5)),
    ],
    ids=["padded code", "marker", "semicolons", "tabs", "quoted comma"],
)
def test_rows_after_the_sample_determine_the_notation(read, head, last_row, expected):
    assert read(head + last_row).row(-1) == expected


@pytest.mark.parametrize("columns", [None, ["a"]])
@pytest.mark.parametrize("rows", ["1,2", "1,2,3,4", "1,2\n1,2,3,4", '1,"2,3"'])
def test_ragged_row_after_the_sample_raises(read, rows, columns):
    with pytest.raises(ValueError, match=r"row 62 has [24] cells where the header has 3"):
        read("a,b,c\n" + "1,2,3\n" * 60 + rows + "\n1,2,3\n", columns=columns)


def test_row_is_kept_if_only_its_selected_cells_are_empty(read):
    assert read("a,b\n1,2\n,3\n,\n", columns=["a"])["a"].to_list() == [1, None]
    assert read("a,b\n1,2\nNA,NA\n,\n").rows() == [(1, 2), (None, None)]


def test_unused_column_name_may_be_repeated(read):
    assert read("goal,age,goal\nx,3,y\n", columns=["age"]).rows() == [(3,)]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"x": 1.234, "size": "1,5"}], [1.234]),
        ([{"x": 1.234}, {"x": "1,5"}, {"x": "-"}], [1.234, 1.5, None]),
        ([{"x": "1,5"}, {"x": 1.234}], [1.5, 1.234]),
        ([{"x": 1.5e-10}, {"x": float("nan")}, {"x": 1}], [1.5e-10, None, 1]),
        ([{"x": 2.0}, {"x": "XL"}, {"x": "S"}], ["2", "XL", "S"]),
        ([{"y": "a:b"}] * 150 + [{"y": None, "x": 1}], [None] * 150 + [1]),
        ([{"x": 1}] * 150 + [{"x": 0.5}], [1] * 150 + [0.5]),
    ],
)
def test_json_values_keep_their_type(read, records, expected):
    assert read("\n".join(map(json.dumps, records)), "t.jsonl")["x"].to_list() == expected
    assert read(json.dumps(records, indent=1), "t.json")["x"].to_list() == expected


def test_workbook_cells_keep_their_value_beside_markers(read, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [
        ["tiny", "arm", "duration", "time", "day", "member", "comma"],
        [1.5e-10, "None", timedelta(hours=36), time(13, 30), datetime(2024, 1, 2), True, "0,5"],
        ["-", "null value", "?", "-", "?", "-", 1.234],
    ]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").rows() == [
        (1.5e-10, "None", 36, 13.5, datetime(2024, 1, 2), True, 0.5),
        (None, "null value", None, None, None, None, 1.234),
    ]
    assert read("duration\n36:00:00\n").item() == 36


def test_parquet_with_offsets_and_extension_types(tmp_path):
    timestamp = datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    frame = pd.DataFrame({"time": [timestamp], "month": [pd.Period("2024-03")]}, index=["label"])
    table = pa.table(frame).append_column("json", pa.array(['{"a": 1}'], pa.json_()))
    table = table.append_column("outer", pa.array([{"time": timestamp}]))
    pq.write_table(table, tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").row(0, named=True) == {
        "time": timestamp,
        "month": datetime(2024, 3, 1),
        "json": '{"a": 1}',
        "outer.time": timestamp,
    }


def test_parquet_directory_is_read_in_part_order(tmp_path):
    for index in range(12):
        part = pl.DataFrame({"n": [index], "late": [None if index < 5 else "x"]})
        part.write_parquet(tmp_path / f"part.{index}.parquet")
    for name in ("_SUCCESS", "_metadata", ".part.0.parquet.crc"):
        (tmp_path / name).write_text("")
    assert read_table(tmp_path).rows() == [(n, None if n < 5 else "x") for n in range(12)]
    assert read_table(tmp_path, columns=[]).shape == (12, 0)
    pl.DataFrame({"n": [1]}).write_parquet(tmp_path / "part.12.parquet")
    with pytest.raises(ValueError, match="differ in column 'late'"):
        read_table(tmp_path)


def test_hive_partitions_become_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "city": ["a/b c", None, "d"], "year": [2024, 2025, 2024]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["city", "year"])
    assert read_table(tmp_path).sort("n").to_dicts() == table.to_pylist()
