"""Pareto fronts of utilities, for which larger is better."""

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray


def find_front(utilities: FloatArray) -> IntArray:
    """The indices of the non-dominated rows without NaN, best first by the first column."""
    indices = np.flatnonzero(~np.isnan(utilities).any(axis=1))
    if not len(indices):
        return indices
    if utilities.shape[1] == 1:
        return indices[utilities[indices, 0] == utilities[indices].max()]
    import moocore  # a single objective does not pay for this import

    indices = indices[moocore.is_nondominated(utilities[indices], maximise=True, keep_weakly=True)]
    return indices[np.argsort(-utilities[indices, 0], kind="stable")]


def find_compromise(front: FloatArray) -> int:
    """The row nearest to the ideal point, with each column scaled by its range."""
    ranges = np.ptp(front, axis=0)
    gaps = (front.max(axis=0) - front) / np.where(ranges > 0, ranges, 1)
    return int((gaps**2).sum(axis=1).argmin())


def partition_improvement_region(
    front: FloatArray, reference: FloatArray, max_box_count: int
) -> tuple[FloatArray, FloatArray]:
    """The corners of disjoint boxes that cover what exceeds `reference` and is not dominated.

    Once there are more than `max_box_count` boxes, the remaining rows of `front` are ignored.
    """
    lower, upper = reference[None], np.full((1, len(reference)), np.inf)
    if len(reference) == 2:  # a staircase
        front = front[np.argsort(front[:, 0])].clip(reference)
        lower = np.column_stack(
            [np.r_[reference[0], front[:, 0]], np.r_[front[:, 1], reference[1]]]
        )
        return lower, np.column_stack([np.r_[front[:, 0], np.inf], np.full(len(lower), np.inf)])
    for row in front[np.argsort(-np.prod(np.maximum(front - reference, 0), axis=1))]:
        is_split = (lower < row).all(axis=1)
        pieces = [(lower[~is_split], upper[~is_split])]
        lower, upper = lower[is_split], upper[is_split]
        for axis, value in enumerate(row):
            exceeds = upper[:, axis] > value
            pieces.append((lower[exceeds], upper[exceeds]))
            pieces[-1][0][:, axis] = value
            upper[exceeds, axis] = value
        lower, upper = map(np.vstack, zip(*pieces, strict=True))
        if len(lower) > max_box_count:
            break
    return lower, upper
