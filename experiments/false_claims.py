"""How often `compare` tells a model from itself."""

import numpy as np
import typer

from consistency_jax.common.margins import estimated
from protomf_jax import TrainConfig, compare, synthetic_dataset, train


def main(runs: int = 120, seeds: int = 3, repeats: int = 1000, level: float = 0.95) -> None:
    """Train one setting many times, and compare random disjoint sets of its seeds."""
    dataset = synthetic_dataset(users=500, items=300)
    config = TrainConfig(model="mf", users="table", dim=16)
    evaluations = []
    for seed in range(runs):
        typer.echo(f"Run {seed + 1} of {runs}\r", err=True, nl=False)
        evaluations.append(train(dataset, config, seed=seed).evaluate())
    rng, claims = np.random.default_rng(0), []
    for _ in range(repeats):
        halves = rng.choice(runs, (2, seeds), replace=False)
        arms = {
            name: {s: evaluations[s] for s in half} for name, half in zip("ab", halves, strict=True)
        }
        alone = compare(arms, figures=["sampled_ndcg@10"], level=level)
        claims.append([table["differs"].any() for table in (compare(arms, level=level), alone)])
    for name, rate in zip(("Any figure", "Sampled NDCG@10 alone"), np.mean(claims, 0), strict=True):
        share = estimated(rate, np.sqrt(rate * (1 - rate) / repeats), ".1%")
        print(f"{name}: {share} of comparisons")


if __name__ == "__main__":
    typer.run(main)
