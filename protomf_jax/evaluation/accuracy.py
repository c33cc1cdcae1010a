"""Rank every user's held-out items, and summarise the ranks."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from consistency_jax.common.arrays import map_chunks, power_of_two
from consistency_jax.common.devices.sizes import sizes
from consistency_jax.common.progress import Progress
from consistency_jax.measure.estimate import mean_and_stderr
from consistency_jax.search.unseen import best_unseen

from ..data.candidates import Candidates
from ..data.interactions import entry_rows
from .metrics import CUTOFF, hit_rate, ndcg
from .ranks import candidate_scores, rank_of

_ENTRIES_AT_ONCE = 2**22
_NO_RANK = np.iinfo(np.int32).max
_scores = jax.jit(candidate_scores)


class Rankings(NamedTuple):
    """One row per evaluated user."""

    sampled: np.ndarray
    """Hit and NDCG of the held-out item among the candidates."""
    full: np.ndarray
    """The same for all held-out items, among all unseen items."""
    ranks: np.ndarray
    """Of the best held-out items there, exact within the depth; padding has the largest int32."""
    ranked_items: np.ndarray
    candidate_ranks: np.ndarray
    """0-based; tied candidates share the mean of their ranks."""
    top_items: np.ndarray
    """The best unseen items, padded with −1."""


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """Means over `users`, with their standard errors. A figure without users is NaN."""

    hit_rate: float
    hit_rate_stderr: float
    ndcg: float
    ndcg_stderr: float
    users: int

    @classmethod
    def from_users(cls, hits_and_gains: np.ndarray) -> "Accuracy":
        hits, gains = map(mean_and_stderr, hits_and_gains.T)
        return cls(*hits, *gains, len(hits_and_gains))


def rank_users(
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
    seen: sparse.csr_array,
    held_out: sparse.csr_array,
    candidates: Candidates,
    depth: int,
    progress: Progress | None = None,
) -> Rankings:
    """Rank through the tiled search. `depth` is the largest cut-off."""
    depth, total = min(depth, len(item_vectors)), len(candidates.users)
    table, ranked = jax.device_put(item_vectors), min(depth, np.diff(held_out.indptr).max())
    size, parts = max(1, _ENTRIES_AT_ONCE // (depth + candidates.items.shape[1])), []
    for start in range(0, total, size):
        users, listed = (part[start : start + size] for part in candidates)
        vectors, own = user_vectors[users], held_out[users]

        def report(done: int, _: int, start: int = start) -> None:
            if progress:
                progress(start + done, total)

        rivals = best_unseen(vectors, table, seen[users] + own, depth, report)[1]
        parts.append(_rank(jax.device_put(vectors), table, own, rivals, listed, ranked))
    return Rankings(*map(np.concatenate, zip(*parts, strict=True)))


def _rank(
    vectors: Array,
    table: Array,
    held_out: sparse.csr_array,
    rivals: np.ndarray,
    candidates: np.ndarray,
    ranked: int,
) -> Rankings:
    """Merge each user's held-out items with the best of the others, which win ties."""
    owners, places = np.nonzero(rivals >= 0)
    users = np.append(owners, entry_rows(held_out))
    items = np.append(rivals[owners, places], held_out.indices)
    is_own = np.arange(len(users)) >= len(owners)
    everyone = np.repeat(np.arange(len(candidates)), candidates.shape[1])
    scores = _pair_scores(vectors, table, np.append(users, everyone), np.append(items, candidates))
    scores, listed = scores[: len(users)], scores[len(users) :].reshape(candidates.shape)

    def first(owners: np.ndarray, values: np.ndarray, count: int, padding: int) -> np.ndarray:
        places = _places(owners)
        found = np.full((len(candidates), count), padding, np.int32)
        found[owners[places < count], places[places < count]] = values[places < count]
        return found

    order = np.lexsort((items, -scores, users))
    top_items = first(users[order], items[order], min(CUTOFF, len(table)), -1)
    order = order[np.lexsort((is_own[order], -scores[order], users[order]))]
    own = order[is_own[order]]
    ranks = first(users[own], _places(users[order])[is_own[order]], ranked, _NO_RANK)
    sampled, full, shared_ranks = _summaries(listed, ranks)
    ranked_items = first(users[own], items[own], ranked, -1)
    return Rankings(*map(np.asarray, (sampled, full, ranks, ranked_items, shared_ranks, top_items)))


def _places(owners: np.ndarray) -> np.ndarray:
    """Each entry's place among those of its owner, for sorted owners."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def _pair_scores(vectors: Array, table: Array, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """All from one program, so that equal items tie."""
    size = min(8 * sizes().gathered_rows, power_of_two(len(users)))
    pairs = np.pad(np.array([users, items], np.int32), ((0, 0), (0, -len(users) % size)))
    chunks = np.split(pairs, pairs.shape[1] // size, axis=1)
    found = [_scores(vectors, table, own, theirs[:, None]) for own, theirs in chunks]
    return np.concatenate(found)[: len(users), 0]


@jax.jit
def _summaries(listed: Float[Array, "n candidates"], ranks: Int[Array, "n ranked"]) -> list[Array]:
    """The `sampled`, `full` and `candidate_ranks` of `Rankings`."""

    def shared_ranks(own: Array) -> Array:
        return (own.shape[1] - 1 + jnp.sign(own[:, None, :] - own[:, :, None]).sum(-1)) / 2

    figures = (
        jnp.stack([hit_rate(r), ndcg(r, where=r < _NO_RANK)], -1)
        for r in (rank_of(listed, 0)[:, None], ranks)
    )
    return [*figures, map_chunks(shared_ranks, listed, sizes().screen_sets)]


def at_cutoffs(
    rankings: Rankings, relevant: np.ndarray, cutoffs: list[int]
) -> dict[str, np.ndarray]:
    """Each user's figures in the full ranking. `relevant` counts their held-out items."""
    ranks, found = rankings.ranks, {}
    for cutoff in cutoffs:
        found[f"recall@{cutoff}"] = (ranks < cutoff).sum(1) / relevant
        found[f"ndcg@{cutoff}"] = ndcg(ranks, cutoff=cutoff, where=jnp.asarray(ranks < _NO_RANK))
        found[f"hr@{cutoff}"] = hit_rate(ranks, cutoff=cutoff)
    return {name: np.asarray(values, float) for name, values in found.items()}
