"""Format 1 converters for the models inside a schema 1 database."""

from typing import Any

from kernelbandits.storage.format1.fields import Converter, rename_fields


def _convert_served_model(state: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {
        "round_map": None,
        "reward_count": 0,
        "drift_times": [],
        "_initial_policy": None,
        "_arm_column_detector": None,
    }
    return rename_fields(_census="_column_detector")(state) | added


CONVERTERS: dict[str, Converter] = {
    "served-model": _convert_served_model,
    "field-census": rename_fields(
        _sightings="_min_occurrence_count", _counts="_occurrence_counts", _contexts="_context_count"
    ),
}
