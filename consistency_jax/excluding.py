"""Exact tiled search in which each query has rows of its own to leave out."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from .errors import InputError
from .search import Neighbors
from .tiling import ceil_div, plan_tiles, take_rows


@functools.partial(jax.jit, static_argnames="k")
def top_k_except(
    table: Float[ArrayLike, "items d"],
    queries: Float[ArrayLike, "n d"],
    k: int,
    excluded: Int[ArrayLike, "pairs 2"],
) -> Neighbors:
    """Each query's k rows of largest inner product, less the (query, row) pairs in `excluded`.

    Pairs of −1 are padding. Among tied rows the earlier come first. Where fewer than k rows are
    left, the rest have the index −1 and the score −∞. It holds n × 4,096 scores at a time.

    >>> table = jnp.array([[1.0], [3.0], [2.0]])
    >>> top_k_except(table, jnp.ones((1, 1)), 3, jnp.array([[0, 1]])).indices.tolist()
    [[2, 0, -1]]
    """
    table, queries = jnp.asarray(table, jnp.float32), jnp.asarray(queries, jnp.float32)
    if table.ndim != 2 or queries.shape[1:] != table.shape[1:] or not 1 <= k <= len(table):
        raise InputError(f"No top {k} for queries {queries.shape} in a table {table.shape}.")
    owners, banned = jnp.asarray(excluded, jnp.int32).reshape(-1, 2).T
    tiles, blocks, _ = plan_tiles(len(table), k)
    block_rows = ceil_div(len(table), tiles * blocks)
    size = blocks * block_rows

    def best_of_tile(start: Array) -> Neighbors:
        rows = start + jnp.arange(size)
        scores = jnp.matmul(queries, take_rows(table, rows).T, precision=lax.Precision.HIGHEST)
        # Adding 0 turns −0 into 0, which top_k would rank apart.
        scores += jnp.where(rows < len(table), 0, -jnp.inf)
        places = jnp.where(banned < start, size, banned - start)
        scores = scores.at[owners, places].set(-jnp.inf, mode="drop")
        scores = scores.reshape(len(queries), blocks, block_rows)
        chosen = jnp.sort(lax.top_k(scores.max(-1), min(k, blocks))[1])[..., None]
        kept = (
            jnp.take_along_axis(scores, chosen, 1),
            rows[chosen * block_rows] + jnp.arange(block_rows),
        )
        return Neighbors(*(part.reshape(len(queries), -1) for part in kept))

    def merge(best: Neighbors, start: Array) -> tuple[Neighbors, None]:
        scores, rows = (
            jnp.concatenate(pair, 1) for pair in zip(best, best_of_tile(start), strict=True)
        )
        scores, places = lax.top_k(scores, k)
        return Neighbors(scores, jnp.take_along_axis(rows, places, 1)), None

    shape = len(queries), k
    none = Neighbors(jnp.full(shape, -jnp.inf, jnp.float32), jnp.full(shape, -1))
    return lax.scan(merge, none, size * jnp.arange(tiles))[0]
