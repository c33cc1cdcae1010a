"""Exact top-k search that never holds a queries × items matrix."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ..common.arrays import map_chunks, take_rows
from ..common.devices.sizes import sizes
from ..common.errors import InputError
from .similarity import Geometry, Similarity, check_table, inverse_norms, rescale_rows
from .tiles import block_maxima, plan_tiles, tile_features


class Neighbors(NamedTuple):
    """Each query's best rows, best first. A Euclidean score is minus the squared distance."""

    scores: Float[Array, "*batch k"]
    indices: Int[Array, "*batch k"]


@functools.partial(jax.jit, static_argnames=("k", "similarity", "center"))
def top_k_search(
    table: Float[ArrayLike, "items d"],
    queries: Float[ArrayLike, "*batch d"],
    k: int,
    *,
    similarity: Similarity = "dot",
    center: bool = False,
) -> Neighbors:
    """The k rows most similar to each query. Among tied rows the earlier come first.

    `center` subtracts the table's mean row from the table and from the queries.
    The scores are differentiable in both.

    >>> table = jnp.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> top_k_search(table, jnp.array([1.0, 0.0]), 2).indices.tolist()
    [2, 0]
    """
    table, queries = jnp.asarray(table), jnp.asarray(queries, jnp.float32)
    check_table(table)
    items, width = table.shape
    if queries.shape[-1:] != (width,):
        raise InputError(f"Queries of shape {queries.shape} do not fit a table of width {width}.")
    if not 1 <= k <= items:
        raise InputError(f"k must be between 1 and the table's {items:,} rows, not {k}.")
    shape = (*queries.shape[:-1], k)
    if queries.size == 0:
        return Neighbors(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32))

    queries = queries.reshape(-1, width)
    indices = _best_rows(*lax.stop_gradient((table, queries)), k, similarity, center)
    mean = table.mean(0, dtype=jnp.float32) if center else 0.0

    def report(chunk: tuple[Array, Array]) -> Array:
        rows = take_rows(table, chunk[1]).astype(jnp.float32)
        return _similarities(chunk[0][:, None] - mean, rows - mean, similarity)

    scores = map_chunks(report, (queries, indices), max(1, sizes().gathered_rows // k))
    return Neighbors(scores.reshape(shape), indices.reshape(shape))


def _best_rows(table: Array, queries: Array, k: int, similarity: Similarity, center: bool) -> Array:
    geometry = Geometry.from_table(table, similarity, center)
    tiles, tile_blocks, block_rows = plan_tiles(len(table), k)
    # Only a distance needs the queries on the table's scale, where they might overflow.
    unscaled = dataclasses.replace(geometry, scale=jnp.float32(1))
    query_frame = geometry if similarity == "euclidean" else unscaled
    queries = geometry.query(query_frame.place(queries), jnp.ones(len(queries), jnp.float32))
    kept = min(k, tiles * tile_blocks)

    def rows_of(blocks: Array) -> Array:
        return blocks[..., None] * block_rows + jnp.arange(block_rows)

    def rescore(chunk: tuple[Array, Array]) -> Array:
        queries, blocks = chunk
        rows = rows_of(jnp.sort(blocks)).reshape(len(queries), -1)
        scores = geometry.scores(queries, take_rows(table, rows))
        # top_k ranks 0 above −0, which would break their tie.
        scores = jnp.where(rows < len(table), jnp.where(scores == 0, 0, scores), -jnp.inf)
        return jnp.take_along_axis(rows, lax.top_k(scores, k)[1], -1)

    def search(queries: Array) -> Array:
        def scan(blocks: Array) -> Array:
            rows = rows_of(blocks)
            features = tile_features(table, geometry, rows, len(table))
            return block_maxima(queries, features, rows[:, 0] < len(table))

        maxima = lax.map(scan, jnp.arange(tiles * tile_blocks).reshape(tiles, -1))
        maxima = maxima.transpose(1, 0, 2).reshape(len(queries), -1)
        blocks = lax.top_k(jnp.where(maxima == 0, 0, maxima), kept)[1]
        most = max(1, sizes().gathered_rows // (kept * block_rows))
        return map_chunks(rescore, (queries, blocks), most)

    return map_chunks(search, queries, sizes().scan_queries)


def _similarities(queries: Array, rows: Array, similarity: Similarity) -> Array:
    """Scores in the caller's own units."""
    if similarity == "euclidean":
        return -jnp.sum((queries - rows) ** 2, -1)
    if similarity == "dot":
        return jnp.sum(queries * rows, -1)
    queries, rows = rescale_rows(queries), rescale_rows(rows)
    return jnp.sum(queries * rows, -1) * inverse_norms(queries) * inverse_norms(rows)
