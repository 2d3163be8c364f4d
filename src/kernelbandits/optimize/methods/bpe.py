"""Batched pure exploration (Li and Scarlett 2022)."""

import math
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, check_state


def compute_batch_sizes(setting: Setting) -> list[int]:
    """Sizes that sum to n. Without a `batch_count`, N_i = ceil(sqrt(n N_(i-1))) from N_0 = 1."""
    n = setting.n
    if setting.batch_count:
        # The error after a batch of N is about N^-eta. Sizes proportional to
        # n^((1 - eta^i) / (1 - eta^batch_count)) give every batch the same bound on its regret.
        eta = (1 - setting.kernel.regularity(setting.dim).information_gain) / 2
        exponents = 1 - eta ** np.arange(1, setting.batch_count + 1)
        totals = np.cumsum(n ** (exponents / exponents[-1]))
        ends = np.round((n - setting.batch_count) * totals / totals[-1]).astype(int)
        return (np.diff(ends, prepend=0) + 1).tolist()
    sizes: list[int] = []
    size = 1
    while (remaining_count := n - sum(sizes)) > 0:
        size = math.ceil(math.sqrt(n * size))
        sizes.append(min(size, remaining_count))
    return sizes


@storable("bpe", version=1)
class Bpe(Rule):
    """Each batch samples maximum-variance points under a new posterior, then eliminates points."""

    WIDTH = 0.2
    OPTIONS = ("batch_count",)

    batch_sizes: list[int]
    batch_index: Annotated[int, Range()]
    beta: float
    posterior: Posterior  # its grid is the set of active points

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.batch_sizes = compute_batch_sizes(setting)
        event_count = 2 * len(setting.grid) * len(self.batch_sizes)
        self.beta = setting.compute_beta(math.log(event_count / setting.delta))
        self.batch_index = 0
        self.posterior = setting.create_posterior()

    def validate_state(self) -> None:
        check_state(self.batch_index < len(self.batch_sizes), "batch_index must be in range")

    def propose(self, pending: FloatArray) -> tuple[FloatArray, int]:
        return self.posterior.grid[
            self.posterior.condition_on_pending(pending).grid_sd.argmax()
        ], self.batch_index

    def observe(self, point: FloatArray, y: float, proposal_metadata: int | None) -> None:
        if proposal_metadata != self.batch_index:
            return
        self.posterior.add(point, y)
        if self.posterior.counts.sum() < self.batch_sizes[self.batch_index]:
            return
        mean, width = self.posterior.grid_mean, self.beta * self.posterior.grid_sd
        is_active = mean + width >= (mean - width).max()
        self.posterior = self.setting.create_posterior(self.posterior.grid[is_active])
        self.batch_index += 1
        if self.batch_index == len(self.batch_sizes):  # past the budget, each batch doubles the run
            self.batch_sizes.append(sum(self.batch_sizes))
