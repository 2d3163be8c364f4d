from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from kernelbandits import storage
from kernelbandits.storage.codec import Instance
from kernelbandits.storage.format1.tables import CONVERTERS
from kernelbandits.tables.levels import MAX_STORED_LEVELS, hash_level
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import MAX_COLUMNS

COLUMNS = {
    "spend": [1.5, None, -2e12],
    "visits": [3, None, 0],
    "member": [True, None, False],
    "^city.*$": ["Zürich", None, "=1+1"],
    "joined": [date(1970, 1, 11), None, date(1969, 12, 31)],
    "seen": [datetime(1970, 1, 2, 6), None, datetime(2024, 5, 6, 7, 8, 9, 123456)],
    "wait": [timedelta(hours=36), None, timedelta(0)],
}
KINDS = ["number", "number", "flag", "category", "date", "date", "number"]
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
TABLE_FACTORIES = {
    "mappings": lambda: ROWS,
    "columns": lambda: COLUMNS,
    "lists": lambda: [list(row.values()) for row in ROWS],
    "object array": lambda: np.array([list(row.values()) for row in ROWS], object),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas objects": lambda: pd.DataFrame(COLUMNS).astype(object),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas on arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas rows": lambda: [row for _, row in pd.DataFrame(COLUMNS).iterrows()],
    "pandas series": lambda: dict(pd.DataFrame(COLUMNS).items()),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow arrays": lambda: {name: pa.array(cells) for name, cells in COLUMNS.items()},
}
ROW_FACTORIES = {
    "dict": lambda i: ROWS[i],
    "reordered, with more": lambda i: OrderedDict([("more", []), *reversed(ROWS[i].items())]),
    "list": lambda i: list(ROWS[i].values()),
    "tuple": lambda i: tuple(ROWS[i].values()),
    "object array": lambda i: np.array(list(ROWS[i].values()), object),
    "pandas row": lambda i: pd.DataFrame(COLUMNS).iloc[i],
    "pandas nullable row": lambda i: pd.DataFrame(COLUMNS).convert_dtypes().iloc[i],
    "pandas slice": lambda i: pd.DataFrame(COLUMNS).iloc[[i]],
    "polars slice": lambda i: pl.DataFrame(COLUMNS)[i],
    "arrow slice": lambda i: pa.table(COLUMNS).slice(i, 1),
}


@pytest.fixture(autouse=True)
def constant_salt(monkeypatch):
    """Lets the tests compare the values that separate schemas give."""
    monkeypatch.setattr("kernelbandits.tables.schema.draw_entropy", lambda bit_count: 1)


def fit_schema(contexts, **options):
    schema = Schema(**options)
    schema.encode_table(contexts, learn=True)
    return schema


def test_encoded_values_match_documentation():
    schema = Schema()
    values = schema.encode_table(ROWS, learn=True)
    assert schema.kinds == KINDS
    assert_array_equal(values[0, ~schema.categorical], [1.5, 3, 1, 10, 1.25, 1.5])
    assert np.isnan(values[1]).all()
    labels = [
        schema.format_value(name, value) for name, value in zip(COLUMNS, values[0], strict=True)
    ]
    assert labels == ["1.5", "3", "true", "Zürich", "1970-01-11", "1970-01-02 06:00:00", "1.5"]


@pytest.mark.parametrize("container", TABLE_FACTORIES)
def test_table_containers_encode_equally(container):
    schema, expected = Schema(), Schema().encode_table(ROWS)
    assert_array_equal(schema.encode_table(TABLE_FACTORIES[container](), learn=True), expected)
    assert schema.kinds == KINDS
    assert_array_equal(fit_schema(ROWS).encode_table(TABLE_FACTORIES[container]()), expected)


@pytest.mark.parametrize("container", ROW_FACTORIES)
def test_row_containers_encode_equally(container):
    schema = fit_schema(ROWS)
    assert_array_equal(
        [schema.encode_row(ROW_FACTORIES[container](i)) for i in range(3)],
        schema.encode_table(ROWS),
    )


CELL_STRATEGIES = [
    st.floats(allow_infinity=False),
    st.integers(-(2**62), 2**62),
    st.booleans(),
    st.text("ab é=", max_size=3),
    st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)),
]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(*(st.none() | cells for cells in CELL_STRATEGIES)), min_size=1, max_size=5)
)
def test_row_and_table_encoders_agree(cells):
    rows = [dict(zip("abcde", row, strict=True)) for row in cells]
    row_schema, table_schema = Schema(), Schema()
    values = [row_schema.encode_row(row, learn=True) for row in rows]
    assert_array_equal(values, table_schema.encode_table(pl.DataFrame(rows), learn=True))
    assert row_schema.kinds == table_schema.kinds


def test_numpy_string_array_restores_cell_types():
    rows = [[1.5, "north", 3, True, "007"], [np.nan, "south", 4, False, "8"]]
    schema = fit_schema(np.array(rows))
    assert schema.kinds == ["number", "category", "number", "flag", "category"]
    assert_array_equal(schema.encode_table(np.array(rows)), Schema().encode_table(rows))
    assert_array_equal(schema.encode_row(np.array(rows[1])), Schema().encode_row(rows[1]))


def test_record_arrays_masked_arrays_and_named_tuples():
    frame = pd.DataFrame({"age": [30, 40], "city": ["a", "b"]})
    expected, records = Schema().encode_table(frame), frame.to_records(index=False)
    assert_array_equal(Schema().encode_table(records), expected)
    assert_array_equal(Schema().encode_row(records[1]), expected[1])
    assert_array_equal(Schema().encode_table(list(frame.itertuples())), expected)
    masked = np.ma.masked_equal([[1.0, -999.0]], -999.0)
    assert_array_equal(Schema().encode_table(masked), [[1, np.nan]])
    assert_array_equal(fit_schema(np.eye(2)).encode_row(masked[0]), [1, np.nan])


def test_numeric_categorical_accepts_any_spelling():
    schema = fit_schema(pd.DataFrame({"plan": pd.Categorical([2, 3, None])}))
    assert schema.kinds == ["category"]
    spellings = (2, 2.0, "2", np.int8(2), np.float32(2), Decimal("2.0"))
    (value,) = {schema.encode_row({"plan": cell})[0] for cell in spellings}
    assert schema.format_value("plan", value) == "2"
    assert schema.encode_table(np.array([[2.0], [3.0]]))[:, 0].tolist().count(value) == 1


def test_large_nullable_integers_remain_distinct_levels():
    identifiers = [2**60, 2**60 + 1, None]
    schema = Schema({"id": "category"})
    expected = [schema.encode_row({"id": identifier}) for identifier in identifiers]
    assert expected[0] != expected[1]
    assert_array_equal(schema.encode_table(pl.DataFrame({"id": identifiers})), expected)
    assert_array_equal(schema.encode_table(pd.DataFrame({"id": pd.array(identifiers)})), expected)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("cells", [["b", None, "a", ""], [None]])
def test_polars_and_python_factorization_agree(dtype, cells):
    short = pl.DataFrame({"x": cells}, {"x": dtype})
    assert_array_equal(
        Schema().encode_table(pl.concat([short] * 3000))[-len(cells) :],
        Schema().encode_table(short),
    )


def test_timestamp_is_independent_of_time_zone_and_format():
    noon = datetime(2024, 3, 1, 12, tzinfo=UTC)
    local = noon.astimezone(timezone(timedelta(hours=5, minutes=30)))
    spellings = [noon, local, local.isoformat(), "2024-03-01 12:00", np.datetime64("2024-03-01T12")]
    tables = [
        {"t": spellings},
        pd.DataFrame({"t": [local]}),
        pl.DataFrame({"t": [noon]}),
        pa.table({"t": [local]}),
        {"t": pa.array([local])},
    ]
    for table in tables:
        assert set(Schema().encode_table(table)[:, 0]) == {noon.timestamp() / 86400}


def test_level_hash_is_pinned():
    """Stored models depend on it."""
    assert (hash_level("north", b""), hash_level("north", b"salt")) == (
        75290911635364,
        24102537622484,
    )


def test_columns_are_matched_by_name():
    schema = fit_schema({"age": [30], "spend": [2.5]})
    assert_array_equal(
        schema.encode_table(pd.DataFrame({"spend": [1.0], "x": "y", "age": 2})), [[2, 1]]
    )
    with pytest.raises(ValueError, match="lacks column 'spend'"):
        schema.encode_row({"age": 1, "other": 2})
    with pytest.raises(ValueError, match="row 1 lacks column 'spend'"):
        schema.encode_table([{"age": 1, "spend": 2}, {"age": 1}])


def test_kind_is_set_by_first_non_missing_cell():
    schema = Schema()
    schema.encode_row({"age": 1, "city": float("nan")}, learn=True)
    schema.add_columns(["member"])
    schema.encode_row({"age": 1, "city": "north", "member": True})
    assert schema.kinds == ["number", None, None]
    schema.encode_row({"age": 1, "city": "north", "member": True}, learn=True)
    assert schema.kinds == ["number", "category", "flag"]


@pytest.mark.parametrize("invalid_cell", [np.inf, "old", [1], 10**400, date(2020, 1, 1), 1j])
def test_invalid_cell_raises_and_preserves_state(invalid_cell):
    schema = fit_schema({"city": ["north"], "late": [None], "age": [1]})
    before = storage.dumps(schema)
    for late in (None, "x"):
        row = {"city": "east", "late": late, "age": invalid_cell}
        with pytest.raises(ValueError, match="column 'age'"):
            schema.encode_row(row, learn=True)
        with pytest.raises(ValueError, match="column 'age', row 1"):
            schema.encode_table([row | {"age": 2}, row], learn=True)
    assert storage.dumps(schema) == before


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        (np.array([[0, 0], [np.nan, -np.inf]]), "column 1, row 1: infinity"),
        (sparse.csr_array([[0, 0], [0, np.inf]]), "column 1, row 1: infinity"),
        (np.zeros((2, 3)), "expected 2 columns, got 3"),
        (np.zeros(2), "two dimensions"),
        ([[1, 2], [3]], "row 1"),
        ({0: [1, 2], 1: [3]}, "column 1"),
        ({0: 1, 1: 2}, "one cell a row"),
        (pd.DataFrame([[1, 2]], columns=[0, 0]), "more than once"),
        ("table.csv", "not str"),
    ],
)
def test_invalid_table_raises(contexts, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(np.eye(2)).encode_table(contexts)


@pytest.mark.parametrize("context", [np.array([0, np.inf]), np.zeros(3), np.eye(2), "ab", None, {}])
def test_invalid_row_raises(context):
    with pytest.raises(ValueError, match=r"column|context"):
        fit_schema(np.eye(2)).encode_row(context)


def test_width_limit_and_invalid_types():
    with pytest.raises(ValueError, match="1,000,000 columns"):
        Schema().encode_table(sparse.csr_array((1, MAX_COLUMNS + 1)))
    with pytest.raises(ValueError, match="'colour'"):
        Schema({"zip": "colour"})
    with pytest.raises(ValueError, match="lacks column 'zpi'"):
        Schema({"zpi": "category"}).encode_row({"zip": 1})


def test_float_arrays_and_sparse_matrices_are_not_copied():
    for array in (np.ones((3, 2), np.float32), np.ones((3, 2), order="F")):
        assert Schema().encode_table(array) is array
    assert Schema().encode_table(sparse.coo_array(np.eye(3, dtype=int))).format == "csr"
    assert fit_schema(np.eye(2)).encode_row(np.ones((2, 2))[:, 0]).flags.c_contiguous


def test_stored_levels_are_bounded():
    notes = [f"note {i} " * 50 for i in range(5000)]
    identifiers = [f"user {i}" for i in range(4990)] + ["frequent"] * 10
    schema = Schema(identifiers={"id": False})
    values = schema.encode_table({"id": identifiers, "note": notes}, learn=True)
    schema.encode_row({"id": "one more", "note": ""}, learn=True)
    assert [len(set(column)) for column in values.T] == [4991, 5000]
    assert len(schema.get_levels("id")) == MAX_STORED_LEVELS
    assert schema.format_value("id", values[-1, 0]) == "frequent"
    assert len(storage.dumps(schema)) < 100_000


def test_numeric_text_column_warns():
    frame = pd.DataFrame({"spend": ["unknown", *map(str, np.arange(100) / 4)]})
    with pytest.warns(UserWarning, match="'spend' looks like numbers"):
        Schema().encode_table(frame)


def test_storage_round_trip_preserves_encoding():
    schema = fit_schema(ROWS)
    restored = storage.loads(storage.dumps(schema))
    new = ROWS[0] | {"^city.*$": "Oslo"}
    assert_array_equal(restored.encode_row(new, learn=True), schema.encode_row(new))
    assert restored.get_levels("^city.*$") == ["Oslo"]  # the saved levels were rare


@pytest.mark.parametrize(
    "contexts",
    [
        [{}, {}, {}],
        [[], [], []],
        np.empty((3, 0)),
        pd.DataFrame(index=range(3)),
        pl.DataFrame(height=3),
        pa.table({"x": [1, 2, 3]}).select([]),
    ],
)
def test_table_without_columns_fixes_an_empty_schema(contexts):
    schema = Schema()
    assert schema.encode_table(contexts, learn=True).shape == (3, 0)
    assert schema.fixed and schema.encode_table(contexts).shape == (3, 0)


def test_columns_can_be_added_after_an_empty_context():
    schema = Schema()
    assert schema.encode_row({}, learn=True).shape == (0,)
    schema = storage.loads(storage.dumps(schema))
    assert schema.encode_row({"age": 3}, learn=True).shape == (0,)
    schema.add_columns(["age"])
    assert_array_equal(schema.encode_row({"age": 3}, learn=True), [3])


@pytest.mark.parametrize(
    "spellings",
    [
        [True, "True", "TRUE", "true", np.True_],
        [2, "2.0", "2"],
        [date(2024, 1, 31), "2024-01-31 00:00:00", "2024-01-31T01:00:00+01:00"],
        [pd.Interval(0, 5), pd.Interval(0.0, 5.0), "(0, 5]", "(0.0, 5.0]"],
        [pd.Period("2024Q1"), "2024Q1"],
    ],
)
def test_printed_value_is_the_same_level_as_the_value(spellings):
    schema = fit_schema({"x": ["other", spellings[-1]]})
    values = {schema.encode_row({"x": cell})[0] for cell in spellings}
    assert values == {*schema.encode_table({"x": spellings}, learn=True)[:, 0]}
    assert len(values) == 1 and len(schema.get_levels("x")) == 2


def test_distinct_values_remain_distinct_levels():
    cells = [True, 1, "1.10", "1.1", "01", "a", "A", 2**63, 2**63 + 1]
    assert len(set(Schema().encode_table({"x": cells})[:, 0])) == len(cells)


def test_unnormalized_levels_of_format_1_keep_their_values():
    level_values = {text: hash_level(text, b"") for text in ("True", "2.0", "2")}
    state = {"types": {}, "names": ["x"], "kinds": ["category"], "_levels": {0: level_values}}
    schema = storage.loads(storage.dumps(Instance("schema", CONVERTERS["schema"](state))))
    assert schema.get_levels("x") == list(level_values)
    schema.set_used_columns([])
    expected = [*level_values.values(), level_values["True"]]
    for restored in schema, storage.loads(storage.dumps(schema)):
        assert_array_equal(restored.encode_table({"x": [*level_values, True]})[:, 0], expected)


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-MON", "W-SAT", "D", "h", "min"]
)
def test_period_encodes_as_its_start(frequency):
    periods = pd.Series([*pd.period_range("1969-11-05", periods=4, freq=frequency), None])
    frame = pd.DataFrame({"x": periods})
    expected = Schema().encode_table({"x": periods.dt.start_time})
    for table in (frame, pa.table(frame), frame.to_dict("records")):
        assert_array_equal(Schema().encode_table(table), expected)
    if frequency in ("Q", "M", "W", "D"):
        texts = [str(period) for period in periods[:-1]]
        assert_array_equal(fit_schema(frame).encode_table({"x": texts}), expected[:-1])


def test_binned_and_categorical_columns_are_categories_in_arrow():
    frame = pd.DataFrame(
        {"bin": pd.cut([1, 7, np.nan], [0, 5, 10]), "plan": pd.Categorical([2, 3, None])}
    )
    schema = fit_schema(pa.table(frame))
    assert schema.kinds == ["category", "category"]
    assert_array_equal(schema.encode_table(pa.table(frame)), schema.encode_table(frame))
    assert_array_equal(schema.encode_row(frame.iloc[1]), schema.encode_table(frame)[1])


def test_unnamed_index_is_not_a_column():
    table = pa.table(pd.DataFrame({"age": [30, 40, 50]}, index=[7, 2, 4]))
    assert len(table.column_names) == 2
    assert fit_schema(table).names == fit_schema(table.to_pylist()).names == ["age"]


def test_unused_column_name_may_be_repeated():
    schema = fit_schema({"age": [30]})
    names = ["note", "age", "note"]
    frame = pd.DataFrame([["a", 40, "b"]], columns=names)
    for table in (frame, pa.table([["a"], [40], ["b"]], names=names)):
        assert_array_equal(schema.encode_table(table), [[40]])
        assert_array_equal(schema.encode_row(table), [40])
