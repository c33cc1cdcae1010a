"""Rank every user's held-out items, and summarise the ranks."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from consistency_jax.tiling import ceil_div
from consistency_jax.trials import Progress

from ..data.candidates import Candidates
from .metrics import CUTOFF, hit_rate, ndcg
from .ranks import rank_of

_SCORES_AT_ONCE = 2**22
_MOST_USERS_AT_ONCE = 1024
_NO_RANK = np.iinfo(np.int32).max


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
    def of(cls, hits_and_gains: np.ndarray) -> "Accuracy":
        users, unknown = len(hits_and_gains), np.full(2, np.nan)
        means = hits_and_gains.mean(0, dtype=float) if users else unknown
        errors = hits_and_gains.std(0, ddof=1, dtype=float) / users**0.5 if users > 1 else unknown
        return cls(float(means[0]), float(errors[0]), float(means[1]), float(errors[1]), users)


def rank_users(
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
    seen: sparse.csr_array,
    held_out: sparse.csr_array,
    candidates: Candidates,
    depth: int,
    progress: Progress | None = None,
) -> Rankings:
    """Score the catalogue for a few users at a time. `depth` is the largest cut-off."""
    has_several = np.diff(held_out.indptr).max() > 1
    total, table = len(candidates.users), jax.device_put(item_vectors)
    most = min(_MOST_USERS_AT_ONCE, max(16, _SCORES_AT_ONCE // len(item_vectors)))
    size = ceil_div(total, ceil_div(total, most))
    parts = []
    for start in range(0, total, size):
        rows = np.minimum(np.arange(start, start + size), total - 1)
        users = candidates.users[rows]
        marks = seen[users].toarray(), held_out[users].toarray() if has_several else None
        ranked = _rank(user_vectors[users], table, *marks, candidates.items[rows], depth)
        parts.append(jax.device_get(ranked))
        if progress:
            progress(int(rows[-1]) + 1, total)
    return Rankings(*(np.concatenate(column)[:total] for column in zip(*parts, strict=True)))


@functools.partial(jax.jit, static_argnames="depth")
def _rank(
    user_vectors: Float[Array, "n width"],
    item_vectors: Float[Array, "items width"],
    seen: Bool[Array, "n items"],
    held_out: Bool[Array, "n items"] | None,
    candidates: Int[Array, "n candidates"],
    depth: int,
) -> tuple[Array, ...]:
    scores = jnp.matmul(user_vectors, item_vectors.T, precision=lax.Precision.HIGHEST)
    best, top_items = lax.top_k(jnp.where(seen, -jnp.inf, scores), min(CUTOFF, len(item_vectors)))
    own = jnp.take_along_axis(scores, candidates, -1)
    if held_out is None:
        ranks, items = rank_of(scores, candidates[:, 0], where=~seen)[:, None], candidates[:, :1]
    else:
        ranks, items = _ranks_of_several(scores, seen, held_out, min(depth, len(item_vectors)))
    sampled, full = (
        jnp.stack([hit_rate(r), ndcg(r, where=r < _NO_RANK)], -1)
        for r in (rank_of(own, 0)[:, None], ranks)
    )
    shared_ranks = (own.shape[1] - 1 + jnp.sign(own[:, None, :] - own[:, :, None]).sum(-1)) / 2
    return sampled, full, ranks, items, shared_ranks, jnp.where(best > -jnp.inf, top_items, -1)


def _ranks_of_several(
    scores: Float[Array, "n items"], seen: Array, held_out: Array, depth: int
) -> tuple[Int[Array, "n depth"], Int[Array, "n depth"]]:
    """Merge the best held-out items with the best of the others, which win ties."""
    own, items = lax.top_k(jnp.where(held_out, scores, -jnp.inf), depth)
    # Without the barrier, the CPU sorts whole rows.
    rivals, _ = lax.optimization_barrier(
        lax.top_k(jnp.where(seen | held_out, -jnp.inf, scores), depth)
    )
    ahead = jax.vmap(functools.partial(jnp.searchsorted, side="right"))(-rivals, -own)
    return jnp.where(own > -jnp.inf, ahead + jnp.arange(depth), _NO_RANK), items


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
