"""The estimates and lifts that an `Evaluation` reports, from the score sums of a log."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.evaluation.estimators import Estimator, Linearization
from kernelbandits.evaluation.results import Evaluation, GainPoint
from kernelbandits.evaluation.scores import ScoreSums
from kernelbandits.policies.budget import Targeting

_ADAPTIVE_NOTE = (
    "Where the stated propensities give no estimate, as in the log of a learning policy, they were "
    "replaced by their average over time (adaptive weights). That assumes that the context holds "
    "all columns that the logging policy used, and that rewards did not drift."
)
_EXTRAPOLATION_NOTE = (
    "The log lacks up to {:.0%} of an estimate's choices, to which the reward model extrapolates."
)
_MIN_NOTED_SHARE = 0.02  # the calibration leaves a smaller share in almost every log


def summarize_scores(
    sums: ScoreSums,
    targeting: Targeting,
    curve_limits: FloatArray,
    *,
    is_estimated: list[bool],
    method: str,
    confidence: float,
    cross_fitted: bool,
    notes: list[str],
    overlap: float | None,
) -> Evaluation:
    log, names = sums.log, sums.log.space.arms.names
    estimator = Estimator(sums, is_estimated, method, confidence)
    candidate_indices = {
        arm: sums.rule_count + i for i, arm in enumerate(sums.single_arms.tolist())
    }
    policy, *curve = (estimator.linearize({rule: 1}) for rule in range(sums.rule_count))
    logging = estimator.linearize({sums.rule_count + len(candidate_indices): 1})
    arms = {arm: estimator.linearize({index: 1}) for arm, index in candidate_indices.items()}
    supported_arms = [arm for arm, candidate in arms.items() if not candidate.support.warning]
    best_arm = max(supported_arms, key=lambda arm: arms[arm].value, default=None)
    control = None if targeting.control_index is None else arms[targeting.control_index]
    shares = sums.arm_totals / log.row_count

    def linearize_random(rule: int) -> Linearization:
        """The arms of `rule`, in the same shares, given to random rows."""
        return estimator.linearize({i: shares[rule, arm] for arm, i in candidate_indices.items()})

    def estimate_gain(rule: int, control: Linearization) -> GainPoint:
        return GainPoint(
            **vars(estimator.estimate_lift(curve[rule - 1], control)),
            limit=float(curve_limits[rule - 1]),
            random_value=linearize_random(rule).value - control.value,
        )

    if not is_estimated[0] and any(c.is_estimated for c in (policy, *arms.values())):
        notes = [*notes, _ADAPTIVE_NOTE]
    supports = [c.support for c in (policy, *arms.values()) if not c.support.warning]
    imputed_share = max((support.imputed_share for support in supports), default=0.0)
    if imputed_share >= _MIN_NOTED_SHARE:
        notes = [*notes, _EXTRAPOLATION_NOTE.format(imputed_share)]
    return Evaluation(
        **vars(estimator.estimate_value(policy)),
        method=method,
        rows=log.row_count,
        effective_sample_size=policy.support.effective_sample_size,
        cross_fitted=cross_fitted,
        notes=tuple(notes),
        logging=estimator.estimate_value(logging),
        lift_over_logging=estimator.estimate_lift(policy, logging),
        arms={names[arm]: estimator.estimate_value(candidate) for arm, candidate in arms.items()},
        best_arm=None if best_arm is None else names[best_arm],
        lift_over_best_arm=None
        if best_arm is None
        else estimator.estimate_lift(policy, arms[best_arm]),
        lift_over_control=control and estimator.estimate_lift(policy, control),
        lift_over_random=estimator.estimate_lift(policy, linearize_random(0))
        if len(arms) == log.arm_count
        else None,
        shares={names[arm]: float(shares[0, arm]) for arm in arms},
        gain_curve=tuple(estimate_gain(rule, control) for rule in range(1, sums.rule_count))
        if control
        else (),
        control=None if targeting.control_index is None else names[targeting.control_index],
        costs={names[arm]: float(targeting.costs[arm]) for arm in np.flatnonzero(targeting.costs)},
        max_share=targeting.max_share,
        budget=targeting.budget,
        overlap=overlap,
        confidence=confidence,
    )
