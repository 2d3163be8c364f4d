"""A model's terms tabulated for display, with values formatted as the user wrote them."""

from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.penalized.curves import Curves
from kernelbandits.models.penalized.expansions import Expansions
from kernelbandits.models.penalized.model import AdditiveModel
from kernelbandits.tables.quantizer import MISSING_CODE
from kernelbandits.tables.schema import Schema


class Effect(NamedTuple):
    """One column's function: `effects` at `values`, whose formatted text is `labels`."""

    values: FloatArray
    labels: list[str]
    effects: FloatArray
    missing: float  # the effect of a missing value


class Surface(NamedTuple):
    """One pair's term: `effects[i, j]` at `first_values[i]` and `second_values[j]`."""

    first_values: FloatArray
    first_labels: list[str]
    second_values: FloatArray
    second_labels: list[str]
    effects: FloatArray


def compute_effect(model: AdditiveModel, schema: Schema, column: Any) -> Effect:
    if (column_index := schema.get_column_index(column)) not in model.columns:
        return Effect(np.zeros(0), [], np.zeros(0), 0.0)
    index, curves = model.columns.tolist().index(column_index), model.curves
    values, labels, effects = _tabulate_functions(curves, index, schema)
    missing = float(curves.effects[index, MISSING_CODE]) if isinstance(curves, Curves) else np.nan
    return Effect(values, labels, effects[:, index], missing)


def compute_surface(model: AdditiveModel, schema: Schema, first: Any, second: Any) -> Surface:
    columns = schema.get_column_index(first), schema.get_column_index(second)
    for term in model.interactions:
        factors = dict(zip(term.columns, (term.first, term.second), strict=True))
        if factors.keys() == set(columns):
            x, x_labels, x_factors = _tabulate_functions(factors[columns[0]], 0, schema)
            z, z_labels, z_factors = _tabulate_functions(factors[columns[1]], 0, schema)
            return Surface(x, x_labels, z, z_labels, x_factors @ z_factors.T - term.offset)
    return Surface(np.zeros(0), [], np.zeros(0), [], np.zeros((0, 0)))


def _tabulate_functions(
    curves: Curves | Expansions, index: int, schema: Schema
) -> tuple[FloatArray, list[str], FloatArray]:
    """The knots of function `index`, their labels, and all functions at those knots."""
    knots, name = curves.get_knots(index), schema.names[curves.columns[index]]
    if schema.categorical[curves.columns[index]]:  # the order of the levels' hashes is arbitrary
        knots = np.array(sorted(knots, key=lambda knot: schema.format_value(name, knot)))
    cells = np.repeat(knots[:, None], len(curves.columns), axis=1)
    return knots, [schema.format_value(name, x) for x in knots], curves.evaluate_functions(cells)
