import math
import pickle
import sys

import numpy as np
import pytest

optuna = pytest.importorskip("optuna")

from optuna.testing import pytest_samplers as suite  # noqa: E402

from kernelbandits.optimize.sampler import OptunaSampler  # noqa: E402

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestOptunaSuite(
    suite.BasicSamplerTestCase, suite.RelativeSamplerTestCase, suite.MultiObjectiveSamplerTestCase
):
    @pytest.fixture
    def sampler(self):
        return lambda: OptunaSampler(seed=0)


def compute_parabola(trial, high=5):
    return (trial.suggest_float("x", -5, high) - 2) ** 2


def compute_loss(trial):
    rate = trial.suggest_float("rate", 1e-5, 1, log=True)
    share = trial.suggest_float("share", 0, 1, step=0.05)
    units = trial.suggest_int("units", 1, 256, log=True)
    layers = trial.suggest_int("layers", 2, 10, step=2)
    kind = trial.suggest_categorical("kind", ["a", None, 3])
    trial.suggest_int("fixed", 1, 1)
    if kind == "a":
        trial.suggest_float("only for a", 0, 1)
    gaps = math.log10(rate) + 3, 3 * (share - 0.2), math.log(units / 30), (layers - 8) / 4
    return sum(gap**2 for gap in gaps) + (kind is not None)


def create_study(direction="minimize", **settings):
    return optuna.create_study(direction=direction, sampler=OptunaSampler(seed=0, **settings))


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_all_distribution_types_converge(direction, sign):
    study = create_study(direction, budget=60)
    study.optimize(lambda trial: sign * compute_loss(trial), n_trials=60)
    assert sign * study.best_value < 0.1


def test_pickled_study_replays():
    first = create_study()
    first.optimize(compute_loss, n_trials=10)
    second = pickle.loads(pickle.dumps(first))
    for each in first, second:
        each.optimize(compute_loss, n_trials=5)
    assert [t.params for t in first.trials] == [t.params for t in second.trials]


def test_failed_pruned_enqueued_and_concurrent_trials():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 3:
            raise RuntimeError
        if trial.number == 5:
            raise optuna.TrialPruned
        y = trial.suggest_float("y", 0, 1)
        return math.inf if trial.number == 7 else (x - 0.2) ** 2 + (y - 0.7) ** 2

    study = create_study(budget=40)
    study.optimize(objective, n_trials=10, catch=RuntimeError)
    study.enqueue_trial({"x": 0.9})
    study.optimize(objective, n_trials=30, n_jobs=2)
    assert study.trials[10].params["x"] == 0.9
    assert study.best_value < 1e-3


def test_workers_exclude_running_trials():
    storage, space = (
        optuna.storages.InMemoryStorage(),
        {"k": optuna.distributions.IntDistribution(0, 8)},
    )
    optuna.create_study(storage=storage, study_name="s")
    workers = [
        optuna.load_study(study_name="s", storage=storage, sampler=OptunaSampler(seed=0))
        for _ in range(2)
    ]
    workers[0].tell(workers[0].ask(space), 1.0)
    for turn in range(8):
        workers[turn % 2].ask(space)
    assert np.array_equal(sorted(trial.params["k"] for trial in workers[0].trials), range(9))


@pytest.mark.parametrize("style", ["signed", "clipped", "flag"])
def test_constraints_are_respected(style):
    def compute_constrained_loss(trial):
        x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
        violation = 3 - x - y
        if style != "flag":
            trial.set_constraint("sum", violation if style == "signed" else max(violation, 0))
        elif violation > 0:
            trial.set_constraint("sum", 1)
        return x**2 + y**2

    study = create_study()
    study.optimize(compute_constrained_loss, n_trials=40)
    assert sum(sum(trial.params.values()) >= 3 for trial in study.trials[-20:]) >= 8
    assert study.best_value < (4.6 if style == "signed" else 6)


def test_two_objectives_cover_pareto_set():
    def compute_losses(trial):
        x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
        return x**2 + y**2, -((x - 2) ** 2) - y**2

    study = optuna.create_study(directions=["minimize", "maximize"], sampler=OptunaSampler(seed=0))
    study.optimize(compute_losses, n_trials=35)
    xs = [trial.params["x"] for trial in study.best_trials if abs(trial.params["y"]) < 0.3]
    assert np.histogram(xs, 4, (0, 2))[0].min() >= 2


def test_hyperband_brackets_and_reuse():
    def compute_pruned_loss(trial):
        loss = compute_parabola(trial)
        for step in range(9):
            trial.report(loss + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    sampler = OptunaSampler(seed=0)
    for pruner in optuna.pruners.HyperbandPruner(1, 9), optuna.pruners.NopPruner():
        study = optuna.create_study(study_name="reused", sampler=sampler, pruner=pruner)
        study.optimize(compute_pruned_loss, n_trials=40)
        assert study.best_value < 0.05


def test_changed_range_stays_modeled():
    study = create_study()
    study.optimize(compute_parabola, n_trials=8)
    study.optimize(lambda trial: compute_parabola(trial, high=50), n_trials=20)
    assert np.median([trial.value for trial in study.trials[-10:]]) < 0.1


def test_resumed_seeded_study_repeats_no_draw():
    def compute_conditional_loss(trial):
        return trial.suggest_float(trial.suggest_categorical("solver", ["a", "b"]), 0, 1)

    storage = optuna.storages.InMemoryStorage()
    for _ in range(3):
        study = optuna.create_study(
            storage=storage, study_name="s", load_if_exists=True, sampler=OptunaSampler(seed=0)
        )
        study.optimize(compute_conditional_loss, n_trials=8)
    assert len({trial.value for trial in study.trials}) == 24


def test_maximum_float_is_a_penalty():
    def compute_penalized_loss(trial):
        loss = compute_parabola(trial)
        return sys.float_info.max if trial.params["x"] < 1 else loss

    study = create_study()
    study.optimize(compute_penalized_loss, n_trials=25)
    assert study.best_value < 0.01
