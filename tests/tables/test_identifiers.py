import uuid

import pytest

from kernelbandits import storage
from kernelbandits.tables.levels import MIN_FREQUENT_COUNT
from kernelbandits.tables.schema import Schema

GIVEN_NAMES = ["Ann", "Bo", "Chidi", "Dara", "Émile", "Farah", "Gus", "Hana"]
FULL_NAMES = [f"{given} {family}" for given in GIVEN_NAMES for family in ("Lee", "van Dijk")]


def format_levels(template, level_count=4):
    return [template.format(index) for index in range(level_count)]


def fit_schema(name, levels, **settings):
    schema = Schema(**settings)
    schema.encode_table({name: levels * MIN_FREQUENT_COUNT}, learn=True)
    return schema


def get_saved_levels(schema):
    return storage.loads(storage.dumps(schema)).get_levels(schema.names[0])


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("x", format_levels("ann{}@example.org")),
        ("source", format_levels("Ann <ann{}@example.org>")),
        ("x", format_levels("@ann_{}")),
        ("x", format_levels("+44 20 7946 000{}")),
        ("x", format_levels("(202) 555-010{}")),
        ("x", format_levels("0770090000{}")),
        ("x", format_levels("000-12-345{}")),
        ("x", format_levels("192.0.2.{}")),
        ("x", format_levels("2001:db8:0:1:{}::1")),
        ("x", format_levels("1{} Mill Lane, Leeds")),
        ("x", format_levels("GB00 0000 1234 5678 900{}")),
        ("x", [str(uuid.UUID(int=7**40 + index)) for index in range(4)]),
        ("x", FULL_NAMES),
        ("x", [name.upper() for name in FULL_NAMES]),
        ("x", format_levels("user{}", 12)),
        ("x", format_levels("C004{:02}", 12)),
        ("kunde", format_levels("k{}", 60)),
        ("name", GIVEN_NAMES[:3]),
        ("First Name", GIVEN_NAMES[:3]),
        ("surname", GIVEN_NAMES[:3]),
        ("patientID", ["a", "b"]),
        ("user.id", ["a", "b"]),
        ("customer", GIVEN_NAMES),
        ("customer", FULL_NAMES[:3]),
    ],
)
def test_identifiers_are_neither_saved_nor_displayed(name, levels):
    schema = fit_schema(name, levels)
    assert get_saved_levels(schema) == []
    assert schema.format_value(name, schema.encode_row([levels[0]])[0]).startswith("(level ")


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("x", ["New York", "Los Angeles", "San Diego"]),
        ("x", ["100000-200000", "200000-300000"]),
        ("x", ["(1000.5, 200000.25]", "(200000.25, 3000000.5]"]),
        ("x", ["2024-01-31 12:30:00", "2024-02-29", "never"]),
        ("x", format_levels("level {}", 40)),
        ("customer", ["new", "loyal"]),
        ("customer_segment", FULL_NAMES),
        ("phone", ["iPhone", "Android"]),
        ("email_domain", ["example.org", "example.com"]),
        ("product_name", FULL_NAMES),
        ("store_id", format_levels("S{:05}", 200)),
        ("zip_code", format_levels("021{:02}", 80)),
    ],
)
def test_attributes_are_saved(name, levels):
    assert get_saved_levels(fit_schema(name, levels)) == levels


def test_rare_levels_and_contact_details_are_omitted_from_attribute_column():
    schema = fit_schema("source", ["search", "direct", "ann@example.org"])
    schema.encode_row(["told by Bo"], learn=True)
    assert get_saved_levels(schema) == ["search", "direct"]


def test_counts_accumulate_across_files():
    schema = fit_schema("city", ["Leeds"])
    for _ in range(MIN_FREQUENT_COUNT):
        assert schema.get_levels("city") == ["Leeds"]
        schema.encode_row(["York"], learn=True)
        schema = storage.loads(storage.dumps(schema))
    assert schema.get_levels("city") == ["Leeds", "York"]


def test_merge_counts_each_row_once():
    schema = Schema()
    schema.encode_table({"city": ["Hull"] * 2}, learn=True)
    parts = [schema.copy() for _ in range(MIN_FREQUENT_COUNT)]
    for part in parts:
        part.encode_row(["York"], learn=True)
    schema.merge(*parts)
    assert get_saved_levels(schema) == ["York"]


def test_identifiers_argument_overrides_heuristics():
    assert get_saved_levels(fit_schema("name", FULL_NAMES, identifiers={"name": False}))
    assert not get_saved_levels(fit_schema("x", GIVEN_NAMES, identifiers={"x": True}))
    with pytest.raises(ValueError, match="lacks column 'y'"):
        fit_schema("x", GIVEN_NAMES, identifiers={"y": True})
