"""Our ALS beside implicit's, at equal settings."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer
from scipy import sparse

from protomf_jax import (
    TrainConfig,
    baseline_model,
    evaluate,
    evaluate_model,
    fit_baseline,
    interval,
)

from .. import datasets
from ..implicit_export import implicit_als
from .clocks import describe_machine, matmul_rate


def main(
    data: Path,
    name: str = "ml-1m",
    dim: int = 128,
    ridge: float = 60,
    confidence: float = 10,
    seeds: int = 5,
) -> None:
    """Full NDCG@10 on validation, where both read the training part alone, and a fit's time."""
    split = datasets.load(name, data).split()
    unvalidated = dataclasses.replace(split, validation=sparse.csr_array(split.train.shape))
    config = TrainConfig(model="als", dim=dim, ridge=ridge, confidence=confidence, recency=0)
    equal = {
        "factors": dim,
        "l2": ridge,
        "alpha": confidence,
        "iterations": config.filled("epochs"),
    }
    ours, theirs = [], []
    for seed in range(seeds):
        fitted, *clocks = _timed(fit_baseline, unvalidated, config, seed)
        model = baseline_model(*fitted[:2])
        ours.append((evaluate_model(model, split, part="validation").full.ndcg, *clocks))
        (users, items), *clocks = _timed(implicit_als, split, **equal, seed=seed)
        theirs.append((evaluate(users, items, split, part="validation").full.ndcg, *clocks))

    print(describe_machine(matmul_rate()))
    for label, rows in (("Our ALS", ours), ("implicit's ALS", theirs)):
        ndcgs, walls, cpus = zip(*rows, strict=True)
        value, margin = interval(ndcgs)
        print(
            f"{label} on {name}: full NDCG@10 {value:.4f} ± {margin:.4f} over {seeds} seeds; "
            f"{statistics.median(walls):.1f} s ({statistics.median(cpus):.1f} CPU s); "
            f"the first, with any compilation, {walls[0]:.1f} s ({cpus[0]:.1f} CPU s)"
        )


def _timed(function: Callable, *arguments: Any, **options: Any) -> tuple[Any, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    typer.run(main)
