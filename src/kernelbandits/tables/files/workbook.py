"""Excel and OpenDocument workbooks."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from kernelbandits.tables.files.layout import (
    HEADER_SEARCH_ROWS,
    find_data_rows,
    find_filler_rows,
    find_header_index,
)
from kernelbandits.tables.files.loaded import (
    LoadedFile,
    build_column,
    format_cell,
    get_text_of_mixed,
    validate_size,
)
from kernelbandits.tables.names import format_names


def load_workbook(path: Path, sheet_name: str | None) -> LoadedFile:
    """The sheet with this name, or else the largest."""
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if sheet_name is not None and sheet_name not in names:
                raise ValueError(f"there is no sheet {sheet_name!r} among {format_names(names)}")
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in ([sheet_name] if sheet_name else names)
            ]
    except CalamineError as error:
        raise ValueError(f"not a readable workbook: {error}") from None
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if sum(other.width > 0 for other in sheets) > 1:
        message = f"reading the largest sheet, {sheet.name!r}; {path.name}#SHEET reads another"
        warnings.warn(message, stacklevel=2)
    validate_size(sheet.height, sheet.width)

    rows = sheet.to_python()
    head = [[format_cell(cell) or "" for cell in row] for row in rows[:HEADER_SEARCH_ROWS]]
    header_index = find_header_index(head)
    header, body = head[header_index], rows[header_index + 1 :]
    columns = [
        build_column([None if row[index] == "" else row[index] for row in body])
        for index in range(len(header))
    ]
    first_row_number = (sheet.start or (0, 0))[0] + header_index + 2
    row_numbers = first_row_number + np.arange(len(body))
    texts = [get_text_of_mixed(column) for column in columns]
    is_data = find_data_rows(texts[0], find_filler_rows(texts, header), row_numbers)
    mask = pl.Series(is_data)
    return LoadedFile(header, [column.filter(mask) for column in columns], row_numbers[is_data])
