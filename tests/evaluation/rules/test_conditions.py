import numpy as np
import pytest

from kernelbandits.evaluation.rules.bins import Bins
from kernelbandits.evaluation.rules.conditions import Condition
from kernelbandits.tables.schema import Schema


def create_bins(cells):
    schema = Schema()
    return Bins(schema, "x", schema.encode_table({"x": cells}, learn=True)[:, 0])


def format_condition(bins, selected_bins):
    return str(Condition(bins, frozenset(selected_bins)))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e7])
def test_range_text_matches_its_rows(scale):
    cells = 1e9 * (scale > 1) + scale * np.random.default_rng(0).lognormal(size=1000)
    bins = create_bins(cells)
    _, _, _, _, low, _, _, high = format_condition(bins, {3, 4, 5}).split()
    np.testing.assert_array_equal(
        np.isin(bins.assign_bins(cells), [3, 4, 5]), (cells >= float(low)) & (cells < float(high))
    )


def test_missing_is_mentioned_only_if_present():
    complete, incomplete = (
        create_bins(np.arange(101.0)),
        create_bins(np.append(np.arange(101.0), np.nan)),
    )
    assert format_condition(complete, {0, complete.missing_bin}) == "x is below 5"
    assert format_condition(incomplete, {0, incomplete.missing_bin}) == "x is below 5, or missing"
    assert format_condition(incomplete, {incomplete.missing_bin}) == "x is missing"
    assert format_condition(incomplete, set(range(incomplete.other_bin))) == "x is not missing"


def test_levels_use_the_shorter_of_inclusion_and_exclusion():
    bins = create_bins(list("abcde") * 5)
    assert format_condition(bins, {0, 2}) == "x is “a” or “c”"
    assert format_condition(bins, {0, 1, 2, 3}) == "x is not “e”"
    many = create_bins(list("abcdefghijkl") * 5 + ["rare"])
    assert format_condition(many, set(range(3, many.missing_bin))) == "x is not “a”, “b” or “c”"


def test_dates_and_flags_are_decoded():
    days = np.datetime64("2024-01-01") + np.arange(101)
    assert format_condition(create_bins(days), {0}) == "x is before 2024-01-06"
    assert format_condition(create_bins([True, False]), {1}) == "x is true"
