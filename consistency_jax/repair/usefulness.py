"""What a repair must not lose: recall on held-out items, or each row's nearest neighbours."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from scipy import sparse

from ..holdout.folds import Fold, Holdout, affordable_queries
from ..holdout.scores import RECALLED, recall_of_means
from ..search.similarity import Similarity, unit_rows
from ..search.unseen import best_unseen
from .transforms import Repair

_NEAREST, _SEARCH_FOLDS = 10, 3
NEIGHBOURS, RECALL = f"neighbours@{_NEAREST}", f"recall@{RECALLED}"
Usefulness = Callable[[Sequence[Repair]], np.ndarray]
"""Gives repairs × queries."""


def recall_on(holdout: Holdout, similarity: Similarity) -> tuple[Usefulness, Usefulness]:
    """For the search, and for one report."""

    def recalls(folds: Iterable[Fold], at: np.ndarray, repairs: Sequence[Repair]) -> np.ndarray:
        by_fold = [
            [recall_of_means(repair(table), kept[at], held[at], similarity) for repair in repairs]
            for table, kept, held in folds
        ]
        return np.mean(by_fold, 0)

    first = list(itertools.islice(folds := holdout.folds(), _SEARCH_FOLDS))
    report = functools.partial(recalls, itertools.chain(first, folds), holdout.reporting)
    return functools.partial(recalls, first, holdout.choosing), report


def kept_neighbours(seed: int, table: jax.Array) -> Usefulness:
    has_direction = np.flatnonzero(np.asarray(table).any(1))
    rows = has_direction if len(has_direction) > 1 else np.arange(len(table))
    at = np.random.default_rng(seed).permutation(rows)[: affordable_queries(table.size) // 4]
    marks = np.ones(len(at), bool), at, np.arange(len(at) + 1)
    themselves = sparse.csr_array(marks, shape=(len(at), len(table)))

    def neighbours(repair: Repair) -> np.ndarray:
        directions = unit_rows(repair(table))
        return best_unseen(np.asarray(directions[at]), directions, themselves, _NEAREST)[1]

    before = neighbours(Repair())[:, None]
    return lambda repairs: np.array(
        [(neighbours(r)[..., None] == before).any(-1).mean(-1) for r in repairs]
    )
