"""Groups and interactions through the regressor. `test_solver.py` compares them with CVXPY."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kernelbandits import SparseAdditiveRegressor
from kernelbandits.storage import dumps, loads

CITY_SLOPES = {"north": 2.0, "south": -2.0, "west": 0.0}


def make_table(row_count=800, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({f"x{j}": rng.uniform(-1, 1, row_count) for j in range(20)})
    table["city"] = rng.choice(list(CITY_SLOPES), row_count)
    means = table["city"].map(CITY_SLOPES) * table["x1"] + table["x0"]
    means += np.sin(3 * table["x5"]) * table["x9"]
    return table, means + rng.normal(0, 0.1, row_count), means


@pytest.fixture(scope="module")
def fitted_model():
    return SparseAdditiveRegressor(interactions="auto").fit(*make_table()[:2])


def test_search_finds_interactions_without_main_effects(fitted_model):
    table, _, means = make_table(seed=1)
    assert list(fitted_model.interactions_) == [("x1", "city"), ("x5", "x9")]
    assert set(fitted_model.selected_features()[:5]) == {"x0", "x1", "x5", "x9", "city"}
    assert np.std(fitted_model.predict(table) - means) < 0.08
    assert np.std(SparseAdditiveRegressor().fit(*make_table()[:2]).predict(table) - means) > 0.5


def test_search_in_wide_table_starts_from_selected_columns():
    X = np.random.default_rng(0).uniform(-1, 1, (500, 600))
    model = SparseAdditiveRegressor(interactions="auto").fit(X, X[:, 500] * (1 + X[:, 400]))
    assert next(iter(model.interactions_)) == (400, 500)


@pytest.mark.parametrize("seed", range(3))
def test_search_rejects_heteroscedastic_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 15))
    y = np.sin(X[:, 0]) + 0.3 * X[:, 1] * X[:, 2] * rng.normal(size=500)
    assert SparseAdditiveRegressor(interactions="auto").fit(X, y).interactions_ == {}


def test_surface_is_labeled_and_follows_argument_order(fitted_model):
    surface = fitted_model.compute_surface("city", "x1")
    assert surface.first_labels == list(CITY_SLOPES)
    slopes = np.polyfit(surface.second_values, surface.effects.T, 1)[0]
    np.testing.assert_allclose(slopes, [*CITY_SLOPES.values()], atol=0.15)
    np.testing.assert_allclose(
        fitted_model.compute_surface("x1", "city").effects, surface.effects.T
    )
    assert fitted_model.compute_surface("x0", "x1").effects.shape == (0, 0)


def test_storage_round_trip_preserves_interactions(fitted_model):
    table = make_table(50, seed=1)[0]
    table.loc[0, "city"], table.loc[1, "x1"] = "east", np.nan
    predictions = loads(dumps(fitted_model)).predict(table)
    np.testing.assert_array_equal(predictions, fitted_model.predict(table))
    np.testing.assert_allclose(
        predictions[0], (table["x0"] + np.sin(3 * table["x5"]) * table["x9"])[0], atol=0.3
    )


def test_group_is_selected_as_a_whole():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(400, 12))
    y = np.sin(6 * X[:, 4]) + rng.normal(0, 0.1, 400)
    model = SparseAdditiveRegressor(rho=0.01, lam=0.1)
    assert model.fit(X, y).selected_features() == [4]
    model.set_params(groups=np.arange(12).reshape(4, 3))
    assert sorted(model.fit(X, y).selected_features()) == [3, 4, 5]
    assert model.importance()[4] == pytest.approx(np.std(model.predict(X)), rel=0.02)


@pytest.mark.parametrize("scale", [True, False])
def test_sparse_indicator_group_matches_dense_input(scale):
    rng = np.random.default_rng(0)
    levels, x = rng.integers(40, size=600), rng.uniform(size=600)
    X = np.column_stack([np.eye(40)[levels], x, np.zeros(600)])
    y = np.sin(levels) + (levels == 3) * x
    settings = {"groups": [range(40)], "interactions": [(3, 40), (40, 41)], "scale": scale}
    model = SparseAdditiveRegressor(rho=1e-3, lam=1e-3, **settings)
    expected = model.fit(X, y).predict(X)
    assert np.std(expected - y) < 0.03
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": ["x0", "x1"]}, "groups must be a list of lists"),
        ({"groups": [[]]}, "groups must have 1 to 256 columns"),
        ({"groups": [["x0", "height"]]}, "groups: .*height"),
        ({"interactions": "all"}, "interactions must be a list of lists"),
        ({"interactions": [("x0", "x0")]}, "two different columns"),
        ({"interactions": [("x0", "x1", "x2")]}, "two different columns"),
    ],
)
def test_invalid_terms_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        SparseAdditiveRegressor(**settings).fit(*make_table(20)[:2])
