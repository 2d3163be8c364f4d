"""Off-policy evaluation: a policy's mean reward, from the log of another policy's decisions."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.evaluation.arm_spaces import index_arms
from kernelbandits.evaluation.cross_fitting import predict_out_of_fold, train_fold_policies
from kernelbandits.evaluation.encoded_log import EncodedLog
from kernelbandits.evaluation.estimators import validate_method
from kernelbandits.evaluation.log_batches import LogBatch, LogReader
from kernelbandits.evaluation.outcome_columns import OutcomeColumnError, validate_columns
from kernelbandits.evaluation.propensities import PropensityModel, needs_adaptive_weights
from kernelbandits.evaluation.results import Estimate, Evaluation
from kernelbandits.evaluation.scores import ScoreSums
from kernelbandits.evaluation.summary import summarize_scores
from kernelbandits.evaluation.targets import PolicyTarget, ProbabilityTarget, Target
from kernelbandits.evaluation.training_overlap import Overlap, detect_overlap
from kernelbandits.policies.adaptive import AdaptiveSparkle
from kernelbandits.policies.arms import Arm
from kernelbandits.policies.base import Policy
from kernelbandits.policies.budget import Targeting
from kernelbandits.policies.catalog_policy import CatalogPolicy
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.names import format_names
from kernelbandits.tables.sources import Name

__all__ = [
    "Estimate",
    "Evaluation",
    "OutcomeColumnError",
    "TrainingRowsError",
    "UnsupportedEstimateWarning",
    "evaluate",
    "evaluate_batches",
    "validate_log",
]

POLICY_FOLD_COUNT = 5  # more folds train each policy on more rows, and take more time
MODEL_FOLD_COUNT = 2  # with stated propensities a reward model only lowers the variance
LARGE_LOG_ROW_COUNT = 500_000  # beyond it half of the rows train almost as well as four fifths
MAX_SINGLE_ARM_COUNT = 1_000  # each takes 50 kB or more of score sums


class UnsupportedEstimateWarning(UserWarning):
    """The log holds too few of the policy's choices to estimate their reward."""


class TrainingRowsError(ValueError):
    """The log overlaps the training data of the policy."""


def evaluate(
    policy: Policy | np.ndarray,
    contexts: Any,
    arms: Any,
    rewards: Any,
    propensities: Any,
    method: str = "dr",
    allowed: Any = None,
    *,
    cross_fit: bool = False,
    groups: Any = None,
    candidates: Any = None,
    positions: Any = None,
    pre_treatment: Iterable[Name] | None = None,
    control: Arm | None = None,
    costs: Mapping[Arm, float] | None = None,
    max_share: float | None = None,
    budget: float | None = None,
    predictions: Any = None,
    confidence: float = 0.95,
    seed: int | None = 0,
) -> Evaluation:
    """Estimate a policy's mean reward from logged decisions. The policy is not modified.

    No policy is scored on its training rows. Given its own training log it is cross-fitted, and
    given a log that partly overlaps that one it raises TrainingRowsError. Context columns that
    look like outcomes raise OutcomeColumnError.

    Args:
        policy: A policy, or any rule's probabilities as a (rows, arms) array; the logged arms
            are then indices.
        contexts: The logged contexts, with each row's `arms` and `rewards`.
        propensities: The probability with which each logged arm was drawn, one for all rows, or
            "estimate", which assumes that there is no hidden confounder.
        method: "dr" (doubly robust), "ips", "snips" or "dm" (the reward model alone).
        allowed: The arms that each decision could take, as in `choose_many`.
        cross_fit: Score each fifth of the log with an untrained copy of the policy that learns
            from the rest. This estimates the value of training on the log.
        groups: Each row's unit, such as a customer id. By default units are detected.
        candidates: Each row's candidates, as in `choose_many`. The columns of `predictions`, and
            of a policy given as probabilities, are then in candidate order.
        positions: For slates, each row's position. The rows of a slate are adjacent and in order.
        pre_treatment: Columns that were known before the decision, whatever they look like.
        control: The arm of no treatment. It adds `lift_over_control` and `gain_curve`.
        costs, max_share, budget: With any of these, `Policy.allocate_arms` is evaluated, and all
            values are net of `costs`. `budget` is for all rows of the log.
        predictions: Expected rewards, (rows, arms), from a model that has not seen these rows.
            Without them, dr and dm cross-fit an `AdaptiveSparkle`.
        confidence: The nominal coverage of the intervals.
        seed: Assigns the rows to folds.

    >>> rng = np.random.default_rng(0)
    >>> x, arms = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
    >>> rewards = arms == (x[:, 0] > 0)
    >>> result = evaluate(AdaptiveSparkle(2), x, arms, rewards, 0.5, cross_fit=True)
    >>> round(result.value, 1), round(result.lift_over_best_arm.value, 1)
    (1.0, 0.5)
    """
    if propensities is None:
        raise ValueError('each row needs a propensity: pass numbers, or "estimate", not None')
    if candidates is not None and allowed is not None:
        raise ValueError("pass candidates or allowed, not both: list only the allowed candidates")
    if isinstance(propensities, str) and propensities == "estimate":
        propensities = None
    *fields, policy, predictions = align_rows(
        contexts=contexts,
        arms=arms,
        rewards=rewards,
        propensities=propensities,
        allowed=allowed,
        groups=groups,
        features=None,
        positions=positions,
        candidates=candidates,
        policy=policy,
        predictions=predictions,
    )
    return evaluate_batches(
        policy,
        lambda: [tuple(fields)],
        method,
        cross_fit=cross_fit,
        pre_treatment=pre_treatment,
        control=control,
        costs=costs,
        max_share=max_share,
        budget=budget,
        predictions=predictions,
        confidence=confidence,
        seed=seed,
    )


def evaluate_batches(
    policy: Policy | np.ndarray,
    read: LogReader,
    method: str = "dr",
    *,
    cross_fit: bool = False,
    pre_treatment: Iterable[Name] | None = None,
    predictions: Any = None,
    confidence: float = 0.95,
    seed: int | None = 0,
    **targeting_arguments: Any,
) -> Evaluation:
    """`evaluate` for a log that is larger than memory.

    Each call of `read` starts a pass that yields `(contexts, arms, rewards, propensities,
    allowed)`, optionally followed by the other fields of `RawLogBatch`.
    Propensities that are None are estimated.
    """
    validate_method(method)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}")
    if not isinstance(policy, Policy):
        policy = _validate_matrix(policy, "a policy given as probabilities")
        if cross_fit or any(
            targeting_arguments.get(n) is not None for n in ("max_share", "budget")
        ):
            raise ValueError(
                "an array of probabilities cannot be trained or allocated: cross_fit, max_share "
                "and budget need a Policy"
            )
    log = EncodedLog(read, policy if isinstance(policy, Policy) else policy.shape[1], seed)
    targeting = _build_targeting(log, targeting_arguments)
    if predictions is not None:
        predictions = _validate_matrix(predictions, "predictions", log)
    confounders = validate_columns(log, pre_treatment)
    uses_stated = log.has_propensities and not confounders
    propensity_model = (
        None if uses_stated and not needs_adaptive_weights(log) else PropensityModel(log)
    )

    target: Target
    max_fold_count = POLICY_FOLD_COUNT if log.row_count <= LARGE_LOG_ROW_COUNT else MODEL_FOLD_COUNT
    fold_policies = []
    if isinstance(policy, Policy):
        if cross_fit or _is_training_log(policy, log):
            fold_policies = train_fold_policies(policy, log, max_fold_count)
        target = PolicyTarget(fold_policies or [policy], log, targeting)
    else:
        target = ProbabilityTarget(_validate_matrix(policy, "the probabilities", log))
    fold_count = max_fold_count if propensity_model else MODEL_FOLD_COUNT
    predict = _build_reward_model(log, method, predictions, fold_policies, fold_count)

    is_estimated = [False] * uses_stated + [True] * bool(propensity_model)
    rule_count = 1 + len(target.curve_limits)
    single_arms = _select_single_arms(log, targeting.control_index)
    sums = ScoreSums(log, rule_count, single_arms, targeting.costs, len(is_estimated))
    for chunk in log.read_chunks():
        propensities = [chunk.propensities] if uses_stated else []
        propensities += [propensity_model.predict_logged(chunk)] if propensity_model else []
        sums.add_batch(chunk, *target.compute_choices(chunk), predict(chunk), propensities)

    overlap = propensity_model.overlap if propensity_model and not uses_stated else None
    result = summarize_scores(
        sums,
        targeting,
        target.curve_limits,
        is_estimated=is_estimated,
        method=method,
        confidence=confidence,
        cross_fitted=bool(fold_policies),
        notes=_list_notes(log, confounders, overlap),
        overlap=overlap,
    )
    if not result.supported:
        message = f"the log cannot support this estimate: {result.warning}"
        package_directory = str(Path(__file__).parent)
        warnings.warn(message, UnsupportedEstimateWarning, skip_file_prefixes=(package_directory,))
    return result


def validate_log(
    read: LogReader, policy: Policy, pre_treatment: Iterable[Name] | None = None
) -> None:
    """Raise OutcomeColumnError as `evaluate` would for `policy`. Propensities may be None."""
    validate_columns(EncodedLog(read, policy, seed=0, uses_cache=False), pre_treatment)


def _build_targeting(log: EncodedLog, arguments: dict[str, Any]) -> Targeting:
    if log.has_single_arms:
        return Targeting(log.space.arms, **arguments)
    if names := [name for name, value in arguments.items() if value is not None]:
        raise ValueError(f"{names[0]} does not apply to slates or to candidates with features")
    return Targeting(index_arms(range(log.arm_count)))


def _select_single_arms(log: EncodedLog, control_index: int | None) -> IntArray:
    """The arms that get an estimate of their own: the control, and the most frequent ones."""
    if not log.has_single_arms:
        return np.zeros(0, np.int64)
    counts = np.bincount(log.sample.arm_indices, minlength=log.arm_count)
    if control_index is not None:
        counts[control_index] = log.row_count
    return np.sort(np.argsort(-counts, kind="stable")[:MAX_SINGLE_ARM_COUNT])


def _is_training_log(policy: Policy, log: EncodedLog) -> bool:
    if not policy.rounds:
        return False
    fingerprints = policy.fingerprints.create_empty()
    for batch in log.read_batches():
        arms = (
            policy.hash_arms(batch.arms) if isinstance(policy, CatalogPolicy) else batch.arm_indices
        )
        fingerprints.add_rows(batch.values, arms, batch.rewards)
    overlap = detect_overlap(policy.fingerprints, fingerprints)
    if overlap is Overlap.SOME:
        raise TrainingRowsError(
            f"the log ({log.row_count:,} rows) overlaps the training data of the policy, which "
            "would bias the estimate upward; pass a held-out log, or set cross_fit=True"
        )
    return overlap is Overlap.SAME_ROWS


def _build_reward_model(
    log: EncodedLog,
    method: str,
    predictions: FloatArray | None,
    fold_policies: list[Policy],
    fold_count: int,
) -> Callable[[LogBatch], FloatArray]:
    if method in ("ips", "snips"):
        constant = log.mean_reward if method == "snips" else 0.0
        return lambda batch: np.full((batch.row_count, log.arm_count), constant)
    if predictions is not None:
        return lambda batch: predictions[batch.row_indices]
    if not (fold_policies and isinstance(fold_policies[0], AdaptiveSparkle)):
        fold_policies = train_fold_policies(log.space.create_model(), log, fold_count)
    return partial(predict_out_of_fold, fold_policies, log)


def _validate_matrix(matrix: Any, description: str, log: EncodedLog | None = None) -> FloatArray:
    array = np.asarray(matrix)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{description} must be a (rows, arms) array of finite numbers")
    if log and array.shape != (shape := (log.row_count, log.arm_count)):
        raise ValueError(f"{description} cover {array.shape} rows and arms, expected {shape}")
    return array.astype(float, copy=False)


def _list_notes(log: EncodedLog, confounders: list[Name], overlap: float | None) -> list[str]:
    notes = []
    if log.cluster_rule:
        notes.append(
            f"Rows with the same {log.cluster_rule} belong together, so they share a fold and "
            "count as one cluster."
        )
    if confounders:
        notes.append(
            f"The logged arm depends on {format_names(confounders)}, so the stated propensities "
            "are wrong and were not used."
        )
    if overlap is not None:
        notes.append(
            "The propensities were estimated, so the result assumes that there is no hidden "
            f"confounder. Overlap: {overlap:.0%} of the rows could have taken every arm."
        )
    return notes
