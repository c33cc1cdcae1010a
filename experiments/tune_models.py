"""Tune every model's defaults on validation, with one search and one budget for all."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from protomf_jax import DivergedError, TrainConfig, train

from . import datasets
from .records import RESULTS, Records

Settings = dict[str, float]

FILE = "models.csv"
DATA = ("ml-1m", "lastfm-2k", "ml-latest-small", "demo")
FIGURES = ("sampled_ndcg@10", "full_ndcg@10")
BUDGET, _LEAST_GAIN = 12, 0.0005
_FACTORS = {
    "l2_total": 1.5,
    "l2_growth": 1.5,
    "score_scale": 1.5,
    "tower_rate_factor": 3,
    "tower_l2_factor": 3,
    "learning_rate": 2,
}
_COMMON = {"l2_growth": 0.4, "learning_rate": 0.04}
_TOWERS = {"score_scale": 8, "tower_rate_factor": 0.03, "tower_l2_factor": 0.3}
STARTS: dict[str, Settings] = {
    "protomf": {"l2_total": 130, **_COMMON, **_TOWERS},
    "u-protomf": {"l2_total": 140, **_COMMON, **_TOWERS},
    "i-protomf": {"l2_total": 100, **_COMMON, **_TOWERS},
    "mf": {"l2_total": 6.5, **_COMMON, "score_scale": 1},
    "acf": {"l2_total": 20, **_COMMON, **_TOWERS, "score_scale": 4000},
}


def main(
    data: Path,
    out: Path = RESULTS,
    model: Annotated[list[str] | None, typer.Option()] = None,
    quick: bool = False,
) -> None:
    """Print the settings with the best mean of sampled and full NDCG@10 over the data sets."""
    names, records = [datasets.QUICK] if quick else DATA, Records(out / FILE)
    datasets.require(names, data)
    loaded = {name: datasets.load(name, data) for name in names}

    def score(model: str, settings: Settings) -> float:
        total = 0.0
        for name, dataset in loaded.items():
            keys = {"data": name, "model": model, **settings}
            if (row := records.find(**keys)) is None:
                fixed = {"model": model, "users": "table"} | ({"epochs": 2} if quick else {})
                try:
                    run = train(dataset, TrainConfig(**fixed | settings))  # type: ignore[arg-type]
                    figures = run.evaluate("validation").figures()
                except DivergedError:
                    figures = dict.fromkeys(FIGURES, 0.0)
                row = records.add(keys | {n: round(figures[n], 5) for n in FIGURES})
                typer.echo(row, err=True)
            total += sum(row[n] for n in FIGURES)
        return total / (len(loaded) * len(FIGURES))

    for name in model or STARTS:
        best = search(lambda s, name=name: score(name, s), STARTS[name], 2 if quick else BUDGET)  # type: ignore[misc]
        print(name, best)


def search(score: Callable[[Settings], float], at: Settings, budget: int) -> Settings:
    """Take each setting in turn up or down while that helps, until `budget` have been tried."""
    scores = {tuple(at.values()): score(at)}
    while True:
        tried = len(scores)
        for name in at:
            for factor in (_FACTORS[name], 1 / _FACTORS[name]):
                start = at
                while len(scores) < budget:
                    moved = at | {name: float(f"{at[name] * factor:.2g}")}
                    if (key := tuple(moved.values())) not in scores:
                        scores[key] = score(moved)
                    if scores[key] < scores[tuple(at.values())] + _LEAST_GAIN:
                        break
                    at = moved
                if at != start:
                    break
        if len(scores) == tried:
            return at


if __name__ == "__main__":
    typer.run(main)
