"""The page, as a real browser shows it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import kernelbandits as kb
from kernelbandits import storage
from kernelbandits.report import plots
from kernelbandits.report.page import write_page


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium to test the report in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Writes a report and opens it. The page may fetch nothing and log no error."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    path = tmp_path / "report.html"

    def open_report(policy, *contexts, **options):
        write_page(policy, path, *contexts, **options)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert set(requests) == {path.as_uri()}
    assert not errors


def test_page_has_all_sections_and_fits_the_viewport(open_report, policy, customers):
    page = open_report(policy, evaluation=kb.evaluate(policy, *customers, 1 / 3))
    assert "beats the best single arm" in page.inner_text("#earnings")
    assert "letter" in page.locator("#arms tr", has_text="region is “north”").inner_text()
    assert "seldom change the arm: income" in page.inner_text("#columns")
    assert page.locator("#curves h3").all_inner_texts()[:3] == ["region", "age", "income"]
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert all(plot.bounding_box()["height"] > 30 for plot in page.locator("svg").all())


def test_user_text_is_escaped(open_report):
    column = '"><script>document.title = 1</script>'
    levels = ["</text></svg><img src=x>", "=1+1", r"$\frac{$", "{{ 7 * 7 }}", "東京"]
    arms = ["<script>alert(1)</script>", "_a & <b>"]
    rng = np.random.default_rng(0)
    cells, chosen = rng.choice(levels, 600), rng.choice(arms, 600)
    policy = kb.AdaptiveSparkle(arms)
    policy.learn_many({column: cells}, chosen, (chosen == arms[0]) == np.isin(cells, levels[:2]))

    page = open_report(policy, title="</title><i>mine")
    assert page.title() == "</title><i>mine"
    assert page.locator("script, img, i").count() == 0
    assert page.inner_text("#curves h3") == column
    labels_drawn = page.locator("#curves svg text").all_text_contents()
    assert {*levels, *arms} <= set(labels_drawn)


def test_dates_flags_and_missing_values_are_drawn(open_report):
    rng, rows = np.random.default_rng(1), 2000
    days, member, score = rng.integers(700, size=rows), rng.random(rows) < 0.5, rng.random(rows)
    frame = pd.DataFrame(
        {
            "joined": np.datetime64("2023-06-01") + days,
            "member": member,
            "score": np.where(score < 0.3, np.nan, score),
        }
    )
    arms = rng.integers(2, size=rows)
    policy = kb.AdaptiveSparkle(2)
    policy.learn_many(frame, arms, rng.normal(arms * (days / 175 - 3 + member + 2 * (score < 0.3))))
    labels_drawn = open_report(policy).locator("#curves svg text").all_text_contents()
    assert {"2024", "true", "false", "missing"} <= set(labels_drawn)


def test_page_follows_the_budget_of_the_evaluation(open_report, policy, customers):
    targeting = {"control": "nothing", "costs": {"call": 1, "letter": 2}, "max_share": 0.2}
    result = kb.evaluate(
        kb.baselines.LinUcb(policy.arms), *customers, 1 / 3, "snips", cross_fit=True, **targeting
    )
    page = open_report(policy, evaluation=result)
    assert "beats random targeting" in page.inner_text("#earnings")
    assert "Random targeting" in page.locator("#earnings svg text").all_text_contents()
    assert "80.0%" in page.locator("#arms svg text").all_text_contents()


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_page_holds_no_identifier_and_no_unused_level(tmp_path, is_reloaded):
    rng = np.random.default_rng(2)
    customer, arms, plan = (rng.integers(count, size=2000) for count in (20, 2, 2))
    contexts = {
        "contact": [f"user{index}@example.org" for index in customer],
        "diagnosis": rng.choice(["asthma", "diabetes"], 2000),
        "plan": np.where(np.arange(2000) < 3, "bespoke", np.array(["free", "paid"])[plan]),
    }
    policy = kb.AdaptiveSparkle(2)
    policy.learn_many(
        contexts, arms, rng.normal(rng.normal(size=(20, 2))[customer, arms] + (arms == plan))
    )
    assert set(policy.selected_features()) == {"contact", "plan"}
    write_page(
        storage.loads(storage.dumps(policy)) if is_reloaded else policy,
        tmp_path / "page.html",
        contexts,
    )
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "paid" in page
    assert not [text for text in ("example.org", "asthma", "bespoke", "(level") if text in page]


def test_numeric_arm_has_a_response_curve(open_report):
    rng, policy = np.random.default_rng(3), kb.AdaptiveSparkle(kb.Real(0, 10, step=0.5))
    weights, doses = rng.uniform(40, 100, 1000), rng.uniform(0, 10, 1000)
    policy.learn_many({"weight": weights}, doses, rng.normal(-((doses - weights / 14) ** 2)))
    assert "Expected reward" in open_report(policy).locator("#arms svg text").all_text_contents()
    doses, rewards = plots.plot_arm_curve(policy).axes[0].lines[0].get_data()
    assert doses[rewards.argmax()] == pytest.approx(5, abs=0.5)
    weights, medians = plots.plot_curves(policy, "weight").axes[0].lines[0].get_data()
    assert medians == pytest.approx(weights / 14, abs=1)


def test_catalog_page_names_only_the_arm_columns_that_matter(open_report):
    rng = np.random.default_rng(4)
    items = {"brand": rng.choice(["acme", "zeta"], 60), "supplier": rng.choice(["p-1", "p-2"], 60)}
    policy, arms = kb.AdaptiveSparkle(60, arm_features=items), rng.integers(60, size=1000)
    policy.learn_many(rng.normal(size=(1000, 1)), arms, rng.normal(items["brand"][arms] == "acme"))
    page = open_report(policy)
    assert page.locator("#arm-columns h3").all_inner_texts() == ["brand"]
    assert {"acme", "zeta"} <= set(page.locator("#arm-columns svg text").all_text_contents())


def test_untrained_and_baseline_policies_get_a_page(open_report, customers):
    policy = kb.baselines.LinUcb(["nothing", "call", "letter"])
    assert "learnt nothing yet" in open_report(policy).inner_text("main")
    policy.learn_many(*customers)
    assert "--table" in open_report(policy).inner_text("main")
    assert "letter" in open_report(policy, customers[0]).inner_text("#arms")
