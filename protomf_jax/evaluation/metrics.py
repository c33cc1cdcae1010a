"""Accuracy of one list, from the 0-based ranks of its relevant items along the last axis."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

CUTOFF = 10


def hit_rate(
    ranks: Int[ArrayLike, "*batch relevant"],
    *,
    cutoff: int = CUTOFF,
    where: Bool[Array, "*batch relevant"] | None = None,
) -> Float[Array, " *batch"]:
    """1 if a relevant item is among the first `cutoff`, else 0."""
    return jnp.any(jnp.asarray(ranks) < cutoff, -1, where=where).astype(jnp.float32)


def recall(
    ranks: Int[ArrayLike, "*batch relevant"],
    *,
    cutoff: int = CUTOFF,
    where: Bool[Array, "*batch relevant"] | None = None,
) -> Float[Array, " *batch"]:
    """The share of the relevant items that are among the first `cutoff`.

    >>> recall(jnp.array([0, 7]), cutoff=3).item()
    0.5
    """
    ranks = jnp.asarray(ranks)
    where = jnp.broadcast_to(True if where is None else where, ranks.shape)
    return (where & (ranks < cutoff)).sum(-1) / jnp.maximum(where.sum(-1), 1)


def ndcg(
    ranks: Int[ArrayLike, "*batch relevant"],
    *,
    cutoff: int = CUTOFF,
    where: Bool[Array, "*batch relevant"] | None = None,
) -> Float[Array, " *batch"]:
    """Σ 1 / log₂(rank + 2) over ranks below `cutoff`, as a share of the best possible.

    >>> round(ndcg(jnp.array([0, 2]), cutoff=3).item(), 4)
    0.9197
    """
    ranks = jnp.asarray(ranks)
    where = jnp.broadcast_to(True if where is None else where, ranks.shape)

    def gain(ranks: Array) -> Array:
        return jnp.where(where & (ranks < cutoff), 1 / jnp.log2(ranks + 2.0), 0).sum(-1)

    return gain(ranks) / jnp.maximum(gain(jnp.cumsum(where, -1) - 1), 1)
