import copy
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernelbandits as kb
from kernelbandits.storage import dumps, loads

SPACE = {"heat": (20, 80), "rate": kb.Log(0.01, 1), "turns": kb.Integer(1, 5), "oil": ["a", "b"]}
POINT = {"heat": 30, "rate": 0.1, "turns": 2, "oil": "a"}


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (POINT | {"heat": 81}, 1, "'heat'.*outside"),
        (POINT | {"heat": math.nan}, 1, "'heat'"),
        (POINT | {"heat": "30"}, 1, "'heat'"),
        (POINT | {"rate": 0}, 1, "'rate'"),
        (POINT | {"turns": 2.5}, 1, "'turns'.*integer"),
        (POINT | {"oil": "c"}, 1, "'oil'.*among"),
        ({"heat": 30}, 1, "lacks.*'rate'"),
        ([30, 0.1, 2, "a"], 1, "mapping"),
        (None, 1, "point"),
        (POINT, math.inf, "result"),
        (POINT, "1", "result"),
        (POINT, np.ones(2), "result"),
    ],
)
def test_invalid_result_raises_and_preserves_state(x, y, message):
    optimizer = kb.Optimizer(SPACE, seed=0)
    optimizer.ask()
    before = dumps(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.tell(x, y)
    assert dumps(optimizer) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "space"),
        ({"space": []}, "1 to 100"),
        ({"space": [(0, 1)] * 101}, "1 to 100"),
        ({"space": (0, 1)}, "parameter 0"),
        ({"space": {"a": (1, 0)}}, "'a'"),
        ({"space": {"a": (0, math.inf)}}, "'a'"),
        ({"space": {"a": ["x", "x"]}}, "more than once"),
        ({"space": {"a": (0, 1, 2)}}, "'a'"),
        ({"space": pd.DataFrame({"a": [1, 2]})}, "candidates"),
        ({"space": SPACE, "method": "ucb"}, "gp-ucb"),
        ({"space": SPACE, "budget": 0}, "budget"),
        ({"space": SPACE, "noise": -1}, "noise"),
        ({"space": SPACE, "width": 1}, "auto.*width"),
        ({"space": SPACE, "method": "bpe", "width": 0}, "width"),
        ({"space": SPACE, "method": "bpe", "kernel": "matern"}, "kernel"),
        ({"space": SPACE, "method": "bpe", "kernel": kb.kernels.PiecewisePolynomial()}, "dim=5"),
        ({"space": [(0, 1)] * 13, "method": "lp-gp-ucb"}, "12 dimensions"),
        ({"space": SPACE, "totals": {("heat", "oil"): 1}}, "'oil' is not numeric"),
        ({"space": SPACE, "totals": {("heat", "cold"): 1}}, "cold"),
        ({"space": [(0, 1), (0, 1)], "totals": {(0, 1): 3}}, r"satisfies .0 \+ 1 = 3"),
        ({"candidates": pl.DataFrame({"a": [1.0, None]})}, "'a'.*row 1"),
        ({"candidates": np.empty((0, 2))}, "candidates"),
    ],
)
def test_invalid_arguments_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        kb.Optimizer(**settings)


def test_recommend_requires_successful_trial():
    optimizer = kb.Optimizer(SPACE, seed=0)
    for _ in range(10):
        optimizer.tell(optimizer.ask(), None)
    with pytest.raises(ValueError, match="succeeded"):
        optimizer.recommend()


def test_unrequested_points_update_model():
    optimizer = kb.Optimizer({"x": (0, 1)}, minimize=True, seed=0)
    for x in np.linspace(-1, 2, 16):
        optimizer.tell({"x": x, "note": "ignored"}, (x - 1.5) ** 2, outside=True)
    assert optimizer.recommend() == {"x": 1.0}
    assert optimizer.predict({"x": 0.5}).mean == pytest.approx(1, abs=0.02)


def test_pending_points_can_be_rounded_reserved_and_cancelled():
    optimizer = kb.Optimizer([(0, 100)], seed=0)
    optimizer.reserve([50])
    asked = optimizer.ask()
    asked[:] = asked.round(1)
    optimizer.tell(asked, 1.0)
    assert np.array_equal(optimizer.pending, [[50]])
    optimizer.cancel([50])
    assert not optimizer.pending
    with pytest.raises(ValueError, match="not pending"):
        optimizer.cancel([50])


@pytest.mark.parametrize(
    ("settings", "second_result", "repeats"),
    [
        ({}, 0.0, False),
        ({}, 0.1, True),
        ({"noise": 0.1}, 0.0, True),
        ({"repeats": False}, 0.1, False),
    ],
)
def test_finite_space_repeats_only_under_noise(settings, second_result, repeats):
    optimizer = kb.Optimizer({"k": range(50)}, budget=40, seed=0, **settings)
    optimizer.tell({"k": 20}, 0.0)
    optimizer.tell({"k": 20}, second_result)
    for _ in range(38):
        x = optimizer.ask()
        optimizer.tell(x, -abs(x["k"] - 20))
    assert (len({trial.x["k"] for trial in optimizer.history}) < 39) == repeats


def test_large_finite_space_is_exhausted_without_repeats():
    optimizer = kb.Optimizer({"a": range(40), "b": range(30)}, seed=0)
    grid = [{"a": a, "b": b} for a in range(40) for b in range(30)]
    untried = [grid.pop(i) for i in (900, 333, 0)]
    for x in grid:
        optimizer.tell(x, -abs(x["a"] - 20) - abs(x["b"] - 9))
    assert sorted((optimizer.ask() for _ in range(3)), key=str) == sorted(untried, key=str)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, list])
def test_large_candidate_table_returns_original_values(frame):
    rng = np.random.default_rng(0)
    rows = [{"n": n, "x": rng.random(), "tag": "abc"[n % 3]} for n in range(3000)]
    optimizer = loads(dumps(kb.Optimizer(candidates=frame(rows), budget=40, seed=0)))
    for _ in range(40):
        x = optimizer.ask()
        assert x == rows[x["n"]]
        optimizer.tell(x, (x["tag"] == "b") - abs(x["n"] / 3000 - 0.8) - abs(x["x"] - 0.2))
    assert max(trial.value for trial in loads(dumps(optimizer)).history) > 0.9


def test_candidates_accept_numpy_booleans():
    table = pd.DataFrame({"stirred": [True, False, True], "salt": list("KKL"), "rpm": [2, 3, 4]})
    optimizer = kb.Optimizer(candidates=table, seed=0)
    optimizer.tell(table.iloc[0], 1.0)
    optimizer.tell({"stirred": np.False_, "salt": "K", "rpm": np.int64(3)}, 2.0)
    assert optimizer.ask() == {"stirred": True, "salt": "L", "rpm": 4}


def test_noise_free_table_recommends_best_result():
    rng = np.random.default_rng(0)
    results = rng.normal(size=(6, 6))  # no structure, so the model takes most of it for noise
    optimizer = kb.Optimizer({"a": kb.Choice(range(6)), "b": kb.Choice(range(6))}, seed=0)
    for _ in range(25):
        x = optimizer.ask()
        optimizer.tell(x, results[x["a"], x["b"]])
        assert optimizer.recommend() == max(optimizer.history, key=lambda trial: trial.value).x


def test_model_recommends_when_best_result_is_not_a_candidate():
    optimizer = kb.Optimizer(candidates={"x": [0, 3, 6, 10]}, seed=0)
    for x in 0, 2, 4, 5, 7, 8, 9:
        optimizer.tell({"x": x}, -((x - 6.2) ** 2))
    assert optimizer.recommend() == {"x": 6}


def test_descriptors_generalize_to_untried_levels():
    rng = np.random.default_rng(0)
    angles = rng.permutation(300) / 300
    table = pl.DataFrame({"ligand": [f"L{i}" for i in range(300)], "angle": angles})
    table = table.with_columns(
        (pl.col("angle") * (index + 1) + rng.normal(0, 0.01, 300)).alias(f"redundant {index}")
        for index in range(120)
    ).join(pl.DataFrame({"heat": [20, 40]}), how="cross")
    optimizer = loads(dumps(kb.Optimizer(candidates=table, budget=25, seed=0)))
    for _ in range(25):
        x = optimizer.ask()
        optimizer.tell({"ligand": x["ligand"], "heat": x["heat"]}, -abs(x["angle"] - 0.7))
    assert optimizer.recommend()["angle"] == pytest.approx(0.7, abs=0.02)
    assert optimizer.ask(fixed={"ligand": "L7"})["angle"] == angles[7]
    with pytest.raises(ValueError, match="'L300' is not among"):
        optimizer.tell({"ligand": "L300", "heat": 20}, 0.0)


@pytest.mark.parametrize("method", ["auto", "gp-ucb"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda optimizer: loads(dumps(optimizer))])
@pytest.mark.parametrize(("seed", "expected_count"), [(None, 5), (0, 1)])
def test_copies_draw_independently_unless_seeded(method, duplicate, seed, expected_count):
    optimizer = kb.Optimizer([(0, 1)] * 2, method, seed=seed)
    assert len({tuple(duplicate(optimizer).ask()) for _ in range(5)}) == expected_count


def test_threads_share_one_optimizer(tmp_path):
    optimizer = kb.Optimizer({"a": range(40), "b": range(40)}, seed=0)

    def run_trials(index):
        for _ in range(15):
            x = optimizer.ask()
            optimizer.tell(x, -abs(x["a"] - 9) - abs(x["b"] - 30))
            optimizer.predict(x)
        optimizer.save(tmp_path / str(index))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run_trials, range(4), timeout=120))
    finally:
        sys.setswitchinterval(interval)
    assert len({tuple(trial.x.values()) for trial in optimizer.history}) == 60
    assert not optimizer.pending
    assert all(len(kb.load(path).history) >= 15 for path in tmp_path.iterdir())
