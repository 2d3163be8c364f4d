"""Format 1 converters for `Policy`, `AdaptiveSparkle` and their records of rows."""

from typing import Any

import numpy as np

from kernelbandits._internal.randomness import UnseededGenerator
from kernelbandits.storage.format1.fields import Converter, rename_fields


def convert_default_seed(state: Any) -> Any:
    """The state of any object, in which a policy with the default seed of format 1 has no seed."""
    is_policy = isinstance(state, dict) and {"seed", "_rng", "_arms"} <= state.keys()
    if is_policy and (state["seed"] is None or (type(state["seed"]) is int and state["seed"] == 0)):
        return state | {"seed": None, "_rng": UnseededGenerator()}
    return state


def _convert_fingerprints(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "salt": 0,
        "keys": state["_keys"],
        "counts": state["_counts"],
        "max_key": state["_limit"],
        "pending_keys": np.array(state["_pending"], np.int64),
        "column_count": state["_width"],
    }


CONVERTERS: dict[str, Converter] = {
    "adaptive-sparkle": lambda state: state | {"_catalog_learner": None},
    "arms": rename_fields(positions=None, everyone=None),
    "fingerprints": _convert_fingerprints,
}
