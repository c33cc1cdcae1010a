"""Count the rows that beat or tie each member of a set: all that precision depends on.

Two passes. The screen keeps each block's best score. On a CPU it drops a set as soon as k blocks
beat its best member, and stops where the remaining rows are too short to reach any member who is
still in (Cauchy–Schwarz). The second pass rescores only the blocks that can matter to such a
member. The passes round differently, so block maxima serve as bounds alone, widened by the largest
possible rounding error, and every count compares scores from one operation.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..common.arrays import ceil_div, map_chunks, take_rows
from ..common.devices.sizes import sizes
from .selection import largest
from .similarity import Geometry
from .tiles import block_maxima, blocks_in_doubt, plan_tiles, rounding, tile_features

_MOST_MEMBERS = 2**22
_ROUND_BLOCKS = 8
_PAIRWISE_MEMBERS = 256

State = TypeVar("State")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BlockIndex:
    """A table's rows dealt into tiles and blocks, with the longest row of each block."""

    geometry: Geometry
    rows: Int[Array, "tiles blocks block_rows"]
    longest: Float[Array, "tiles blocks"]
    size: Int[Array, ""]
    """How many rows count; any after them are padding."""

    @classmethod
    def from_table(
        cls, table: Array, geometry: Geometry, max_k: int, size: Array | None = None
    ) -> "BlockIndex":
        size = jnp.asarray(len(table) if size is None else size, jnp.int32)
        tiles, blocks, block_rows = shape = plan_tiles(len(table), max_k, sizes().screen_rows)
        rows = jnp.arange(math.prod(shape), dtype=jnp.int32)

        def tile_norms(rows: Array) -> Array:
            norms = jnp.linalg.norm(geometry.features(take_rows(table, rows)), axis=-1)
            return jnp.where(rows < size, norms, 0)

        norms = lax.map(tile_norms, rows.reshape(tiles, -1)).ravel()
        if _sorts_by_length(geometry):
            rows = jnp.argsort(-lax.bitcast_convert_type(norms, jnp.int32)).astype(jnp.int32)
        # Neighbours in that order go to different blocks, where each counts as a rival.
        rows = rows.reshape(tiles, block_rows, blocks).transpose(0, 2, 1)
        return cls(geometry, rows, norms[rows].max(-1), size)


class Rivals(NamedTuple):
    """Per member: rows that score higher, and rows that score the same.

    Counts are exact for a member with fewer than `places` rows above it. For any other,
    `above` is at least `places`. Counts from parts of a table add up.
    """

    above: Int[Array, "sets k"]
    tied: Int[Array, "sets k"]


class SetQueries(NamedTuple):
    """Sets ready to be ranked, with bounds on their members' scores."""

    queries: Float[Array, "sets features"]
    members: Int[Array, "sets k"]
    places: Int[Array, "sets k"]  # higher scores that put a member out; 0 for padding
    low: Float[Array, "sets k"]
    high: Float[Array, "sets k"]
    error: Float[Array, "sets 1"]  # bound on rounding, per unit of a row's length

    @classmethod
    def from_sets(cls, pool: Array, geometry: Geometry, sets: Array, where: Array) -> "SetQueries":
        """Each set's mean as a query, for sets of distinct rows of `pool`."""

        def prepare(chunk: tuple[Array, Array]) -> "SetQueries":
            sets, where = chunk
            rows, counts = take_rows(pool, sets), _count(where)
            totals = jnp.where(where[..., None], geometry.place(rows), 0).sum(1)
            queries = geometry.query(totals, counts.astype(jnp.float32))
            products, width = queries[:, None] * geometry.features(rows), queries.shape[1]
            scores, doubt = products.sum(-1), rounding(width) * jnp.abs(products).sum(-1)
            length = jnp.linalg.norm(queries, axis=-1, keepdims=True)
            error = rounding(width, sizes().screens_coarsely) * length
            places = where * counts[:, None]
            return cls(queries, sets, places, scores - doubt, scores + doubt, error)

        return map_chunks(prepare, (sets, where), max(1, sizes().gathered_rows // sets.shape[1]))


def sets_per_pass(items: int, max_k: int) -> int:
    """How many sets share one walk through the table."""
    tiles, blocks, _ = plan_tiles(items, max_k, sizes().screen_rows)
    return max(1, min(sizes().maxima // (tiles * blocks), _MOST_MEMBERS // max_k))


def count_rivals(table: Array, index: BlockIndex, pool: Array, asked: SetQueries) -> Rivals:
    """Count rivals in `table` for members that are rows of `pool`, often the same array."""

    def count(asked: SetQueries) -> Rivals:
        # A zero query ties every row, which needs no search.
        is_blind = (asked.queries == 0).all(-1, keepdims=True)
        asked = asked._replace(places=asked.places * ~is_blind)
        ceilings, is_open = _screen(table, index, asked)

        def settle(sets: Array, counts: Rivals) -> Rivals:
            chunk = jax.tree.map(lambda part: take_rows(part, sets), (asked, ceilings))
            found = _rescore(table, index, pool, *chunk)
            return jax.tree.map(lambda old, new: old.at[sets].set(new), counts, found)

        tied = jnp.where(is_blind, index.size, 0 * asked.places)
        return _for_chunks_of(is_open, sizes().screen_sets, settle, Rivals(asked.places, tied))

    return map_chunks(count, asked, sets_per_pass(len(table), asked.members.shape[1]))


def _screen(
    table: Array, index: BlockIndex, asked: SetQueries
) -> tuple[Float[Array, "sets tiles blocks"], Bool[Array, " sets"]]:
    """Upper bounds on the scores of each block that can matter, and which sets may retrieve any."""
    best = jnp.where(asked.places > 0, asked.high, -jnp.inf).max(-1, keepdims=True)
    reach = jnp.linalg.norm(asked.queries, axis=-1) + asked.error[:, 0]

    def scan_tile(tile: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows = index.rows[tile]
        features = tile_features(table, index.geometry, rows, index.size)

        def scan_sets(sets: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            ceilings, places, lowest = state
            queries, error, target, left = (
                take_rows(part, sets) for part in (asked.queries, asked.error, best, places)
            )
            maxima = block_maxima(
                queries, features, rows[:, 0] < index.size, sizes().screens_coarsely
            )
            slack = error * index.longest[tile]
            left -= _count(maxima - slack > target)

            def raise_lowest(lowest: Array) -> Array:
                low, high, needed = (
                    take_rows(part, sets) for part in (asked.low, asked.high, asked.places)
                )
                is_in = _compare(high, maxima - slack).above < needed
                return lowest.at[sets].set(jnp.where(is_in, low, jnp.inf).min(-1))

            if _sorts_by_length(index.geometry) and len(index.rows) > 1:
                # The first tile has the longest rows, so it puts out nearly all who will be.
                lowest = lax.cond(tile == 0, raise_lowest, lambda lowest: lowest, lowest)
            return ceilings.at[sets, tile].set(maxima + slack), places.at[sets].set(left), lowest

        _, places, lowest = state
        is_wanted = (places > 0) & (reach * index.longest[tile].max() >= lowest)
        return _for_chunks_of(is_wanted, sizes().screen_sets, scan_sets, state)

    ceilings = jnp.full((len(best), *index.longest.shape), -jnp.inf, jnp.float32)
    start = ceilings, asked.places.max(-1), jnp.full(len(best), -jnp.inf, jnp.float32)
    ceilings, places, _ = lax.fori_loop(0, len(index.rows), scan_tile, start)
    return ceilings, places > 0


def _rescore(
    table: Array, index: BlockIndex, pool: Array, asked: SetQueries, ceilings: Array
) -> Rivals:
    """Exact counts, from the blocks in falling order until no further one can matter."""
    sets, k = asked.members.shape
    block_rows = index.rows.reshape(index.longest.size, -1)
    round_blocks = max(_ROUND_BLOCKS, k // 8) if sizes().skips_work else blocks_in_doubt(k)
    round_blocks = min(round_blocks, len(block_rows))
    kept = min((k // round_blocks + 1) * round_blocks, len(block_rows))
    at_once = max(1, sizes().rescored_rows // (k + round_blocks * block_rows.shape[1]))

    def count_blocks(asked: SetQueries, blocks: Array, matters: Array) -> Rivals:
        rows = take_rows(block_rows, blocks)
        is_real = (matters[..., None] & (rows < index.size)).reshape(len(rows), -1)
        rows = rows.reshape(len(rows), -1)
        if pool is table:
            both = take_rows(table, jnp.concatenate([asked.members, rows], 1))
        else:
            both = jnp.concatenate([take_rows(pool, asked.members), take_rows(table, rows)], 1)
        if index.geometry.similarity == "euclidean":
            distances = index.geometry.squared_distances(asked.queries, both)
            is_pair = index.geometry.sizes_of(asked.queries) == 2
            scores = _tie_pairs(-distances, is_pair & (asked.places > 0))
        else:
            scores = index.geometry.scores(asked.queries, both)
        return _compare(scores[:, :k], jnp.where(is_real, scores[:, k:], -jnp.inf))

    def sweep(state: tuple[Array, Rivals, Array]) -> tuple[Array, Rivals, Array]:
        ceilings, counts, _ = state
        tops, blocks = largest(ceilings, kept)
        floors = tops - 2 * asked.error * take_rows(index.longest.ravel(), blocks)
        is_out = counts.above + _compare(asked.high, floors).above >= asked.places
        counts = counts._replace(above=jnp.where(is_out, asked.places, counts.above))
        matters = tops >= jnp.where(is_out, jnp.inf, asked.low).min(-1, keepdims=True)

        def one_round(number: Array, counts: Rivals) -> Rivals:
            at = number * round_blocks + jnp.arange(round_blocks)
            columns = functools.partial(jnp.take, indices=at, axis=1, mode="clip")
            work = asked, columns(blocks), columns(matters) & (at < kept)

            def add(own: Array, totals: Rivals) -> Rivals:
                before, chunk = jax.tree.map(lambda part: take_rows(part, own), (counts, work))
                found = jax.tree.map(jnp.add, before, count_blocks(*chunk))
                return jax.tree.map(lambda old, new: old.at[own].set(new), totals, found)

            return _for_chunks_of(work[2][:, 0], at_once, add, counts)

        rounds = ceil_div(_count(matters).max() if sizes().skips_work else kept, round_blocks)
        counts = lax.fori_loop(0, rounds, one_round, counts)
        # Only ties and near ties reach past the kept blocks.
        spent = ceilings.at[jnp.arange(sets)[:, None], blocks].set(-jnp.inf)
        return spent, counts, ((counts.above < asked.places) & (tops[:, -1:] >= asked.low)).any()

    nothing = jnp.zeros_like(asked.places)
    start = (ceilings.reshape(sets, -1), Rivals(nothing, nothing), jnp.array(True))
    return lax.while_loop(lambda state: state[2], sweep, start)[1]


def _sorts_by_length(geometry: Geometry) -> bool:
    """Long rows win most often, so meeting them first settles most sets early."""
    return geometry.similarity == "dot" and sizes().skips_work


def _tie_pairs(scores: Float[Array, "sets n"], in_pair: Bool[Array, "sets k"]) -> Array:
    """Two rows are exactly as far from their mean; undo the rounding that says otherwise."""
    own = scores[:, : in_pair.shape[1]]
    low = own.min(-1, where=in_pair, initial=jnp.inf, keepdims=True)
    high = own.max(-1, where=in_pair, initial=-jnp.inf, keepdims=True)
    return jnp.where((low <= scores) & (scores <= high), low, scores)


def _count(flags: Bool[Array, "*batch n"]) -> Int[Array, " *batch"]:
    # Sums of floats take a faster kernel than sums of integers, and are exact at these sizes.
    return jnp.sum(flags, -1, dtype=jnp.float32).astype(jnp.int32)


def _compare(members: Float[Array, "sets k"], scores: Float[Array, "sets n"]) -> Rivals:
    if members.shape[1] <= _PAIRWISE_MEMBERS:
        scores, members = scores[:, None, :], members[:, :, None]
        return Rivals(_count(scores > members), _count(scores == members))
    ordered = jnp.sort(scores)
    below, not_above = (
        jax.vmap(functools.partial(jnp.searchsorted, side=side))(ordered, members)
        for side in ("left", "right")
    )
    return Rivals(scores.shape[1] - not_above, not_above - below)


def _for_chunks_of(
    chosen: Bool[Array, " n"], size: int, body: Callable[[Array, State], State], state: State
) -> State:
    """Run `body(indices, state)` over the chosen indices. Some may repeat, and where work is not
    skipped the others come too."""
    size, order = min(size, len(chosen)), jnp.arange(len(chosen))
    count: Any = len(chosen)
    if sizes().skips_work:
        # `flatnonzero` would take twice as many kernels.
        ranks = jnp.cumsum(chosen)
        order = order.at[jnp.where(chosen, ranks - 1, count)].set(order, mode="drop")
        count = ranks[-1]
    else:
        size = ceil_div(count, ceil_div(count, size))

    def step(chunk: Array, state: State) -> State:
        return body(
            take_rows(order, jnp.minimum(chunk * size + jnp.arange(size), count - 1)), state
        )

    return lax.fori_loop(0, ceil_div(count, size), step, state)
