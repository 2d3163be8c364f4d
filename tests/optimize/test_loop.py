import math
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import kernelbandits as kb


def test_minimize_preserves_sign():
    result = kb.minimize(lambda x: 7 + (x["a"] - 2) ** 2, {"a": (0, 5)}, budget=20, seed=0)
    assert result.x["a"] == pytest.approx(2, abs=0.05)
    assert result.value == pytest.approx(7, abs=0.01)
    assert all(value == 7 + (x["a"] - 2) ** 2 for x, value in result.history)


def test_objective_may_mutate_argument():
    result = kb.maximize(lambda x: x.pop("a"), {"a": (0, 5)}, budget=10, seed=0)
    assert result.x == {"a": 5}


def test_exceptions_and_infinities_are_failed_trials():
    outcomes = iter([lambda: 1 / 0, lambda: math.inf, lambda: None, *[lambda: 1.0] * 3])
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        result = kb.maximize(lambda x: next(outcomes)(), [(0, 1)], budget=6, seed=0)
    assert np.isnan([trial.value for trial in result.history]).tolist() == [True] * 3 + [False] * 3


@pytest.mark.filterwarnings("ignore:a trial failed")
def test_persistent_exception_propagates():
    with pytest.raises(KeyError, match="typo"):
        kb.maximize(lambda x: x["typo"], {"a": (0, 1)}, budget=10**6)


def test_trials_run_concurrently_on_threads():
    together = threading.Barrier(3, timeout=30)

    def f(x):
        together.wait()
        return -((x[0] - 0.3) ** 2)

    with ThreadPoolExecutor(3) as pool:
        result = kb.maximize(f, [(0, 1)], budget=24, seed=0, executor=pool, workers=3)
    assert len(result.history) == 24 and not result.optimizer.pending
    assert result.x[0] == pytest.approx(0.3, abs=0.02)


def test_trials_run_in_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = kb.minimize(math.fsum, [(1, 2), (1, 2)], budget=20, seed=0, executor=pool)
    assert result.x == pytest.approx([1, 1])


def test_dask_run_survives_worker_loss(tmp_path):
    distributed = pytest.importorskip("distributed")
    crashed = tmp_path / "crashed"

    def f(x):
        if not crashed.exists():
            crashed.touch()
            os._exit(1)
        return -abs(x["k"] - 3) + np.random.default_rng().normal(0, 0.01)

    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **cluster) as client:
        result = kb.maximize(f, {"k": range(6)}, budget=20, seed=0, executor=client, workers=2)
    assert crashed.exists()
    assert result.x == {"k": 3}
    # Repeated points were measured again, not served from Dask's cache.
    assert len({trial.value for trial in result.history if math.isfinite(trial.value)}) == 20
