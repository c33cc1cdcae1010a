"""Tune EASE and ALS on validation, by climbing a ladder of values for each setting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from protomf_jax import Split, evaluate, leave_one_out

from . import datasets
from .records import RESULTS, Records
from .references import REFERENCES

Settings = dict[str, Any]

FILE = "references.csv"
FIGURES = ("sampled_ndcg@10", "full_ndcg@10")
LADDERS: dict[str, dict[str, list]] = {
    "ease": {"l2": [10, 30, 100, 300, 1000, 3000, 10000]},
    "als": {
        "factors": [32, 64, 128, 256, 512, 1024],
        "l2": [8, 15, 30, 60, 120, 240, 480],
        "alpha": [1, 2.5, 5, 10, 20, 40, 80],
    },
}
_RECENCY = [0.25, 0.5, 0.75, 1.0, 1.5, 2.0]
_START = {"ease": {"l2": 300}, "als": {"factors": 128, "l2": 60, "alpha": 10}}


def main(data: Path, out: Path = RESULTS, quick: bool = False) -> None:
    """Climb once for each figure; where there are times, again with our recency weighting."""
    names, records = [datasets.QUICK] if quick else datasets.NAMES, Records(out / FILE)
    datasets.require(names, data)
    for name in names:
        split = leave_one_out(datasets.load(name, data).interactions)
        for model, ladders in LADDERS.items():
            searches = [(ladders, _START[model] | {"recency": 0.0})]
            if split.train_age is not None:
                searches += [(ladders | {"recency": _RECENCY}, _START[model] | {"recency": 0.5})]
            for steps, start in searches:
                for figure in FIGURES[:1] if quick else FIGURES:
                    score = _scorer(records, name, split, model, figure)
                    start = climb(score, {"l2": steps["l2"]} if quick else steps, start)


def climb(score: Callable[[Settings], float], ladders: dict[str, list], at: Settings) -> Settings:
    """Move to the best neighbour, one rung away in one setting, until none is better."""
    while True:
        neighbours = [
            at | {name: ladder[rung]}
            for name, ladder in ladders.items()
            for rung in (ladder.index(at[name]) - 1, ladder.index(at[name]) + 1)
            if 0 <= rung < len(ladder)
        ]
        if (best := max([at, *neighbours], key=score)) == at:
            return at
        at = best


def tuned(folder: Path, name: str, model: str, figure: str, *, recency: bool = False) -> Settings:
    """The settings with the best validation figure."""
    if model not in LADDERS:
        return {}
    rows = pd.read_csv(folder / FILE)
    rows = rows[
        (rows["data"] == name) & (rows["model"] == model) & ((rows["recency"] > 0) == recency)
    ]
    best = rows.loc[rows[figure].idxmax()]
    return {n: (int if n == "factors" else float)(best[n]) for n in (*LADDERS[model], "recency")}


def _scorer(
    records: Records, name: str, split: Split, model: str, figure: str
) -> Callable[[Settings], float]:
    def score(settings: Settings) -> float:
        keys = {"data": name, "model": model, **settings}
        if (row := records.find(**keys)) is None:
            found = evaluate(*REFERENCES[model](split, **settings), split, part="validation")
            row = records.add(keys | {n: round(found.figures()[n], 5) for n in FIGURES})
            typer.echo(row, err=True)
        return row[figure]

    return score


if __name__ == "__main__":
    typer.run(main)
