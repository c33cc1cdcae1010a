"""The reports, in a real browser."""

import base64
import dataclasses
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from consistency_jax.cli import app as consistency
from consistency_jax.common.page import render
from protomf_jax import (
    Groups,
    Run,
    SweepResult,
    TrainConfig,
    save_report,
    save_run,
    synthetic_dataset,
    train,
)
from protomf_jax.cli import app as protomf
from protomf_jax.report.views import view
from tests.commands import refusal, run_json

ODD = ("<script>alert(1)</script>", r"$\frac$", "=1+1", "日本 <img src=x>", "W" * 200)
CUT_TABLES = """[...document.querySelectorAll('.scrolls')]
    .filter(table => table.scrollWidth > table.clientWidth + 1).map(table => table.innerText)"""
# A line of text is taller than its letters, so boxes may share a few pixels of height.
SPOILT_LABELS = """() => {
    const chart = document.querySelector('svg').getBoundingClientRect();
    const texts = [...document.querySelectorAll('text')];
    const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
    const boxes = texts.map(text => text.getBoundingClientRect());
    return texts.filter((_, n) =>
        shared(boxes[n], chart, 'left', 'right') < boxes[n].width - 1
        || shared(boxes[n], chart, 'top', 'bottom') < boxes[n].height - 1
        || boxes.slice(0, n).some(other => shared(boxes[n], other, 'left', 'right') > 1
            && shared(boxes[n], other, 'top', 'bottom') > 4)
    ).map(text => text.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def opened(browser):
    """Open a page at a desktop's width and a phone's, check it, and return its text."""

    def opened(path, charts):
        page, problems = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.set_default_timeout(0)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on(
            "request",
            lambda r: r.url.startswith(("data:", path.as_uri())) or problems.append(r),
        )
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * charts
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert not page.evaluate(CUT_TABLES)
        assert not problems
        texts = page.inner_text(".findings"), page.inner_text("body")
        sources = page.evaluate("[...document.images].map(image => image.src)")
        page.goto("about:blank")
        for chart in (base64.b64decode(source.split(",")[1]).decode() for source in sources):
            page.set_content(chart[chart.index("<svg") :])
            assert not page.evaluate(SPOILT_LABELS)
        page.close()
        return texts

    return opened


@pytest.fixture(scope="module")
def included():
    data = synthetic_dataset(users=200, items=150)
    ids = data.interactions.item_ids
    groups = Groups.from_labels(ids, dict(zip(ids, ODD * 30, strict=True))).compared(under=ODD[:1])
    data = dataclasses.replace(data, groups=groups, titles=ODD * 30)
    return train(data, TrainConfig(model="knn")).with_inclusion(1, floors={ODD[2]: 0.4})


def test_a_runs_page_opens_with_what_was_asked_reached_and_paid(opened, included, tmp_path):
    save_report(included, tmp_path / "report.html", users=["user-7"])
    findings, text = opened(tmp_path / "report.html", charts=4)
    after, before = included.evaluate(), included.with_inclusion(0).evaluate()
    asked, reached, cost, *_ = filter(None, findings.splitlines())
    exposure = next(group.exposure for group in after.groups if group.group == ODD[2])
    assert asked.startswith("Asked for") and f"{ODD[2]} at 40.00%" in asked
    assert reached == f"Reached: {ODD[2]} has {exposure:.2%} of the places for an aim of 40.00%."
    assert f"changes by {after.full.ndcg / before.full.ndcg - 1:+.1%}" in cost
    assert f"({ODD[0]}) get {after.pooled['under'].exposure:.1%}" in findings
    assert all(title in text for title in ODD)
    assert f"→ {exposure:.2%}" in text and f"{after.mix.gap:.1%}" in text


def test_a_report_names_only_the_users_that_were_asked_for(included, tmp_path):
    save_run(included.with_inclusion(0), tmp_path)

    def named(*flags):
        run_json(protomf, "report", tmp_path, "--overwrite", *flags)
        page = (tmp_path / "report.html").read_text("utf-8")
        return set(re.findall(r"user-\d+|Because of", page))

    assert named() == set()
    assert named("--user", "user-7") == {"user-7", "Because of"}
    assert "nobody" in refusal(protomf, "report", tmp_path, "--overwrite", "--user", "nobody")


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
    assert re.search(f"{row['consistency']:.1%} ± .* of them, against {row['normal']:.1%}", finding)
    assert "<b>$x.npy" in text


@pytest.mark.long
def test_pages_of_200_groups_and_of_a_comparison(opened, tmp_path):
    data, rng = synthetic_dataset(users=300, items=400), np.random.default_rng(0)
    ids, names = data.interactions.item_ids, [f"{n} {ODD[n % 5]}" for n in range(200)]
    groups = Groups.from_labels(ids, dict(zip(ids, names * 2, strict=False)))
    data = dataclasses.replace(data, groups=groups.compared(under=names[:3]))
    for name in ODD[1:]:
        run = Run.from_vectors(rng.normal(size=(300, 4)), rng.normal(size=(len(ids), 4)), data)
        save_run(run, tmp_path / name / "seed-0")
    save_report(run, tmp_path / "report.html")
    _, text = opened(tmp_path / "report.html", charts=1)
    assert all(name in text for name in names)

    arguments = "compare", *(tmp_path / name for name in ODD[1:]), "--out", tmp_path
    rows = [row for row in run_json(protomf, *arguments)["rows"] if row["figure"] == "full_ndcg@10"]
    finding, text = opened(tmp_path / "compare.html", charts=4)
    assert f"full NDCG@10 of {rows[0]['baseline_value']:.4f}" in finding
    assert all(f"{row['low']:+z.4f}" in text and row["model"] in text for row in rows)
    assert "--overwrite" in refusal(protomf, *arguments)


@pytest.mark.long
def test_a_sweeps_page_names_the_winner_and_lists_every_setting(opened, tmp_path):
    names, means = [f"setting-{n}" for n in range(200)], [*np.linspace(0.4, 0.3, 199), np.nan]
    ranking = pd.DataFrame({"setting": names, "dim": range(200), "mean": means, "stderr": 0.001})
    ranking["diverged"] = ranking["mean"].isna()
    found = SweepResult(pd.DataFrame({"seed": [0, 1, 2]}), ranking, TrainConfig(), 0)
    (tmp_path / "sweep.html").write_bytes(render("Sweep", view(found)))
    finding, text = opened(tmp_path / "sweep.html", charts=1)
    # Student's t is 4.303 for three seeds, and the means are 0.000505 apart.
    assert "setting-0 (dim 0)" in finding and "0.4000 ± 0.0043" in finding
    assert "8 of the other 198" in finding
    assert "setting-199\tdiverged" in text.replace("\n", "\t")


@pytest.mark.long
def test_the_page_of_prototypes_searches_and_marks_them_on_its_map(browser, tmp_path):
    data = dataclasses.replace(
        synthetic_dataset(users=200, items=150), titles=(*ODD * 29, "Fado é", *ODD[:4])
    )
    save_run(train(data, TrainConfig(dim=8, epochs=2)), tmp_path)
    rows = run_json(protomf, "prototypes", tmp_path, "--out", tmp_path)["rows"]
    page, problems = browser.new_page(viewport={"width": 360, "height": 700}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.goto((tmp_path / "prototypes.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.fill("input", "FADO E")
    expected = sum("Fado é" in row["titles"][:10] for row in rows)
    assert 0 < expected < len(rows) == page.locator("circle").count()
    shown, bright = page.locator("article:visible"), page.locator("circle:not(.faint)")
    assert shown.count() == bright.count() == expected
    shown.last.click()
    assert page.text_content("circle.chosen") == page.text_content("article.chosen h2")
    assert not problems
