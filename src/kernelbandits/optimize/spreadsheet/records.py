"""Recognizing the columns of a sheet that are records about the experiments, and not settings."""

import re

import polars as pl

_MAX_SCREENED_LEVELS = 24  # more distinct texts, one per row, are names and not a screening design
_MAX_NUMBERED_LEVELS = 8  # the same for texts that differ only in a number, such as L1, L2

_RECORD_HEADER = re.compile(
    r"(.*[\W_])?(date|timestamp|id)|(run|trial|experiment)[\W_]*(no|number)?\.?"
    r"|(note|remark|comment|observation|description)s?",
    re.IGNORECASE,
)
_LABEL_HEADER = re.compile(r"(.*[\W_])?(name|label|code|ref|sample|entry|well|vial)", re.IGNORECASE)
_SERIAL_NUMBER = r"(?i)^(run|exp|trial|test|sample|batch|id)|^\D*0\d+$"
_FUNCTION_WORD = r"(?i)\b(the|was|were|is|it|but|very|too|not|after|some|slightly|looks?|ok)\b"


def describe_record(column: pl.Series) -> str | None:
    """The reason that `column` is a record, or None if it may be a setting."""
    row_count = len(column)
    if column.null_count() > row_count / 2:
        return "it is mostly empty"
    if column.dtype.is_temporal():
        return "it holds dates"
    if column.dtype == pl.String and _is_free_text(column):
        return "it holds free text"
    if column.dtype == pl.String and column.n_unique() == row_count >= 4 and _is_label(column):
        return "it names each row"
    is_counter = column.dtype.is_numeric() and row_count >= 4 and (column.diff()[1:] == 1).all()
    if is_counter and column[0] in (0, 1):
        return "it numbers the rows"
    return "its name is that of a record" if _RECORD_HEADER.fullmatch(column.name) else None


def _is_free_text(column: pl.Series) -> bool:
    present = column.drop_nulls()
    texts = present.unique()
    word_counts = texts.str.count_matches(r"\b[[:alpha:]]{2,}(\s|[,;.!?]\s|[.!?]?$)")
    is_prose = (word_counts >= 4) | ((word_counts >= 2) & texts.str.contains(_FUNCTION_WORD))
    if len(texts) <= len(present) / 2:  # repeated texts are levels, unless they read as prose
        return bool(2 * (is_prose & texts.str.contains(_FUNCTION_WORD)).sum() >= len(texts) > 0)
    has_phrases = 2 * (word_counts >= 3).sum() > len(texts)
    return bool(has_phrases or 3 * is_prose.sum() >= len(texts) or column.null_count() > 1)


def _is_label(column: pl.Series) -> bool:
    if len(column) > _MAX_SCREENED_LEVELS or _LABEL_HEADER.fullmatch(column.name):
        return True
    is_numbered = column.str.replace_all(r"\d+", "").n_unique() == 1
    return is_numbered and (
        len(column) > _MAX_NUMBERED_LEVELS or bool(column.str.contains(_SERIAL_NUMBER).any())
    )
