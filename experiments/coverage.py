"""How often the 95% intervals of the conditional method hold the truth."""

from typing import Any

import jax
import numpy as np
import typer

from consistency_jax import normal, simulate

SHAPE: dict[str, Any] = {"items": 10**9, "dim": 128, "k": [2, 3, 5, 10]}
BUDGETS: list[Any] = [{"trials": 200}, {"trials": 1000}, {"tolerance": 0.01}, {"tolerance": 0.005}]


def main(seeds: int = 1000) -> None:
    """The truth is a run of a million trials, whose error is negligible beside these."""
    truth = simulate(jax.random.key(seeds), normal(), trials=10**6, **SHAPE).estimate.value
    print("Truth", truth.ravel().round(3))
    for budget in BUDGETS:
        runs = (simulate(jax.random.key(s), normal(), **SHAPE, **budget) for s in range(seeds))
        low, high = np.stack([run.estimate.interval() for run in runs], 1)
        print(budget, ((low <= truth) & (truth <= high)).mean(0).ravel(), flush=True)


if __name__ == "__main__":
    typer.run(main)
