import math

import numpy as np
import pytest

from kernelbandits.kernels import (
    Dirichlet,
    GammaExponential,
    Matern,
    PiecewisePolynomial,
    RationalQuadratic,
    SquaredExponential,
)


@pytest.mark.parametrize(("nu", "d"), [(1.5, 1), (2.5, 2), (4, 3)])
def test_matern_rates_match_tables_1_to_4(nu, d):
    rates = Matern(nu).regularity(d)
    assert (rates.decay, rates.holder, rates.besov) == (2 * nu + d, nu, nu + d / 2)
    assert rates.information_gain == pytest.approx(d / (2 * nu + d))
    assert rates.information_gain_log == pytest.approx(2 * nu / (2 * nu + d))
    for exponent in rates.lower_bound, rates.regret["sup-kernel-ucb"], rates.regret["ucb-meta"]:
        assert exponent == pytest.approx((nu + d) / (2 * nu + d))


def test_lp_gp_ucb_rate_is_minimum_of_two_bounds():
    assert Matern(1.5).regularity(3).regret["lp-gp-ucb"] == pytest.approx(5 / 6)
    assert Matern(4).regularity(1).regret["lp-gp-ucb"] == pytest.approx(11 / 18)


def test_rough_kernels_have_the_tight_rate_only_in_odd_dimensions():
    kernel = GammaExponential(1.5)
    assert [kernel.regularity(d).information_gain for d in (1, 2, 3)] == [1 / 2.5, 1, 3 / 4.5]
    assert PiecewisePolynomial(q=0, dim=4).regularity(4).information_gain == 1


@pytest.mark.parametrize(
    ("kernel", "logs", "lower_bound"),
    [
        (SquaredExponential(), 3, 0.5),
        (GammaExponential(2), 3, 0.5),
        (RationalQuadratic(), 3, None),
        (Dirichlet(), 1, None),
    ],
)
def test_analytic_kernels_have_square_root_regret(kernel, logs, lower_bound):
    rates = kernel.regularity(2)
    assert (rates.holder, rates.besov, rates.lower_bound) == (math.inf, None, lower_bound)
    assert (rates.information_gain, rates.information_gain_log) == (0, logs)
    assert set(rates.regret.values()) == {0.5}


@pytest.mark.parametrize("nu", [0.2, 0.5, 0.9, 1, 1.1, 2.5, 20])
@pytest.mark.parametrize("dim", [1, 2, 7])
def test_upper_bounds_respect_lower_bound(nu, dim):
    rates = Matern(nu).regularity(dim)
    assert all(rates.lower_bound - 1e-12 <= value <= 1 for value in rates.regret.values())


def test_holder_constants_match_the_derivatives_of_the_kernel():
    # A unit function's m-th derivative is at most the root of |k's 2m-th derivative| at 0.
    kernel = SquaredExponential(lengthscale=0.5)
    expected = [2, np.sqrt(3) * 4 / 2, np.sqrt(15) * 8 / 6]
    assert [kernel.holder_constant(m) for m in (1, 2, 3)] == pytest.approx(expected, rel=0.01)
    assert Matern(0.5, lengthscale=0.5).holder_constant(0.5) == pytest.approx(2, rel=0.01)
