"""Each set's recall and NDCG, from its queries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike
from scipy import sparse

from ..common.arrays import entry_rows
from ..search.similarity import Similarity, unit_rows
from ..search.unseen import best_unseen
from .sets import sizes_of, with_entries

RECALLED = 20
_DISCOUNTS = 1 / np.log2(np.arange(RECALLED) + 2)
# A held-out row must beat a rival by more than rounding, or a repeated row would always win.
_TIE = 1e-5


class Scores(NamedTuple):
    recall: np.ndarray
    ndcg: np.ndarray


def recall_of_means(
    table: ArrayLike, kept: sparse.csr_array, held: sparse.csr_array, similarity: Similarity
) -> np.ndarray:
    rows = jnp.asarray(table)
    means = with_entries(kept) @ np.asarray(table) / sizes_of(kept)[:, None]
    if similarity == "cosine":
        rows = unit_rows(rows)
    if similarity == "euclidean":
        rows = jnp.column_stack([rows, jnp.sum(rows**2, -1) / -2])
        means = np.pad(means, ((0, 0), (0, 1)), constant_values=1)
    return held_out_scores(means[:, None].astype(np.float32), rows, kept, held).recall


def list_scores(
    queries: np.ndarray, items: jax.Array, seen: sparse.csr_array, wanted: sparse.csr_array
) -> Scores:
    """Of the list of each set's best unseen items. `queries` is sets × queries × d."""
    found = _merged(queries, items, seen)[1]
    owners = np.repeat(np.arange(len(found)), found.shape[1])
    hits = (wanted[owners, np.maximum(found, 0).ravel()].reshape(found.shape) > 0) & (found >= 0)
    sizes = sizes_of(wanted)
    ideal = np.cumsum(_DISCOUNTS)[np.minimum(sizes, RECALLED) - 1]
    return Scores(hits.sum(1) / sizes, hits @ _DISCOUNTS[: hits.shape[1]] / ideal)


def held_out_scores(
    queries: np.ndarray, items: jax.Array, kept: sparse.csr_array, held: sparse.csr_array
) -> Scores:
    """Each held-out item is ranked alone among the items outside its set, as a future one is.

    If they competed for the same places, recall would depend on how many were held out.
    """
    rivals, owners = _merged(queries, items, kept + held)[0], entry_rows(held)
    scores = np.einsum("pqd,pd->pq", queries[owners], np.asarray(items)[held.indices]).max(1)
    ranks = (rivals[owners] >= (scores - _TIE * np.abs(scores))[:, None]).sum(1)
    gains = np.append(_DISCOUNTS, 0)[ranks]
    return Scores(*(np.bincount(owners, part) / sizes_of(held) for part in (gains > 0, gains)))


def _merged(
    queries: np.ndarray, items: jax.Array, seen: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """The best scores and items, where an item's score is the best that any query gives it."""
    top, seen = min(RECALLED, len(items)), with_entries(seen)
    lists = [best_unseen(own, items, seen, top) for own in queries.transpose(1, 0, 2)]
    if len(lists) == 1:
        return lists[0]
    scores, found = (np.hstack(parts) for parts in zip(*lists, strict=True))
    order = np.lexsort((-scores, found))
    scores, found = (np.take_along_axis(own, order, 1) for own in (scores, found))
    is_again = np.diff(found, prepend=-2) == 0
    scores, found = np.where(is_again, -np.inf, scores), np.where(is_again, -1, found)
    best = np.argsort(-scores, kind="stable")[:, :top]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(found, best, 1)
