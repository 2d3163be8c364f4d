import math

import numpy as np
import pytest

import kernelbandits as kb


def evaluate_two_peaks(x):
    """A wide parabola, and a higher, narrow peak that does not affect it."""
    return max(0.7 - 2 * (x[0] - 0.55) ** 2, 1 - 200 * (x[0] - 0.15) ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_long_run_escapes_local_maximum(seed):
    rng = np.random.default_rng(seed)
    result = kb.maximize(lambda x: evaluate_two_peaks(x) + rng.normal(0, 0.02), [(0, 1)], 400, seed)
    assert np.mean([evaluate_two_peaks(trial.x) for trial in result.history[200:]]) > 0.97
    assert result.value == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_result_is_invariant_to_units(unit, offset):
    def f(x):
        return offset - unit * np.sum((x / 1000 - 0.3) ** 2)

    assert kb.maximize(f, [(0, 1000)] * 2, 30, seed=0).x == pytest.approx([300, 300], abs=10)


def test_fit_is_robust_to_large_penalties():
    def f(x):
        return 1e9 if x[0] > 0.6 else np.sum((x - 0.3) ** 2)

    assert f(kb.minimize(f, [(0, 1)] * 2, 60, seed=0).x) < 0.003


def test_failing_region_is_avoided():
    def f(x):
        return math.nan if x[0] + x[1] > 1.1 else -np.sum((x - [0.7, 0.3]) ** 2)

    result = kb.maximize(f, [(0, 1)] * 2, 60, seed=0)
    assert np.isnan([trial.value for trial in result.history]).sum() < 15
    assert f(result.x) > -1e-3


def test_search_is_robust_to_random_failures():
    rng = np.random.default_rng(0)

    def f(x):
        return math.nan if rng.random() < 0.3 else -np.sum((x - 0.3) ** 2)

    assert kb.maximize(f, [(0, 1)] * 2, 60, seed=0).x == pytest.approx([0.3, 0.3], abs=0.03)


def test_search_escapes_plateau():
    result = kb.maximize(lambda x: max(0, 1e-3 - np.sum((x - 0.8) ** 2) / 40), [(0, 1)] * 2, 60, 0)
    assert result.x == pytest.approx([0.8, 0.8], abs=0.03)


def test_mixed_space_converges():
    def loss(x):
        kind = {"a": 1.0, "b": 0.0, "c": 0.5, "d": 2.0}[x["kind"]]
        return (math.log10(x["rate"]) + 4) ** 2 + (x["depth"] - 7) ** 2 / 10 + kind

    space = {"rate": kb.Log(1e-5, 1), "depth": kb.Integer(1, 12), "kind": kb.Choice(list("abcd"))}
    assert loss(kb.minimize(loss, space, 50, seed=0).x) < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_option_missing_from_initial_design_is_tried(seed):
    def f(x):
        return (x["kind"] == "f") - 8 * (x["a"] - 0.4) ** 2 - 8 * (x["b"] - 0.6) ** 2

    space = {"a": (0, 1), "b": (0, 1), "kind": list("abcdef")}
    assert kb.maximize(f, space, 40, seed).x["kind"] == "f"


def test_mixture_converges():
    best = np.array([60, 10, 30])
    result = kb.minimize(
        lambda x: np.sum((x - best) ** 2), [(0, 100)] * 3, 30, seed=0, totals={(0, 1, 2): 100}
    )
    assert result.x == pytest.approx(best, abs=2)


def test_cumulative_regret_is_below_best_peer(shared):
    best_peer = {"branin": 24, "hartmann3": 70, "hartmann6": 324, "ackley4": 1397, "garland": 67}
    rng, ratios = np.random.default_rng(0), []
    for name, peer in best_peer.items():
        f = shared("objectives.py").OBJECTIVES[name]
        result = kb.maximize(lambda x, f=f: f(x) + rng.normal(0, 0.1), [(0, 1)] * f.dim, 100, 0)
        ratios.append(-sum(f(trial.x) for trial in result.history) / peer)
    assert np.exp(np.log(ratios).mean()) < 0.6
