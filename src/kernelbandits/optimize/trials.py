"""The record of finished and pending trials, and the points that it excludes."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Shape, check_state

_RECENT_POINT_COUNT = 128  # of pending or failed points that a method sees, which bounds its cost
_ROUNDING_TOLERANCE = 0.005  # a result this close to a pending point, per coordinate, belongs to it
_SUBSTITUTE_COUNT = 128  # random neighbors that are tried for an excluded point


class ExclusionLevel(IntEnum):
    """A point is proposed only if no point has a lower level."""

    ALLOWED = 0
    FINISHED = 1
    PENDING = 2
    FAILED = 3


@storable("trial", version=1)
class Trial(NamedTuple):
    """A finished trial. With `objectives`, `value` is a dict by outcome. NaN is a failure."""

    x: Any
    value: Any


@storable("pending", version=1)
class PendingTrial(NamedTuple):
    x: Any
    point: FloatArray
    proposal_metadata: Any  # returned to the method with the result


@storable("trials", version=1)
class Trials:
    """Pending and failed points are excluded while other points remain.

    So are the finished points of a finite space, unless `repeats` is true. If it is None, it
    follows `has_noise`, which becomes true once two results at one point differ.
    """

    space: Space
    repeats: bool | None
    has_noise: bool
    finished: list[Trial]
    pending: list[PendingTrial]
    _failed_points: list[Annotated[FloatArray, Shape("dim")]]
    _incomplete_points: list[Annotated[FloatArray, Shape("dim")]]  # some outcomes are missing
    _latest_values: dict[bytes, float]  # the first outcome that was measured, by point key
    _pending_counts: dict[bytes, int]

    def __init__(self, space: Space, repeats: bool | None, has_noise: bool) -> None:
        self.space, self.repeats, self.has_noise = space, repeats, has_noise
        self.finished, self.pending = [], []
        self._failed_points, self._incomplete_points = [], []
        self._latest_values, self._pending_counts = {}, {}

    def __len__(self) -> int:
        return len(self.finished) + len(self.pending)

    def validate_state(self) -> None:
        points = [*self._failed_points, *self._incomplete_points, *(t.point for t in self.pending)]
        check_state(
            all(p.shape == (self.space.dim,) for p in points), "points must match the space"
        )

    @property
    def excludes_finished(self) -> bool:
        repeats = self.has_noise if self.repeats is None else self.repeats
        return self.space.size < math.inf and not repeats

    def add_pending(self, trial: PendingTrial) -> None:
        self.pending.append(trial)
        (key,) = compute_point_keys(trial.point[None])
        self._pending_counts[key] = self._pending_counts.get(key, 0) + 1

    def add_finished(self, trial: Trial, point: FloatArray, values: Sequence[float]) -> None:
        (key,) = compute_point_keys(point[None])
        measured_values = [value for value in values if not math.isnan(value)]
        if abs(self._latest_values.get(key, math.nan) - values[0]) > 0:
            self.has_noise = True
        self._latest_values[key] = measured_values[0] if measured_values else math.nan
        self.finished.append(trial)
        if len(measured_values) < len(values):
            (self._incomplete_points if measured_values else self._failed_points).append(point)

    def pop_pending(self, point: FloatArray) -> PendingTrial | None:
        """Remove and return the pending trial at `point`, if there is one."""
        if not self.pending:
            return None
        distances = np.abs(np.array([trial.point for trial in self.pending]) - point).max(axis=1)
        if distances.min() > (_ROUNDING_TOLERANCE if self.space.size == math.inf else 1e-9):
            return None
        trial = self.pending.pop(distances.argmin())
        (key,) = compute_point_keys(trial.point[None])
        self._pending_counts[key] -= 1
        if not self._pending_counts[key]:
            del self._pending_counts[key]
        return trial

    def get_pending_points(self) -> FloatArray:
        return self._stack_recent([trial.point for trial in self.pending[-_RECENT_POINT_COUNT:]])

    def get_failed_points(self) -> FloatArray:
        return self._stack_recent(self._failed_points)

    def get_incomplete_points(self) -> FloatArray:
        return self._stack_recent(self._incomplete_points)

    def get_exclusion_levels(self, points: FloatArray) -> IntArray:
        excludes_finished = self.excludes_finished
        if not (excludes_finished or self._pending_counts or self._failed_points):
            return np.zeros(len(points), int)
        keys = compute_point_keys(points)
        return np.array([self._get_exclusion_level(key, excludes_finished) for key in keys])

    def is_exhausted(self, space: Space) -> bool:
        """Whether every point of `space`, which may be a subspace, is finished or pending."""
        return (
            space.is_enumerable
            and len(space.points) <= len(self)
            and all(
                key in self._latest_values or key in self._pending_counts
                for key in compute_point_keys(space.points)
            )
        )

    def substitute_excluded(
        self, point: FloatArray, space: Space, rng: np.random.Generator
    ) -> FloatArray:
        """`point` if it is allowed, and otherwise a nearby point of lowest exclusion level."""
        if not self.get_exclusion_levels(point[None])[0]:
            return point
        scales = np.geomspace(0.005, 1, _SUBSTITUTE_COUNT)[:, None]
        neighbors = space.snap(point + scales * rng.normal(size=(_SUBSTITUTE_COUNT, len(point))))
        points = np.vstack([point, neighbors, space.sample(rng, _SUBSTITUTE_COUNT)])
        if space.is_enumerable and self.get_exclusion_levels(points).all():
            points = space.points
        distances = np.linalg.norm(points - point, axis=1)
        return points[np.lexsort((distances, self.get_exclusion_levels(points)))[0]]

    def _get_exclusion_level(self, key: bytes, excludes_finished: bool) -> ExclusionLevel:
        if math.isnan(self._latest_values.get(key, 0.0)):
            return ExclusionLevel.FAILED
        if key in self._pending_counts:
            return ExclusionLevel.PENDING
        is_excluded = excludes_finished and key in self._latest_values
        return ExclusionLevel.FINISHED if is_excluded else ExclusionLevel.ALLOWED

    def _stack_recent(self, points: list[FloatArray]) -> FloatArray:
        return np.array(points[-_RECENT_POINT_COUNT:]).reshape(-1, self.space.dim)


def compute_point_keys(points: FloatArray) -> list[bytes]:
    """Keys that are equal for points that differ by the rounding error of decoding and encoding."""
    # The offset keeps round numbers, which are common, away from the boundaries between keys.
    return [row.tobytes() for row in np.floor(points * 2.0**32 + 1 / math.pi)]
