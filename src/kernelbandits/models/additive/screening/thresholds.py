"""Re-estimating the threshold of a step."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.additive.screening.score_statistics import ScreeningData
from kernelbandits.models.additive.terms.definitions import (
    INDICATOR_SCALE,
    Term,
    TermPosterior,
    get_scope_signs,
)


def optimize_threshold(
    term: Term, posterior: TermPosterior, values: FloatArray, data: ScreeningData
) -> Term:
    """The same step, at the threshold that minimises the weighted squared residuals."""
    signs = get_scope_signs(term.scope, len(data.rows_by_arm))
    arm_rows = [data.rows_by_arm[arm] for arm in np.flatnonzero(signs)]
    rows = np.concatenate(arm_rows)
    row_signs = signs[signs != 0].repeat([*map(len, arm_rows)])
    heights = INDICATOR_SCALE * posterior.first_weight * row_signs
    cells = np.fmax(values[rows, term.first.column], -np.inf)  # a missing value is below any step
    sides = np.where(cells > term.first.value, 1, -1)
    gains_if_below = -2 * heights * data.weighted_residuals[rows]
    gains_if_below -= data.precisions[rows] * heights**2 * sides
    order = np.argsort(cells)
    cells = cells[order]
    splits = np.flatnonzero((cells[1:] > cells[:-1]) & (cells[:-1] > -np.inf))
    if not len(splits):
        return term
    best = splits[gains_if_below[order].cumsum()[splits].argmax()]
    threshold = float(cells[best] / 2 + cells[best + 1] / 2)
    return term._replace(first=term.first._replace(value=threshold))
