"""Building blocks of the converters."""

from collections.abc import Callable
from typing import Any

type Converter = Callable[[Any], Any]
"""From a format 1 state (a tuple for a named tuple) to a dict of the current fields. It returns an
`Instance` instead if the class's name has changed. Keys that it does not know must pass through."""


def name_fields(*names: str | None) -> Converter:
    """For a named tuple: the current name of the field at each position, or None to drop it."""
    return lambda items: {name: item for name, item in zip(names, items, strict=True) if name}


def rename_fields(**new_names: str | None) -> Converter:
    """For an object: the current name of each attribute that has changed, or None to drop it."""
    return lambda state: {
        name: item for key, item in (state or {}).items() if (name := new_names.get(key, key))
    }
