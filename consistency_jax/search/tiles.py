"""The tiled search: walk the table in tiles, keep each block's best score, rescore the best blocks.

The k best rows lie in the k best blocks. `best_rows` is the whole search; counting a set's rivals
shares its first pass, and stops earlier. An accelerator makes that pass coarsely, so its maxima
count only as bounds, widened by the largest possible rounding error.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..common.arrays import ceil_div, map_chunks, product, take_rows
from ..common.devices.sizes import sizes
from .exclusions import Exclusions
from .selection import largest
from .similarity import Geometry

# A coarse score is a byte, with this many steps from 0 to its largest size, ‖q‖‖x‖.
_STEPS, _LEAST_BYTE = 125, -128


def plan_tiles(items: int, k: int, tile_rows: int) -> tuple[int, int, int]:
    """Tiles (one matmul each), blocks per tile and rows per block, padding included.

    The block size balances choosing among items / block maxima against rescoring k blocks.
    """
    rescored = blocks_in_doubt(k) if sizes().screens_coarsely else max(k, 16)
    block_rows = 2 ** max(0, round(math.log2(items / (12 * rescored)) / 2))
    block_rows = min(block_rows, tile_rows)
    tiles = ceil_div(items, tile_rows)
    return tiles, ceil_div(ceil_div(items, block_rows), tiles), block_rows


def tile_features(
    table: Array, geometry: Geometry, rows: Int[Array, "blocks block_rows"], size: Any
) -> Float[Array, "blocks block_rows features"]:
    """One tile's features. Padding (rows from `size` on) repeats its block's first row."""
    return geometry.features(take_rows(table, jnp.where(rows < size, rows, rows[:, :1])))


def rounding(width: int, is_coarse: bool = False) -> float:
    """How far two roundings of an inner product may differ, as a share of Σ|q x| ≤ ‖q‖‖x‖.

    A float32 sum errs by at most width × 2^-24 of that. In a coarse one each factor first moves by
    2^-8, matrix units may cut sums off instead of rounding them, and the byte is half a step off.
    """
    sums = (width + 8) * 2.0**-23
    return 2 * sums + 1.01 * 2.0**-7 + 0.5 / _STEPS if is_coarse else sums


def block_maxima(
    queries: Float[Array, "q features"],
    features: Float[Array, "blocks block_rows features"],
    is_real: Bool[Array, " blocks"],
    is_coarse: bool,
    strike: Callable[[Array, float], Array] = lambda scores, _: scores,
) -> Float[Array, "q blocks"]:
    """Each query's best score in each block of a tile; −∞ for a block of padding.

    `strike(scores, least)` may lower some of the queries × rows scores to the least of their type.
    """
    shape, width = (len(queries), len(features), -1), features.shape[-1]
    if not is_coarse:
        scores = product(queries, features.reshape(-1, width).T)
        return jnp.where(is_real, strike(scores, -jnp.inf).reshape(shape).max(-1), -jnp.inf)
    # A GPU writes all scores to memory and reads them back, which takes longer than the product.
    lengths, longest = _lengths(queries), _lengths(features).max(-1, keepdims=True)
    left = (_STEPS * _divided(queries, lengths)).astype(jnp.bfloat16)
    right = _divided(features, longest).astype(jnp.bfloat16).reshape(-1, width)
    scores = jnp.matmul(left, right.T, preferred_element_type=jnp.float32)
    best = strike(jnp.round(scores).astype(jnp.int8), _LEAST_BYTE).reshape(shape).max(-1)
    maxima = best.astype(jnp.float32) / _STEPS * lengths[:, None] * longest.T
    return jnp.where(is_real & (best > _LEAST_BYTE), maxima, -jnp.inf)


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
    tiles, tile_blocks, block_rows = plan = plan_tiles(len(table), k, sizes().tile_rows)
    exclusions = None if excluded is None else Exclusions.from_pairs(excluded, len(queries), plan)

    def rows_of(blocks: Array) -> Array:
        return blocks[..., None] * block_rows + jnp.arange(block_rows)

    def screen(is_coarse: bool) -> Float[Array, "q blocks"]:
        def scan(tile: Array) -> Array:
            rows = rows_of(tile * tile_blocks + jnp.arange(tile_blocks))
            asked, features = lax.stop_gradient(
                (queries, tile_features(table, geometry, rows, len(table)))
            )

            def strike(scores: Array, least: float) -> Array:
                if exclusions is None:
                    return scores
                # Padding repeats a row, which may be excluded.
                is_real = rows.ravel() < len(table)
                return jnp.where(is_real, exclusions.in_tile(tile, scores, least), least)

            maxima = block_maxima(asked, features, rows[:, 0] < len(table), is_coarse, strike)
            if not is_coarse:
                return maxima
            error = rounding(asked.shape[1], is_coarse) * _lengths(asked)
            return maxima + error[:, None] * _lengths(features).max(-1)

        return lax.map(scan, jnp.arange(tiles)).transpose(1, 0, 2).reshape(len(queries), -1)

    def rescore(chunk: tuple[Array, Array]) -> Array:
        return geometry.scores(chunk[0], take_rows(table, chunk[1]))

    def best_in(blocks: Array) -> tuple[Array, Array]:
        blocks = jnp.sort(blocks)
        rows = rows_of(blocks).reshape(len(queries), -1)
        most = max(1, sizes().gathered_rows // rows.shape[1])
        scores = jnp.where(rows < len(table), map_chunks(rescore, (queries, rows), most), -jnp.inf)
        best, places = largest(exclusions.in_blocks(blocks, scores) if exclusions else scores, k)
        return best, jnp.take_along_axis(rows, places, 1)

    def in_float32() -> tuple[Array, Array]:
        return best_in(largest(screen(False), min(k, tiles * tile_blocks))[1])

    kept = blocks_in_doubt(k)
    if not sizes().screens_coarsely or tiles == 1 or kept >= tiles * tile_blocks:
        return in_float32()
    ceilings, blocks = largest(screen(True), kept + 1)
    best, rows = best_in(blocks[:, :kept])
    # No other block can hold a better row. A zero query ties all rows, and has the first ones.
    is_proven = (best[:, -1] > ceilings[:, -1]) | (ceilings[:, -1] == -jnp.inf) | ~queries.any(-1)
    return lax.cond(is_proven.all(), lambda: (best, rows), in_float32)


def blocks_in_doubt(k: int) -> int:
    """How many blocks a coarse screen nearly always leaves in reach of the top k."""
    return 3 * k + 24


def _lengths(rows: Array) -> Array:
    """Each row's length, without squares that underflow."""
    top = jnp.abs(rows).max(-1)
    return top * jnp.linalg.norm(_divided(rows, top), axis=-1)


def _divided(rows: Array, by: Array) -> Array:
    return rows / jnp.where(by > 0, by, 1)[..., None]
