"""Format 1 converters for the sparse additive model."""

from typing import Any

import numpy as np

from kernelbandits.storage.codec import Instance
from kernelbandits.storage.format1.fields import Converter, name_fields, rename_fields

_FACTOR_KINDS = "CONSTANT", "LINEAR", "LEVEL", "MISSING", "STEP", "SPLINE", "KERNEL", "DENSE_LINEAR"


def _rename_class(name: str, convert: Converter) -> Converter:
    return lambda state: Instance(name, convert(state))


def _convert_tuple(name: str, fields: str, **added_fields: Any) -> Converter:
    convert = name_fields(*fields.split())
    return lambda items: Instance(name, convert(items) | added_fields)


def _convert_factor(state: tuple[int, int, float]) -> Instance:
    kind, column, value = state
    fields = {
        "kind": Instance("factor-kind", _FACTOR_KINDS[kind]),
        "column": column,
        "value": value,
    }
    return Instance("additive-factor", fields)


def _convert_buffer(state: dict[str, Any]) -> Instance:
    arms, rewards, rounds, precisions, targets, weights = state["fact_buffer"].T.copy()
    attributes = {
        "arm_indices": arms.astype(np.int64),
        "rewards": rewards,
        "round_indices": rounds.astype(np.int64),
        "sampling_weights": weights,
        "site_precisions": precisions,
        "site_targets": targets,
    }
    values = state["value_buffer"]
    if state["_sparse_blocks"]:
        from scipy import sparse

        values = sparse.vstack(state["_sparse_blocks"], format="csr")
    fields = {"values": values, "attributes": Instance("row-attributes", attributes)}
    return Instance("observation-buffer", fields)


def _convert_learner(state: dict[str, Any]) -> Instance:
    fields = {
        "categorical": state["categorical"],
        "half_life": state["half_life"],
        "buffer": state["memory"],
        "model": state["model"],
        "screened_columns": state["columns"],
        "distinct_rewards": state["distinct"],
        "pull_counts": state["pulls"],
        "pull_counts_at_refit": state["_watch"][:-1],
        "cusum_statistic": state["_watch"][-1:],
        "round_count": state["rounds"],
        "quantized_rows": state["_codes"],
        "schedule": state["_schedule"],
        "models_sizes": False,
        "has_repeats": False,
    }
    learner = {
        "additive": Instance("additive-learner", fields),
        "events": None,
        "ensemble": None,
        "drift": None,
        "is_half_life_fixed": state["half_life"] is not None,
        "restart_round": 0,
    }
    return Instance("reward-learner", learner)


CONVERTERS: dict[str, Converter] = {
    "coding": _convert_tuple(
        "quantizer", "knots slopes origin level_starts levels level_codes categorical"
    ),
    "evidence-belief": _convert_tuple(
        "additive-term-posterior", "variances option_probabilities log_bayes_factor first_weight"
    ),
    "evidence-codes": _rename_class(
        "additive-quantized-rows",
        rename_fields(coding="quantizer", table="codes", _expires="expiry_round"),
    ),
    "evidence-factor": _convert_factor,
    "evidence-joint-kernel": _convert_tuple(
        "additive-joint-kernel", "inputs input_scales landmarks projection"
    ),
    "evidence-layout": _convert_tuple(
        "additive-feature-map",
        "columns quantizer factors constants bases input_scales landmarks projection",
        imputes_levels=False,
    ),
    "evidence-learner": _convert_learner,
    "evidence-likelihood": _convert_tuple(
        "likelihood", "is_binary center scale max_residual", tolerance=0.0
    ),
    "evidence-memory": _convert_buffer,
    "evidence-model": _convert_tuple(
        "additive-fitted-model",
        "likelihood noise_variances omitted_variance term_posteriors kernel bases feature_map "
        "shared_prior_variances own_prior_variances posterior",
    ),
    "evidence-posterior": _convert_tuple(
        "linear-posterior",
        "shared_features shared_signs shared_mean shared_covariance own_counts own_features "
        "own_mean own_covariance coupling",
    ),
    "evidence-schedule": _rename_class(
        "refit-schedule",
        rename_fields(
            due="next_refit_round",
            fitted="last_refit_round",
            thorough="last_full_search_round",
            calm="stable_refit_count",
        ),
    ),
    "evidence-term": _convert_tuple("additive-term", "scope first second"),
    "evidence-undiscovered": _convert_tuple(
        "additive-omitted-variance",
        "weak_effect_variance typical_effect_variance detection_pull_count",
    ),
}
