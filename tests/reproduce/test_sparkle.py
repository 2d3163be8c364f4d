import numpy as np
import polars as pl
import pytest

from kernelbandits.cli.app import main
from kernelbandits.datasets import Dataset
from kernelbandits.evaluation.problems import sines
from kernelbandits.evaluation.simulation import simulate
from kernelbandits.reproduce import sparkle, sparkle_claims, sparkle_examples, sparkle_runs
from kernelbandits.reproduce.sparkle_runs import DEFAULTS, FROM_ZERO, PRINTED, SPARKLE, Run, Setting


def test_reproduction_writes_figures_and_data(tmp_path, monkeypatch):
    reduced = Setting(K=2, s=1, d=5, T=20)
    for parameter, values in ("d", (5, 9)), ("T", (20, 30)), ("s", (1, 2, 3)):
        settings = [reduced._replace(**{parameter: value}) for value in values]
        monkeypatch.setitem(sparkle_runs.SWEEPS, parameter, settings)
    monkeypatch.setattr(sparkle_runs, "COMPARISONS", [reduced, reduced._replace(K=3)])
    contexts, _, rewards = sines(20, columns=4)
    real, completed_count = {"warfarin": Dataset(pl.DataFrame(contexts), rewards)}, []

    report = sparkle.run(tmp_path, 2, real, progress=completed_count.append)

    assert completed_count[-1] == 2 * sum(map(len, sparkle.plan_runs(real)))
    for name in "scaling", "log-log", "comparisons", "regions", "support-gap", "warfarin":
        assert (tmp_path / f"sparkle-{name}.png").read_bytes().startswith(b"\x89PNG")
        assert len(pl.read_csv(tmp_path / f"sparkle-{name}.csv")) > 1
    assert "| baselines that SPARKLE beats, K=2, s=1, d=5 | 4 of 4 | 0 of 4 |" in report
    assert "AdaptiveSparkle" in report
    assert "| first epoch as printed, uniform | 20 | 10 |" in report

    regions = pl.read_csv(tmp_path / "sparkle-regions.csv").filter(epoch=4)
    outside = regions["x1"] ** 2 + regions["x2"] ** 2 > 10
    best = np.take(sparkle_examples.REGIONS, np.where(outside, 1, 2))
    assert np.mean(regions["region"].to_numpy() == best) > 0.9


def test_printed_first_epoch_exceeds_comparison_horizon():
    for setting in sparkle_runs.COMPARISONS:
        policy = sparkle_runs.create_policy(Run(setting, SPARKLE, PRINTED), setting.K, setting.T, 0)
        policy.learn(np.zeros(setting.d), 0, 0.0)
        assert policy.schedule.epoch_length(policy.epoch) > setting.T


def open_dask_client(jobs):
    distributed = pytest.importorskip("distributed")
    cluster = {"n_workers": 1, "threads_per_worker": jobs, "dashboard_address": None}
    return distributed.Client(host="127.0.0.1", **cluster)


@pytest.mark.parametrize("open_executor", [sparkle_runs.open_process_pool, open_dask_client])
def test_executor_matches_serial_result(open_executor):
    contexts, _, rewards = sines(90, columns=4)
    problems = Setting(3, 1, 5, 90), Dataset(pl.DataFrame(contexts), rewards)
    runs = [Run(problem, SPARKLE, DEFAULTS) for problem in problems]
    serial = sparkle_runs.simulate_runs(runs, 3, None, lambda completed_count: None)
    with open_executor(2) as executor:
        parallel = sparkle_runs.simulate_runs(runs, 3, executor, lambda completed_count: None)
    np.testing.assert_array_equal(serial, parallel)
    assert len(np.unique(np.array(serial)[:, :, -1])) == 6


@pytest.mark.parametrize("policy", sparkle_runs.EPOCH_POLICIES)
def test_epoch_batches_match_sequential_simulation(policy):
    setting = Setting(K=3, s=1, d=5, T=200)
    contexts, _, rewards = sines(setting.T, arms=3, sparsity=1, columns=5)
    run = Run(setting, policy, FROM_ZERO, sparsity=1, c1=1e-4)
    batched, single = (sparkle_runs.create_policy(run, 3, setting.T, seed=0) for _ in range(2))
    arms = sparkle_runs.simulate_by_epochs(batched, contexts, rewards)
    np.testing.assert_array_equal(arms, simulate(single, contexts, rewards).arms)
    assert batched.epoch == 2


def test_interval_has_nominal_coverage():
    draws = np.random.default_rng(0).normal(size=(10, 4000))
    band = sparkle_claims.compute_interval(draws)
    assert np.mean((band["low"] < 0) & (band["high"] > 0)) == pytest.approx(0.95, abs=0.01)
    normal_half_width = 1.96 * draws.std(axis=0) / np.sqrt(10)  # too narrow for ten seeds
    assert np.mean(np.abs(band["mean"]) < normal_half_width) < 0.94


def test_scaling_fits_recover_power_and_logarithm():
    values = np.array([10.0, 20.0, 80.0])
    scaling = pl.concat(
        pl.DataFrame({"parameter": parameter, "reading": PRINTED, "value": values, "mean": regret})
        for parameter, regret in [("T", 3 * values**0.35), ("d", 5 + 7 * np.log(values))]
    )
    assert sparkle_claims.fit_scaling_laws(scaling)["slope"].to_list() == pytest.approx([0.35, 7])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sparkle", "--warfarin", "absent.csv"], "absent.csv"),
        (["sparkle", "--seeds", "1"], "at least 2 seeds"),
        (["kernels", "--jobs", "2"], "reproduce sparkle"),
    ],
)
def test_invalid_arguments_fail_before_output_is_created(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["reproduce", *arguments, "-o", str(tmp_path / "out")])
    assert exit_info.value.code == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
