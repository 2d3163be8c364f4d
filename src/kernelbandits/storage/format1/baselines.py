"""Format 1 converters for `Sparkle`, the baselines and the regressor."""

from typing import Any

from kernelbandits.storage.codec import Instance
from kernelbandits.storage.format1.fields import Converter, name_fields, rename_fields

_FIT_FIELDS = {
    "model_": "model",
    "rho_": "rho",
    "lam_": "lam",
    "violation_": "violation",
    "n_iter_": "sweep_count",
}


def _convert_additive_model(items: tuple[Any, ...]) -> dict[str, Any]:
    fields = name_fields("intercept", "curves", "norms")(items)
    return fields | {"kernel": None, "interactions": ()}


def _convert_regressor(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1, `kernel=None` meant a fixed kernel, which a later fit must use too."""
    kernel = state["kernel"] or Instance("matern", {"nu": 2.0, "lengthscale": 0.3})
    if "model_" in state:
        state["model_"].state["kernel"] = kernel
    fit = {new: state[old] for old, new in _FIT_FIELDS.items() if old in state}
    derived = "schema_", "intercept_", "n_features_in_", "feature_names_in_"
    return rename_fields(**dict.fromkeys([*_FIT_FIELDS, *derived]))(state) | {
        "kernel": kernel,
        "groups": None,
        "interactions": None,
        "_fit": Instance("penalized-fit", fit) if fit else None,
        "_schema": state.get("schema_"),
    }


CONVERTERS: dict[str, Converter] = {
    "additive-model": _convert_additive_model,
    "curves": name_fields("columns", "is_categorical", "knot_counts", "knots", "effects"),
    "epoch": name_fields("estimators", "tolerance"),
    "expansion": name_fields("nodes", "weights", "node_values", "offset", "is_uniform"),
    "expansions": name_fields("columns", "kernel", "functions"),
    "features": rename_fields(
        is_number="is_numeric", anchors="reference_values", low="minima", high="maxima"
    ),
    "joint-model": name_fields("intercept", "encoder", "kernel", "points", "weights"),
    "kernel-ridge-bandit": rename_fields(_rows="_window"),
    "knn-ucb": rename_fields(_features="_encoder", _past="_window"),
    "lasso": name_fields("intercept", "features", "powers", "centers", "scales", "weights"),
    "lasso-bandit": rename_fields(_features="_encoder"),
    "lin-ucb": rename_fields(
        _features="_encoder",
        _first_reward="_reward_offset",
        _sums="_grams",
        _centre="_centers",
        _scale="_scales",
    ),
    "recent": name_fields("max_row_count", "values", "arm_indices", "rewards"),
    "schedule": name_fields("T", "d", "s0", "m", "c1", "c3", "c4"),
    "sparkle": rename_fields(_rows="_window"),
    "sparse-additive-regressor": _convert_regressor,
}
