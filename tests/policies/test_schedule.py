"""At m = 2.5 the powers are 3/5, 3, 2/5, 5/12 and 1/10; at m = 2, 5/8, 10/3, 3/8, 2/5 and 1/8."""

import pytest

from kernelbandits.policies.schedule import Schedule

PAPER = Schedule(T=300, d=30, s0=5, m=2.5, c1=1.5e-5, c3=0.01, c4=1.0)
OTHER = Schedule(T=1000, d=10, s0=1, m=2.0, c1=1e-5, c3=2.0, c4=32.0)


def test_epoch_lengths():
    # 1.5e-5 * 5^1.8 * 32^3 * ln 9000 * ln 300 = 1.5e-5 * 18.1195 * 32768 * 9.10498 * 5.70378
    assert [PAPER.epoch_length(q) for q in (0, 1, 2)] == [58, 463, 3701]
    # 1e-5 * 2^20 * 9.21034 * 6.90776 = 667.1
    assert OTHER.epoch_length(2) == 668


def test_tolerances():
    assert PAPER.tolerance(1) == pytest.approx(0.5 / 5.70378**0.4, rel=1e-5)
    assert OTHER.tolerance(3) == pytest.approx(0.125 / 6.90776**0.375, rel=1e-5)


def test_penalties_when_selection_term_dominates():
    # n = 100: n^(-5/12) = 0.146780, sqrt(ln 9000 / n) = 0.301745,
    # and n^(-1/2) 0.09105^(-0.1) = 0.127079
    lam = 0.01 * (0.127079 + 0.301745)
    assert PAPER.penalties(100) == pytest.approx((lam * 0.301745, lam), rel=1e-4)


def test_penalties_when_smoothing_term_dominates():
    # n = 1024: 32^0.8 n^(-0.4) = 1, sqrt(ln 10000 / n) = 0.094839, and gamma = min(1, 1.80)
    assert OTHER.penalties(1024) == pytest.approx((2.189678, 2.189678), rel=1e-5)


@pytest.mark.parametrize("m", [1.6, 2.5, 10.0])
@pytest.mark.parametrize(("T", "rounds"), [(300, 100), (3000, 286), (8_000_000, 40_000)])
def test_default_first_epoch_is_independent_of_smoothness(m, T, rounds):
    assert PAPER._replace(T=T, m=m).with_default_c1(q=1, arm_count=2).epoch_length(1) == rounds
