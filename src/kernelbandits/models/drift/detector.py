"""Detects a change in an arm's rewards from the residuals of one-step-ahead predictions.

Each arm has a bank of CUSUM statistics of standardized residuals. Their increments are valid
log-likelihood ratios for any distribution of finite variance, such as that of rare clicks. Each
statistic restarts at the prior log odds of a change since the arm's last pull, which makes it the
log odds of a change.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from kernelbandits._internal.jit import jit_internal
from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.storage import Range, Shape, storable

# The first six bet on a shift of the residuals' mean. The others bet that residuals oppose the
# predictions, as when an effect reverses. A small bet detects a small change, slowly.
_BETS = np.array([0.08, 0.3, 0.8, -0.08, -0.3, -0.8, -0.2, -0.7])
_RISE_BET_COUNT, _MEAN_BET_COUNT = 3, 6
# Imperfect models have biased residuals. Larger values of these two ignore more of that bias, and
# more of a small change.
_NULL_MARGIN = 0.02  # in standard deviations
_SIGNAL_SHARE = 0.1  # of the predictions' variance, added to that of the residuals
_ALARM_LOG_ODDS = 5.0  # a lower one detects sooner, and more often discards rows for nothing
_PRIOR_SEGMENT_LENGTH = 20_000  # the expected rounds between changes, before any has been seen
_MIN_PULL_COUNT = 20  # after which the residuals' mean and variance are known well enough
_MAX_WINDOW = 2000  # of the running moments

# The columns of `moments`.
_COUNT, _RESIDUAL_MEAN, _RESIDUAL_SQUARE, _ALIGNED_RESIDUAL_MEAN = range(4)
_PREDICTION_MEAN, _PREDICTION_VARIANCE = range(4, 6)


@storable("drift-detector", version=1)
class DriftDetector(NamedTuple):
    log_odds: Annotated[FloatArray, Shape("arm_count", len(_BETS))]
    start_rounds: Annotated[IntArray, Shape("arm_count", len(_BETS))]  # of each statistic's change
    last_pull_rounds: Annotated[IntArray, Shape("arm_count")]
    moments: Annotated[FloatArray, Shape("arm_count", 6)]
    hazard: Annotated[float, Range(1e-12, 1)]  # the prior probability of a change in one round

    def select_arms(self, arms: IntArray, round_count: int) -> DriftDetector:
        """The detector for `arms`, where -1 stands for an arm without history."""
        blank = create_detector(1, round_count)
        arrays = (np.concatenate(pair)[arms] for pair in zip(self[:-1], blank[:-1], strict=True))
        return DriftDetector._make([*arrays, self.hazard])

    def estimate_change_round(self, arm: int) -> int:
        return self.start_rounds.item(arm, self.log_odds[arm].argmax())


def create_detector(arm_count: int, round_count: int = 0) -> DriftDetector:
    return DriftDetector(
        log_odds=np.full((arm_count, len(_BETS)), -np.inf),
        start_rounds=np.full((arm_count, len(_BETS)), round_count),
        last_pull_rounds=np.full(arm_count, round_count),
        moments=np.zeros((arm_count, 6)),
        hazard=1 / _PRIOR_SEGMENT_LENGTH,
    )


def restart_detector(
    detector: DriftDetector, arm: int, round_count: int, change_count: int
) -> DriftDetector:
    """After a change in `arm`. Other arms are now likely to have changed at the same round."""
    arms = np.arange(len(detector.moments))
    restarted = detector.select_arms(np.where(arms == arm, -1, arms), round_count)
    is_raised = (restarted.log_odds < -1.0) & (arms != arm)[:, None]
    restarted.start_rounds[is_raised] = detector.estimate_change_round(arm)
    restarted.log_odds[is_raised] = -1.0
    hazard = (1 + change_count) / (_PRIOR_SEGMENT_LENGTH + round_count)
    return restarted._replace(hazard=min(hazard, 0.01))


@jit_internal(forceinline=True)
def compute_rise_odds(detector: DriftDetector, arm: int, round_count: int) -> float:
    """The odds that the arm's reward has risen unnoticed."""
    log_odds = -np.inf
    for bet in range(1, _RISE_BET_COUNT):
        log_odds = max(log_odds, detector.log_odds[arm, bet])
    return math.exp(log_odds) + detector.hazard * (round_count - detector.last_pull_rounds[arm])


@jit_internal
def _compute_log_ratio(bet: float, score: float, historical_mean: float) -> float:
    """Catoni's log-likelihood ratio, against the least favourable mean that counts as no change."""
    null_mean = max(bet * historical_mean, 0.0) + abs(bet) * _NULL_MARGIN
    stake = bet * score - null_mean
    return math.copysign(math.log1p(abs(stake) + stake**2 / 2), stake) - bet**2 / 2


@jit_internal
def detect_change(
    detector: DriftDetector,
    arm: int,
    prediction: float,
    target: float,
    is_binary: bool,
    round_index: int,
) -> bool:
    moments, log_odds = detector.moments[arm], detector.log_odds[arm]
    residual, spread = target - prediction, prediction - moments[_PREDICTION_MEAN]
    signal = moments[_PREDICTION_VARIANCE] + is_binary * moments[_PREDICTION_MEAN] ** 2
    scale = math.sqrt(
        moments[_RESIDUAL_SQUARE] + _SIGNAL_SHARE * signal + 0.02 * residual**2 + 1e-300
    )
    direction = min(max(spread / math.sqrt(moments[_PREDICTION_VARIANCE] + 1e-300), -1.0), 1.0)
    elapsed = max(round_index - detector.last_pull_rounds[arm], 1)
    prior_log_odds, has_changed = math.log(detector.hazard * elapsed), False
    for index in range(len(_BETS) if moments[_COUNT] >= _MIN_PULL_COUNT else 0):
        if log_odds[index] < prior_log_odds:
            log_odds[index], detector.start_rounds[arm, index] = prior_log_odds, round_index
        if index < _MEAN_BET_COUNT:
            score, historical_mean = residual, moments[_RESIDUAL_MEAN]
        else:
            score, historical_mean = residual * direction, moments[_ALIGNED_RESIDUAL_MEAN]
        log_odds[index] += _compute_log_ratio(_BETS[index], score / scale, historical_mean / scale)
        has_changed |= log_odds[index] > _ALARM_LOG_ODDS
    detector.last_pull_rounds[arm] = round_index
    moments[_COUNT] += 1
    rate = 1 / min(moments[_COUNT], _MAX_WINDOW)
    moments[_RESIDUAL_MEAN] += rate * (residual - moments[_RESIDUAL_MEAN])
    moments[_RESIDUAL_SQUARE] += rate * (residual**2 - moments[_RESIDUAL_SQUARE])
    moments[_ALIGNED_RESIDUAL_MEAN] += rate * (
        residual * direction - moments[_ALIGNED_RESIDUAL_MEAN]
    )
    moments[_PREDICTION_MEAN] += rate * spread
    variance = (1 - rate) * spread**2
    moments[_PREDICTION_VARIANCE] += rate * (variance - moments[_PREDICTION_VARIANCE])
    return has_changed
