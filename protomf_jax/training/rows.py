"""Row-wise Adagrad on the rows that a batch touches. Optax has no sparse update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from consistency_jax.common.arrays import take_rows


class RowState(NamedTuple):
    users: Float[Array, " users"]
    """Each row's mean squared gradient, summed over the steps so far."""
    items: Float[Array, " items"]
    towers: Any
    """The state of the trainer's own optimiser."""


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
    firsts = take_rows(jnp.full(len(table), len(rows)).at[rows].min(places), rows)
    totals = jax.ops.segment_sum(gradients, firsts, len(rows))
    squares = squares.at[rows].add(jnp.mean(totals**2, -1))
    steps = rate * lax.rsqrt(take_rows(squares, rows) + 1e-30)
    return table.at[rows].add(-steps[:, None] * totals), squares
