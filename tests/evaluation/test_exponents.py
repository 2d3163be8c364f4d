import numpy as np
import pytest

from kernelbandits.evaluation import exponents
from kernelbandits.evaluation.problems import sines


def test_exponents_match_paper():
    assert exponents.upper_exponent(2.5, 0.76) == pytest.approx(1 - 4 * 1.76 / 12)
    assert exponents.sparsity_exponent(2.5) == pytest.approx(1.8)
    assert exponents.lower_exponent(2.5, 0.4) == pytest.approx(5 / 12)
    assert exponents.lower_exponent(2.5, 1.0, dim=20) == pytest.approx(0.8)


@pytest.mark.parametrize(("m", "alpha"), [(2.0, 0.5), (2.5, 0.1), (50.0, 0.02)])
def test_bound_difference_matches_section_5_5(m, alpha):
    gap = exponents.upper_exponent(m, alpha) - exponents.lower_exponent(m, alpha)
    assert gap == pytest.approx((1 + alpha) / (4 * m + 2))


def test_theorem_conditions_are_enforced():
    with pytest.raises(ValueError, match="smoothness"):
        exponents.upper_exponent(1.5, 0.5)
    with pytest.raises(ValueError, match="margin"):
        exponents.upper_exponent(2.5, 1.1)
    with pytest.raises(ValueError, match="margin"):
        exponents.lower_exponent(2.5, 0.76)


@pytest.mark.parametrize("alpha", [0.3, 1.0])
def test_estimate_margin_recovers_known_exponent(alpha):
    gaps = np.random.default_rng(0).random(50_000) ** (1 / alpha)
    assert exponents.estimate_margin(np.append(-gaps, np.zeros(9999))) == pytest.approx(
        alpha, abs=0.02
    )


def test_margin_of_sines_matches_paper():
    means = sines(10_000).means
    assert exponents.estimate_margin(means[:, 0] - means[:, 1]) == pytest.approx(0.76, abs=0.04)
