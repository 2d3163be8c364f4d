"""Format 1 converter for the schema."""

from typing import Any

import numpy as np

from kernelbandits.storage.codec import Instance
from kernelbandits.storage.format1.fields import Converter, rename_fields

_ASSUMED_LEVEL_COUNT = 5  # format 1 has no counts; with this one, every level is frequent


def _convert_levels(level_values: dict[str, float]) -> Instance:
    state = {
        "salt": b"",
        "values": np.array(list(level_values.values()), float),
        "counts": np.full(len(level_values), _ASSUMED_LEVEL_COUNT, np.int64),
        "spellings": list(level_values),
        "format1_values": level_values,
    }
    return Instance("level-table", state)


def _convert_schema(state: dict[str, Any]) -> dict[str, Any]:
    return rename_fields(_levels=None)(state) | {
        "identifiers": {},
        "salt": b"",
        "fixed": bool(state["names"]),
        "level_tables": {index: _convert_levels(each) for index, each in state["_levels"].items()},
    }


CONVERTERS: dict[str, Converter] = {"schema": _convert_schema}
