"""The SPARKLE paper's simulated problems."""

from typing import NamedTuple

import numpy as np

from kernelbandits._internal.validation import require_integer

NOISE_VARIANCE = 0.05
HALF_WIDTH = 5.0  # contexts are uniform on (-5, 5)


class Problem(NamedTuple):
    """Contexts (rounds, d), and every arm's mean and noisy reward (rounds, arms)."""

    contexts: np.ndarray
    means: np.ndarray
    rewards: np.ndarray


def sines(
    rounds: int, *, arms: int = 2, sparsity: int = 2, columns: int = 20, seed: int = 0
) -> Problem:
    """Section 6.1: the mean of arm k = 1, 2, ... sums 2 sin(x_(j+k)) over j = 1 to `sparsity`.

    >>> [part.shape for part in sines(100, arms=3)]
    [(100, 20), (100, 3), (100, 3)]
    """
    require_integer("arms", arms, at_least=1)
    require_integer("sparsity", sparsity, at_least=1)
    require_integer("columns", columns, at_least=arms + sparsity)
    rng = np.random.default_rng(seed)
    contexts = rng.uniform(-HALF_WIDTH, HALF_WIDTH, (rounds, columns))
    terms = 2 * np.sin(contexts[:, 1 : arms + sparsity])
    means = np.column_stack([terms[:, k : k + sparsity].sum(axis=1) for k in range(arms)])
    return _add_noise(contexts, means, rng)


def bowl(rounds: int, *, seed: int = 0) -> Problem:
    """Section 4.2: the arms' means are (x_1^2 + x_2^2) / 10 - 1 and 0.

    The paper gives neither contexts nor noise for it; they are those of `sines`.
    """
    rng = np.random.default_rng(seed)
    contexts = rng.uniform(-HALF_WIDTH, HALF_WIDTH, (rounds, 2))
    means = np.column_stack([(contexts**2).sum(axis=1) / 10 - 1, np.zeros(rounds)])
    return _add_noise(contexts, means, rng)


def _add_noise(contexts: np.ndarray, means: np.ndarray, rng: np.random.Generator) -> Problem:
    return Problem(contexts, means, means + rng.normal(0, NOISE_VARIANCE**0.5, means.shape))
