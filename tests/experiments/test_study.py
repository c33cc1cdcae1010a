import re

import numpy as np
import pandas as pd
import pytest
import typer
from scipy import stats

from experiments import accuracy_page, datasets, long_tailed, markdown, result_pages
from experiments.records import RESULTS
from experiments.study import __main__ as study
from experiments.study import page, plan, verdicts
from experiments.study.bench import QUICK_SIZES
from protomf_jax import TrainConfig, train


def test_the_rule_takes_the_smallest_gap_among_the_accurate_and_skips_a_diverged_seed():
    rows = [
        ({}, 0.50, 3.0),
        ({"k_item": 12}, 0.48, 0.0),
        ({"k_item": 25}, 0.495, -2.0),
        ({"k_item": 40}, 0.491, 1.0),
        ({"k_item": 60}, 0.50, 0.0),
        ({"k_item": 60}, np.nan, np.nan),
        ({"spread_item": 1}, 0.40, 0.0),
        ({"spread_user": 1}, 0.45, 9.0),
        ({"k_user": 5, "spread_user": 1}, 0.50, 9.0),
        ({"zero_sum": 0.1}, 0.50, 9.0),
    ]
    runs = pd.DataFrame(plan.KNOBS | own | {plan.ACCURACY: a, plan.GAP: g} for own, a, g in rows)
    chosen = plan.choose(runs)
    assert chosen[plan.FILTER] == plan.KNOBS | {"k_item": 40}
    assert chosen[plan.SPREAD] == plan.KNOBS | {"spread_user": 1}
    assert chosen[plan.BOTH]["k_user"] == 5


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((-2, -1, -1), "confirmed"),
        ((-2, -1, 1), "contradicted"),
        ((-1, 2, 1), "not confirmed"),
        ((-2, -1, 1, -3), "confirmed"),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(interval, verdict):
    assert verdicts.judge(*interval) == verdict
    assert verdicts.overall([verdict, "confirmed"]) == verdict
    assert verdicts.overall([verdict, "not comparable"]) != "confirmed"


@pytest.mark.parametrize(
    ("maker", "results", "paths"),
    [(page, RESULTS / "study", [page.PAGE]), (accuracy_page, RESULTS, accuracy_page.PAGES)],
)
def test_a_page_holds_what_the_committed_results_give(maker, results, paths):
    text, blocks = "".join(path.read_text("utf-8") for path in paths), maker.blocks(results)
    assert markdown.filled(text, blocks) == text
    assert set(re.findall("<!-- (.+) -->", text)) == {"end", *filter(blocks.get, blocks)}


def test_missing_data_is_named_with_its_source(tmp_path, capsys):
    with pytest.raises(typer.Exit) as stop:
        study.main(tmp_path, work=tmp_path / "work")
    message = capsys.readouterr().err
    assert stop.value.exit_code == 2
    assert all(word in message for word in ("ratings.dat", "grouplens.org", "tracks.csv"))


@pytest.mark.long
def test_the_quick_study_writes_every_table_and_resumes(tmp_path):
    study.main(tmp_path, work=tmp_path, quick=True)
    folder = tmp_path / "quick" / datasets.QUICK
    blocks = page.blocks(folder.parent)
    assert len(list(folder.glob("figure-*.png"))) == 3
    assert all(text and "nan" not in text for text in blocks.values())

    geometry = pd.read_csv(folder / "geometry.csv", index_col="model")
    assert geometry.pair_rms[plan.SPREAD].max() < geometry.pair_rms[plan.BASELINE].min()
    (cluster,) = (e for e in verdicts.evidence(folder) if e.claim == "cluster")
    expected = stats.ttest_1samp(
        geometry.pair_rms[plan.BASELINE] - 128**-0.5, 0
    ).confidence_interval()
    assert (cluster.low, cluster.high) == pytest.approx(tuple(expected))

    lane = pd.read_csv(folder / "published.csv", index_col=["model", "seed"]).loc[plan.BOTH, 1]
    knobs = {name: lane[name] for name in ("k_user", "k_item", "spread_user", "spread_item")}
    config = TrainConfig(preset="published-lastfm", **QUICK_SIZES, **knobs)
    alone = train(datasets.load(datasets.QUICK, tmp_path), config, seed=1).evaluate().figures()
    assert lane[plan.GAP] == pytest.approx(alone[plan.GAP], abs=0.02)
    assert lane[plan.ACCURACY] == pytest.approx(alone[plan.ACCURACY], abs=0.002)

    trained = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    table = (folder / "table-1.csv").read_text()
    study.main(tmp_path, ["table-2", "table-1"], work=tmp_path, quick=True)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")} == trained
    assert (folder / "table-1.csv").read_text() == table


@pytest.mark.long
def test_the_study_takes_a_copy_of_lfm_2b(tmp_path):
    long_tailed.main(tmp_path / "lfm-2b", users=150, items=400, interactions=6000)
    steps = ["table-2", "table-1"]
    study.main(tmp_path, steps, "lfm-2b", work=tmp_path / "work", out=tmp_path / "out", quick=True)
    table = pd.read_csv(tmp_path / "out/lfm-2b/table-2.csv")
    assert table["under_exposure"].between(0.001, 0.9).all()


@pytest.mark.parametrize("path", result_pages.PAGES)
def test_the_pages_on_inclusion_and_repair_show_the_results_files(path):
    text = path.read_text(encoding="utf-8")
    assert markdown.filled(text, result_pages.blocks(RESULTS)) == text
