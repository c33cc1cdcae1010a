"""What the commands print for people."""

import dataclasses
import io
import re
import sys
import types

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

from consistency_jax import progress_bar
from consistency_jax.cli import app as consistency
from consistency_jax.common.cli.terminal import show_table, show_view
from consistency_jax.common.grids import Grid
from consistency_jax.common.views import Section, View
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
    sampled, hits = found["test"]["sampled"], round(full["hr@10"] * full["users"])
    assert (full["hr@10_low"], full["hr@10_high"]) == pytest.approx(
        stats.binomtest(hits, full["users"]).proportion_ci(), abs=0.001
    )
    ends = f"({100 * full['hr@10_low']:.1f}–{100 * full['hr@10_high']:.1f})"
    assert f"{full['hr@10']:.1%} {ends} of users" in shown.splitlines()[0]
    assert "95% margin" in shown and "standard error" not in shown
    (line,) = (line for line in shown.splitlines() if f"{sampled['ndcg@10']:.4f} (" in line)
    assert "sampled" in line and shown.index(line) > shown.index("Top 10 of all items")


def test_a_long_table_folds_to_the_groups_that_matter(saved):
    found, folder = saved
    folded, whole = (
        set(re.findall(r"^(country-\d+)", run(protomf, "evaluate", folder, *flag).stdout, re.M))
        for flag in ((), ("--all-rows",))
    )
    worst = min(found["groups"], key=lambda group: group["exposure"] / group["demand"])
    largest = max(found["groups"], key=lambda group: group["demand"])
    assert (len(folded), len(whole)) == (12, 55)
    assert {"country-00", worst["group"], largest["group"]} <= folded


def test_the_headline_names_the_lowest_group_of_its_table(saved):
    shown = run(protomf, "evaluate", saved[1], "--all-rows").stdout
    ratios = dict(re.findall(r"^(country-\d+)(?: \(under\))? +([\d.]+) ", shown, re.M))
    name, ratio = re.search(r"Of all groups, (\S+) gets least.*: ([\d.]+) ", shown).groups()
    assert len(ratios) == 55 and ratios[name] == ratio == min(ratios.values(), key=float)


def test_a_narrow_terminal_gets_a_table_in_pieces_with_every_figure_whole():
    rows = [("a name of several words", *(f"0.{n}000 ± 0.0100" for n in range(9)))]
    view = View([], [Section(table=Grid(("Group", *"ABCDEFGHI"), rows))])
    show_view(view, console=Console(file=(text := io.StringIO()), width=60))
    assert max(map(len, text.getvalue().splitlines())) <= 60
    assert all(cell in text.getvalue() for cell in rows[0][1:])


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
