"""Models at their defaults beside the tuned baselines: python -m experiments.accuracy DATA."""

from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from protomf_jax import Evaluation, compare, summarize

from . import datasets
from .kept_runs import SEEDS, WORK, kept_runs
from .records import RESULTS, write_table
from .tune_models import STARTS

PARTS = ("validation", "test")
DEFAULT, DENSE = "protomf, history", "protomf, dense"
BASELINES = ("popularity", "knn", "ease", "als")
MODELS: dict[str, dict[str, Any]] = {
    **{f"{name}, history": {"model": name, "users": "history"} for name in STARTS},
    DENSE: {"users": "history", "prototypes": "dense"},
    **{f"{name}, table": {"model": name, "users": "table"} for name in STARTS},
    **{
        f"{name}, table, recency 0": {"model": name, "users": "table", "recency": 0}
        for name in STARTS
    },
    **{name: {"model": name} for name in BASELINES},
}
_SHOWN = ["sampled_hr@10", "sampled_ndcg@10", "full_hr@10", "full_ndcg@10", "full_recall@20"]


def main(
    data: Path,
    name: str = "ml-1m",
    model: Annotated[list[str] | None, typer.Option(help=f"Of: {'; '.join(MODELS)}.")] = None,
    out: Path = RESULTS,
    work: Path = WORK,
    seeds: int = len(SEEDS),
    quick: bool = False,
) -> None:
    """Renew these models' means over seeds, and the default model's lead on each of them."""
    name = datasets.QUICK if quick else name
    dataset, found = datasets.load(name, data), dict[tuple[str, str], dict[int, Evaluation]]()
    for label in model or [DEFAULT, DENSE, *BASELINES]:
        smaller: dict[str, Any] = {"dim": 8} if quick and label not in BASELINES[:-1] else {}
        runs = kept_runs(work / name / label, dataset, range(seeds), **MODELS[label], **smaller)
        for part in PARTS:
            done = {run.seed: run for run in runs}
            figures = {seed: run.evaluate(part, cutoffs=[20]) for seed, run in done.items()}
            found[label, part] = {seed: figures[r.seed] for seed, r in enumerate(runs)}
    table = pd.concat(
        summarize({label: arm}, figures=_SHOWN).assign(part=part)
        for (label, part), arm in found.items()
    )[["model", "part", "figure", "value", "margin", "seeds"]]
    _renew(out / f"accuracy-{name}.csv", table, "model")
    print(table.pivot_table("value", ["part", "model"], "figure", sort=False).round(4).to_string())
    others = [label for label, part in found if part == "test" and label != DEFAULT]
    if (DEFAULT, "test") in found and others:
        leads = pd.concat(
            compare({own: found[own, "test"] for own in (label, DEFAULT)}, figures=["full_ndcg@10"])
            for label in others
        )
        _renew(out / f"leads-{name}.csv", leads, "baseline")


def _renew(path: Path, table: pd.DataFrame, key: str) -> None:
    if path.exists():
        earlier = pd.read_csv(path)
        table = pd.concat([earlier[~earlier[key].isin(table[key])], table])
    write_table(
        path, table.sort_values(key, key=lambda x: x.map(list(MODELS).index), kind="stable")
    )


if __name__ == "__main__":
    typer.run(main)
