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

from ...common.arrays import map_chunks
from ...distributions.builtin import RADEMACHER
from ...distributions.distribution import Distribution
from .members import Trials

_FINEST = 31  # A prime, so that a fraction rounded to it brings no ties of its own.
_SMALLEST_GRID, _GRID_GROWTH, _LEAST_ROOM = 192, 3, 40_000
_CELLS_AT_ONCE = 2**23


def log_beaten(law: Distribution, trials: Trials) -> Float[Array, "members trials"]:
    """log(P(a smaller deficit) + V·P(an equal one)), with a uniform V for each member."""
    law = lax.stop_gradient(law)
    low, chance = law.shift / law.scale, 0.5 if law.family == RADEMACHER else law.parameters[0]
    low = (low - 1) / 2 if law.family == RADEMACHER else low

    def toss(key: Array) -> tuple[Array, Array]:
        draws = jax.random.uniform(key, (1 + trials.max_dim,))
        return draws[0], draws[1:] < chance

    tie_breaks, heads = trials.draw(toss)
    grids = _grid_sizes(trials.max_dim, trials.max_k)
    numerator, denominator = _fraction(low * trials.k, grids[-1] / trials.dim, trials.k)
    weights = numerator[:, None] + denominator[:, None] * trials.total(heads).astype(jnp.int32)
    weights *= jnp.arange(trials.max_dim) < trials.dim
    scores = trials.each_member(lambda slot: (weights * heads[slot]).sum(-1), 0 * weights[:, 0])
    deficits = (jnp.maximum(weights, 0).sum(-1) - scores) * trials.is_member
    miss = jnp.where(weights > 0, 1 - chance, chance)

    def chances(chunk: tuple[Array, Array, Array]) -> Array:
        size = jnp.searchsorted(jnp.array(grids), chunk[2].max(), "right", method="compare_all")
        return lax.switch(size, [functools.partial(_convolve, grid) for grid in grids], *chunk)

    most = max(1, _CELLS_AT_ONCE // grids[-1])
    asked = jnp.concatenate([deficits - 1, deficits]).T
    smaller, at_most = jnp.split(map_chunks(chances, (jnp.abs(weights), miss, asked), most).T, 2)
    return jnp.log((1 - tie_breaks) * smaller * (deficits > 0) + tie_breaks * at_most + 1e-37)


def _grid_sizes(dim: int, k: int) -> list[int]:
    """Grids to choose from. The last holds an offset so large that a larger one orders alike."""
    room, grids = max(_LEAST_ROOM, dim * (k + 2 * math.sqrt(dim * k))), [_SMALLEST_GRID]
    while grids[-1] < room:
        grids.append(grids[-1] * _GRID_GROWTH)
    # Each grid is compiled, and the large ones are seldom used.
    return grids[:2] + grids[:1:-2][::-1]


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
    grid: int,
    weights: Int[Array, "trials d"],
    miss: Float[Array, "trials d"],
    deficits: Int[Array, "trials n"],
) -> Float[Array, "trials n"]:
    """An outsider's chance of a deficit of at most each of `deficits`."""
    # Each row is shifted by reading earlier in the flat array, so a spare row comes first.
    weights, miss = (jnp.pad(part, ((1, 0), (0, 0))) for part in (jnp.minimum(weights, grid), miss))
    starts, cells = grid * jnp.arange(len(weights)), jnp.arange(grid)

    def add_coordinate(law: Array, coordinate: tuple[Array, Array]) -> tuple[Array, None]:
        weight, chance = coordinate[0], coordinate[1][:, None]
        moved = jax.vmap(lambda at: lax.dynamic_slice(law.ravel(), (at,), (grid,)))(starts - weight)
        return (1 - chance) * law + chance * jnp.where(cells >= weight[:, None], moved, 0), None

    # The distribution function follows the same recurrence as the chances themselves.
    start = jnp.ones((len(weights), grid), miss.dtype)
    at_most = lax.scan(add_coordinate, start, (weights.T, miss.T))[0][1:]
    return jnp.take_along_axis(at_most, deficits, -1, mode="clip")
