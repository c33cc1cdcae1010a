"""ProtoMF's accuracy with the default settings, over several seeds."""

from pathlib import Path

import pandas as pd
import typer

from protomf_jax import TrainConfig, load_dataset, train


def main(
    data: Path, seeds: int = 3, min_count: int | None = None, recency: float = TrainConfig.recency
) -> None:
    """Print each figure's mean over seeds, and the standard error of that mean."""
    dataset, rows = load_dataset(data, min_user=min_count, min_item=min_count), []
    for seed in range(seeds):
        typer.echo(f"Seed {seed + 1} of {seeds}", err=True)
        run = train(dataset, TrainConfig(recency=recency), seed=seed)
        for part in ("validation", "test"):
            found = run.evaluate(part)
            for ranking, figures in (("sampled", found.sampled), ("full", found.full)):
                rows.append((part, ranking, figures.hit_rate, figures.ndcg))
    frame = pd.DataFrame(rows, columns=["part", "ranking", "HR@10", "NDCG@10"])
    print(frame.groupby(["part", "ranking"], sort=False).agg(["mean", "sem"]).round(4))


if __name__ == "__main__":
    typer.run(main)
