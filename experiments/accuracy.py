"""Every model at its defaults, beside the tuned reference points."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from protomf_jax import Dataset, Evaluation, TrainConfig, compare, summarize, train

from . import datasets
from .records import RESULTS, write_table
from .tune_models import STARTS

PARTS = ("validation", "test")
FIGURES = ("sampled_ndcg@10", "full_ndcg@10")
_SEEDS = (0, 1, 2)
_SHOWN = ["sampled_hr@10", "sampled_ndcg@10", "full_hr@10", "full_ndcg@10"]

ByPart = dict[str, dict[int, Evaluation]]


def main(
    data: Path,
    name: str = "ml-1m",
    model: Annotated[list[str] | None, typer.Option(help="[default: all]")] = None,
    out: Path = RESULTS,
    quick: bool = False,
) -> None:
    """Write and print means over three seeds, and ProtoMF's validation lead on each reference."""
    name = datasets.QUICK if quick else name
    dataset = datasets.load(name, data)
    ours = dict(_models(dataset, model or list(STARTS), quick))
    references = dict(_references(dataset, quick))
    summaries = {
        (label, part): summarize({label: arm}, figures=_SHOWN)
        .set_index("figure")
        .drop(columns="model")
        for label, parts in (ours | references).items()
        for part, arm in parts.items()
    }
    table = pd.concat(summaries, names=["model", "part"]).reset_index()
    write_table(out / f"accuracy-{name}.csv", table)
    print(table.pivot_table("value", ["part", "model"], "figure", sort=False).round(4).to_string())
    if "protomf" in ours:
        own = {"protomf": ours["protomf"]["validation"]}
        leads = pd.concat(
            compare({label: parts["validation"]} | own, figures=FIGURES)
            for label, parts in references.items()
        )
        write_table(out / f"leads-{name}.csv", leads)
        print(leads[["baseline", "figure", "difference", "low", "high"]].round(4).to_string())


def _models(dataset: Dataset, names: list[str], quick: bool) -> Iterator[tuple[str, ByPart]]:
    configs: dict[str, dict] = {name: {"model": name} for name in names}
    if dataset.interactions.has_times:
        configs |= {f"{n}, recency 0": {"model": n, "recency": 0} for n in names}
    smaller: dict = {"epochs": 2, "dim": 8} if quick else {}
    for label, settings in configs.items():
        typer.echo(label, err=True)
        config = TrainConfig(**settings, **smaller)
        runs = [train(dataset, config, seed=seed) for seed in _SEEDS]
        yield label, {part: {run.seed: run.evaluate(part) for run in runs} for part in PARTS}


def _references(dataset: Dataset, quick: bool) -> Iterator[tuple[str, ByPart]]:
    """Each tuned once. Those that draw nothing are fitted once, and count for each seed."""
    for model in ("popularity", "knn", "ease", "als"):
        typer.echo(model, err=True)
        first = train(dataset, TrainConfig(model=model, dim=8 if quick else None))
        runs = {
            s: train(dataset, first.config, seed=s) if s and model == "als" else first
            for s in _SEEDS
        }
        yield model, {part: {s: run.evaluate(part) for s, run in runs.items()} for part in PARTS}


if __name__ == "__main__":
    typer.run(main)
