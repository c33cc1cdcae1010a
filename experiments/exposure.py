"""What inclusion gives small groups, and its cost: python -m experiments.exposure DATA."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import protomf_jax as pm

from . import datasets
from .accuracy import DENSE, MODELS
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table


def main(data: Path, name: str = "ml-1m", out: Path = RESULTS, work: Path = WORK) -> None:
    """Exposure ÷ demand with and without inclusion. On ML-1M the group is films with no English."""
    source = "ml-1m-file-order" if name == "ml-1m" else name
    dataset, rows = datasets.load(source, data), []
    groups, labels = dataset.groups, [DENSE]
    if name == "ml-1m":
        films = {"item_file": data / "ml-1m-languages/movies.csv", "group_by": "english"}
        groups = pm.load_dataset(data / name, min_user=5, min_item=5, **films).groups  # type: ignore[arg-type]
        groups, labels = (
            groups and groups.compared(under=["no-English"]),
            [DENSE, "protomf, table", "ease"],
        )
    assert groups is not None
    for label in labels:
        runs = {run.seed: run for run in kept_runs(work / source / label, dataset, **MODELS[label])}
        regrouped = [dataclasses.replace(run, groups=groups) for run in runs.values()]
        off, on = ([run.with_inclusion(s).evaluate() for run in regrouped] for s in (0, 1))
        for strength, found in enumerate((off, on)):
            keys = {"model": label, "inclusion": strength}
            ndcg = np.array([own.by_user["full_ndcg@10"] for own in found])
            change = ndcg - [own.by_user["full_ndcg@10"] for own in off]
            rows.append(keys | _row("full_ndcg@10", ndcg))
            rows.append(keys | _row("relative change", change / (ndcg - change).mean()))
            for group in groups.under:
                own = [next(g for g in e.groups if g.group == group) for e in found]
                ratios = [g.exposure / g.demand for g in own]
                # The same users are in every seed, so their part of the margin does not shrink.
                by_users = 1.96 * np.mean([g.exposure_stderr / g.demand for g in own])
                by_seeds = pm.interval(ratios).margin if len(own) > 1 else 0
                margin = np.hypot(by_users, by_seeds)
                rows.append(keys | {"figure": group, "value": np.mean(ratios), "margin": margin})
    _write(out / f"exposure-{name}.csv", rows)


def _row(figure: str, values: Any) -> dict[str, Any]:
    return {"figure": figure, **pm.interval(values)._asdict()}


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_table(path, table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


if __name__ == "__main__":
    typer.run(main)
