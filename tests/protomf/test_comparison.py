import dataclasses
import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from consistency_jax import InputError
from experiments.intervals import SPREADS, comparisons
from protomf_jax import (
    Comparison,
    Evaluation,
    TrainConfig,
    compare,
    evaluate,
    export_run,
    format_comparison,
    interval,
    load_run,
    save_run,
    summarize,
    synthetic_dataset,
    train,
)
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json


def arm(values, first_seed=0):
    """`values` is seeds × figures × users."""
    return {
        first_seed + seed: Evaluation(
            None, None, [], {}, dict(zip("abc", own, strict=False)), ("", "test")
        )
        for seed, own in enumerate(values)
    }


def test_without_seed_noise_it_is_the_paired_t_interval():
    base, own = np.random.default_rng(0).normal(size=(2, 1, 2, 40))
    table = compare({"base": arm([*base] * 2), "own": arm([*own] * 2)}, level=0.9)
    for row, first, second in zip(table.itertuples(), base[0], own[0], strict=True):
        expected = stats.ttest_rel(second, first).confidence_interval(0.95)
        assert (row.low, row.high) == pytest.approx(tuple(expected))


def test_without_user_noise_the_margins_of_unpaired_seeds_add_in_squares():
    base, own = [0.1, 0.4, 0.2], [0.5, 0.9, 0.6, 1.4]
    arms = {n: arm(np.multiply.outer(v, np.ones((1, 9)))) for n, v in (("b", base), ("o", own))}
    margins = (np.ptp(stats.ttest_1samp(v, 0).confidence_interval()) / 2 for v in (base, own))
    row = compare(arms).iloc[0]
    assert row.high - row.difference == pytest.approx(np.hypot(*margins))


@pytest.mark.long
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("seeds", "spread"), [(3, "unequal"), (4, "equal"), (5, "none")])
def test_intervals_hold_the_true_difference_and_are_narrow_enough_to_use(seeds, spread, paired):
    covered, margin = comparisons(seeds, SPREADS[spread], paired=paired, repeats=400)
    # 2.3 standard errors below 95%.
    assert covered >= 0.925
    assert margin < {3: 0.06, 4: 0.025, 5: 0.015}[seeds]


def test_two_seeds_that_differ_give_the_seeds_needed_in_place_of_an_interval():
    base, own = np.random.default_rng(0).normal(size=(2, 3, 1, 400))
    two = Comparison.from_arms({"a": arm(base[:2]), "b": arm(own[:2] + 1)})
    assert two.differences.loc[0, ["low", "high", "differs"]].isna().all()
    assert two.differences["seeds_needed"].tolist() == [3]
    assert "A verdict needs 3 seeds of each model" in repr(two) and "[" not in repr(two)
    three = compare({"a": arm(base), "b": arm(own + 1)})
    assert three["differs"].all() and three["seeds_needed"].isna().all()


def test_models_without_a_hit_are_not_known_to_be_exactly_equal():
    none = {0: Evaluation(None, None, [], {}, {"full_hr@10": np.zeros(50)}, ("", "test"))}
    exact = stats.binomtest(0, 50).proportion_ci().high
    assert exact <= summarize({"a": none})["margin"][0] < 1.1 * exact
    assert exact <= compare({"a": none, "b": none})["high"][0] < 1.1 * exact


@pytest.fixture(scope="module")
def three_models():
    """`good` is clearly higher than `base` in both figures, and `same` in neither."""
    base = np.random.default_rng(0).random((2, 500)) / 2
    names, shifts = ("full_ndcg@10", "gini"), {"base": 0, "good_50%": 0.2, "same": -1e-4}
    runs = {
        model: Evaluation(
            None, None, [], {}, dict(zip(names, base + by, strict=True)), ("", "test")
        )
        for model, by in shifts.items()
    }
    return Comparison.from_arms({model: {0: run, 1: run} for model, run in runs.items()})


def test_latex_has_labels_the_best_in_bold_and_marks_for_clear_differences(three_models):
    text = three_models.to_latex()
    rows = [
        line.split(" & ") for line in text.splitlines() if line.startswith(("base", "good", "same"))
    ]
    looks = [[("textbf" in cell, "uparrow" in cell) for cell in row[1:]] for row in rows[:3]]
    assert looks == [
        [(False, False), (False, False)],
        [(True, True), (False, True)],
        [(False, False), (True, False)],
    ]
    assert re.findall(r"label\{(.*)\}", text) == ["tab:comparison", "tab:comparison-2"]
    assert r"\label{tab:main}" in three_models.to_latex("tab:main")
    with pytest.raises(InputError, match="label"):
        three_models.to_latex("a}b")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_packages_and_fits_the_page(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(runs)
    run(app, "compare", "poor", "a_|&b", "--out", tmp_path)
    (tmp_path / "groups.tex").write_text(load_run("poor/0").evaluate().to_latex())
    body = r"\input{compare}\input{groups}"
    paper = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", paper]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log


def test_a_real_difference_is_found_and_single_seeds_get_no_verdict():
    base, own = np.random.default_rng(0).normal(size=(2, 5, 2, 400))
    own[:, 1] += 0.3
    assert compare({"a": arm(base), "b": arm(own)}).differs.tolist() == [False, True]
    assert compare({"a": arm(base[:1]), "b": arm(own[:1])}).differs.isna().all()


def test_a_model_that_draws_nothing_does_not_vouch_for_a_single_seed_of_another():
    base, own = np.random.default_rng(0).normal(size=(2, 1, 1, 400))
    assert compare({"a": arm([*base] * 3), "b": arm(own + 1)}).differs.isna().all()
    assert compare({"a": arm([*base] * 3), "b": arm([*own + 1] * 2)}).differs.all()


def test_a_margin_counts_the_noise_of_a_seed_with_a_user_once():
    rng = np.random.default_rng(0)
    margins = [interval(rng.normal(size=(20, 100))).margin for _ in range(200)]
    # Counted with both the seeds and the users, it would be 1.46 times the true margin.
    assert 1 < np.mean(margins) / (1.96 / 2000**0.5) < 1.25


def test_the_tables_hold_each_models_figures():
    base, own = np.random.default_rng(0).normal(size=(2, 1, 2, 40))
    arms = {"=base": arm(base), "own, 50%": arm(own)}
    low, high = stats.ttest_1samp(own[0, 1], 0).confidence_interval()
    row = summarize(arms).iloc[-1]
    assert (row.value - row.margin, row.value + row.margin) == pytest.approx((low, high))
    table = pd.read_csv(io.StringIO(format_comparison(arms, "csv")), index_col="model")
    assert table.index.tolist() == ["'=base", "own, 50%"]
    assert table["b"].tolist() == pytest.approx([base[0, 1].mean(), own[0, 1].mean()])
    assert table["b_difference"].iloc[1] == pytest.approx((own - base)[0, 1].mean())
    line = rf"own, 50\% & {row.value:.4f} $\pm$ {row.margin:.4f} \\".replace("-", "$-$")
    assert line in format_comparison(arms, "latex", figures=["b"]).splitlines()


def test_evaluations_must_face_one_test_but_need_no_times_or_groups():
    dataset, rng = synthetic_dataset(users=60, items=40), np.random.default_rng(0)
    split = dataset.split()
    vectors = [rng.normal(size=(count, 3)) for count in split.train.shape]
    timed = dataclasses.replace(split, train_age=np.zeros(split.train.nnz, np.int32))
    arms = {"run": {0: evaluate(*vectors, timed, groups=dataset.groups)}}
    table = compare(arms | {"export": {0: evaluate(*vectors, split)}})
    assert set(table["difference"]) == {0}
    with pytest.raises(InputError, match="of run and export differ in their split"):
        compare(arms | {"export": {0: evaluate(*vectors, dataset.split(1))}})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, dataset = tmp_path_factory.mktemp("runs"), synthetic_dataset(users=300, items=200)
    good = TrainConfig(model="mf", users="table", dim=8, epochs=8)
    for name, config in (("poor", dataclasses.replace(good, learning_rate=1e-6)), ("a_|&b", good)):
        for seed in range(3):
            save_run(train(dataset, config, seed=seed), folder / name / str(seed))
    save_run(train(dataset, good, split_seed=1), folder / "other")
    for name, source in (("export", "poor/0"), ("other-export", "other")):
        export_run(load_run(folder / source), folder / name)
    return folder


def test_an_export_equals_its_run_in_any_metric(runs):
    figures = "map@5,coverage,under_exposure"
    found = run_json(app, "compare", runs / "export", runs / "poor/0", "--figures", figures)
    assert [(row["figure"], row["difference"]) for row in found["rows"]] == [
        *(("full_map@5", 0), ("coverage", 0), ("under_exposure", 0))
    ]
    shown = run(app, "compare", runs / "export", runs / "a_|&b", "--format", "csv").stdout
    table = pd.read_csv(io.StringIO(shown))
    assert table["seeds"].tolist() == [1, 3]
    assert table["coverage"][0] == pytest.approx(found["rows"][1]["value"])


def test_the_command_groups_seeds_and_reports_accuracy_and_fairness(runs):
    found = run_json(app, "compare", runs / "poor", runs / "a_|&b")
    rows = {row["figure"]: row for row in found["rows"]}
    assert {"full_hr@10", "under_exposure", "mean_rank_gap", "long_tail_mean_rank"} <= set(rows)
    each = [run_json(app, "evaluate", path) for path in (runs / "a_|&b").iterdir()]
    ndcg = rows["sampled_ndcg@10"]
    assert ndcg["value"] == pytest.approx(np.mean([e["test"]["sampled"]["ndcg@10"] for e in each]))
    (alone,) = run_json(
        app, "compare", runs / "poor", runs / "a_|&b", "--figures", "sampled_ndcg@10"
    )["rows"]
    assert alone["differs"]
    assert alone["low"] > max(ndcg["low"], 0)
    loose = run_json(app, "compare", *sorted(runs.glob("poor/*")), *runs.glob("a_*/*"))
    assert [row["low"] for row in loose["rows"]] == [row["low"] for row in found["rows"]]


@pytest.mark.parametrize(
    ("style", "name"),
    [("table", "a_|&b"), ("markdown", r"a\_\|\&b"), ("LaTeX", r"a\_\textbar{}\&b")],
)
def test_names_stay_text_in_every_format(runs, monkeypatch, style, name):
    monkeypatch.chdir(runs)
    shown = run(app, "compare", "poor", "a_|&b", "--format", style, "--figures", "full_ndcg@10")
    rows = [line.lstrip("| ") for line in shown.stdout.splitlines()]
    assert sum(row.startswith(name) and "NDCG@10" in row for row in rows) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("poor other", "different splits"),
        ("poor other-export", "other-export is on another split"),
        ("poor", "seeds of one model"),
        ("poor nowhere", "nowhere is neither"),
        ("poor a_|&b --level 95", "such as 0.95"),
        ("poor a_|&b --figures ful_hr@10", "Did you mean 'full_hr@10'"),
    ],
)
def test_bad_input_is_named(runs, monkeypatch, arguments, cause):
    monkeypatch.chdir(runs)
    assert cause in refusal(app, "compare", *arguments.split())
