"""The rows that a batch touches: their scores, and row-wise Adagrad, which Optax lacks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from consistency_jax.common.arrays import map_chunks, take_rows
from consistency_jax.common.devices import sizes
from consistency_jax.common.devices.sharding import on_each_device

# On a CPU, rows scatter three times as fast if their width is a multiple of the first, and twice as
# fast again in pieces of the second, which stay in the cache.
_WIDTH_MULTIPLE, _ROWS_AT_ONCE = 32, 512


class RowState(NamedTuple):
    users: Float[Array, " users"]
    """Each row's mean squared gradient, summed over the steps so far."""
    items: Float[Array, " items"]
    towers: Any
    """The state of the trainer's own optimiser."""


def pair_scores(
    users: Float[Array, "n width"], items: Float[Array, "items width"], own: Int[Array, "n each"]
) -> Float[Array, "n each"]:
    """Each user's scores for their own few items, in the form whose gradient is cheapest."""

    def score(chunk: tuple[Array, Array]) -> Array:
        return jnp.einsum("nw,new->ne", chunk[0], take_rows(items, chunk[1]))

    if not sizes.is_cpu() or jax.device_count() > 1:
        return score((users, own))
    padding = (0, 0), (0, -users.shape[1] % _WIDTH_MULTIPLE)
    # Without the barrier, XLA would pad the gathered rows instead.
    users, items = jnp.pad(users, padding), lax.optimization_barrier(jnp.pad(items, padding))
    most = max(1, _ROWS_AT_ONCE // own.shape[1])
    return map_chunks(jax.checkpoint(score, prevent_cse=False), (users, own), most)


def update_rows(
    table: Float[Array, "rows d"],
    squares: Float[Array, " rows"],
    rows: Int[Array, " n"] | None,
    gradients: Float[Array, "n d"],
    rate: ArrayLike,
) -> tuple[Array, Array]:
    """The table and its sums of squares after one step. A row may be named several times.

    `rows` is None for a gradient of the whole table.
    """
    if rows is None:
        squares += jnp.mean(gradients**2, -1)
        return table - (rate * lax.rsqrt(squares + 1e-30))[:, None] * gradients, squares
    places = jnp.arange(len(rows))
    # Cheaper than a sort: every mention of a row hands its gradient to the first one.
    firsts = take_rows(on_each_device(jnp.full(len(table), len(rows)).at[rows].min(places)), rows)
    totals = jax.ops.segment_sum(gradients, firsts, len(rows))
    squares = squares.at[rows].add(jnp.mean(totals**2, -1))
    steps = rate * lax.rsqrt(take_rows(squares, rows) + 1e-30)
    return table.at[rows].add(-steps[:, None] * totals), squares
