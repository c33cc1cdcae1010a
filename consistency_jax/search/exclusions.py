"""The rows that each query of a search leaves out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ..common.devices.sizes import sizes

# With fewer tiles, offering every pair to each tile is cheaper than sorting the pairs.
_SORT_FROM_TILES = 16


class Exclusions(NamedTuple):
    """Pairs of a query and a row. The owner of padding lies past the queries."""

    owners: Int[Array, " pairs"]
    rows: Int[Array, " pairs"]
    bounds: Int[Array, " tiles+1"] | None
    """Where each tile's pairs begin, if they are sorted."""
    plan: tuple[int, int, int]

    @classmethod
    def from_pairs(cls, pairs: Array, queries: int, plan: tuple[int, int, int]) -> "Exclusions":
        pairs = jnp.concatenate([pairs, jnp.full((1, 2), -1)])
        owners, rows = jnp.where((pairs >= 0).all(1), pairs[:, 0], queries), pairs[:, 1]
        tiles, blocks, block_rows = plan
        if tiles < _SORT_FROM_TILES or not sizes().skips_work:
            return cls(owners, rows, None, plan)
        rows, owners = lax.sort((rows, owners), num_keys=1, is_stable=False)
        bounds = jnp.searchsorted(rows, blocks * block_rows * jnp.arange(tiles + 1))
        return cls(owners, rows, bounds, plan)

    def in_tile(self, tile: Array, scores: Array, least: float) -> Array:
        """A tile's queries × rows scores, with `least` at the pairs."""
        size, bounds = scores.shape[1], self.bounds
        window = len(self.rows) if bounds is None else max(1, len(self.rows) // self.plan[0])

        def strike(first: ArrayLike, scores: Array) -> Array:
            own, rows = (lax.dynamic_slice_in_dim(part, first, window) for part in self[:2])
            places = jnp.where(rows < tile * size, size, rows - tile * size)
            return scores.at[own, places].set(least, mode="drop")

        if bounds is None:
            return strike(0, scores)
        windows = (bounds[tile + 1] - bounds[tile] + window - 1) // window
        return lax.fori_loop(0, windows, lambda n, s: strike(bounds[tile] + n * window, s), scores)

    def in_blocks(self, blocks: Int[Array, "q kept"], scores: Float[Array, "q rows"]) -> Array:
        """The scores of each query's own blocks, with −∞ at the pairs."""
        (queries, kept), (tiles, tile_blocks, block_rows) = blocks.shape, self.plan
        places = jnp.full((queries, tiles * tile_blocks), kept)
        places = places.at[jnp.arange(queries)[:, None], blocks].set(jnp.arange(kept))
        place = places.at[self.owners, self.rows // block_rows].get(mode="fill", fill_value=kept)
        columns = place * block_rows + self.rows % block_rows
        return scores.at[self.owners, columns].set(-jnp.inf, mode="drop")
