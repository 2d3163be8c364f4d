"""The design parameters of Algorithm 1: equations (14), (15) and (16) of the SPARKLE paper."""

from math import ceil, log, sqrt
from typing import NamedTuple

from kernelbandits.storage import storable

# Per arm and per s0 log(dT) in the default first epoch. More cost regret in that epoch, and fewer
# eliminate the best arm more often.
ROUNDS_PER_COLUMN = 2.5


@storable("schedule", version=1)
class Schedule(NamedTuple):
    """In the paper's symbols: horizon T, d columns, sparsity s0, smoothness m. Logs are natural.

    >>> schedule = Schedule(T=300, d=30, s0=5, m=2.5, c1=1.5e-5, c3=0.01, c4=1.0)
    >>> schedule.epoch_length(1), round(schedule.tolerance(1), 3)
    (463, 0.249)
    """

    T: int
    d: int
    s0: float
    m: float
    c1: float
    c3: float
    c4: float

    def epoch_length(self, q: int) -> int:
        """Equation (14): tau_q."""
        return ceil(self._compute_unrounded_length(q))

    def _compute_unrounded_length(self, q: int) -> float:
        T, d, s0, m, c1, _, _ = self
        base = s0 ** ((2 * m + 1) / (4 * m)) * 2 ** (q + 4)
        return c1 * base ** ((4 * m + 2) / (2 * m - 1)) * log(d * T) * log(T)

    def tolerance(self, q: int) -> float:
        """Equation (15): epsilon_q."""
        return 2.0**-q * log(self.T) ** (-(2 * self.m - 1) / (4 * self.m))

    def penalties(self, n: int) -> tuple[float, float]:
        """Equation (16): rho and lambda for an arm that was pulled n times in the epoch."""
        T, d, _, m, _, c3, c4 = self
        smoothing = c4 ** (2 * m / (2 * m + 1)) * n ** (-m / (2 * m + 1))
        selection = log(d * T) / n
        w = max(smoothing, sqrt(selection))
        gamma = min(smoothing, c4 * n**-0.5 * selection ** (-1 / (4 * m)))
        lam = c3 * (gamma + sqrt(selection))
        return lam * w, lam

    def with_default_c1(self, q: int, arm_count: int) -> Schedule:
        """Derive C1, which the theory leaves open, from a target length of the first epoch, `q`.

        Elimination is permanent, so that epoch needs a multiple of s0 log(dT) rounds per arm, and
        T^(2/3) in total, as in explore-then-commit. Its length is at most T / 3.
        """
        length = ROUNDS_PER_COLUMN * arm_count * self.s0 * log(self.d * self.T)
        # Half a round less, so that floating-point error cannot change the ceiling in (14).
        length = ceil(min(max(length, self.T ** (2 / 3)), self.T / 3)) - 0.5
        return self._replace(c1=length / self._replace(c1=1.0)._compute_unrounded_length(q))
