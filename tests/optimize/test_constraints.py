import itertools
import math

import numpy as np
import pytest

import kernelbandits as kb
from kernelbandits.optimize.constraints import parse_constraint
from kernelbandits.optimize.spaces.levels import NumericLevels
from kernelbandits.storage import dumps, loads

SPACE = {"a": (0, 10), "b": kb.Integer(0, 8), "c": kb.Log(0.01, 10), "reactor": ["A", "B"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2*b <= 10", [({"a": 1, "b": 2}, -math.inf, 10)]),
        (
            "1e-1 ≤ (a - b) / 2 <= 3",
            [({"a": -0.5, "b": 0.5}, -math.inf, -0.1), ({"a": 0.5, "b": -0.5}, -math.inf, 3)],
        ),
        ("Flow (mL/min) = -a", [({"flow": 1, "a": 1}, 0, 0)]),
        ("yield >= 95", [({"yield": 1}, 95, math.inf)]),
        ("melting point >= `a<b`", [({"melting point": 1, "a<b": -1}, 0, math.inf)]),
    ],
)
def test_text_parses_to_coefficients(text, expected):
    names = {"a": "a", "b": "b", "Flow (mL/min)": "flow"}
    assert [constraint[1:4] for constraint in parse_constraint(text, names)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "a * b <= 1",
        "a / 0 <= 1",
        "a ** 2 <= 1",
        "a + b",
        "a != 1",
        "1 <= 2",
        "a + d <= 1",
        "reactor <= 1",
        "print('a') <= 1",
        "a.real <= 1",
        "a <= 1e999 * 1e999",
        "(" * 3000 + "a <= 1",
    ],
    ids=lambda text: text[:20],
)
def test_invalid_text_raises(text):
    with pytest.raises(ValueError, match="constraint"):
        kb.Optimizer(SPACE, constraints=[text], objectives={"y": "max"})


@pytest.mark.parametrize(
    ("space", "conflict"),
    [
        ({"space": SPACE}, ["a + b <= 3", "a >= 4"]),
        ({"space": SPACE}, ["2 * b = 5"]),
        ({"space": SPACE}, ["b > 3", "b < 4"]),
        ({"space": SPACE}, ["purity >= 95", "purity <= 90"]),
        ({"candidates": {"a": [1, 2, 3], "c": [3, 2, 1]}}, ["a >= 3", "c >= 2"]),
    ],
)
def test_contradiction_names_only_conflicting_constraints(space, conflict):
    with pytest.raises(ValueError, match="satisfies") as error:
        kb.Optimizer(**space, constraints=["c <= 9", *conflict], objectives={"y": "max"})
    assert all(text in str(error.value) for text in conflict) and "c <= 9" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "a + 2 * b <= 3; a >= 100 * c",
        "a + b + c = 7; a - c = 1",
        "3 * b + 7 * d = 23; a > d",
        "a + 4 * e = 5; b < e",
    ],
)
def test_samples_and_projections_are_feasible_and_varied(text):
    parameters = SPACE | {"d": kb.Real(0, 5, step=0.5), "e": NumericLevels([0.1, 0.25, 1.2, 3])}
    space = kb.Optimizer(parameters, constraints=text.split("; ")).space
    rng = np.random.default_rng(0)
    points = np.vstack([space.sample(rng, 100), space.snap(rng.normal(0.5, 1, (100, space.dim)))])
    xs = [*map(space.decode, points)]
    for constraint, x in itertools.product(space.constraints, xs):
        total = sum(weight * x[name] for name, weight in constraint.coefficients.items())
        margin = 1e-9 if constraint.is_strict else -1e-9
        assert constraint.low + margin <= total <= constraint.high - margin
    assert len({(x["a"], x["b"], x["e"]) for x in xs}) >= 3


def test_constrained_finite_space_is_exhausted_exactly():
    optimizer = kb.Optimizer([kb.Integer(0, 4)] * 2, constraints=["x0 + 2 * x[1] < 5"], seed=0)
    points = []
    while not optimizer.exhausted:
        points.append(tuple(optimizer.ask()))
    assert sorted(points) == [(a, b) for a in range(5) for b in range(5) if a + 2 * b < 5]


@pytest.mark.parametrize("method", ["auto", "gp-ucb"])
def test_optimum_on_linear_boundary(method):
    space, constraints = {"a": (0, 10), "b": (0, 10)}, ["a + 2 * b <= 10"]
    result = kb.maximize(
        lambda x: x["a"] * x["b"], space, 30, 0, constraints=constraints, method=method
    )
    assert all(x["a"] + 2 * x["b"] <= 10 for x, _ in result.history)
    assert result.x == pytest.approx({"a": 5, "b": 2.5}, abs=0.4)


def test_fixed_values_are_exact_and_optimized_around():
    optimizer = kb.Optimizer(SPACE, constraints=["a + c <= 9"], budget=40, seed=0)
    for index in range(40):
        fixed = {"reactor": "AB"[index % 2], "c": 0.37, "b": 2}
        optimizer = loads(dumps(optimizer)) if index == 20 else optimizer
        x = optimizer.ask(fixed=fixed)
        assert x | fixed == x and x["a"] <= 8.63
        optimizer.tell(x, -((x["a"] - (3 if x["reactor"] == "A" else 7)) ** 2))
    assert [trial.x["a"] for trial in optimizer.history[-2:]] == pytest.approx([3, 7], abs=0.3)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"d": 1}, "'d'"),
        ({"reactor": "C"}, "'C'"),
        ({"a": 9.5}, r"'a \+ c <= 9' with fixed a = 9.5"),
    ],
)
def test_invalid_fixed_values_raise_and_preserve_state(fixed, message):
    optimizer = kb.Optimizer(SPACE, constraints=["a + c <= 9"], seed=0)
    before = dumps(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.ask(fixed=fixed)
    assert dumps(optimizer) == before
