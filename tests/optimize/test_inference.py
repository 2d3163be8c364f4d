import numpy as np
import polars as pl
import pytest

from kernelbandits.optimize.spaces.levels import NumericLevels
from kernelbandits.optimize.spreadsheet.inference import find_totals, infer_parameters
from kernelbandits.parameters import Choice, Integer, Log, Real


def sample_mixtures(parts, rows=12, total=100, seed=0):
    return total * np.random.default_rng(seed).dirichlet(parts, rows)


def create_table(*blocks):
    values = np.column_stack(blocks)
    return pl.DataFrame(values, schema=[f"c{i}" for i in range(values.shape[1])], orient="row")


@pytest.mark.parametrize(
    ("cells", "bounds", "expected"),
    [
        ([20.0, 45.0, 80.0], None, Integer(20, 80)),
        ([20.0, 45.0, 80.0], (0, 100), Integer(0, 100)),
        ([1.0, 2.0], (0.0, 3), Real(0, 3, 0.01)),
        ([0.1234, 0.5, 2.3456], None, Real(0.13, 2.34, 0.01)),
        ([0.001, 0.01, 0.1, 1.0], None, Log(0.001, 1, 1e-5)),
        ([1.0, 400.0, 700.0, 1000.0], None, Integer(1, 1000)),
        ([0.1, 0.057, 0.1, 0.153, 0.057], None, NumericLevels([0.057, 0.1, 0.153])),
        ([0.5, 1.0, 1.5, 2.0, 2.0, 2.0, 2.0], None, Real(0.5, 2, 0.01)),
        ([1.0, 2.0], (0, 3, 0.5), Real(0, 3, 0.5)),
        ([2.5, 2.5], None, Real(2.5, 2.5)),
        (["b", "a", "b"], None, Choice(["b", "a"])),
    ],
)
def test_parameters(cells, bounds, expected):
    ranges = {"x": bounds} if bounds else {}
    assert infer_parameters(pl.DataFrame({"x": cells}), ranges, {}) == {"x": expected}


def test_totals_are_detected_despite_rounding():
    first, second = sample_mixtures([1, 1, 1]).round(1), sample_mixtures([1, 1], total=1, seed=1)
    other = np.random.default_rng(2).random(12)
    totals = find_totals(create_table(first[:, 0], second, other, first[:, 1:]))
    assert totals == {("c0", "c4", "c5"): 100, ("c1", "c2"): 1}


def test_total_includes_minor_component():
    assert find_totals(create_table(sample_mixtures([2, 2, 0.01]))) == {("c0", "c1", "c2"): 100}


def test_total_is_detected_in_wide_table():
    other = np.random.default_rng(2).random((12, 20))
    assert find_totals(create_table(other, sample_mixtures([1, 1, 1]))) == {
        ("c20", "c21", "c22"): 100
    }


def test_low_variance_columns_have_no_total():
    assert not find_totals(create_table(1000 + np.random.default_rng(0).random((12, 6))))
