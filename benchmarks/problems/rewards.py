"""Ways to turn a problem's structure into (contexts, means, rewards)."""

import numpy as np
from scipy.special import expit


def add_gaussian_noise(rng, contexts, means, sd):
    return contexts, means, means + rng.normal(0, sd, means.shape)


def draw_binary_rewards(rng, contexts, logits):
    means = expit(logits)
    return contexts, means, (rng.random(means.shape) < means).astype(float)


def shuffle_labelled_table(rng, contexts, labels):
    """One shuffled pass over a labelled table: the right label pays 1."""
    order = rng.permutation(len(labels))
    is_correct = np.eye(labels.max() + 1)[labels[order]]
    return contexts[order], is_correct, is_correct
