"""The dial's test figures: python -m experiments.inclusion.price DATA NAME."""

from pathlib import Path

import typer

import protomf_jax as pm

from .. import datasets
from ..records import RESULTS, write_table


def main(
    data: Path,
    name: str,
    by: str = "auto",
    seeds: int = 5,
    strengths: str = "0.25,0.5,0.75,1",
    out: Path = RESULTS / "inclusion",
) -> None:
    """Train a table of users with several seeds, and turn the dial on them."""
    dataset = datasets.load(name, data)
    runs = [pm.train(dataset, pm.TrainConfig(users="table"), seed=seed) for seed in range(seeds)]
    found = pm.frontier(runs, list(map(float, strengths.split(","))), by=by)
    rows = found.rows.assign(pool=" ".join(found.pool), target=found.target, seeds=seeds)
    write_table(out / f"{name}.csv", rows)


if __name__ == "__main__":
    typer.run(main)
