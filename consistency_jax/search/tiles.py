"""The tiled search: walk the table in tiles, keep each block's best score, rescore the best blocks.

The k best rows lie in the k best blocks. `best_rows` is the whole search; counting a set's rivals
shares its first pass, and stops earlier.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..common.arrays import ceil_div, map_chunks, take_rows
from ..common.devices.sizes import sizes
from .exclusions import Exclusions
from .similarity import Geometry, ranking_scores


def plan_tiles(items: int, k: int) -> tuple[int, int, int]:
    """Tiles (one matmul each), blocks per tile and rows per block, padding included.

    The block size balances choosing among items / block maxima against rescoring k blocks.
    """
    block_rows = 2 ** max(0, round(math.log2(items / (12 * max(k, 16))) / 2))
    block_rows = min(block_rows, sizes().tile_rows)
    tiles = ceil_div(items, sizes().tile_rows)
    return tiles, ceil_div(ceil_div(items, block_rows), tiles), block_rows


def tile_features(
    table: Array, geometry: Geometry, rows: Int[Array, "blocks block_rows"], size: Any
) -> Float[Array, "blocks block_rows features"]:
    """One tile's features. Padding (rows from `size` on) repeats its block's first row."""
    return geometry.features(take_rows(table, jnp.where(rows < size, rows, rows[:, :1])))


def block_maxima(
    queries: Float[Array, "q features"],
    features: Float[Array, "blocks block_rows features"],
    is_real: Bool[Array, " blocks"],
    strike: Callable[[Array], Array] = lambda scores: scores,
) -> Float[Array, "q blocks"]:
    """Each query's best score in each block of a tile; −∞ for a block of padding.

    `strike` may lower the queries × rows scores first.
    """
    scores = strike(ranking_scores(queries, features.reshape(-1, features.shape[-1]), "dot"))
    return jnp.where(is_real, scores.reshape(len(queries), len(features), -1).max(-1), -jnp.inf)


def best_rows(
    table: Float[Array, "items d"],
    geometry: Geometry,
    queries: Float[Array, "q features"],
    k: int,
    excluded: Int[Array, "pairs 2"] | None = None,
) -> tuple[Float[Array, "q k"], Int[Array, "q k"]]:
    """Each query's k best scores and their rows, less the (query, row) pairs in `excluded`.

    Among tied rows the earlier come first. Where too few are left, the rest score −∞.
    """
    tiles, tile_blocks, block_rows = plan = plan_tiles(len(table), k)
    exclusions = None if excluded is None else Exclusions.from_pairs(excluded, len(queries), plan)

    def rows_of(blocks: Array) -> Array:
        return blocks[..., None] * block_rows + jnp.arange(block_rows)

    def scan(tile: Array) -> Array:
        rows = rows_of(tile * tile_blocks + jnp.arange(tile_blocks))
        own = queries, tile_features(table, geometry, rows, len(table)), rows[:, 0] < len(table)
        if exclusions is None:
            return block_maxima(*lax.stop_gradient(own))
        # Padding repeats a row, which may be excluded.
        padding = jnp.where(rows.ravel() < len(table), 0, -jnp.inf)
        return block_maxima(
            *lax.stop_gradient(own), lambda s: exclusions.in_tile(tile, s) + padding
        )

    def rescore(chunk: tuple[Array, Array]) -> Array:
        return geometry.scores(chunk[0], take_rows(table, chunk[1]))

    maxima = lax.map(scan, jnp.arange(tiles)).transpose(1, 0, 2).reshape(len(queries), -1)
    blocks = jnp.sort(_top_k(maxima, min(k, maxima.shape[1]))[1])
    rows = rows_of(blocks).reshape(len(queries), -1)
    scores = map_chunks(rescore, (queries, rows), max(1, sizes().gathered_rows // rows.shape[1]))
    scores = jnp.where(rows < len(table), scores, -jnp.inf)
    best, places = _top_k(exclusions.in_blocks(blocks, scores) if exclusions else scores, k)
    return best, jnp.take_along_axis(rows, places, 1)


def _top_k(scores: Array, k: int) -> Any:
    # top_k ranks 0 above −0, which would break their tie.
    return lax.top_k(jnp.where(scores == 0, 0, scores), k)
