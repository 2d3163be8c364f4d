"""The contract of every method."""

import math
import random

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.optimize.optimizer import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)

SQUARE = [(0, 1), (-5, 5)]


def evaluate_quadratic(x):
    return -((x[0] - 0.3) ** 2) - (x[1] / 10 - 0.2) ** 2


def run_trials(optimizer, f, trial_count):
    points = []
    for _ in range(trial_count):
        points.append(optimizer.ask())
        optimizer.tell(points[-1], f(points[-1]))
    return points


def test_default_regret_is_below_half_of_uniform(method):
    def f(x):
        return 40 + 3 * np.sin(6 * x) * x

    rng, line = np.random.default_rng(0), f(np.linspace(0, 1, 1001))
    optimizer = kb.Optimizer([(0, 1)], method, budget=1000, seed=0)
    points = np.ravel(run_trials(optimizer, lambda x: f(x[0]) + rng.normal(0, 0.1), 1000))
    assert line.max() - f(points).mean() < 0.5 * (line.max() - line.mean())
    assert line.max() - f(optimizer.recommend()[0]) < 0.05


def test_failed_trial_is_recorded(method):
    optimizer = kb.Optimizer(SQUARE, method, budget=20, seed=0)
    results = iter([1.0, math.nan, 2.0, None, *np.linspace(0, 1, 6), math.nan, 0.5])
    points = run_trials(optimizer, lambda x: next(results), 12)
    assert np.isnan([trial.value for trial in optimizer.history]).nonzero()[0].tolist() == [
        1,
        3,
        10,
    ]
    assert not np.array_equal(points[10], points[11])
    assert np.isfinite(optimizer.predict(optimizer.recommend())).all()


def test_noise_free_integers_are_not_repeated(method):
    optimizer = kb.Optimizer({"k": kb.Integer(1, 30)}, method, budget=40, seed=0)
    points = run_trials(optimizer, lambda x: -abs(x["k"] - 11), 35)
    assert sorted(x["k"] for x in points[:30]) == list(range(1, 31))
    assert optimizer.exhausted
    assert optimizer.recommend() == {"k": 11}


@pytest.mark.parametrize("scatter", [0, 1e-9])
def test_posterior_is_stable_for_coincident_points(method, scatter):
    optimizer, rng = kb.Optimizer(SQUARE, method, budget=20, seed=0), np.random.default_rng(0)
    for _ in range(200):
        optimizer.tell(0.5 + scatter * rng.random(2), 1.0)
    assert np.isfinite(run_trials(optimizer, evaluate_quadratic, 5)).all()
    assert optimizer.predict([0.5, 0.5]).mean == pytest.approx(1, abs=0.05)


def test_mixed_points_are_valid_with_boundary_optimum(method):
    space = {"rate": kb.Log(1e-5, 0.1), "depth": range(2, 9), "loss": ["a", "b", None], "c": (3, 3)}
    optimizer = kb.Optimizer(space, method, budget=30, seed=0)
    points = run_trials(
        optimizer, lambda x: math.log(x["rate"]) + x["depth"] + (x["loss"] == "b"), 40
    )
    for x in [*points, optimizer.recommend()]:
        assert 1e-5 <= x["rate"] <= 0.1
        assert type(x["depth"]) is int and 2 <= x["depth"] <= 8
        assert x["loss"] in space["loss"] and x["c"] == 3


@pytest.mark.parametrize("initial_count", [0, 25])
def test_pending_points_are_distinct_and_unordered(method, initial_count):
    optimizer = kb.Optimizer(SQUARE, method, budget=50, seed=0)
    run_trials(optimizer, evaluate_quadratic, initial_count)
    points = [optimizer.ask() for _ in range(8)]
    assert len(np.unique(points, axis=0)) == 8
    for i in 5, 0, 7, 2, 6, 1, 4:
        optimizer.tell(points[i], evaluate_quadratic(points[i]))
    run_trials(optimizer, evaluate_quadratic, 30)
    assert len(optimizer.pending) == 1
    assert evaluate_quadratic(optimizer.recommend()) > -0.01


@pytest.mark.parametrize("saved_count", [3, 25])
def test_resumed_run_equals_uninterrupted_run(method, saved_count, tmp_path):
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    uninterrupted, interrupted = (kb.Optimizer(SQUARE, method, budget=40, seed=3) for _ in range(2))
    for optimizer in uninterrupted, interrupted:
        run_trials(optimizer, evaluate_quadratic, saved_count)
        pending_point = optimizer.ask()
    interrupted.predict(interrupted.recommend())  # must have no side effect
    interrupted.save(tmp_path / "run")
    resumed = kb.load(tmp_path / "run")
    for optimizer in uninterrupted, resumed:
        optimizer.tell(pending_point, evaluate_quadratic(pending_point))
    assert np.array_equal(
        run_trials(uninterrupted, evaluate_quadratic, 20),
        run_trials(resumed, evaluate_quadratic, 20),
    )
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_run_continues_past_budget(method):
    optimizer = kb.Optimizer([(0, 1)], method, budget=1, seed=0)
    run_trials(optimizer, lambda x: -((x[0] - 0.7) ** 2), 60)
    assert len(optimizer.history) == 60
    assert optimizer.recommend()[0] == pytest.approx(0.7, abs=0.25)


def test_each_candidate_is_proposed_once(method):
    table = np.random.default_rng(0).random((25, 2))
    optimizer = kb.Optimizer(candidates=table, method=method, budget=25, seed=0)
    assert sorted(map(tuple, run_trials(optimizer, evaluate_quadratic, 25))) == sorted(
        map(tuple, table)
    )
