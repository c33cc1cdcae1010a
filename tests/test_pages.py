"""The reports, in a real browser."""

import dataclasses
import shutil

import numpy as np
import pytest

from consistency_jax.cli import app as consistency
from protomf_jax import Groups, TrainConfig, save_report, synthetic_dataset, train
from tests.commands import run_json

ODD = ("<script>alert(1)</script>", r"$\frac$", "=1+1", "日本 <img src=x>", "W" * 200)


@pytest.fixture(scope="module")
def opened():
    """Open a page at a phone's width, check that it is sound, and return its text."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)

        def opened(path, charts):
            page, problems = browser.new_page(viewport={"width": 360, "height": 700}), []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda problem: problems.append(problem))
            page.on(
                "request",
                lambda r: r.url.startswith(("data:", path.as_uri())) or problems.append(r),
            )
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert (
                page.evaluate("[...document.images].map(i => i.naturalWidth > 0)")
                == [True] * charts
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert not problems
            return page.inner_text("#finding"), page.inner_text("body")

        yield opened


def test_a_runs_page_states_its_figures_and_keeps_titles_as_text(opened, tmp_path):
    data = synthetic_dataset(users=200, items=150)
    ids = data.interactions.item_ids
    groups = Groups.from_labels(ids, dict(zip(ids, ODD * 30, strict=True))).compared(under=ODD[:1])
    data = dataclasses.replace(data, groups=groups, titles=ODD * 30)
    trained = train(data, TrainConfig(model="mf", dim=8, inclusion=1))
    save_report(trained, tmp_path / "report.html")
    finding, text = opened(tmp_path / "report.html", charts=5)
    found = trained.evaluate()
    assert f"For {found.full.hit_rate:.1%} of users" in finding
    assert f"({ODD[0]}) get {found.pooled['under'].exposure:.1%}" in finding
    assert all(title in text for title in ODD)
    assert f"{trained.inclusion.rows[0]['target']:.2%}" in text
    assert f"{found.mix.gap:.1%}" in text


@pytest.mark.long
def test_a_tables_page_states_its_figures(opened, tmp_path):
    np.save(
        table := tmp_path / "<b>$x.npy", rows := np.random.default_rng(0).normal(2, size=(200, 8))
    )
    arguments = "audit", table, "--k", "2,10", "--trials", 50, "--out", tmp_path
    lines = [f"{row},{ODD[row % 5]}" for row in range(200)]
    (items := tmp_path / "items.csv").write_text("\n".join(["item,group", *lines]))
    found = run_json(consistency, *arguments, "--diagnose", "--item-file", items)
    row, diagnosis = found["rows"][1], found["diagnosis"]
    finding, text = opened(tmp_path / "audit.html", charts=2)
    assert (diagnosis["main_cause"], diagnosis["hubs"][0]["item"]) == (
        "mean",
        str(rows.sum(1).argmax()),
    )
    assert "The largest cause is a mean far from 0" in finding
    assert all(name in text for name in ODD)
    assert f"{row['consistency']:.1%} of its items, against {row['normal']:.1%}" in finding
    assert "<b>$x.npy" in text
