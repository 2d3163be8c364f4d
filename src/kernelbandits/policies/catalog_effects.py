"""The effects that the catalogue model found, under the user's column names."""

from typing import Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.catalog import effects
from kernelbandits.models.catalog.arm_table import ArmTable
from kernelbandits.models.catalog.dictionary import take_evenly
from kernelbandits.models.catalog.learner import CatalogLearner
from kernelbandits.models.catalog.terms import CONSTANT, RESERVED_COLUMN, Term
from kernelbandits.policies.arm_grid import NUMERIC_COLUMN
from kernelbandits.policies.catalog import Catalog
from kernelbandits.policies.curves import Curve, choose_grid
from kernelbandits.tables.schema import Schema

JOINT = "(joint)"
OWN_EFFECT = "(arm)"
# Effects are averaged over this many rows: more are more exact, and slower.
_BACKGROUND_ROW_COUNT = 512
_BACKGROUND_ARM_COUNT = 64


class CatalogView(NamedTuple):
    learner: CatalogLearner
    schema: Schema
    catalog: Catalog

    def sample_contexts(self, row_count: int = _BACKGROUND_ROW_COUNT) -> FloatArray:
        """Kept contexts at position 0, or without any, rows that cover the model's ranges."""
        learner = self.learner
        contexts = learner.split_columns(learner.buffer.sample_contexts(row_count))[0].copy()
        if not len(contexts) and learner.model is not None:
            basis = learner.model.context_basis
            contexts = effects.synthesize_rows(basis, contexts.shape[1], row_count)
        contexts[:, RESERVED_COLUMN] = 0
        return contexts


def explain_arms(
    view: CatalogView, row: FloatArray, arms: ArmTable
) -> tuple[FloatArray, dict[Any, FloatArray]]:
    if view.learner.model is None:
        return np.zeros(len(arms.values)), {}
    baseline, terms = effects.compute_contributions(view.learner.model, np.append(0.0, row), arms)
    named_terms: dict[Any, FloatArray] = {}
    for term, values in terms.items():
        name = _name_term(view, term)
        named_terms[name] = named_terms.get(name, 0.0) + values
    return baseline, named_terms


def _name_term(view: CatalogView, term: Term) -> Any:
    """The first column of each side, the position or the arm's key, is left out of a name."""
    context, arm, names = term.context, term.arm, []
    is_numeric = view.catalog.arm_range is not None
    if (context != CONSTANT and context.column < 0) or (
        arm != CONSTANT and arm.column < 0 and not is_numeric
    ):
        return JOINT
    if context.column > RESERVED_COLUMN:
        names.append(view.schema.names[context.column - 1])
    if is_numeric and arm != CONSTANT:
        names.append(NUMERIC_COLUMN)
    elif arm.column > RESERVED_COLUMN:
        names.append(f"arm.{view.catalog.schema.names[arm.column - 1]}")
    return names[0] if len(names) == 1 else " * ".join(map(str, names)) or OWN_EFFECT


def compute_importances(view: CatalogView) -> list[FloatArray]:
    """For the context's columns, and for the arms'."""
    model, arms = view.learner.model, view.catalog.table.values
    if model is None or not len(arms):
        return [np.zeros(view.schema.width), np.zeros(view.catalog.schema.width)]
    contexts = view.sample_contexts()
    arms = arms[np.random.default_rng(1).integers(len(arms), size=len(contexts))]
    # Far from the pairs that were pulled, a kernel's predictions vary with every column.
    pulled = view.learner.split_columns(view.learner.buffer.sample_contexts(len(contexts)))[1]
    importances = effects.compute_importance(model, contexts, pulled if len(pulled) else arms, arms)
    return [each[1:] for each in importances]


def compute_arm_importance(view: CatalogView) -> dict[Any, float]:
    sizes = compute_importances(view)[1]
    if view.catalog.arm_range is not None:
        sizes = sizes.max(keepdims=True)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return {view.catalog.schema.names[column]: float(sizes[column]) for column in order}


def compute_context_curve(view: CatalogView, column: Any, values: Any, level: float) -> Curve:
    schema, model, arms = view.schema, view.learner.model, view.catalog.table
    index = schema.get_column_index(column)
    if values is None:
        values = choose_grid(view.sample_contexts(4096)[:, index + 1], schema.categorical[index])
    grid = np.asarray(values, dtype=float)
    bands = np.zeros((3, len(grid), len(arms.values)))
    if model is not None:
        contexts = view.sample_contexts()
        bands = effects.compute_context_curve(model, index + 1, grid, contexts, arms, level)
    return Curve(schema.names[index], grid, [schema.format_value(column, x) for x in grid], *bands)


def compute_arm_curve(
    view: CatalogView, column: Any, values: Any, level: float, contexts: FloatArray | None
) -> Curve:
    catalog, model = view.catalog, view.learner.model
    if column is None and catalog.schema.width != 1 and catalog.arm_range is None:
        raise ValueError(f"column must be one of the arm columns {catalog.schema.names!r:.200}")
    index = catalog.schema.get_column_index(0 if column is None else column)
    if catalog.arm_range is not None:
        grid = np.asarray(catalog.names if values is None else values, dtype=float)
        arm_sets = list(catalog.encode_arms(grid.tolist())[:, None])
    else:
        if values is None:
            cells = catalog.table.values[:, index + 1]
            values = choose_grid(cells, catalog.schema.categorical[index])
        grid, arms = (
            np.asarray(values, float),
            take_evenly(catalog.table.values, _BACKGROUND_ARM_COUNT),
        )
        arm_sets = [np.where(np.arange(arms.shape[1]) == index + 1, value, arms) for value in grid]
    bands = np.zeros((3, len(grid)))
    if model is not None and len(grid):
        contexts = view.sample_contexts() if contexts is None else contexts
        bands = effects.compute_arm_curve(model, contexts, arm_sets, level)
    name = catalog.schema.names[index]
    labels = [catalog.schema.format_value(name, value) for value in grid]
    return Curve(name, grid, labels, *bands[:, :, None])


def estimate_noise(view: CatalogView) -> FloatArray:
    model, arms = view.learner.model, view.catalog.table
    if model is None:
        return np.ones(len(arms.values))
    return effects.estimate_noise(model, view.sample_contexts(), arms)
