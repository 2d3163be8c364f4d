"""A value has one meaning in every container and file format."""

import tempfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kernelbandits.tables.reader import read_table
from kernelbandits.tables.schema import Schema

dd = pytest.importorskip("dask.dataframe")

CELL_STRATEGIES = {
    "number": st.floats(-1e15, 1e15, allow_subnormal=False) | st.sampled_from([1.234, 1.5e-10]),
    "count": st.integers(-(10**6), 10**6),
    "flag": st.booleans(),
    "level": st.sampled_from(["Na", "K", "Zürich", 'a "b", c', "Nat", "x;y"]),
    "day": st.dates(date(1950, 1, 1), date(2100, 1, 1)),
    "time": st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)).map(
        lambda timestamp: timestamp.replace(microsecond=0, fold=0)
    ),
}
KINDS = ["number", "number", "flag", "category", "date", "date"]
COMPLETE_ROWS = st.fixed_dictionaries(CELL_STRATEGIES)
ROWS_WITH_MISSING = st.fixed_dictionaries(
    {
        name: cells if name == "number" else st.none() | cells
        for name, cells in CELL_STRATEGIES.items()
    }
)


def generate_tables(rows, directory):
    frame, polars_frame = pd.DataFrame(rows), pl.DataFrame(rows)
    yield "pandas", frame
    yield "pandas nullable", frame.convert_dtypes()
    yield "arrow with index", pa.Table.from_pandas(frame, preserve_index=True)
    yield "polars", polars_frame
    yield "dask", dd.from_pandas(frame).compute(scheduler="sync")
    writers = {
        "pandas.csv": frame.to_csv,
        "polars.csv": polars_frame.write_csv,
        "utf-16.txt": lambda path: frame.to_csv(path, sep="\t", encoding="utf-16"),
        "polars.jsonl": polars_frame.write_ndjson,
        "pandas.parquet": lambda path: frame.to_parquet(path, index=True),
        "pandas.xlsx": lambda path: frame.to_excel(path, index=False),
    }
    for name, write in writers.items():
        write(directory / name)
        yield name, read_table(directory / name)
    yield "pandas.read_csv", pd.read_csv(directory / "pandas.csv")
    yield "dask.read_csv", dd.read_csv(directory / "polars.csv").compute(scheduler="sync")


@settings(max_examples=8, phases=[Phase.generate], derandomize=True, deadline=None, database=None)
@given(COMPLETE_ROWS, st.lists(ROWS_WITH_MISSING, min_size=1, max_size=4))
def test_containers_and_formats_encode_equally(first_row, other_rows):
    rows = [first_row, *other_rows, dict.fromkeys(first_row) | {"number": 1.234}]
    rows = [{name: row[name] for name in CELL_STRATEGIES} for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        for name, table in generate_tables(rows, Path(directory)):
            schema = Schema()
            actual = schema.encode_table(table, learn=True)
            assert (schema.names, schema.kinds) == (list(CELL_STRATEGIES), KINDS), name
            expected = np.array([schema.encode_row(row) for row in rows])
            assert_allclose(actual, expected, rtol=1e-12, err_msg=name)
            assert actual[0, 3] == expected[0, 3], name  # a hash, for which rtol is too wide
