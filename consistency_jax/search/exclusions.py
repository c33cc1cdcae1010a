"""Exact tiled search in which each query has rows of its own to leave out."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ..common.arrays import map_chunks, take_rows
from ..common.devices.sizes import sizes
from ..common.errors import InputError
from .neighbors import Neighbors
from .tiles import plan_tiles

# With fewer tiles, offering every pair to each tile is cheaper than sorting the pairs.
_SORT_FROM_TILES = 16


@functools.partial(jax.jit, static_argnames="k")
def top_k_except(
    table: Float[ArrayLike, "items d"],
    queries: Float[ArrayLike, "n d"],
    k: int,
    excluded: Int[ArrayLike, "pairs 2"],
) -> Neighbors:
    """Each query's k rows of largest inner product, less the (query, row) pairs in `excluded`.

    Pairs of −1 are padding. Among tied rows the earlier come first. Where fewer than k rows are
    left, the rest have the index −1 and the score −∞. It holds the scores of one tile at a time.

    >>> table = jnp.array([[1.0], [3.0], [2.0]])
    >>> top_k_except(table, jnp.ones((1, 1)), 3, jnp.array([[0, 1]])).indices.tolist()
    [[2, 0, -1]]
    """
    table, queries = jnp.asarray(table, jnp.float32), jnp.asarray(queries, jnp.float32)
    if table.ndim != 2 or queries.shape[1:] != table.shape[1:] or not 1 <= k <= len(table):
        raise InputError(f"No top {k} for queries {queries.shape} in a table {table.shape}.")
    pairs = jnp.concatenate([jnp.asarray(excluded, jnp.int32).reshape(-1, 2), jnp.full((1, 2), -1)])
    owners, banned = jnp.where((pairs >= 0).all(1), pairs[:, 0], len(queries)), pairs[:, 1]
    block_rows = plan_tiles(len(table), k)[2]

    maxima = _block_maxima(*lax.stop_gradient((table, queries)), owners, banned, k)
    kept, everyone = min(k, maxima.shape[1]), jnp.arange(len(queries))[:, None]
    # top_k ranks 0 above −0, which would break their tie.
    blocks = jnp.sort(lax.top_k(jnp.where(maxima == 0, 0, maxima), kept)[1])
    rows = (blocks[..., None] * block_rows + jnp.arange(block_rows)).reshape(len(queries), -1)

    def rescore(chunk: tuple[Array, Array]) -> Array:
        return jnp.sum(chunk[0][:, None] * take_rows(table, chunk[1]), -1)

    scores = map_chunks(rescore, (queries, rows), max(1, sizes().gathered_rows // rows.shape[1]))
    scores = jnp.where(rows < len(table), jnp.where(scores == 0, 0, scores), -jnp.inf)
    places = jnp.full(maxima.shape, kept).at[everyone, blocks].set(jnp.arange(kept))
    place = places.at[owners, banned // block_rows].get(mode="fill", fill_value=kept)
    scores = scores.at[owners, place * block_rows + banned % block_rows].set(-jnp.inf, mode="drop")
    best, at = lax.top_k(scores, k)
    return Neighbors(best, jnp.where(best > -jnp.inf, jnp.take_along_axis(rows, at, 1), -1))


def _block_maxima(
    table: Array, queries: Array, owners: Array, banned: Array, k: int
) -> Float[Array, "n blocks"]:
    """Each query's best score in each block, among the rows that it may have."""
    tiles, blocks, block_rows = plan_tiles(len(table), k)
    size, window = blocks * block_rows, len(banned)
    if is_sorted := tiles >= _SORT_FROM_TILES:
        banned, owners = lax.sort((banned, owners), num_keys=1, is_stable=False)
        bounds = jnp.searchsorted(banned, size * jnp.arange(tiles + 1))
        window = max(1, window // tiles)

    def of_tile(tile: Array) -> Array:
        rows = tile * size + jnp.arange(size)
        scores = jnp.matmul(queries, take_rows(table, rows).T, precision=lax.Precision.HIGHEST)

        def strike(first: ArrayLike, scores: Array) -> Array:
            own, row = (lax.dynamic_slice_in_dim(part, first, window) for part in (owners, banned))
            places = jnp.where(row < rows[0], size, row - rows[0])
            return scores.at[own, places].set(-jnp.inf, mode="drop")

        def strike_window(number: Array, scores: Array) -> Array:
            return strike(bounds[tile] + number * window, scores)

        if is_sorted:
            windows = (bounds[tile + 1] - bounds[tile] + window - 1) // window
            scores = lax.fori_loop(0, windows, strike_window, scores)
        else:
            scores = strike(0, scores)
        padding = jnp.where(rows < len(table), 0, -jnp.inf)
        return (scores + padding).reshape(len(queries), blocks, block_rows).max(-1)

    return lax.map(of_tile, jnp.arange(tiles)).transpose(1, 0, 2).reshape(len(queries), -1)
