"""What a practitioner would pick instead: popularity, EASE and implicit's ALS.

Each returns user and item vectors, so that `protomf_jax.evaluate` scores it like any model.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from protomf_jax import Evaluation, Groups, Split, evaluate

Vectors = tuple[np.ndarray, np.ndarray]


def weighted_history(split: Split, recency: float) -> sparse.csr_array:
    """The training part, weighted as our own `recency` does: each user's weights average 1."""
    history = split.train.astype(np.float32)
    if split.train_age is None or not recency:
        return history
    history.data = ((split.train_age + 1.0) ** -recency).astype(np.float32)
    sizes = np.diff(history.indptr)
    history.data *= np.repeat(sizes / np.maximum(history.sum(1), 1e-12), sizes)
    return history


def popularity(split: Split) -> Vectors:
    return np.ones((len(split.user_ids), 1)), split.train.sum(0)[:, None]


def ease(split: Split, *, l2: float, recency: float = 0.0) -> Vectors:
    """Steck (2019): ridge regression of each item on all others. Recency weighs the query."""
    history = weighted_history(split, 0)
    gram = (history.T @ history).toarray()
    gram[np.diag_indices_from(gram)] += l2
    weights = linalg.inv(gram, overwrite_a=True, assume_a="pos")
    weights /= -np.diag(weights)[:, None].copy()
    np.fill_diagonal(weights, 0)
    return weighted_history(split, recency).toarray(), weights


def als(
    split: Split, *, factors: int, l2: float, alpha: float, recency: float = 0.0, seed: int = 0
) -> Vectors:
    """Hu, Koren and Volinsky (2008), in 12 iterations. Recency weighs the confidence."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, l2, alpha, iterations=12, random_state=seed)
        model.fit(sparse.csr_matrix(weighted_history(split, recency)), show_progress=False)
    return model.user_factors, model.item_factors


REFERENCES: dict[str, Callable[..., Vectors]] = {"popularity": popularity, "ease": ease, "als": als}


def evaluations(
    model: str,
    settings: dict[str, Any],
    split: Split,
    groups: Groups | None,
    seeds: Sequence[int],
    parts: Sequence[str],
) -> dict[str, dict[int, Evaluation]]:
    """By part and seed. The models that draw nothing are fitted once, and count for each seed."""
    found: dict[str, dict[int, Evaluation]] = {part: {} for part in parts}
    for seed in seeds:
        if model == "als" or seed == seeds[0]:
            vectors = REFERENCES[model](
                split, **settings, **({"seed": seed} if model == "als" else {})
            )
            latest = {part: evaluate(*vectors, split, groups=groups, part=part) for part in parts}
        for part in parts:
            found[part][seed] = latest[part]
    return found
