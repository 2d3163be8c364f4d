"""One interface to the containers that users pass: a row of cells, or a table of columns.

pandas, Polars and SciPy are imported only if the caller has imported them.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbandits.tables.alignment import align_inputs
from kernelbandits.tables.cells import is_instance_of

MAX_ARMS = 1000
MAX_COLUMNS = 1_000_000

# Below this row count, factorizing in Python takes less time than planning a Polars query.
_MIN_POLARS_FACTORIZE_ROWS = 2_000

Name = str | int


class Levels(NamedTuple):
    """A factorized column: its distinct cells, and each row's index into them (-1 if missing)."""

    cells: list[Any]
    codes: np.ndarray
    declared: bool = False  # the column has a categorical dtype


# An array holds numbers, flags, dates or durations.
Column = np.ndarray | Levels


class Source:
    """A table. `names` is None if its columns are identified by index only."""

    def __init__(self, names: list[Name] | None, columns: Any, shape: tuple[int, int]) -> None:
        self.names, self.columns = names, columns
        self.row_count, self.width = shape

    def get_column(self, index: int) -> Column:
        return as_column(self.columns[index])

    def get_numeric_mask(self) -> list[bool]:
        """Which columns `get_numeric_block` can return, faster than one by one."""
        return [False] * self.width

    def get_numeric_block(self, indices: list[int]) -> np.ndarray:
        raise NotImplementedError


class _PandasSource(Source):
    def get_column(self, index: int) -> Column:
        return as_column(self.columns.iloc[:, index])

    def get_numeric_mask(self) -> list[bool]:
        return [dtype.kind in "fiub" for dtype in self.columns.dtypes.tolist()]

    def get_numeric_block(self, indices: list[int]) -> np.ndarray:
        is_every_column = indices == list(range(self.width))
        frame = self.columns if is_every_column else self.columns.take(indices, axis=1)
        return frame.to_numpy(np.float64, na_value=np.nan)


class _PolarsSource(Source):
    def get_column(self, index: int) -> Column:
        return as_column(self.columns.to_series(index))

    def get_numeric_mask(self) -> list[bool]:
        return [dtype.is_float() or dtype.is_integer() for dtype in self.columns.dtypes]

    def get_numeric_block(self, indices: list[int]) -> np.ndarray:
        is_every_column = indices == list(range(self.width))
        frame = self.columns if is_every_column else self.columns[:, indices]
        return frame.to_numpy(writable=True).astype(np.float64, copy=False)


class _MappingsSource(Source):
    def get_column(self, index: int) -> Column:
        assert self.names is not None
        name = self.names[index]
        try:
            return as_column([row[name] for row in self.columns])
        except KeyError:
            row_index = next(i for i, row in enumerate(self.columns) if name not in row)
            raise ValueError(f"row {row_index} lacks column {name!r}") from None


def is_sparse(value: Any) -> bool:
    return is_instance_of(value, "scipy.sparse", "sparray") or is_instance_of(
        value, "scipy.sparse", "spmatrix"
    )


def as_row(
    context: Any, used_names: Collection[Name] | None = None
) -> Mapping[Name, Any] | list[Any]:
    """One context as a mapping of names to cells, or as a list of cells.

    If `used_names` is given, other names may be repeated.
    """
    if isinstance(context, Mapping | list):
        return context
    if is_instance_of(context, "pandas", "Series"):
        names = require_unique_names(context.index.tolist(), used_names)
        return dict(zip(names, context.tolist(), strict=True))
    if isinstance(context, tuple):
        if not hasattr(context, "_asdict"):
            return list(context)
        # DataFrame.itertuples() includes the row's label.
        return {name: cell for name, cell in context._asdict().items() if name != "Index"}
    if isinstance(context, np.void) and context.dtype.names:
        return {name: context[name] for name in context.dtype.names}
    if is_sparse(context):
        context = context.toarray()
    if isinstance(context, np.ndarray) or is_instance_of(context, "polars", "Series"):
        cells = np.asanyarray(context)
        if cells.ndim != 1 and cells.shape[:-1] != (1,):
            raise ValueError(f"a context is one row, not an array of shape {cells.shape}")
        cells = cells.ravel()
        if cells.dtype.kind in "US":
            return [_restore_cell(cell) for cell in cells.astype(str).tolist()]
        return list(cells) if cells.dtype.kind in "Mm" else cells.tolist()
    if hasattr(context, "__arrow_c_stream__") or is_instance_of(context, "pandas", "DataFrame"):
        if len(context) != 1:
            raise ValueError(f"a context is one row, not a table of {len(context)}")
        if is_instance_of(context, "pandas", "DataFrame"):
            return as_row(context.astype(object).iloc[0], used_names)
        from kernelbandits.tables.arrow import simplify_column

        frame = _as_polars_frame(context, used_names)
        return {column.name: simplify_column(column)[0] for column in frame}
    raise ValueError(
        f"a context is an array, a mapping or a data frame's row, not {type(context).__name__}"
    )


def as_source(contexts: Any, used_names: Collection[Name] | None = None) -> Source:
    """Many contexts as a table of columns. See `as_row` for `used_names`."""
    if is_instance_of(contexts, "pandas", "DataFrame"):
        names = require_unique_names(contexts.columns.tolist(), used_names)
        return _PandasSource(names, contexts, contexts.shape)
    if isinstance(contexts, np.ndarray):
        return _wrap_array(contexts)
    if isinstance(contexts, Mapping):
        return _wrap_columns(align_inputs(contexts))
    if isinstance(contexts, list | tuple):
        return _wrap_rows([as_row(context, used_names) for context in contexts])
    if is_instance_of(contexts, "polars", "LazyFrame"):
        contexts = contexts.collect()
    if hasattr(contexts, "__arrow_c_stream__") and hasattr(contexts, "schema"):
        frame = _as_polars_frame(contexts, used_names)
        return _PolarsSource(frame.columns, frame, frame.shape)
    raise ValueError(
        f"a table is a 2-D array, a data frame or a list of rows, not {type(contexts).__name__}"
    )


def as_column(cells: Any) -> Column:
    if is_instance_of(cells, "pandas", "Categorical"):
        return Levels(cells.categories.tolist(), cells.codes.astype(np.intp), declared=True)
    if is_instance_of(cells, "pandas", "Series"):
        return _convert_pandas_column(cells)
    if hasattr(cells, "__arrow_c_stream__") or hasattr(cells, "__arrow_c_array__"):
        return _convert_arrow_column(cells)
    if type(cells) is np.ndarray and cells.dtype.kind in "fiubMm":
        return cells
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "US":
        texts, codes, _ = as_levels(cells.astype(str).tolist())
        return Levels([_restore_cell(text) for text in texts], codes)
    cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
    cell_types = set(map(type, cells))
    if cell_types in ({float}, {int}, {np.float64}):
        numbers = np.array(cells)
        # NumPy converts integers to floats or objects if int64 and uint64 cannot hold them all.
        if cell_types != {int} or numbers.dtype.kind in "iu":
            return numbers
    if cell_types & {bool, np.bool_} and cell_types - {bool, np.bool_, str, type(None)}:
        # True == 1, but they are different levels.
        pairs, codes, _ = as_levels([(cell, isinstance(cell, bool | np.bool_)) for cell in cells])
        return Levels([cell for cell, _ in pairs], codes)
    return as_levels(cells)


def as_levels(cells: Any) -> Levels:
    if isinstance(cells, np.ndarray):
        unique_cells, codes = np.unique(cells, return_inverse=True)
        return Levels(list(unique_cells), codes)
    codes_by_cell: dict[Any, int] = {}
    try:
        code_list = [codes_by_cell.setdefault(cell, len(codes_by_cell)) for cell in cells]
    except TypeError:  # an unhashable cell, which the encoder rejects with its row index
        return Levels(list(cells), np.arange(len(cells)))
    return Levels(list(codes_by_cell), np.array(code_list, np.intp))


def require_unique_names(names: list[Any], used_names: Collection[Any] | None = None) -> list[Any]:
    """Return `names`, unless one of `used_names` (by default, any name) is repeated."""
    if len(set(names)) < len(names):
        for name, count in Counter(names).items():
            if count > 1 and (used_names is None or name in used_names):
                raise ValueError(f"column {name!r} appears more than once")
    return names


def _restore_cell(text: str) -> Any:
    """Invert NumPy's conversion of the cells of a mixed row to text."""
    if text in ("True", "False", "None"):
        return {"True": True, "False": False}.get(text)
    for number_type in (int, float):
        try:
            if str(number_type(text)) == text:
                return number_type(text)
        except ValueError:
            continue
    return text


def _wrap_array(array: np.ndarray) -> Source:
    if array.dtype.names:
        return _wrap_columns({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise ValueError(f"a table must have two dimensions, not the shape {array.shape}")
    columns = np.asarray(array).T if isinstance(array, np.matrix) else array.T
    return Source(None, columns, array.shape)


def _wrap_columns(columns: Mapping[Name, Any]) -> Source:
    row_count = None
    for name, cells in columns.items():
        if isinstance(cells, str | bytes | Mapping) or not hasattr(cells, "__len__"):
            raise ValueError(f"column {name!r} must hold one cell a row, not {cells!r:.60}")
        if getattr(cells, "ndim", 1) != 1 or row_count not in (None, len(cells)):
            expected = "one dimension" if row_count is None else (row_count,)
            raise ValueError(f"column {name!r} has shape {np.shape(cells)}, expected {expected}")
        row_count = len(cells)
    return Source(list(columns), list(columns.values()), (row_count or 0, len(columns)))


def _wrap_rows(rows: Sequence[Any]) -> Source:
    has_names = bool(rows) and isinstance(rows[0], Mapping)
    for row_index, row in enumerate(rows):
        if isinstance(row, Mapping) != has_names or not (has_names or len(row) == len(rows[0])):
            raise ValueError(f"row {row_index} does not have the columns of row 0")
    if not has_names:
        columns = list(zip(*rows, strict=True))
        return Source(None, columns, (len(rows), len(columns)))
    names = list({name: None for row in rows for name in row})
    return _MappingsSource(names, rows, (len(rows), len(names)))


def _convert_pandas_column(series: Any) -> Column:
    if series.dtype == "category":
        return as_column(series.array)
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _convert_arrow_column(series.array.__arrow_array__())
    if series.dtype.kind in "fiubMm" and isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if series.dtype.kind == "f":
        return series.to_numpy(np.float64, na_value=np.nan)
    if getattr(series.dtype, "tz", None):
        return series.dt.tz_convert(None).to_numpy()
    if series.dtype == object:
        return as_column(series.tolist())
    codes, cells = series.factorize()
    return Levels(cells.tolist(), codes)


def _as_polars_frame(table: Any, used_names: Collection[Name] | None) -> Any:
    if is_instance_of(table, "polars", "DataFrame"):
        return table
    from kernelbandits.tables.arrow import import_table

    names = require_unique_names(table.schema.names, used_names)
    indices = {name: index for index, name in enumerate(names)}
    return import_table(table if len(indices) == len(names) else table.select([*indices.values()]))


def _convert_arrow_column(cells: Any) -> Column:
    import polars as pl

    from kernelbandits.tables.arrow import import_column

    series = import_column(cells).alias("")  # Polars would treat a name such as ^a.*$ as a regex
    dtype = series.dtype
    if dtype.is_decimal():
        return series.cast(pl.Float64).to_numpy()
    if dtype.is_float() or dtype in (pl.Date, pl.Datetime, pl.Duration):
        return series.to_numpy()
    if (dtype.is_integer() or dtype == pl.Boolean) and not series.has_nulls():
        return series.to_numpy()
    declared = dtype in (pl.Categorical, pl.Enum)
    if len(series) < _MIN_POLARS_FACTORIZE_ROWS or not (declared or dtype == pl.String):
        return as_levels(series.to_list())._replace(declared=declared)
    texts = series.cast(pl.String)
    unique_texts = texts.drop_nulls().unique(maintain_order=True)
    codes = texts.cast(pl.Enum(unique_texts)).to_physical().cast(pl.Int64).fill_null(-1)
    return Levels(unique_texts.to_list(), codes.to_numpy(), declared)
