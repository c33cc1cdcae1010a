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
from ..common.results import Result, acts_as
from .similarity import Geometry, Similarity, check_table, similarities
from .tiles import best_rows


@acts_as(Result)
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
    indices = _indices(*lax.stop_gradient((table, queries)), k, similarity, center)
    mean = table.mean(0, dtype=jnp.float32) if center else 0.0

    def report(chunk: tuple[Array, Array]) -> Array:
        rows = take_rows(table, chunk[1]).astype(jnp.float32)
        return similarities(chunk[0] - mean, rows - mean, similarity)

    scores = map_chunks(report, (queries, indices), max(1, sizes().gathered_rows // k))
    return Neighbors(scores.reshape(shape), indices.reshape(shape))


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
    pairs = jnp.asarray(excluded, jnp.int32).reshape(-1, 2)
    scores, rows = best_rows(table, Geometry.plain(), queries, k, pairs)
    return Neighbors(scores, jnp.where(scores > -jnp.inf, rows, -1))


def _indices(table: Array, queries: Array, k: int, similarity: Similarity, center: bool) -> Array:
    geometry = Geometry.from_table(table, similarity, center)
    # Only a distance needs the queries on the table's scale, where they might overflow.
    unscaled = dataclasses.replace(geometry, scale=jnp.float32(1))
    query_frame = geometry if similarity == "euclidean" else unscaled
    queries = geometry.query(query_frame.place(queries), jnp.ones(len(queries), jnp.float32))
    return map_chunks(
        lambda own: best_rows(table, geometry, own, k)[1], queries, sizes().scan_queries
    )
