"""SupKernelUCB (Valko et al. 2013)."""

import math
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range


@storable("sup-kernel-ucb", version=1)
class SupKernelUcb(Rule):
    """Level j samples until all widths are below 2^-j, then eliminates suboptimal points.

    Each level has its own data, selected by width alone. That independence gives a narrower bound
    than GP-UCB's, so results that the current level did not propose are ignored.
    """

    WIDTH = 0.2

    beta: float
    level: Annotated[int, Range(1, 1024)]
    posterior: Posterior  # its grid is the set of active points

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        level_count = max(math.ceil(math.log2(setting.n) / 2), 1)
        event_count = 2 * setting.n * len(setting.grid) * level_count
        self.beta = setting.compute_beta(math.log(event_count / setting.delta))
        self.level = 1
        self.posterior = setting.create_posterior()

    def propose(self, pending: FloatArray) -> tuple[FloatArray, int | None]:
        while True:
            active, width = self.posterior.grid, self.beta * self.posterior.grid_sd
            upper = self.posterior.grid_mean + width
            if width.max() <= self.setting.n**-0.5:
                return active[upper.argmax()], None
            if width.max() > 2.0**-self.level:
                return active[
                    self.posterior.condition_on_pending(pending).grid_sd.argmax()
                ], self.level
            is_active = upper >= upper.max() - 2.0 ** (1 - self.level)
            self.level += 1
            self.posterior = self.setting.create_posterior(active[is_active])

    def observe(self, point: FloatArray, y: float, proposal_metadata: int | None) -> None:
        if proposal_metadata == self.level:
            self.posterior.add(point, y)
