"""Quantization to one byte per cell: the grid on which the additive models work.

A number is mapped by a piecewise-linear warp and rounded to one of `NODE_COUNT` evenly spaced
nodes. The warp is a straight line for a column that is roughly uniform or normal, which
keeps smooth effects smooth. It bends towards ranks only where a straight line would waste the
grid, as on heavy tails, or map many rows to one node.
"""

from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import WITHOUT_ALLOCATION, jit_entry_point, jit_internal
from kernelbandits._internal.threads import map_blocks
from kernelbandits._internal.typing import BoolArray, ByteArray, FloatArray, IntArray
from kernelbandits.storage import Range, Shape, check_state, storable

CODE_COUNT = 256
NODE_COUNT = 254  # numbers and the most frequent levels take codes 0 to NODES - 1
OTHER_CODE = 254
MISSING_CODE = 255

_MAX_SEGMENT_COUNT = 16  # more follow a distribution more closely, and slow each row
_ROWS_PER_SEGMENT = 16  # fewer make the knots noisier
_SAMPLE_ROW_COUNT = 2048  # rows that determine the inner knots; the ends come from all rows
_MAX_UNIQUE_LEVEL_COUNT = 16  # more levels that occur once only let a model fit single rows
_MAX_STRETCH = 2.0  # a segment may be this much shorter or longer than in a regular column


@storable("quantizer", version=1)
class Quantizer(NamedTuple):
    """Each column's warp, or its levels.

    A number x lies at `origin + sum(slopes * (clip(x, knots[s], knots[s + 1]) - knots[s]))`.
    """

    knots: Annotated[FloatArray, Shape("segment_count + 1", "column_count")]
    slopes: Annotated[FloatArray, Shape("segment_count", "column_count")]  # nodes per unit of x
    origin: Annotated[FloatArray, Shape("column_count")]  # the node of the first knot
    level_starts: Annotated[IntArray, Shape("column_count + 1"), Range()]  # into the next two
    levels: Annotated[FloatArray, Shape("level_count")]  # sorted within each column
    level_codes: Annotated[ByteArray, Shape("level_count")]
    categorical: Annotated[BoolArray, Shape("column_count")]

    def validate_state(self) -> None:
        starts = self.level_starts
        is_partition = starts[0] == 0 and starts[-1] == len(self.levels)
        check_state(is_partition and (np.diff(starts) >= 0).all(), "the levels' offsets")

    @staticmethod
    def fit(values: np.ndarray, categorical: np.ndarray, margin: float = 0.0) -> Quantizer:
        """Learn the quantizer of an (n, d) array, leaving `margin` of the grid free at each end."""
        sample = np.array(values[:: -(-len(values) // _SAMPLE_ROW_COUNT)].T, dtype=float, order="C")
        sample.sort(axis=1)
        low, high = (reduce(values).astype(float) for reduce in (np.fmin.reduce, np.fmax.reduce))
        segments = min(max(len(values) // _ROWS_PER_SEGMENT, 1), _MAX_SEGMENT_COUNT)
        knots, slopes = np.zeros((segments + 1, len(low))), np.zeros((segments, len(low)))
        origin = np.zeros(len(low))
        _fit_warps(sample, low, high, margin, knots, slopes, origin)
        no_levels = np.zeros(len(low) + 1, np.int64), np.zeros(0), np.zeros(0, np.uint8)
        return Quantizer(knots, slopes, origin, *no_levels, categorical).with_levels(
            values, categorical
        )

    def with_levels(
        self, values: np.ndarray, categorical: np.ndarray, drops_unique: bool = False
    ) -> Quantizer:
        """The same warps, with the levels of `rank_levels` in `values`."""
        sizes = np.zeros(len(categorical) + 1, np.int64)
        levels, codes = [np.zeros(0)], [np.zeros(0, np.uint8)]
        for column in np.flatnonzero(categorical):
            most_frequent = rank_levels(values[:, column], drops_unique)[:NODE_COUNT]
            levels.append(np.sort(most_frequent))
            codes.append(np.argsort(most_frequent).astype(np.uint8))
            sizes[column + 1] = len(most_frequent)
        return self._replace(
            level_starts=sizes.cumsum(),
            levels=np.concatenate(levels),
            level_codes=np.concatenate(codes),
            categorical=np.array(categorical, dtype=bool),
        )

    def quantize_columns(self, values: np.ndarray) -> np.ndarray:
        """The (d, n) codes of an (n, d) array."""
        codes = np.empty(values.shape[::-1], np.uint8)

        def quantize_block(start: int, stop: int) -> None:
            block = np.ascontiguousarray(values[start:stop], dtype=float)
            codes[:, start:stop] = self.quantize_rows(block).T

        map_blocks(quantize_block, len(values), _get_block_row_count(values))
        return codes

    def quantize_rows(self, values: np.ndarray) -> np.ndarray:
        """The (n, d) codes of a C-ordered float64 array."""
        codes = np.empty(values.shape, np.uint8)
        map_blocks(
            lambda start, stop: _quantize_rows(
                self, values[start:stop], np.empty(values.shape[1]), codes[start:stop]
            ),
            len(values),
            _get_block_row_count(values),
        )
        return codes

    def select_columns(self, columns: np.ndarray) -> Quantizer:
        """The quantizer of `values[:, columns]`."""
        sizes = np.diff(self.level_starts)[columns]
        start = np.concatenate([[0], sizes.cumsum()])
        entries = np.repeat(self.level_starts[columns] - start[:-1], sizes) + np.arange(start[-1])
        return Quantizer(
            self.knots.take(columns, axis=1),
            self.slopes.take(columns, axis=1),
            self.origin[columns],
            start,
            self.levels[entries],
            self.level_codes[entries],
            self.categorical[columns],
        )

    def get_values(self, column: int, codes: np.ndarray) -> np.ndarray:
        """A value that has each of `codes`; NaN for `OTHER_CODE` and `MISSING_CODE`."""
        table = np.full(CODE_COUNT, np.nan)
        if self.categorical[column]:
            entries = slice(*self.level_starts[column : column + 2])
            table[self.level_codes[entries]] = self.levels[entries]
        else:
            knots = self.knots[:, column]
            lengths = np.concatenate([[0], np.diff(knots) * self.slopes[:, column]])
            table[:NODE_COUNT] = np.interp(
                range(NODE_COUNT), self.origin[column] + lengths.cumsum(), knots
            )
        return table[codes]


@jit_entry_point
def _write_knots(cells: np.ndarray, knots: np.ndarray, ranks: np.ndarray) -> int:
    """Spread knots evenly over sorted cells, write each one's rank, and return their count.

    A repeated value is weighted by the root of its count, so that a column of mostly zeros keeps
    knots for the rest.
    """
    distinct, midpoints = np.empty(len(cells)), np.empty(len(cells))
    count, first, total = 0, 0, 0.0
    while first < len(cells) and cells[first] == cells[first]:  # NaN sorts last
        last = first + 1
        while last < len(cells) and cells[last] == cells[first]:
            last += 1
        weight = 1.0 if last == first + 1 else np.sqrt(last - first)
        distinct[count], midpoints[count] = cells[first], total + weight / 2
        count, first, total = count + 1, last, total + weight
    knot_count, next_rank = 0, 0.0
    for index in range(count):
        rank = (midpoints[index] - midpoints[0]) / max(midpoints[count - 1] - midpoints[0], 1.0)
        if rank >= next_rank or index == count - 1:
            knots[knot_count], ranks[knot_count] = distinct[index], rank
            knot_count += 1
            next_rank = (np.floor(rank * (len(knots) - 1) + 1e-9) + 1) / (len(knots) - 1)
    return knot_count


@jit_entry_point
def _fit_warps(
    sample: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    margin: float,
    all_knots: np.ndarray,
    slopes: np.ndarray,
    origin: np.ndarray,
) -> None:
    segments = len(slopes)
    knots, ranks, lengths = np.empty(segments + 1), np.empty(segments + 1), np.empty(segments)
    for column in range(len(sample)):
        if not low[column] < high[column]:
            origin[column] = NODE_COUNT // 2
            for index in range(segments + 1):
                all_knots[index, column] = low[column] if low[column] == low[column] else 0.0
            continue
        count = _write_knots(sample[column], knots, ranks)
        if count < 2:
            count, ranks[0], ranks[1] = 2, 0.0, 1.0
        knots[0], knots[count - 1] = low[column], high[column]

        # The unit of x is that in which the middle of the column spans its share of ranks.
        lower, upper = (count - 1) // 4, count - 1 - (count - 1) // 4
        unit = (knots[upper] - knots[lower]) / (ranks[upper] - ranks[lower])
        total = 0.0
        for segment in range(count - 1):
            share = ranks[segment + 1] - ranks[segment]
            middle = (ranks[segment + 1] + ranks[segment]) / 2
            tail = (4 * middle * (1 - middle)) ** -0.7  # about a normal column's spacing
            length = (knots[segment + 1] - knots[segment]) / unit
            lengths[segment] = min(max(length, share / _MAX_STRETCH), share * tail * _MAX_STRETCH)
            total += lengths[segment]

        scale = (NODE_COUNT - 1) * (1 - 2 * margin) / total
        for segment in range(count - 1):
            slopes[segment, column] = (
                scale * lengths[segment] / (knots[segment + 1] - knots[segment])
            )
        knots[0] -= (NODE_COUNT - 1) * margin / slopes[0, column]
        knots[count - 1] += (NODE_COUNT - 1) * margin / slopes[count - 2, column]
        for index in range(segments + 1):
            all_knots[index, column] = knots[min(index, count - 1)]


@jit_internal(forceinline=True, fastmath={"contract", "nsz"})
def quantize_row(
    quantizer: Quantizer, row: np.ndarray, nodes: np.ndarray, codes: np.ndarray
) -> None:
    """Write one row's codes; `nodes` is a workspace of as many floats."""
    for column in range(len(codes)):
        nodes[column] = quantizer.origin[column] + 0.5
    for segment in range(len(quantizer.slopes)):
        for column in range(len(codes)):
            start, stop, x = (
                quantizer.knots[segment, column],
                quantizer.knots[segment + 1, column],
                row[column],
            )
            x = x if x > start else start
            x = x if x < stop else stop
            nodes[column] += quantizer.slopes[segment, column] * (x - start)
    for column in range(len(codes)):
        node = nodes[column] if nodes[column] < NODE_COUNT - 1 else NODE_COUNT - 1
        codes[column] = np.int32(node) if row[column] == row[column] else MISSING_CODE
    if len(quantizer.levels):
        for column in range(len(codes)):
            if quantizer.categorical[column] and codes[column] != MISSING_CODE:
                first, last = quantizer.level_starts[column], quantizer.level_starts[column + 1]
                codes[column] = OTHER_CODE
                while first < last:
                    middle = (first + last) // 2
                    if quantizer.levels[middle] == row[column]:
                        codes[column] = quantizer.level_codes[middle]
                        break
                    if quantizer.levels[middle] < row[column]:
                        first = middle + 1
                    else:
                        last = middle


@jit_entry_point(**WITHOUT_ALLOCATION)
def _quantize_rows(
    quantizer: Quantizer, values: np.ndarray, nodes: np.ndarray, codes: np.ndarray
) -> None:
    for row in range(len(values)):
        quantize_row(quantizer, values[row], nodes, codes[row])


def _get_block_row_count(values: np.ndarray) -> int:
    return max(64, 2**18 // max(values.shape[1], 1))


def rank_levels(cells: np.ndarray, drops_unique: bool = False) -> np.ndarray:
    """The distinct values other than NaN, by decreasing count and then by first occurrence.

    A category's values are salted hashes, so their own order must not break ties. With
    `drops_unique`, values that occur once are omitted if they are many, as identifiers are.
    """
    present = cells[~np.isnan(cells)]
    order = np.argsort(present)  # faster than the stable sort of `np.unique(return_index=True)`
    starts = np.flatnonzero(np.diff(present[order], prepend=np.nan))
    first_indices, counts = np.minimum.reduceat(order, starts), np.diff(starts, append=len(order))
    ranked, unique_count = first_indices[np.lexsort((first_indices, -counts))], np.sum(counts == 1)
    is_dropped = drops_unique and unique_count > _MAX_UNIQUE_LEVEL_COUNT
    return present[ranked[:-unique_count] if is_dropped else ranked]
