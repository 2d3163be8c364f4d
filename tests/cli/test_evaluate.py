import json
import weakref

import numpy as np
import polars as pl
import pytest

import kernelbandits as kb
from kernelbandits.cli.app import main
from kernelbandits.evaluation import encoded_log
from kernelbandits.tables.files import delimited, formats

ROLES = ["--arm", "offer", "--reward", "paid"]


def draw_log(seed, rows=1200):
    """A voucher pays 1 for the over-fifties and -1 for the rest: the best policy earns 0.5."""
    rng = np.random.default_rng(seed)
    age, offer = rng.uniform(20, 80, rows), rng.choice(["none", "voucher"], rows)
    paid = rng.normal((offer == "voucher") * np.sign(age - 50), 0.5)
    return pl.DataFrame({"age": age, "offer": offer, "paid": paid, "chance": 0.5})


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(log, *arguments, status=0):
        log.write_csv(tmp_path / "log.csv")
        with pytest.raises(SystemExit) as stop:
            main(["evaluate", str(tmp_path / "log.csv"), *ROLES, *map(str, arguments)])
        assert stop.value.code == status
        return capsys.readouterr()

    return run


@pytest.fixture
def policy_file(tmp_path):
    log, policy = draw_log(0), kb.AdaptiveSparkle(["voucher", "none"])
    policy.learn_many(log.select("age"), log["offer"], log["paid"])
    policy.save(tmp_path / "policy.kb")
    return tmp_path / "policy.kb"


def test_default_cross_fits_and_prints_both_lifts(evaluate):
    out, err = evaluate(draw_log(0), "--propensity", "chance")
    assert "cross-fitted" in out
    assert "Lift over the best single arm" in out
    assert "Lift over the logging policy" in out
    assert out.endswith("The policy beats the best single arm.\n")
    assert "'age'" in err
    assert "'chance'" not in err


def test_json_matches_the_library_on_a_held_out_log(evaluate, policy_file):
    log = draw_log(1)
    output = json.loads(evaluate(log, "--propensity", "1/2", "--policy", policy_file, "--json").out)
    result = kb.evaluate(kb.load(policy_file), log, log["offer"], log["paid"], 0.5)
    assert output["value"] == pytest.approx(result.value)
    assert output["lift_over_best_arm"]["low"] == pytest.approx(result.lift_over_best_arm.low)
    assert output["supported"]
    assert not output["cross_fitted"]
    assert output["value"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("rows", [1200, 400])
def test_policy_file_is_cross_fitted_on_its_training_rows(evaluate, policy_file, rows):
    out, err = evaluate(draw_log(0)[:rows], "--propensity", 0.5, "--policy", policy_file, "--json")
    assert json.loads(out)["cross_fitted"]
    assert "has learnt from rows of this log" in err


def test_unsupported_estimate_prints_unknown(evaluate, policy_file):
    log = draw_log(2).filter(offer="none")
    out, _ = evaluate(log, "--propensity", 1, "--policy", policy_file)
    assert "cannot support" in out
    assert (
        next(line for line in out.splitlines() if line.startswith("Policy")).split()[1] == "unknown"
    )


def test_allowed_column_restricts_the_policy(evaluate, policy_file):
    log = draw_log(2).filter(offer="none").with_columns(_allowed=pl.lit('["none"]'))
    output = json.loads(evaluate(log, "--propensity", 1, "--policy", policy_file, "--json").out)
    assert output["supported"]
    assert output["value"] == pytest.approx(log["paid"].mean())


def test_budget_options_print_lifts_and_write_the_report(evaluate, tmp_path):
    targeting = ["--control", "NONE", "--cost", "voucher=0.2", "--max-share", 0.25]
    out, _ = evaluate(
        draw_log(0), "--propensity", "chance", *targeting, "--report", tmp_path / "page.html"
    )
    lift = next(line for line in out.splitlines() if line.startswith("Lift over the control"))
    assert float(lift.split()[4]) == pytest.approx(0.25 * 0.8, abs=0.05)
    assert out.endswith("The policy beats the control. The policy beats random targeting.\n")
    assert "Gain against budget" in (tmp_path / "page.html").read_text("utf-8")


def test_outcome_column_stops_the_command_until_it_is_confirmed(evaluate):
    log, arguments = draw_log(0).with_columns(refund=-pl.col("paid")), ["--propensity", "chance"]
    assert "'refund'" in evaluate(log, *arguments, status=1).err.splitlines()[-1]
    evaluate(log, *arguments, "--features", "refund", "--method", "snips")


def test_group_and_estimated_propensities(evaluate):
    log = draw_log(0).drop("chance").with_columns(shop=pl.int_range(1200) % 3)
    out, err = evaluate(log, "--propensity", "estimate", "--group", "shop")
    assert "no hidden confounder" in out
    assert "too few groups" in out
    assert "'shop'" not in err


def test_arm_range_evaluates_a_numeric_arm(evaluate):
    doses = np.random.default_rng(1).uniform(0, 10, 1200)
    log = draw_log(0).with_columns(
        offer=doses, paid=pl.col("paid") - (doses - 7) ** 2 / 4, chance=0.1
    )
    output = json.loads(
        evaluate(log, "--propensity", "chance", "--arm-range", "0:10:1", "--json").out
    )
    assert output["supported"]
    assert output["best_arm"] == pytest.approx(7, abs=1)


def test_slates_of_a_catalog_are_compared_with_the_logging_policy(evaluate, tmp_path):
    rng, items = np.random.default_rng(1), tmp_path / "items.csv"
    pl.DataFrame({"item": list("abcde"), "quality": range(5)}).write_csv(items)
    arms, slots = rng.random((500, 5)).argsort(axis=1)[:, :2].ravel(), np.arange(1000) % 2
    columns = {
        "age": rng.random(500).repeat(2),
        "offer": np.array(list("abcde"))[arms],
        "slot": slots,
    }
    log = pl.DataFrame(columns | {"paid": rng.normal(arms), "chance": 1 / (5 - slots)})
    out, _ = evaluate(log, "--propensity", "chance", "--position", "slot", "--arm-features", items)
    assert float(out.split("Policy")[1].split()[0]) == pytest.approx(3.5, abs=0.25)
    assert out.endswith("The policy beats the logging policy.\n")


def test_unknown_method_is_a_one_line_error(evaluate):
    _, err = evaluate(draw_log(0), "--propensity", 0.5, "--method", "magic", status=1)
    assert err == "error: the method is one of ips, snips, dm, dr, not 'magic'\n"


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_large_file_is_read_in_bounded_memory(tmp_path, monkeypatch, capsys, name):
    log, path = draw_log(3, 6000), tmp_path / name
    (log.write_csv if name.endswith(".csv") else log.write_parquet)(path)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40_000)
    monkeypatch.setattr(formats, "BLOCK_CELLS", 8000)
    monkeypatch.setattr(encoded_log, "MAX_CACHED_BYTES", 0)
    live_arrays, live_row_counts = weakref.WeakValueDictionary(), []

    def record_live_rows(self, encoded=encoded_log.EncodedLog._encode_batches):
        for batch in encoded(self):
            live_arrays[id(batch.row_indices)] = batch.row_indices
            live_row_counts.append(sum(map(len, live_arrays.values())))
            yield batch

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(encoded_log.EncodedLog, "_encode_batches", record_live_rows)
        main(["evaluate", str(path), *ROLES, "--propensity", "chance", "--json"])
    assert max(live_row_counts) <= 3000
    output = json.loads(capsys.readouterr().out)
    policy, fields = kb.AdaptiveSparkle(["none", "voucher"]), (log["offer"], log["paid"], 0.5)
    whole = kb.evaluate(policy, log.select("age"), *fields, cross_fit=True)
    assert output["rows"] == 6000
    assert (output["low"], output["high"]) == pytest.approx((whole.low, whole.high), abs=2e-3)


def test_hillstrom_arm_values_match_the_group_means(data_dir, evaluate):
    log = pl.read_csv(data_dir / "hillstrom.csv.gz", infer_schema=False)[:12_000]
    log = log.rename({"segment": "offer", "visit": "paid"})
    outcomes = ["--drop", "conversion", "--drop", "spend"]
    out, err = evaluate(log, "--propensity", "1/3", *outcomes, "--json")
    output = json.loads(out)
    assert "'history'" in err and "'spend'" not in err
    assert output["lift_over_logging"]["low"] > 0
    for arm, visits in log.group_by("offer").agg(pl.col("paid").cast(float).mean()).rows():
        assert output["arms"][arm]["value"] == pytest.approx(visits, abs=0.005)
