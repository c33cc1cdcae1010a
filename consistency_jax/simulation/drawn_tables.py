"""The paper's simulation: search whole random tables, generated a piece at a time."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..common.arrays import ceil_div
from ..common.errors import InputError
from ..common.gradients import without_gradient
from ..distributions.distribution import Distribution
from ..distributions.shapes import check_point, check_shapes, whole_number
from ..measure.estimate import Estimate
from ..measure.precision import retrieved_share
from ..measure.random_sets import trial_sets
from ..measure.trials import DEFAULT_TRIALS, Budget
from ..search.rivals import BlockIndex, Rivals, SetQueries, count_rivals
from ..search.similarity import Geometry

_PIECE_ENTRIES = 2**24
_FEWEST_LARGE_TABLES, _FEWEST_SMALL_TABLES = 16, 50
_MOST_SETS_PER_TABLE, _MOST_MEMBERS = 256, 2**22
_HEAVY_TAIL_ROOM = 2.0**-30
_NO_GRADIENT = "The catalog method counts hits, so it has no gradient. Use the conditional method."


class TableSums(NamedTuple):
    """Per k: how many sets were drawn, and the sum of their precisions and of the squares."""

    sets: Any
    total: Any
    squares: Any


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static shape of a catalogue simulation."""

    items: int
    dim: int
    max_k: int
    tables: int
    sets_per_table: int

    @classmethod
    def from_sizes(cls, items: Any, dim: Any, max_k: int, sizes: int, trials: int) -> "Layout":
        reason = "the catalog method builds the table"
        items, dim = whole_number("items", items, reason), whole_number("dim", dim, reason)
        if items >= 2**31:
            raise InputError(
                f"A catalog run on {items:.3g} items would take hours or more, and stops at "
                "2^31 − 1. The conditional method takes seconds at any size."
            )
        fewest = _FEWEST_SMALL_TABLES if items * dim <= _PIECE_ENTRIES else _FEWEST_LARGE_TABLES
        most_sets = min(_MOST_SETS_PER_TABLE, max(1, _MOST_MEMBERS // (sizes * max_k)))
        tables = max(min(fewest, trials), ceil_div(trials, most_sets))
        return cls(items, dim, max_k, tables, ceil_div(trials, tables))

    def sets_in(self, table: Any, trials: int) -> Any:
        """A table's share of the trials."""
        return trials // self.tables + (table < trials % self.tables)


def catalog_consistency(
    key: PRNGKeyArray,
    distribution: Distribution,
    *,
    items: int,
    dim: int,
    k: Any,
    trials: int = DEFAULT_TRIALS,
    max_k: int | None = None,
) -> Estimate:
    """Consistency by brute force, with `trials` sets for each k spread over several tables.

    The standard error includes the variation between tables, and memory does not grow with
    `items`. The law and k may be traced; a traced k needs `max_k`.
    """
    Budget(trials)
    check_point(distribution, dim)
    trials, distribution = int(trials), without_gradient(distribution, _NO_GRADIENT)
    max_k, k = check_shapes(items, dim, k, max_k), jnp.asarray(k, jnp.int32)
    return _estimate(
        key, distribution, k, Layout.from_sizes(items, dim, max_k, k.size, trials), trials
    )


@functools.partial(jax.jit, static_argnums=(3, 4))
def _estimate(
    key: PRNGKeyArray, law: Distribution, k: Array, layout: Layout, trials: int
) -> Estimate:
    def one(table: Array) -> TableSums:
        sets = jnp.full(k.size, layout.sets_in(table, trials))
        return search_table(key, law, table, k.ravel(), sets, layout)

    estimate = across_tables(lax.map(one, jnp.arange(layout.tables)))
    return jax.tree.map(lambda figure: figure.reshape(k.shape), estimate)


@functools.partial(jax.jit, static_argnames="layout")
def search_table(
    key: PRNGKeyArray,
    law: Distribution,
    table: Int[Array, ""],
    k: Int[Array, " sizes"],
    sets: Int[Array, " sizes"],
    layout: Layout,
) -> TableSums:
    """Draw table number `table`, and `sets` random sets of each size."""
    entry_key, set_key = jax.random.split(jax.random.fold_in(key, table))
    max_k = layout.max_k
    pieces = ceil_div(layout.items, max(_PIECE_ENTRIES // layout.dim, 4 * max_k))
    rows = ceil_div(layout.items, pieces)

    def generate(piece: Any) -> Float[Array, "rows d"]:
        entries = law.sample(jax.random.fold_in(entry_key, piece), (rows, layout.dim))
        return without_gradient(entries, _NO_GRADIENT)

    sizes, numbers = jnp.broadcast_arrays(k[:, None], jnp.arange(layout.sets_per_table))
    is_drawn = numbers < sets[:, None]
    # Rows are exchangeable, so the sets may all come from the first piece.
    members, where = trial_sets(set_key, sizes.ravel(), numbers.ravel(), rows, max_k)
    # Masking the sizes instead can make LLVM spend hours on the hash that draws from them.
    where &= is_drawn.reshape(-1, 1)
    pool = generate(0)
    geometry = Geometry.from_table(pool, "dot", center=False)
    geometry = dataclasses.replace(geometry, scale=geometry.scale * _HEAVY_TAIL_ROOM)
    asked = SetQueries.from_sets(pool, geometry, members, where)

    def add_piece(piece: Array, state: tuple[Rivals, Array]) -> tuple[Rivals, Array]:
        rivals, is_finite = state
        entries = lax.cond(piece == 0, lambda _: pool, generate, piece) if pieces > 1 else pool
        index = BlockIndex.from_table(
            entries, geometry, max_k, jnp.minimum(rows, layout.items - piece * rows)
        )
        left = asked._replace(places=jnp.maximum(asked.places - rivals.above, 0))
        found = count_rivals(entries, index, pool, left)
        return jax.tree.map(jnp.add, rivals, found), is_finite & jnp.isfinite(index.longest).all()

    start = Rivals(0 * asked.places, 0 * asked.places), jnp.array(True)
    rivals, is_finite = lax.fori_loop(0, pieces, add_piece, start)
    shares = retrieved_share(rivals, asked.places).reshape(sizes.shape)
    shares = jnp.where(is_drawn, jnp.where(is_finite, shares, jnp.nan), 0)
    return TableSums(sets, shares.sum(-1), (shares**2).sum(-1))


def across_tables(sums: TableSums) -> Estimate:
    """Combine sums of shape (tables, sizes), in NumPy or in JAX as they come.

    The error comes from the scatter of the tables' means, with Student's t for few tables. That
    scatter cannot truly be less than independent sets would give, so this is its floor.
    """
    xp: Any = np if isinstance(sums.total, np.ndarray) else jnp
    trials, tables = sums.sets.sum(0), (sums.sets > 0).sum(0)
    value = sums.total.sum(0) / trials
    between = (((sums.total - value * sums.sets) / trials) ** 2).sum(0) * tables / (tables - 1)
    independent = xp.maximum(sums.squares.sum(0) / trials - value**2, 0) / (trials - 1)
    # Trials that all hit, or all miss, prove no certainty: count as if one had differed.
    independent = xp.where(value * (1 - value) == 0, (1 / trials) ** 2, independent)
    freedom = xp.where(between > independent, tables, trials) - 1
    return Estimate(value, xp.sqrt(xp.maximum(between, independent)), trials, freedom)
