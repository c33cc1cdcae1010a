"""Runs that are trained once, and shared by the scripts that read them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from protomf_jax import Dataset, Run, TrainConfig, load_run, save_run, train

WORK = Path("runs/experiments")
SEEDS = (0, 1, 2)


def kept_runs(
    folder: Path, dataset: Dataset, seeds: Sequence[int] = SEEDS, **settings: Any
) -> list[Run]:
    """One for each seed. Delete `folder` to train anew.

    A baseline is tuned once, and one that draws nothing counts for every seed.
    """
    config, runs = TrainConfig(**settings), []
    for seed in seeds:
        if not ((place := folder / f"seed-{seed}") / "run.json").exists():
            typer.echo(f"Training {place}", err=True)
            save_run(train(dataset, config, seed=seed), place)
        runs.append(load_run(place))
        config = runs[0].config or config
        if config.is_baseline and config.model != "als":
            return runs * len(seeds)
    return runs
