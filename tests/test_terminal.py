"""What the commands print for people."""

import dataclasses
import re
import sys
import types

import numpy as np
import pytest

from consistency_jax import progress_bar
from consistency_jax.cli import app as consistency
from consistency_jax.common.cli.terminal import show_table
from protomf_jax import Groups, Run, save_run, synthetic_dataset
from protomf_jax.cli import app as protomf
from tests.commands import run, run_json


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A random model of 55 countries, of which a tiny one is marked, on a random split."""
    data, rng = synthetic_dataset(users=300, items=400), np.random.default_rng(0)
    ids = data.interactions.item_ids
    labels = {own: f"country-{n % 54 + 1 if n else 0:02}" for n, own in enumerate(ids)}
    groups = Groups.from_labels(ids, labels).compared(under=["country-00"])
    data = dataclasses.replace(data, groups=groups, test_share=0.3)
    model = Run.from_vectors(rng.normal(size=(300, 4)), rng.normal(size=(len(ids), 4)), data)
    save_run(model, folder := tmp_path_factory.mktemp("terminal") / "run")
    return run_json(protomf, "evaluate", folder), folder


def test_the_finding_leads_and_each_margin_is_95_percent(saved):
    found, folder = saved
    shown, full = run(protomf, "evaluate", folder).stdout, found["test"]["full"]
    assert f"{full['hr@10']:.1%} ± {196 * full['hr@10_stderr']:.1f} of" in shown.splitlines()[0]
    assert f"{full['ndcg@10']:.4f} ± {1.96 * full['ndcg@10_stderr']:.4f}" in shown
    assert "95% margin" in shown and "standard error" not in shown


def test_a_long_table_folds_to_the_groups_that_matter(saved):
    found, folder = saved
    folded, whole = (
        set(re.findall(r"^ (country-\d+)", run(protomf, "evaluate", folder, *flag).stdout, re.M))
        for flag in ((), ("--all-rows",))
    )
    measured = [group for group in found["groups"] if not group["too_small"]]
    worst = min(measured, key=lambda g: (g["exposure"] + 1.96 * g["exposure_stderr"]) / g["demand"])
    largest = max(found["groups"], key=lambda group: group["demand"])
    assert (len(folded), len(whole)) == (12, 55)
    assert {"country-00", worst["group"], largest["group"]} <= folded


def test_validation_stands_apart_from_a_test_that_holds_out_more(saved):
    found, folder = saved
    shown = run(protomf, "evaluate", folder).stdout
    assert f"{found['validation']['full']['hr@10']:.4f} ±" not in shown
    assert f"the test {found['data']['parts']['test'] / 300:.1f}, so the two cannot" in shown


@pytest.mark.long
def test_a_diagnosis_gives_no_second_consistency_for_its_k(tmp_path):
    np.save(path := tmp_path / "table.npy", np.random.default_rng(0).normal(1, size=(200, 8)))
    arguments = "audit", path, "--k", 2, "--trials", 50, "--diagnose"
    found, shown = run_json(consistency, *arguments), run(consistency, *arguments).stdout
    audited, diagnosed = found["rows"][0]["consistency"], found["diagnosis"]["consistency"]
    assert abs(audited - diagnosed) > 0.001
    assert f"{audited:.4f}" in shown and f"{diagnosed:.3f}" not in shown


def test_a_column_that_holds_nothing_is_left_out(capsys):
    show_table(("Group", "Local", "Users"), [("a", "n/a", "1"), ("b", "", "n/a")], labels=1)
    assert re.findall("Group|Local|Users", capsys.readouterr().out) == ["Group", "Users"]


@pytest.mark.parametrize(("last", "line"), [(9, "9 of 9 runs"), (4, "4 of 9 runs; finished")])
def test_a_log_of_progress_ends_on_the_last_update(capsys, last, line):
    with progress_bar("runs") as progress:
        for done in range(last + 1):
            progress(done, 9)
    assert capsys.readouterr().err.splitlines()[-1] == line


def test_a_notebook_gets_one_bar_that_is_replaced_in_place(monkeypatch, capsys):
    outputs, updates = [], []

    def display(bundle, *, raw, display_id):
        outputs.append(bundle)
        return types.SimpleNamespace(update=lambda bundle, raw: updates.append(bundle))

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    with progress_bar("<runs>") as progress:
        for done in range(10):
            progress(done, 9)
    assert len(outputs) == 1 and capsys.readouterr() == ("", "")
    assert updates[-1]["text/html"].endswith('value="9" max="9"></progress> 9 of 9 &lt;runs&gt;')
