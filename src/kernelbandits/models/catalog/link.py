"""How the latent function gives a reward."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import ndtr

from kernelbandits._internal.jit import jit_internal
from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.linear.likelihood import fit_likelihood
from kernelbandits.storage import Range, storable

_AMOUNT_TOLERANCE = 0.005  # of the largest amount: allows for rounding to whole cents


@storable("catalog-link", version=1)
class Link(NamedTuple):
    """The reward is `offset + amount * outcome`.

    The outcome is the latent function plus Gaussian noise or, if `is_binary`, 0 or 1 under a probit
    link. The amount is `scale + slope * (arm[column] - column_mean)`. A slope describes a sale:
    the reward is 0, or else an amount that the arm determines, such as its price less a cost.
    """

    is_binary: bool = False
    offset: float = 0.0
    scale: float = 1.0
    slope: float = 0.0
    column: Annotated[int, Range()] = 0
    column_mean: float = 0.0
    tolerance: float = 0.0  # by which a binary outcome's reward may differ from its amount


def infer_link(rewards: FloatArray, arms: FloatArray, categorical: np.ndarray) -> Link:
    low, high = float(rewards.min()), float(rewards.max())
    if low < high and (rewards == 0).any() and (link := _fit_amounts(rewards, arms, categorical)):
        return link
    if low < high and ((rewards == low) | (rewards == high)).all():
        return Link(True, low, high - low)
    likelihood = fit_likelihood(rewards, [])
    return Link(False, likelihood.center, likelihood.scale)


def _fit_amounts(rewards: FloatArray, arms: FloatArray, categorical: np.ndarray) -> Link | None:
    """The link of an arm column of which the nonzero rewards are an affine function, if any.

    Until three amounts have been seen, the column must be the amount itself or a numeric arm's
    value. Waiting for them would be a trap: a model of clicks keeps the lowest price.
    """
    sales, is_numeric_arm = np.flatnonzero(rewards), np.isnan(arms[0, 0])
    amounts, low, high = rewards[sales], rewards[sales].argmin(), rewards[sales].argmax()
    if amounts[low] == amounts[high] == 1:
        return None
    arms, tolerance = arms[sales], _AMOUNT_TOLERANCE * float(np.abs(amounts).max())
    with np.errstate(all="ignore"):  # an incomplete column gives NaN, and is skipped
        slopes = (amounts[high] - amounts[low]) / (arms[high] - arms[low])
        slopes = amounts[low] / arms[low] if amounts[low] == amounts[high] else slopes
        errors = np.abs(amounts[low] + slopes * (arms - arms[low]) - amounts[:, None])
    is_match = (errors.max(axis=0) <= tolerance) & ~categorical
    if not is_numeric_arm and is_match.any() and len(np.unique(amounts)) < 3:
        is_match &= np.abs(arms[low] - amounts[low]) <= tolerance
    if not is_match.any():
        return None
    column = int(is_match.argmax())
    mean_amount, column_mean = float(amounts.mean()), float(arms[:, column].mean())
    return Link(True, 0.0, mean_amount, float(slopes[column]), column, column_mean, tolerance)


@jit_internal
def compute_amount(link: Link, arm: FloatArray) -> float:
    deviation = arm[link.column] - link.column_mean
    return link.scale + (0.0 if math.isnan(deviation) else link.slope * deviation)


def compute_expected_rewards(
    link: Link, arms: FloatArray, means: FloatArray, variances: FloatArray | float = 0.0
) -> FloatArray:
    """The last axis of the latent `means` and `variances` runs over the rows of `arms`."""
    amounts = link.scale + link.slope * np.nan_to_num(arms[:, link.column] - link.column_mean)
    return link.offset + amounts * (
        ndtr(means / np.sqrt(1 + variances)) if link.is_binary else means
    )
