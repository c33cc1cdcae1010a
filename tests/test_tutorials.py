"""Each tutorial runs as written, and shows what its text says that it shows."""

import re
from pathlib import Path

import pytest

import protomf_jax as pm
from experiments.tutorials import PICTURE, followed
from protomf_jax.cli import app
from tests.commands import run_json

GUIDE = Path(__file__).parents[1] / "docs/guide"


def follow(name, folder):
    text = (GUIDE / f"tutorial-{name}.md").read_text("utf-8")
    renewed, names = followed(text, folder)
    assert renewed.count("```text") == text.count("```text")
    assert {path.name for path in folder.glob("*.png")} == set(PICTURE.findall(text))
    return names


def test_a_page_gets_the_output_of_its_blocks_in_place_of_the_old(tmp_path):
    first, second = "```python\nn = 6\n```\n", "```python\nprint(n * 7)\n```\n"
    page = f"{first}\n```text\nstale\n```\nThen\n{second}"
    assert followed(page, tmp_path)[0] == f"{first}Then\n{second}\n```text\n42\n```\n"


@pytest.mark.long
def test_the_mean_is_inconsistent_and_a_ridge_query_beats_it(tmp_path):
    names = follow("averages", tmp_path)
    assert names["audit"].estimate.value[0] < 0.1 < 0.7 < names["noise"].estimate.value[0]
    recall = names["found"].to_frame().set_index("method")["recall@20"]
    assert (recall[["ridge", "whitened"]] / recall["mean"]).between(1.25, 1.35).all()


@pytest.mark.long
def test_small_cultures_get_half_their_demand_and_inclusion_all_of_it(tmp_path):
    names = follow("fairness", tmp_path)
    demand = sum(group.demand for group in names["before"].groups if group.role == "under")
    assert 0.4 < names["before"].figures()["under_exposure"] / demand < 0.65
    assert names["after"]["under_exposure"] == pytest.approx(demand, rel=0.03)
    off, _, on = names["frontier"].to_frame().itertuples()
    assert abs(on.ndcg_change) < on.ndcg_change_margin and on.hit_rate > off.hit_rate
    assert set(names["cultures"]) >= {"major-1", "minor-1"}
    assert "minor-3" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.long
def test_own_towers_are_compared_typeset_and_served_without_their_code(tmp_path):
    names = follow("own-model", tmp_path)
    gated, ease = names["comparison"].differences.itertuples()
    assert gated.low < 0 < gated.high and ease.high < 0
    assert re.search(r"begin\{tabular}.*Gated.*EASE", (tmp_path / "table.tex").read_text(), re.S)
    saved = pm.load_run(tmp_path / "gated")
    assert (saved.name, saved.custom["terms"]) == ("Gated", ["short_items"])
    served = run_json(app, "recommend", tmp_path / "gated", "--user", "user-0", "--top", 3)["rows"]
    with_code = pm.Recommender(names["runs"]["Gated"][0]).recommend("user-0", top=3)
    assert [row["item"] for row in served] == with_code["item"].tolist()
