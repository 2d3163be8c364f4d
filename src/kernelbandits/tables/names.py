"""Matching column names and levels regardless of case, spacing and typography."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

# The metadata columns of a log.
ALLOWED_COLUMN = "_allowed"
CANDIDATES_COLUMN = "_candidates"
ID_COLUMN = "_id"
POSITION_COLUMN = "_position"

_INDEX_NAME_REGEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0")
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def is_index_column(name: object) -> bool:
    """Whether Arrow, Dask or `pandas.read_csv` gives this name to a data frame's unnamed index."""
    return isinstance(name, str) and bool(_INDEX_NAME_REGEX.fullmatch(name))


def escape_context_name(name: str) -> str:
    """The name of a context column in a written log, where it must not look like metadata."""
    is_reserved = name.startswith("_") or name.casefold() in ("arm", "reward", "propensity")
    return f"context.{name}" if is_reserved else name


def find_column(columns: Sequence[str], name: str) -> str:
    """The column that `name` refers to, or a ValueError that suggests similar names."""
    return find_columns(columns, [name])[0]


def find_columns(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    exact_names = set(columns)
    columns_by_key: dict[str, list[str]] = {}
    resolved_names = []
    for name in names:
        if name not in exact_names and not columns_by_key:
            for column in columns:
                columns_by_key.setdefault(_get_name_key(column), []).append(column)
        matches = [name] if name in exact_names else columns_by_key.get(_get_name_key(name), [])
        if len(matches) > 1:
            raise ValueError(f"column {name!r} could be any of {format_names(matches)}")
        if not matches:
            if similar_names := difflib.get_close_matches(name, columns):
                raise ValueError(
                    f"there is no column {name!r}; did you mean {format_names(similar_names)}?"
                )
            raise ValueError(f"there is no column {name!r} among {format_names(columns)}")
        resolved_names.append(matches[0])
    return resolved_names


@lru_cache(maxsize=2**12)  # the columns of a wide table often share their levels
def get_level_key(text: str) -> str:
    """A key that is equal for levels that differ in case, spacing, typography or zero padding."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    key = re.sub(r"(?<=\w\w)\.$", "", key.translate(_ASCII_PUNCTUATION))
    integer = re.fullmatch(r"(-?)0*(\d+?)([.,]0{1,2})?", key)
    return integer[1] + integer[2] if integer else key


def format_names(names: Sequence[object], max_count: int = 12) -> str:
    text = ", ".join(f"{name!r:.60}" for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"


def _get_name_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
