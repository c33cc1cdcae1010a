"""Users who were left out of training and folded in, against the same users when trained."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import typer

from protomf_jax import Split, TrainConfig, encode, evaluate, fit, fold_in, interval, train

from . import datasets

_LEFT_OUT = 0.1


def main(
    data: Path, name: str = "ml-1m", model: str = "protomf", seeds: int = 3, quick: bool = False
) -> dict[str, float]:
    """Print the ratio of their sampled NDCG@10 on each part, over seeds, which draw the users."""
    dataset = datasets.load(datasets.QUICK if quick else name, data)
    config = TrainConfig(model=model, users="table", dim=8 if quick else None)
    ratios: dict[str, list[float]] = {"validation": [], "test": []}
    for seed in range(seeds):
        trained = train(dataset, config, seed=seed)
        count = len(trained.split.user_ids)
        new, old = np.split(
            np.random.default_rng(seed).permutation(count), [int(_LEFT_OUT * count)]
        )
        others, strangers = (_of_users(trained.split, np.sort(rows)) for rows in (old, new))
        own = config.for_split(others)
        trainer, hyper = own.trainer(), own.hyperparameters()
        if others.train_age is None:
            hyper = dataclasses.replace(hyper, recency=0.0)
        params = fit(jax.random.key(seed), trainer, own.training_data(others), hyper)[0].best_params
        users = fold_in(
            trainer.model, params, hyper, _histories(strangers), interactions=others.train.nnz
        )
        folded = users.vectors, encode(trainer.model, params, hyper)[1].vectors
        known = trained.vectors()[0][np.sort(new)], trained.vectors()[1]
        for part, found in ratios.items():
            ours, theirs = (
                evaluate(u, i, strangers, part=part).sampled.ndcg for u, i in (folded, known)
            )
            found.append(ours / theirs)
            print(f"Seed {seed}, {part}: {ours:.4f} folded in, {theirs:.4f} trained")
    for part, found in ratios.items():
        print(f"{part}: {np.mean(found):.1%} ± {interval(found).margin:.1%}")
    return {part: float(np.mean(found)) for part, found in ratios.items()}


def _of_users(split: Split, rows: np.ndarray) -> Split:
    is_kept = np.isin(split.train.tocoo().row, rows)
    return Split(
        tuple(split.user_ids[row] for row in rows),
        split.item_ids,
        split.train[rows],
        split.validation[rows],
        split.test[rows],
        None if split.train_age is None else split.train_age[is_kept],
    )


def _histories(split: Split) -> np.ndarray:
    pairs, sizes = split.train.tocoo(), np.diff(split.train.indptr)
    histories = np.full((len(sizes), sizes.max()), -1)
    if split.train_age is None:
        places = np.arange(pairs.nnz) - split.train.indptr[pairs.row]
    else:
        places = sizes[pairs.row] - 1 - split.train_age
    histories[pairs.row, places] = pairs.col
    return histories


if __name__ == "__main__":
    typer.run(main)
