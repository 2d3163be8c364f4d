import tracemalloc

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from kernelbandits import SparseAdditiveRegressor
from kernelbandits.evaluation.problems import sines
from kernelbandits.storage import dumps, loads

CITY_EFFECTS = {"north": 1.0, "south": -1.0, "west": 0.0}


def make_customers(row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "spend": rng.lognormal(10, 2, row_count),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(20, 80, row_count)),
            "city": rng.choice(list(CITY_EFFECTS), row_count),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(999, size=row_count), "D"),
            "id": [f"customer {seed} {row}" for row in range(row_count)],
            "empty": np.nan,
            "note": np.where(rng.random(row_count) < 0.5, np.nan, 7.0),
        }
    )
    truth = np.tanh((np.log(table["spend"]) - 10) / 2) + table["city"].map(CITY_EFFECTS)
    truth += np.sin(table["age"] / 10).fillna(2.0) + 0.5 * table["note"].notna()
    return table, (truth + rng.normal(0, 0.1, row_count)).to_numpy(), truth.to_numpy()


@pytest.fixture(scope="module")
def fitted_model():
    return SparseAdditiveRegressor().fit(*make_customers()[:2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("settings", [{}, {"scale": False, "rho": 0.01, "lam": 0.01}])
def test_sklearn_estimator_checks(settings):
    check_estimator(SparseAdditiveRegressor(**settings))


def test_fit_accepts_raw_table(fitted_model):
    new, _, truth = make_customers(seed=1)
    assert np.std(fitted_model.predict(new) - truth) < 0.08
    assert set(fitted_model.selected_features()[:4]) == {"spend", "age", "city", "note"}
    assert "empty" not in fitted_model.selected_features()


def test_curve_returns_labels_and_effects(fitted_model):
    city, age = fitted_model.curve("city"), fitted_model.curve("age")
    assert dict(zip(city.labels, city.effects, strict=True)) == pytest.approx(CITY_EFFECTS, abs=0.1)
    offsets = age.effects - np.sin(age.values / 10)
    assert offsets.std() < 0.03
    assert age.missing - offsets.mean() == pytest.approx(2.0, abs=0.1)
    assert len(fitted_model.curve("empty").values) == 0
    with pytest.raises(ValueError, match="height"):
        fitted_model.curve("height")


def test_predict_matches_columns_by_name(fitted_model):
    new = make_customers(20, seed=1)[0]
    expected = fitted_model.predict(new)
    for table in new[new.columns[::-1]], pl.from_pandas(new), new.to_dict("records"):
        np.testing.assert_allclose(fitted_model.predict(table), expected)
    with pytest.raises(ValueError, match="spend"):
        fitted_model.predict(new.drop(columns="spend"))


def test_unobserved_level_and_missing_value_have_zero_effect(fitted_model):
    new = make_customers(20, seed=1)[0]
    city = fitted_model.curve("city")
    expected = fitted_model.predict(new.assign(city=city.labels[0])) - city.effects[0]
    np.testing.assert_allclose(fitted_model.predict(new.assign(city="east")), expected)
    assert fitted_model.curve("spend").missing == 0


@pytest.mark.parametrize("scale", [True, False])
def test_storage_round_trip_preserves_predictions(scale):
    X, _, y = sines(200, arms=1)
    model = SparseAdditiveRegressor(scale=scale).fit(X / 10, y[:, 0])
    np.testing.assert_array_equal(loads(dumps(model)).predict(X / 9), model.predict(X / 9))


@pytest.mark.parametrize(("unit", "offset"), [(1.0, 0.0), (1e-9, 0.0), (1e90, 1e95)])
def test_penalty_selection_is_invariant_to_units(unit, offset):
    X, _, y = sines(400, arms=1, sparsity=3, columns=600)
    new, truth, _ = sines(400, arms=1, sparsity=3, columns=600, seed=1)
    y = unit * y[:, 0] + offset
    model = SparseAdditiveRegressor().fit(X, y)
    assert set(model.selected_features()[:3]) == {1, 2, 3}
    sizes = list(model.importance().values())
    assert np.linalg.norm(sizes[3:]) < 0.05 * sizes[2]
    assert np.std((model.predict(new) - offset) / unit - truth[:, 0]) < 0.25
    refitted = SparseAdditiveRegressor(rho=model.rho_, lam=model.lam_).fit(X, y)
    np.testing.assert_allclose(refitted.predict(X), model.predict(X), atol=0.01 * y.std(), rtol=0)


def test_penalty_selection_rejects_noise_and_retains_dense_signal():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(600, 50)), rng.normal(size=600)
    assert SparseAdditiveRegressor().fit(X, noise).selected_features() == []
    assert len(SparseAdditiveRegressor().fit(X, X.sum(axis=1) + noise).selected_features()) == 50


@pytest.mark.parametrize("given", [{"rho": 0.02}, {"lam": 0.3}])
def test_explicit_penalty_is_used(given):
    X, _, y = sines(300, arms=1)
    model = SparseAdditiveRegressor(**given).fit(X, y[:, 0])
    assert given.items() <= {"rho": model.rho_, "lam": model.lam_}.items()
    assert model.score(X, y[:, 0]) > 0.95


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("matrix_class", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_input_matches_dense_input(matrix_class, scale):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2500, 70)) * (rng.random((2500, 70)) < 0.2)
    X[:, 5], X[:, 6] = rng.uniform(2, 3, 2500), 0.0
    y = X[:, 0] ** 2 + X[:, 69] + X[:, 5] + rng.normal(0, 0.1, 2500)
    models = [
        SparseAdditiveRegressor(rho=1e-3, lam=0.02, scale=scale).fit(table, y)
        for table in (X, matrix_class(X))
    ]
    np.testing.assert_allclose(models[1].predict(matrix_class(X)), models[0].predict(X), atol=1e-6)


def measure_peak_memory(X, y, **settings):
    SparseAdditiveRegressor().fit(X[:50, :5], y[:50])  # compiles
    tracemalloc.start()
    model = SparseAdditiveRegressor(**settings).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, model


@pytest.mark.parametrize(("row_count", "columns"), [(200_000, 1000), (2000, 8000)])
def test_sparse_input_is_not_densified(row_count, columns, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)  # each thread has its own block
    rng = np.random.default_rng(0)
    cells = rng.integers(row_count, size=100_000), rng.integers(columns, size=100_000)
    X = sparse.csr_array((np.ones(100_000), cells), shape=(row_count, columns))
    y = X[:, [3]].toarray()[:, 0] + rng.normal(0, 0.1, row_count)
    peak, model = measure_peak_memory(X, y, rho=1e-4, lam=0.02)
    assert model.selected_features()[0] == 3
    assert peak < 2 * row_count * columns  # a quarter of the dense size


def test_peak_memory_is_below_input_size():
    X, _, y = sines(50_000, arms=1, columns=300)
    assert measure_peak_memory(X, y[:, 0])[0] < X.nbytes


def test_result_is_independent_of_thread_count(monkeypatch):
    X, _, y = sines(3000, arms=1, columns=600)
    predictions = []
    for threads in 1, 3:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        predictions.append(SparseAdditiveRegressor().fit(X, y[:, 0]).predict(X))
    np.testing.assert_array_equal(*predictions)


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, [[1.0], [2.0]], [1.0, np.nan], "row 1"),
        ({}, [[1.0], [2.0]], [1.0], "2 rows"),
        ({}, pd.DataFrame({"age": [1.0, np.inf]}), [1.0, 2.0], "age"),
        ({"scale": False}, pd.DataFrame({"city": ["a", "b"]}), [1.0, 2.0], "city"),
        ({"rho": -1.0}, [[1.0], [2.0]], [1.0, 2.0], "rho"),
        ({"tol": 0.0}, [[1.0], [2.0]], [1.0, 2.0], "tol"),
        ({"kernel": "matern"}, [[1.0], [2.0]], [1.0, 2.0], "kernel"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unfitted(settings, X, y, message):
    model = SparseAdditiveRegressor(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "rho_")
    assert not hasattr(model, "n_features_in_")


def test_pandas_rows_are_paired_by_label():
    X = pd.DataFrame({"x": np.linspace(0, 1, 50)}, index=[f"row {row}" for row in range(50)])
    model = SparseAdditiveRegressor().fit(X, X["x"][::-1])
    assert model.score(X, X["x"]) == model.score(X, X["x"][::-1]) > 0.99


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rare_value", [0.0, 0.4])
def test_value_absent_from_quantizer_sample_is_fitted(convert, rare_value):
    X = np.random.default_rng(0).choice([-1.0, 1.0], (4000, 1))
    X[1::200] = rare_value  # the sample has only even rows, in which the column is binary
    y = 1.0 * (X[:, 0] == rare_value)
    assert SparseAdditiveRegressor(rho=1e-5, lam=1e-4).fit(convert(X), y).score(X, y) > 0.99
