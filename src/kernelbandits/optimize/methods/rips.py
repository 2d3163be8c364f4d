"""RIPS: elimination with robust inverse propensity scores (Camilleri et al. 2021)."""

import math
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray
from kernelbandits.optimize.methods.rule import Rule, Setting
from kernelbandits.storage import storable
from kernelbandits.storage.fields import Range, Shape

_UNIFORM_STEP_COUNT = 20  # the mass of the initial uniform design, in Frank-Wolfe steps
_DESIGN_STEP_COUNT = 200  # more steps lower the variance of the estimates, and take longer


@storable("rips", version=1)
class Rips(Rule):
    """Phase j samples from a design, estimates f to within 2^-j, and eliminates points."""

    WIDTH = 0.02

    phase: int
    active_points: Annotated[FloatArray, Shape("active_count", None)]
    design: Annotated[FloatArray, Shape("active_count")]
    G: Annotated[FloatArray, Shape("active_count", "active_count")]
    log_term: float
    variance: float
    phase_length: int
    sampled_indices: list[Annotated[int, Range(0, "active_count")]]
    results: list[float]

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        super().__init__(setting, rng)
        self.phase = 0
        self._start_phase(setting.grid)

    def propose(self, pending: FloatArray) -> tuple[FloatArray, tuple[int, int]]:
        index = int(self.rng.choice(len(self.active_points), p=self.design))
        return self.active_points[index], (self.phase, index)

    def observe(
        self, point: FloatArray, y: float, proposal_metadata: tuple[int, int] | None
    ) -> None:
        if (
            proposal_metadata is None
            or proposal_metadata[0] != self.phase
            or len(self.active_points) == 1
        ):
            return
        self.sampled_indices.append(proposal_metadata[1])
        self.results.append(y)
        if len(self.results) == self.phase_length:
            scale = math.sqrt(2 * self.log_term / (self.phase_length * self.variance))
            estimates = compute_catoni_mean(self.G[:, self.sampled_indices] * self.results, scale)
            self._start_phase(
                self.active_points[estimates >= estimates.max() - 4 * 2.0**-self.phase]
            )

    def _start_phase(self, active: FloatArray) -> None:
        setting = self.setting
        self.phase += 1
        self.active_points = active
        self.design, self.G = compute_optimal_design(setting.kernel(active), 1 / setting.n)
        self.log_term = math.log(4 * self.phase**2 * len(setting.grid) / setting.delta)
        self.variance = (setting.B**2 + setting.R**2) * self.G.diagonal().max()
        sample_factor = setting.c**2 * self.variance * 4.0**self.phase
        self.phase_length = math.ceil(2 * self.log_term * (1 + sample_factor))
        self.sampled_indices = []
        self.results = []


def compute_optimal_design(K: FloatArray, rho: float) -> tuple[FloatArray, FloatArray]:
    """Weights p that keep the diagonal of G = K (diag(p) K + rho I)^-1 small, and that G.

    Frank-Wolfe from uniform, with each step's weight at its final size, so G changes by rank one.
    """
    step = 1 / (_UNIFORM_STEP_COUNT + _DESIGN_STEP_COUNT)
    p = np.full(len(K), _UNIFORM_STEP_COUNT * step / len(K))
    G = np.linalg.solve(p[0] * K + rho * np.eye(len(K)), K)
    for _ in range(_DESIGN_STEP_COUNT):
        index = G.diagonal().argmax()
        p[index] += step
        G -= np.outer(G[index], G[index] * step / (1 + step * G[index, index]))
    return p, G


def compute_catoni_mean(z: FloatArray, scale: float) -> FloatArray:
    """For each row, the root W of the sum of psi(scale (z - W))."""
    W = np.median(z, axis=1, keepdims=True)
    for _ in range(100):  # psi's slope is at most 1, so these steps never overshoot
        u = scale * (z - W)
        step = (np.sign(u) * np.log1p(np.abs(u) + u**2 / 2)).mean(axis=1, keepdims=True)
        W += step / scale
        if np.abs(step).max() < 1e-9:
            break
    return W[:, 0]
