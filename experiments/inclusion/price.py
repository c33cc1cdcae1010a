"""The dial's test figures and its time: python -m experiments.inclusion.price DATA NAME."""

import time
from pathlib import Path

import numpy as np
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
    """Train the default model with several seeds, and turn the dial on them."""
    dataset, runs, shares = datasets.load(name, data), [], []
    for seed in range(seeds):
        start = time.perf_counter()
        runs.append(pm.train(dataset, seed=seed))
        trained = time.perf_counter()
        runs[-1].with_inclusion(1, by=by)
        shares.append((time.perf_counter() - trained) / (trained - start))
        typer.echo(f"Seed {seed}: inclusion adds {shares[-1]:.1%} to training", err=True)
    found = pm.frontier(runs, list(map(float, strengths.split(","))), by=by)
    rows = found.rows.assign(pool=" ".join(found.pool), target=found.target, seeds=seeds)
    write_table(out / f"{name}.csv", rows.assign(extra_time=np.max(shares)))
    write_table(out / f"{name}-groups.csv", found.groups)


if __name__ == "__main__":
    typer.run(main)
