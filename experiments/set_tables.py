"""Tables that were trained on sets, each with a test part that it never saw."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

import consistency_jax as cj
import protomf_jax as pm

from . import datasets
from .implicit_export import implicit_als

_GOWALLA = "gowalla_als.npy"


def svd_table(split: pm.Split, width: int) -> np.ndarray:
    _, scales, axes = svds(split.train.astype(np.float32), width, rng=0)
    return axes.T * np.sqrt(scales)


def als_table(split: pm.Split, width: int) -> np.ndarray:
    return implicit_als(split, factors=width, l2=30, alpha=8)[1]


def bpr_table(split: pm.Split, width: int) -> np.ndarray:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    # It adds a column for the bias.
    model = BayesianPersonalizedRanking(width - 1, 0.03, 0.01, num_threads=1, random_state=0)
    model.fit(sparse.csr_matrix(split.train, dtype=np.float32), show_progress=False)
    return model.item_factors


def tables(data: Path, skipped: Collection[str]) -> Iterator[tuple[str, np.ndarray, pm.Split]]:
    if _GOWALLA not in skipped:
        split = _without_validation(datasets.load("gowalla", data).split())
        rows = cj.load_table(data / "embeddings" / _GOWALLA)[list(map(int, split.item_ids))]
        yield _GOWALLA, rows.astype(np.float32), split
    for name, trainers in _TRAINERS.items():
        if models := [model for model in trainers if f"{name}, {model}" not in skipped]:
            split = pm.random_split(datasets.load(name, data).interactions, 0.2)
            split = _without_validation(split)
            yield from ((f"{name}, {model}", trainers[model](split, 64), split) for model in models)


_TRAINERS: dict[str, dict[str, Callable[[pm.Split, int], np.ndarray]]] = {
    # With the settings of the stored table.
    "gowalla": {"ALS": lambda split, _: implicit_als(split, factors=128, l2=30, alpha=20)[1]},
    "ml-1m": {"ALS": als_table},
    "lfm-countries": {"SVD": svd_table},
    "lastfm-2k": {"SVD": svd_table, "BPR": bpr_table},
}


def sets_of(split: pm.Split) -> list[np.ndarray]:
    return np.split(split.train.indices, split.train.indptr[1:-1])


def recalls(table: np.ndarray, split: pm.Split) -> np.ndarray:
    """Each user's test Recall@20, from the mean of their training items."""
    return pm.evaluate(split.train @ table, table, split).by_user["full_recall@20"]


def _without_validation(split: pm.Split) -> pm.Split:
    none = sparse.csr_array(split.train.shape, dtype=bool)
    return dataclasses.replace(split, train=split.train + split.validation, validation=none)
