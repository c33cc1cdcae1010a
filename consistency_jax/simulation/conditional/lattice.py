"""Two-point laws, by exact convolution, with ties broken at random.

An entry is c + B for a coin B, so k times the query has the weights k·c + (heads among the
members). A row's *deficit* is the weight that it misses of the best possible score.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ...common.arrays import ceil_div, take_rows
from ...common.devices.sizes import sizes
from ...common.keys import fused
from ...distributions.builtin import RADEMACHER
from ...distributions.distribution import Distribution
from .members import Trials

_FINEST = 31  # A prime, so that a fraction rounded to it brings no ties of its own.
_LEAST_CELLS, _BLOCK = 46_656, 96


def log_beaten(
    law: Distribution, dim: Array, max_dim: int, trials: Trials
) -> Float[Array, "members trials"]:
    """log(P(a smaller deficit) + V·P(an equal one)), with a uniform V for each member."""
    low, chance = law.shift / law.scale, 0.5 if law.family == RADEMACHER else law.parameters[0]
    low = (low - 1) / 2 if law.family == RADEMACHER else low

    def toss(key: Array) -> Array:
        draws = jax.random.uniform(fused(key), (1 + max_dim,))
        return jnp.where(jnp.arange(len(draws)) > 0, draws < chance, draws)

    # Enough cells for an offset so large that a larger one orders the rows alike.
    needed = max_dim * (trials.max_k + 2 * math.sqrt(max_dim * trials.max_k))
    cells = _LEAST_CELLS * 3 ** max(0, math.ceil(math.log(needed / _LEAST_CELLS, 3)))
    heads, tosses = trials.draw(toss)
    numerator, denominator = _fraction(low * trials.k, cells / dim, trials.k)
    weights = numerator[:, None] + denominator[:, None] * heads[:, 1:].astype(jnp.int32)
    weights *= jnp.arange(max_dim) < dim

    def deficit(slot: Array) -> Array:
        is_missed = (tosses[slot, :, 1:] > 0) != (weights > 0)
        return jnp.sum(jnp.abs(weights) * is_missed, -1, dtype=float) * (slot < trials.k)

    deficits = jnp.minimum(trials.each_member(deficit)[1], cells - 1)
    miss = jnp.where(weights > 0, 1 - chance, chance)
    # Each size of buffer is compiled, and the work follows the size. An accelerator wants to fill.
    buffers = [cells // 9**n for n in range(int(math.log(cells / _LEAST_CELLS, 9) + 0.1), -1, -1)]
    buffers = buffers if sizes().skips_work else [max(cells, 8 * _BLOCK * len(weights))]
    branches = [functools.partial(_convolve, cells=size) for size in buffers]
    fitting = (deficits.max() >= jnp.array(buffers, float)).sum()
    smaller, at_most = lax.switch(fitting, branches, jnp.abs(weights), miss, deficits)
    tie_breaks = tosses[..., 0]
    return jnp.log((1 - tie_breaks) * smaller * (deficits > 0) + tie_breaks * at_most + 1e-37)


def _fraction(offset: Array, room: Array, k: Array) -> tuple[Array, Array]:
    """`offset` as a fraction that keeps every weight within `room`; exact if a simple one is."""
    offset = jnp.clip(offset, 1 - room, room - k - 1)
    finest = jnp.clip(room // jnp.maximum(offset + k + 1, 1 - offset), 1, _FINEST)
    tried = jnp.arange(1, _FINEST + 1)
    multiples = offset[:, None] * tried
    is_exact = jnp.abs(multiples - jnp.round(multiples)) <= 1e-6 * jnp.abs(multiples)
    is_exact &= tried <= finest[:, None]
    denominator = jnp.where(is_exact.any(-1), is_exact.argmax(-1) + 1, finest).astype(jnp.int32)
    whole = jnp.floor(offset)
    part = jnp.round((offset - whole) * denominator)
    part = jnp.where(is_exact.any(-1) | (finest == 1), part, jnp.clip(part, 1, denominator - 1))
    return (whole * denominator + part).astype(jnp.int32), denominator


def _convolve(
    weights: Int[Array, "trials d"],
    miss: Float[Array, "trials d"],
    deficits: Float[Array, "members trials"],
    cells: int,
) -> Float[Array, "2 members trials"]:
    """An outsider's chance of a smaller deficit, and of one that is no larger. All are < `cells`.

    One buffer holds the distribution functions of as many trials as fit, each in as many blocks
    as the largest deficit needs. A spare block comes first, since a shift reads earlier cells.
    """
    blocks = jnp.arange(-1, cells // _BLOCK)
    width = deficits.max().astype(jnp.int32) // _BLOCK + 1
    at_once, trials = (len(blocks) - 1) // width, jnp.arange(len(weights))
    places = (blocks % width)[:, None] * _BLOCK + jnp.arange(_BLOCK)

    def add_coordinate(law: Array, coordinate: tuple[Array, Array]) -> tuple[Array, None]:
        weight, chance = coordinate[0], coordinate[1][:, None]
        read = functools.partial(lax.dynamic_slice_in_dim, law.ravel(), slice_size=_BLOCK)
        moved = jax.vmap(read)(jnp.maximum((blocks + 1) * _BLOCK - weight, 0))
        return (1 - chance) * law + chance * jnp.where(places >= weight[:, None], moved, 0), None

    def fill(turn: Array, chances: Array) -> Array:
        owners = turn * at_once + blocks // width
        coordinates = take_rows(weights, owners).T, take_rows(miss, owners).T
        # The distribution function follows the same recurrence as the chances themselves.
        law = lax.scan(add_coordinate, jnp.ones(places.shape, miss.dtype), coordinates)[0]
        at = ((trials - turn * at_once) * width + 1) * _BLOCK + deficits.astype(jnp.int32)
        read = take_rows(law.ravel(), at - 1 + jnp.arange(2)[:, None, None])
        return jnp.where(trials >= turn * at_once, read, chances)

    turns = ceil_div(len(weights), at_once)
    return lax.fori_loop(0, turns, fill, jnp.zeros((2, *deficits.shape), miss.dtype))
