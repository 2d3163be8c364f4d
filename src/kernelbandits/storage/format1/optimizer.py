"""Format 1 converters for the optimiser and the kernels."""

import math
from typing import Any

import numpy as np

from kernelbandits.storage.codec import Instance
from kernelbandits.storage.format1.fields import Converter, name_fields, rename_fields

type _State = dict[str, Any]


def _convert_parameters(state: _State) -> Any:
    return state["parameters"] if state["named"] else list(state["parameters"].values())


def _convert_space(state: _State) -> _State:
    names_by_coordinate = {start: name for name, start in state["_starts"].items()}
    constraints = []
    for blend in state["_blends"]:
        names = [names_by_coordinate[index] for index in blend.state["columns"]]
        total = blend.state["total"]
        fields = {
            "text": f"{' + '.join(map(str, names))} = {total:g}",
            "coefficients": dict.fromkeys(names, 1.0),
            "low": total,
            "high": total,
            "is_strict": False,
        }
        constraints.append(Instance("linear-constraint", fields))
    return {"parameters": _convert_parameters(state), "constraints": constraints}


def _convert_candidates(state: _State) -> _State:
    return {
        "parameters": _convert_parameters(state),
        "constraints": [],
        "columns": dict(zip(state["parameters"], state["_cells"], strict=True)),
        "descriptors": {},
        "points": state["points"],
        "row_indices": state["_rows"],
    }


def _convert_calibrated_method(state: _State) -> _State:
    convert = rename_fields(
        stated="assumptions",
        _plan="_pilot_design",
        _survey="_pilot_results",
        _centre="_offset",
        _unit="_scale",
        _worst="_min_result",
    )
    dim = state["run"].state["models"][0].state["posterior"].state["points"].shape[1]
    state = convert({"_plan": np.empty((0, dim))} | state)  # absent without a pilot study
    return state | {"_pilot_size": len(state["_pilot_design"])}


def _convert_hyperparameters(state: _State) -> _State:
    return {
        "_prior_log_lengthscales": state["_means"][:-3].copy(),
        "_parameter_indices": state["_owners"],
        "_sheared_coordinates": np.empty(0, np.int64),
        "_match_weights": None,
        "vector": state["vector"],
    }


def _convert_learned_kernel(state: _State) -> _State:
    return {
        "metric": np.diag(1 / state["lengthscales"]),
        "roughness": state["roughness"],
        "match_weights": None,
    }


def _convert_run(items: tuple[Any, ...]) -> _State:
    """`_convert_optimizer` sets the sign of the outcome."""
    space, model, trials, budget, rng = items
    outcome = {"name": None, "sign": 1.0, "is_objective": True, "target": None}
    return {
        "space": space,
        "outcomes": [Instance("outcome", outcome | {"low": -math.inf, "high": math.inf})],
        "models": [model],
        "trials": trials,
        "budget": budget,
        "rng": rng,
    }


def _convert_optimizer(state: _State) -> _State:
    state["_run"].state["outcomes"][0].state["sign"] = state["_sign"]
    return rename_fields(budget=None, space=None, _sign=None)(state)


def _convert_trials(state: _State) -> _State:
    convert = rename_fields(
        _failed="_failed_points", _latest="_latest_values", _busy="_pending_counts"
    )
    return convert(state) | {"has_noise": bool(state["repeats"]), "_incomplete_points": []}


def _add_fields(convert: Converter, **values: Any) -> Converter:
    return lambda state: convert(state) | values


CONVERTERS: dict[str, Converter] = {
    "assumptions": _add_fields(
        rename_fields(), delta=None, holder_order=None, holder_constant=None, batch_count=None
    ),
    "auto": rename_fields(
        _opening=None, _leads="_start_points", _repeats="_repeat_count", _probes="_probe_count"
    ),
    "blend": rename_fields(),  # becomes a constraint of its space
    "bpe": rename_fields(sizes="batch_sizes", batch="batch_index"),
    "calibrated": _convert_calibrated_method,
    "candidates": _convert_candidates,
    "gp-posterior": rename_fields(
        gain="information_gain",
        _factor="_inverse_factor",
        _whitened="_whitened_values",
        _on_grid="_whitened_grid",
        _pool_at="_next_pooling_size",
    ),
    "gp-threds": rename_fields(
        active="active_corners",
        accepted="accepted_corners",
        waiting="queued_corners",
        visit="visit_count",
        plays="sample_count",
        pattern="unit_grid",
        halves="is_upper_half",
        undecided="is_undecided",
    ),
    "hyperparameters": _convert_hyperparameters,
    "learnt-kernel": _convert_learned_kernel,
    "lp-gp-ucb": rename_fields(upper="upper_bounds", passes="evaluation_count"),
    "optimizer": _convert_optimizer,
    "optimizer-run": _convert_run,
    "pending": name_fields("x", "point", "proposal_metadata"),
    "result-scale": _add_fields(rename_fields(centre="center", spread="scale"), power=0.0),
    "rips": rename_fields(active="active_points", drawn="sampled_indices", length="phase_length"),
    "rule-setting": _add_fields(rename_fields(), alpha=None, L=None, batch_count=None),
    "space": _convert_space,
    "surrogate": _add_fields(
        rename_fields(
            cells="max_cell_count",
            _learnt="_hyperparameters",
            _scale="transform",
            _refit_at="_next_refit_count",
        ),
        _transform_kind="learned",
        _variance_weights=(1.0, 0.0, 0.0),
        _is_coarse=False,
    ),
    "trial": name_fields("x", "value"),
    "trials": _convert_trials,
    "ucb-meta": rename_fields(upper="upper_bounds"),
}
