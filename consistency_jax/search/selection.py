"""The k largest of many scores, without sorting them all."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..common.arrays import ceil_div
from ..common.devices.sizes import sizes


def largest(scores: Float[Array, "q n"], k: int) -> tuple[Float[Array, "q k"], Int[Array, "q k"]]:
    """As `lax.top_k`, which on a GPU sorts whole rows. Among ties the earlier come first.

    Long rows are cut into groups. The k largest lie in the k groups with the largest maxima.
    """
    # top_k ranks 0 above −0, which would break their tie.
    scores = jnp.where(scores == 0, 0, scores)
    rows, length = scores.shape
    size = 2 ** round(math.log2(length / k) / 2)
    if length <= sizes().longest_selection or size < 4:
        # Without the barrier, slicing the result turns top_k into a full sort on a CPU too.
        values, places = map(lax.optimization_barrier, lax.top_k(scores, k))
        return values, places
    padding = ((0, 0), (0, ceil_div(length, size) * size - length))
    groups = jnp.pad(scores, padding, constant_values=-jnp.inf).reshape(rows, -1, size)
    chosen = jnp.sort(largest(groups.max(-1), k)[1])
    values, places = largest(jnp.take_along_axis(groups, chosen[..., None], 1).reshape(rows, -1), k)
    return values, jnp.take_along_axis(chosen, places // size, 1) * size + places % size
