"""Rank every user's held-out item, and summarise the ranks."""

import dataclasses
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


class Rankings(NamedTuple):
    """One row per evaluated user."""

    sampled: np.ndarray
    """Hit and NDCG of the held-out item among the candidates."""
    full: np.ndarray
    """The same among all unseen items."""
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
    candidates: Candidates,
    progress: Progress | None = None,
) -> Rankings:
    """Score the catalogue for a few users at a time."""
    total, table = len(candidates.users), jax.device_put(item_vectors)
    most = min(_MOST_USERS_AT_ONCE, max(16, _SCORES_AT_ONCE // len(item_vectors)))
    size = ceil_div(total, ceil_div(total, most))
    parts = []
    for start in range(0, total, size):
        rows = np.minimum(np.arange(start, start + size), total - 1)
        users = candidates.users[rows]
        ranked = _rank(user_vectors[users], table, seen[users].toarray(), candidates.items[rows])
        parts.append(jax.device_get(ranked))
        if progress:
            progress(int(rows[-1]) + 1, total)
    return Rankings(*(np.concatenate(column)[:total] for column in zip(*parts, strict=True)))


@jax.jit
def _rank(
    user_vectors: Float[Array, "n width"],
    item_vectors: Float[Array, "items width"],
    seen: Bool[Array, "n items"],
    candidates: Int[Array, "n candidates"],
) -> tuple[Array, ...]:
    scores = jnp.matmul(user_vectors, item_vectors.T, precision=lax.Precision.HIGHEST)
    best, top_items = lax.top_k(jnp.where(seen, -jnp.inf, scores), min(CUTOFF, len(item_vectors)))
    own = jnp.take_along_axis(scores, candidates, -1)
    ranks = jnp.stack([rank_of(own, 0), rank_of(scores, candidates[:, 0], where=~seen)])[..., None]
    sampled, full = jnp.stack([hit_rate(ranks), ndcg(ranks)], -1)
    lead = jnp.sign(own[:, None, :] - own[:, :, None]).sum(-1)
    return sampled, full, (own.shape[1] - 1 + lead) / 2, jnp.where(best > -jnp.inf, top_items, -1)
