"""The holdout, the confidence sequence and the dashboard."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from benchmarks.service.coverage import DISTRIBUTIONS, compute_exclusion_rate, compute_lift
from kernelbandits.baselines import Uniform


@pytest.mark.parametrize("subject_count", [100, 4000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_aa_runs_rarely_exclude_zero(name, subject_count):
    assert compute_exclusion_rate(DISTRIBUTIONS[name], subject_count) <= 0.05


def test_aa_check_detects_ignored_clustering_and_a_true_effect():
    assert compute_exclusion_rate(DISTRIBUTIONS["gaussian"], 100, ignore_subjects=True) > 0.2
    assert compute_exclusion_rate(DISTRIBUTIONS["gaussian"], 4000, effect=0.5) > 0.9


def test_results_match_a_recomputation_from_the_responses(start_server, db, tmp_path):
    Uniform(["a", "b", "c"]).save(tmp_path / "uniform.kb")
    server = start_server(db, policy=tmp_path / "uniform.kb", control="a", holdout=0.3)
    rng, frames = np.random.default_rng(0), []
    for batch_index in range(3):
        subjects = rng.integers(200, size=300)
        requests = [
            {"id": f"{batch_index}-{index}", "context": {}, "subject": int(subject)}
            for index, subject in enumerate(subjects)
        ]
        frame = pd.DataFrame(server.post_batch("/decisions", requests)).assign(subject=subjects)
        frame["reward"] = 1e6 + rng.normal(2.0 * (frame.arm != "a"))
        server.post_batch("/rewards", frame[["id", "reward"]].to_dict("records"))
        server.experiment.settle_batch()
        frames.append(frame)
    frame, results = pd.concat(frames), server.get_json("/results")

    by_subject = frame.groupby("subject").holdout
    assert (by_subject.nunique() == 1).all()
    assert stats.binomtest(int(by_subject.first().sum()), by_subject.ngroups, 0.3).pvalue > 0.01
    assert {*frame.arm[frame.holdout]} == {"a"}
    for arm, rows in frame.groupby("arm"):
        assert results["arms"][arm]["share"] == len(rows) / len(frame)
        assert results["arms"][arm]["mean_reward"] == pytest.approx(rows.reward.mean(), abs=1e-6)
        assert rows.probability.to_numpy() == pytest.approx(0.7 / 3 + 0.3 * (arm == "a"))
    columns = frame.subject, frame.holdout, frame.reward - 1e6
    expected = compute_lift(*(column.to_numpy() for column in columns))
    lift = results["lift_over_control"]
    assert (lift["value"], lift["low"], lift["high"]) == pytest.approx(expected)
    assert 0 < lift["low"] < 4 / 3 < lift["high"]
    assert f"kernelbandits_lift_over_control_low {lift['low']}" in server.http.get("/metrics").text


def test_comparison_restarts_only_if_its_settings_change(start_server, sqlite):
    for index, (holdout, expected_count) in enumerate([(0.5, 10), (0.5, 20), (0.2, 10)]):
        server = start_server(sqlite, control="a", holdout=holdout)
        server.send_traffic(index, 10)
        server.send_traffic(f"without control {index}", 10, allowed=["b", "c"])
        lift = server.get_json("/results")["lift_over_control"]
        assert lift["policy_reward_count"] + lift["holdout_reward_count"] == expected_count
        server.stop()


def test_drift_detection_is_reported(start_server, sqlite):
    server = start_server(sqlite, policy=None, arms=["a", "b"])
    rng = np.random.default_rng(0)
    for batch_index, sign in enumerate([1] * 4 + [-1]):
        requests = [{"id": f"{batch_index}-{i}", "context": {"x": i % 2}} for i in range(100)]
        rewards = [
            {"id": each["id"], "reward": rng.normal(sign * (each["arm"] == "ab"[i % 2]), 0.3)}
            for i, each in enumerate(server.post_batch("/decisions", requests))
        ]
        server.post_batch("/rewards", rewards)
        metrics_before = server.http.get("/metrics").text
        server.run_tasks()
    assert 'kernelbandits_column_importance{column="x"}' in metrics_before
    assert "kernelbandits_drift_detections 0.0" in metrics_before
    assert "2023-11-14 22:20:00" in server.http.get("/dashboard").text.partition('id="drift"')[2]
    metrics = server.http.get("/metrics").text
    assert "kernelbandits_drift_detections 1.0" in metrics


def test_dashboard_renders_in_a_browser_without_other_requests(launch_server, sqlite, wait_until):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium to test the dashboard in a browser")
    markup = "<img src=x>"
    options = ["--arms", f"a,b,{markup}", "--control", markup, "--holdout", "0.3"]
    server = launch_server(sqlite, *options, KERNELBANDITS_TOKEN="secret").wait_until_ready()
    server.http.headers["Authorization"] = "Bearer secret"
    assert "Too few rewards" in server.http.get("/dashboard").text
    for batch_index in range(1, 4):
        server.send_traffic(batch_index, 200)
        wait_until(lambda count=200 * batch_index: server.get_health()["learnt"] == count)

    url, requests, messages = f"{server.http.base_url}/dashboard", set(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            http_credentials={"username": "", "password": "secret"},
            viewport={"width": 380, "height": 700},
        )
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(url)
        assert f"The policy beats “{markup}”" in page.inner_text("#lift")
        assert page.locator("#lift polygon").bounding_box()["height"] > 10
        assert markup in page.inner_text("#arms")
        assert page.locator("#versions tr").count() > 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert (requests, messages) == ({url}, [])
