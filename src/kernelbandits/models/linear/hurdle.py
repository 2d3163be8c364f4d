"""Recognises rewards that mostly equal a baseline, with occasional events such as purchases."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.linear.likelihood import Likelihood

# The share of baseline rewards above which events and their sizes are modelled apart. It halves
# once they are, so that the model does not alternate between the two forms.
_MIN_BASELINE_SHARE = 0.15
_MAX_RELATIVE_COST = 0.25  # of the median gain; a smaller repeated loss is an arm's cost, no event
_MIN_ONE_SIDED_SHARE = 0.8  # of the events; below it the baseline is just a central value
_MIN_TWO_VALUE_SHARE = 0.9  # above it, rewards are two values plus outliers


def fit_hurdle_likelihood(
    rewards: FloatArray, weights: FloatArray, previous: Likelihood
) -> Likelihood | None:
    """A binary likelihood for whether a reward is an event, or None if there is no baseline."""
    values, indices, counts = np.unique(rewards, return_inverse=True, return_counts=True)
    if len(values) == len(rewards):
        return None
    shares = np.bincount(indices, weights) / weights.sum()
    gains = rewards[rewards > 0]
    max_cost = _MAX_RELATIVE_COST * float(np.median(gains)) if len(gains) else 0.0
    is_baseline = (values <= 0) & (values >= -max_cost) & (counts > 1)
    tolerance = max(-float(values[is_baseline].min(initial=0.0)), 0.0)
    if previous.is_binary and previous.center == 0 and previous.tolerance <= max_cost:
        tolerance = max(tolerance, previous.tolerance)
    positive, negative = shares[values > tolerance].sum(), shares[values < -tolerance].sum()
    min_share = _MIN_BASELINE_SHARE / (2 if previous.is_binary else 1)
    is_one_sided = max(positive, negative) >= _MIN_ONE_SIDED_SHARE * (positive + negative)
    most_frequent = np.argsort(-shares, kind="stable")[:2]
    if shares[is_baseline].sum() >= min_share and is_one_sided:
        center = 0.0
    elif shares[most_frequent].sum() >= _MIN_TWO_VALUE_SHARE and counts[most_frequent].min() > 1:
        center, tolerance = float(values[most_frequent].min()), 0.0
    else:
        return None
    likelihood = Likelihood(True, center, 1.0, tolerance=tolerance)
    events = rewards[likelihood.is_event(rewards)]
    return (
        likelihood._replace(scale=float(np.median(events)) - center or 1.0)
        if len(events)
        else likelihood
    )
