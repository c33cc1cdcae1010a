"""Where a held-out item ranks. Ties and NaN count against it, so a broken model scores 0."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from consistency_jax.common.arrays import map_chunks, take_rows
from consistency_jax.common.devices.sizes import sizes

# Scoring this many items in a product takes as long as gathering one.
_PRODUCTS_PER_GATHER = 50


def rank_of(
    scores: Float[Array, "*batch n"],
    target: Int[ArrayLike, " *batch"],
    *,
    where: Bool[Array, "*batch n"] | None = None,
) -> Int[Array, " *batch"]:
    """The 0-based rank of entry `target` among the entries that `where` keeps.

    >>> rank_of(jnp.array([0.5, 0.9, 0.5, 0.1]), jnp.array(0)).item()
    2
    """
    target = jnp.broadcast_to(target, scores.shape[:-1])[..., None]
    own = jnp.take_along_axis(scores, target, -1)
    is_rival = ~(scores < own) & (jnp.arange(scores.shape[-1]) != target)
    return jnp.sum(is_rival, -1, where=where)


def candidate_scores(
    user_vectors: Float[Array, "users width"],
    item_vectors: Float[Array, "items width"],
    users: Int[Array, " n"],
    items: Int[Array, "n candidates"],
) -> Float[Array, "n candidates"]:
    """Each user's scores for their own candidates."""
    if items.shape[1] > 1 and len(item_vectors) <= _PRODUCTS_PER_GATHER * items.shape[1]:

        def pick(chunk: tuple[Array, Array]) -> Array:
            scores = jnp.matmul(
                take_rows(user_vectors, chunk[0]), item_vectors.T, precision="highest"
            )
            return jnp.take_along_axis(scores, chunk[1], -1, mode="clip")

        return map_chunks(pick, (users, items), sizes().scan_queries)

    def score(chunk: tuple[Array, Array]) -> Array:
        own, theirs = take_rows(user_vectors, chunk[0]), take_rows(item_vectors, chunk[1])
        # Unlike a matrix product, this gives equal items equal scores.
        return jnp.sum(own[:, None] * theirs, -1)

    return map_chunks(score, (users, items), max(1, sizes().gathered_rows // items.shape[1]))
