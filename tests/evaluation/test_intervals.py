import numpy as np
import pytest
from scipy import stats

from kernelbandits.evaluation.intervals import Tail, compute_margins

NO_TAIL = Tail(0.0, 0.0)


@pytest.mark.parametrize("count", [0, 1, 4, 30])
def test_margins_of_a_count_match_jeffreys_interval(count):
    terms = (np.arange(20_000) < count) - count / 20_000
    lower, upper = compute_margins(terms, NO_TAIL, Tail(1.0, 1.0), 0.95)
    expected = stats.gamma(count + 0.5).ppf([0.025, 0.975])
    assert (count - lower, count + upper) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("scale", [1e-90, 1.0, 1e90])
def test_margins_match_a_sampled_bayesian_bootstrap(scale):
    rng = np.random.default_rng(0)
    terms = rng.lognormal(0, 2, 50)
    terms -= terms.mean()
    draws = rng.exponential(size=(40_000, 50)) @ terms
    margins = compute_margins(scale * terms, NO_TAIL, NO_TAIL, 0.9) / scale
    assert margins == pytest.approx(np.abs(np.quantile(draws, [0.05, 0.95])), rel=0.04)
