import math

import moocore
import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.optimize.acquisition import ExpectedImprovement, Moments
from kernelbandits.optimize.outcomes import Outcome
from kernelbandits.optimize.pareto import partition_improvement_region
from kernelbandits.optimize.spaces.space import Space
from kernelbandits.optimize.surrogate import Surrogate
from kernelbandits.storage import dumps, loads

SQUARE = {"a": (0, 1), "b": (0, 1)}
CAMPAIGN = {"objectives": {"yield": "max", "cost": "min"}, "constraints": ["purity >= 95"]}


def measure_outcomes(x):
    """The feasible Pareto set is b = 0.3 with a up to 0.8."""
    return {"yield": x["a"] - (x["b"] - 0.3) ** 2, "cost": x["a"] ** 2, "purity": 99 - 5 * x["a"]}


@pytest.mark.parametrize("objective_count", [2, 3, 4])
def test_boxes_complement_dominated_hypervolume(objective_count):
    points = np.random.default_rng(0).random((30, objective_count))
    front, reference = moocore.filter_dominated(points, maximise=True), np.zeros(objective_count)
    lower, upper = partition_improvement_region(front, reference, 10_000)
    dominated = moocore.hypervolume(front, reference, maximise=True)
    assert np.prod(np.minimum(upper, 1) - lower, axis=1).sum() == pytest.approx(1 - dominated)


@pytest.mark.parametrize("target", [None, 0.5])
def test_expected_improvement_matches_monte_carlo(target):
    outcomes = [Outcome("first", 1.0), Outcome("second", 1.0, target=target)]
    incumbents = np.array([[0.0, 1.0], [0.7, -0.2]])
    models = [Surrogate(Space([(0, 1)]), None)] * 2
    moments = Moments(np.array([[0.6], [0.3]]), np.array([[0.5], [0.4]]))
    actual = math.exp(ExpectedImprovement(outcomes, models, incumbents, 0.3)(moments).item())

    def compute_hypervolume(values):
        utilities = np.column_stack(
            [o.compute_utility(v) for o, v in zip(outcomes, values, strict=True)]
        )
        return moocore.hypervolume(utilities, utilities[:2].min(axis=0) - 0.3, maximise=True)

    samples = np.random.default_rng(0).normal(*moments, size=(3000, 2, 1))
    mean_volume = np.mean([compute_hypervolume(np.hstack([incumbents, y])) for y in samples])
    assert actual == pytest.approx(mean_volume - compute_hypervolume(incumbents), rel=0.06)


def test_batched_campaign_covers_feasible_front():
    optimizer = kb.Optimizer(SQUARE, budget=36, seed=0, **CAMPAIGN)
    for _ in range(9):
        optimizer = loads(dumps(optimizer))
        for x in [optimizer.ask() for _ in range(4)]:
            optimizer.tell(x, measure_outcomes(x))
    front = optimizer.get_pareto_front()
    feasible = [trial.value for trial in optimizer.history if trial.value["purity"] >= 95]
    expected = [
        values
        for values in feasible
        if not any(v["yield"] > values["yield"] and v["cost"] <= values["cost"] for v in feasible)
    ]
    assert [point.values for point in front] == sorted(expected, key=lambda v: -v["yield"])
    assert np.histogram([point.x["a"] for point in front], 4, (0, 0.8))[0].min() >= 2
    assert np.median([abs(point.x["b"] - 0.3) for point in front]) < 0.05
    assert optimizer.recommend() in [point.x for point in front]
    assert optimizer.predict({"a": 0.5, "b": 0.3})["cost"].mean == pytest.approx(0.25, abs=0.02)


def test_outcome_bound_limits_single_objective():
    settings = {"objectives": {"yield": "max"}, "constraints": ["95 <= purity <= 96"]}
    result = kb.maximize(measure_outcomes, SQUARE, 25, 0, **settings)
    assert 0.78 < result.x["a"] <= 0.8 and result.value["purity"] == pytest.approx(95, abs=0.1)


def test_target_value_is_reached():
    result = kb.maximize(
        lambda x: math.exp(3 * x["a"] + x["b"]), SQUARE, 20, 0, objectives={"size": 7}
    )
    assert math.exp(3 * result.x["a"] + result.x["b"]) == pytest.approx(7, abs=0.05)


def test_front_averages_replicates_and_skips_incomplete_trials():
    optimizer = kb.Optimizer(SQUARE, seed=0, **CAMPAIGN)
    assert optimizer.get_pareto_front() == []
    optimizer.tell({"a": 0, "b": 0}, {"yield": 1, "cost": 1, "purity": 94})
    optimizer.tell({"a": 0.0, "b": 0.0}, {"yield": 3, "cost": 1, "purity": 98})
    optimizer.tell({"a": 1, "b": 0}, {"yield": 9, "cost": 0, "purity": None})
    optimizer.tell({"a": 1, "b": 1}, None)
    (point,) = optimizer.get_pareto_front()
    assert point.values == {"yield": 2, "cost": 1, "purity": 96}
    assert optimizer.ask().keys() == SQUARE.keys()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (3.0, "mapping of 'yield'"),
        ([1, 2, 3], "mapping of 'yield'"),
        ({"yield": 1, "cost": 2}, "lacks outcome 'purity'"),
        ({"yield": 1, "cost": "low", "purity": 1}, "outcome 'cost'"),
    ],
)
def test_invalid_result_raises_and_preserves_state(result, message):
    optimizer = kb.Optimizer(SQUARE, seed=0, **CAMPAIGN)
    x, before = optimizer.ask(), dumps(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.tell(x, result)
    assert dumps(optimizer) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objectives": {"y": "up"}}, "'max', 'min' or a target"),
        ({"objectives": {}}, "1 to 10"),
        ({"objectives": {"a": "max"}}, "both a setting and an objective"),
        ({"objectives": {"y": "min"}, "minimize": True}, "either minimize or objectives"),
        ({"objectives": {"y": "max"}, "constraints": ["z = 3"]}, "target"),
        ({"constraints": ["purity >= 95"]}, "needs objectives"),
        (CAMPAIGN | {"noise": 0.1}, "noise maps"),
    ],
)
def test_invalid_objectives_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        kb.Optimizer(SQUARE, **settings)
