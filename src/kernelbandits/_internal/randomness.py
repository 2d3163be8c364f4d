"""Random generators that replay if they were seeded, and otherwise never repeat a stream."""

import os
import secrets
import weakref
from typing import Any

import numpy as np


class UnseededGenerator(np.random.Generator):
    """Each copy, each loaded instance and each forked process takes new entropy from the system.

    Otherwise they would repeat one another's draws, and their logged propensities would be false.
    """

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(draw_entropy(128)))
        _unseeded_generators.add(self)

    def __reduce__(self) -> Any:
        return UnseededGenerator, ()


def draw_entropy(bit_count: int) -> int:
    return _entropy_source.getrandbits(bit_count)


def create_generator(seed: Any) -> np.random.Generator:
    """`numpy.random.default_rng(seed)`, except that None gives an `UnseededGenerator`."""
    return UnseededGenerator() if seed is None else np.random.default_rng(seed)


def _reseed_after_fork() -> None:
    for generator in _unseeded_generators:
        np.random.Generator.__init__(generator, np.random.PCG64(draw_entropy(128)))


_entropy_source = secrets.SystemRandom()  # the tests replace it with a seeded one
_unseeded_generators: weakref.WeakSet[UnseededGenerator] = weakref.WeakSet()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_after_fork)
