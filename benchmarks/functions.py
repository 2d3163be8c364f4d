"""Test functions of 1 to 12 variables, to be maximised on the unit cube.

Each is scaled to maximum 0 and standard deviation 1, and no optimum is at the centre.
The default optimiser was tuned on DEVELOPMENT, and only checked on HELD_OUT.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.optimize import minimize

PI = np.pi


@dataclass
class Function:
    loss: Callable[[np.ndarray], np.ndarray]
    dim: int
    low: float = 0.0
    high: float = 1.0
    minimum: float | None = None  # found numerically if not given

    def __call__(self, x):
        minimum, sd = self._scale
        return np.minimum(minimum - self._evaluate_on_cube(np.asarray(x)), 0) / sd

    def _evaluate_on_cube(self, x):
        return self.loss(self.low + (self.high - self.low) * x)

    @cached_property
    def _scale(self):
        points = np.random.default_rng(0).random((20_000, self.dim))
        losses = self._evaluate_on_cube(points)
        if self.minimum is not None:
            return self.minimum, losses.std()
        starts, box = points[losses.argsort()[:20]], [(0, 1)] * self.dim
        return min(
            minimize(self._evaluate_on_cube, x, bounds=box).fun for x in starts
        ), losses.std()


def forrester(x):
    return (6 * x[..., 0] - 2) ** 2 * np.sin(12 * x[..., 0] - 4)


def gramacy_lee(x):
    return np.sin(10 * PI * x[..., 0]) / (2 * x[..., 0]) + (x[..., 0] - 1) ** 4


def camel(x):
    a, b = x.T
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def log_goldstein_price(x):
    a, b = x.T
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return np.log((1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second))


def eggholder(x):
    a, b = x[..., 0], x[..., 1] + 47
    return -b * np.sin(np.sqrt(np.abs(a / 2 + b))) - a * np.sin(np.sqrt(np.abs(a - b)))


def drop_wave(x):
    square = (x**2).sum(-1)
    return -(1 + np.cos(12 * np.sqrt(square))) / (square / 2 + 2)


def rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * PI * x)).sum(-1)


def schwefel(x):
    return (418.9829 - x * np.sin(np.sqrt(np.abs(x)))).sum(-1)


def styblinski_tang(x):
    return (x**4 - 16 * x**2 + 5 * x).sum(-1) / 2


def michalewicz(x):
    return -(np.sin(x) * np.sin(_list_ranks(x) * x**2 / PI) ** 20).sum(-1)


def levy(x):
    w = (x - 1) / 4
    middle = (w[..., :-1] ** 2 * (1 + 10 * np.sin(PI * (w[..., :-1] + 1) + 1) ** 2)).sum(-1)
    last = w[..., -1] ** 2 * (1 + np.sin(2 * PI * w[..., -1]) ** 2)
    return np.sin(PI * w[..., 0]) ** 2 + middle + last


def griewank(x):
    return (x**2).sum(-1) / 4000 + 1 - np.cos(x / np.sqrt(_list_ranks(x))).prod(-1)


def dixon_price(x):
    chain = _list_ranks(x)[1:] * (2 * x[..., 1:] ** 2 - x[..., :-1]) ** 2
    return (x[..., 0] - 1) ** 2 + chain.sum(-1)


def ackley(x):
    z = 30 * _subtract_optimum(x)
    funnel = 20 * np.exp(-0.2 * np.sqrt((z**2).mean(-1)))
    return 20 + np.e - funnel - np.exp(np.cos(2 * PI * z).mean(-1))


def rotated_ellipsoid(x):
    dim = x.shape[-1]
    rotation = np.linalg.qr(np.random.RandomState(1).normal(size=(dim, dim)))[0]
    return (_subtract_optimum(x) @ rotation) ** 2 @ np.geomspace(1, 30, dim)


def cone(x):
    return np.abs(_subtract_optimum(x)) @ np.geomspace(1, 5, x.shape[-1])


def steps(x):
    return np.floor(10 * np.abs(_subtract_optimum(x))).sum(-1)


def ramp(x):
    """Half of the settings are best at a bound."""
    return x[..., ::2].sum(-1) + 4 * (_subtract_optimum(x)[..., 1::2] ** 2).sum(-1)


def saturating(x):
    """Diminishing returns in all settings but the first, with the best on a face of the cube."""
    return -(1 - np.exp(-3 * x[..., 1:])).prod(-1) * np.sin(PI * x[..., 0] ** 2)


def wells(x, seed):
    """Narrow wells of different depths, in the manner of Shekel's function."""
    centres = np.random.RandomState(seed).uniform(0.1, 0.9, (7, x.shape[-1]))
    return -(1 / (100 * ((x[..., None, :] - centres) ** 2).sum(-1) + np.linspace(1, 4, 7))).sum(-1)


def hills(x, seed, active=None):
    """Five overlapping hills in the first `active` variables; any others do nothing."""
    x, rng = x[..., :active], np.random.RandomState(seed)
    shape = 5, x.shape[-1]
    centres, rates = rng.uniform(0.1, 0.9, shape), rng.uniform(5, 80, shape) / shape[1]
    return -np.exp(-(rates * (x[..., None, :] - centres) ** 2).sum(-1)) @ np.linspace(0.5, 1, 5)


def sample_matern_function(dim, nu, lengthscale, seed):
    rng = np.random.RandomState(seed)
    frequencies = rng.normal(size=(dim, 256)) / np.sqrt(rng.gamma(nu, 1 / nu, 256)) / lengthscale
    phases = rng.uniform(0, 2 * PI, 256)
    return Function(lambda x: np.cos(x @ frequencies + phases).sum(-1), dim)


def _list_ranks(x):
    return np.arange(1, x.shape[-1] + 1)


def _subtract_optimum(x):
    return x - (0.15 + 0.7 * (0.618 * _list_ranks(x) + 0.2) % 0.7)


DEVELOPMENT = {
    "forrester1": Function(forrester, 1),
    "goldstein2": Function(log_goldstein_price, 2, -2, 2),
    "eggholder2": Function(eggholder, 2, -512, 512, minimum=-959.6407),
    "rastrigin3": Function(rastrigin, 3, -3.3, 5.12, minimum=0),
    "rosenbrock4": Function(rosenbrock, 4, -2, 2.5, minimum=0),
    "wells4": Function(partial(wells, seed=0), 4),
    "matern4": sample_matern_function(4, nu=2.5, lengthscale=0.3, seed=0),
    "michalewicz5": Function(michalewicz, 5, 0, PI, minimum=-4.687658),
    "styblinski6": Function(styblinski_tang, 6, -5, 5, minimum=-39.16617 * 6),
    "ramp6": Function(ramp, 6, minimum=0),
    "levy8": Function(levy, 8, -6, 14, minimum=0),
    "hills8": Function(partial(hills, seed=1), 8),
    "hills3-in-10": Function(partial(hills, seed=2, active=3), 10),
    "ellipsoid12": Function(rotated_ellipsoid, 12, minimum=0),
}
HELD_OUT = {
    "gramacy-lee1": Function(gramacy_lee, 1, 0.5, 2.5),
    "camel2": Function(camel, 2, -1.7, 2.1),
    "drop-wave2": Function(drop_wave, 2, -2, 4, minimum=-1),
    "schwefel3": Function(schwefel, 3, -500, 500, minimum=0),
    "matern3": sample_matern_function(3, nu=1.5, lengthscale=0.25, seed=5),
    "steps5": Function(steps, 5, minimum=0),
    "saturating5": Function(saturating, 5),
    "griewank6": Function(griewank, 6, -30, 70, minimum=0),
    "dixon-price8": Function(dixon_price, 8, -4, 8, minimum=0),
    "ackley10": Function(ackley, 10, minimum=0),
    "hills6-in-12": Function(partial(hills, seed=7, active=6), 12),
    "cone12": Function(cone, 12, minimum=0),
}
