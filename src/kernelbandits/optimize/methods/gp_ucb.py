"""GP-UCB (Srinivas et al. 2010), with a width that holds for any ridge."""

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.models.gaussian_process.posterior import Posterior
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable


@storable("gp-ucb", version=1)
class GpUcb(Rule):
    """Sample the maximizer of mu + beta s."""

    WIDTH = 0.2

    posterior: Posterior

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.posterior = setting.create_posterior()

    def propose(self, pending: FloatArray) -> tuple[FloatArray, None]:
        posterior = self.posterior.condition_on_pending(pending)
        upper = (
            posterior.grid_mean + self.setting.compute_anytime_beta(posterior) * posterior.grid_sd
        )
        return self.setting.grid[upper.argmax()], None

    def observe(self, point: FloatArray, y: float, proposal_metadata: None) -> None:
        self.posterior.add(point, y)
