"""The first pass of every search: walk the table in tiles, keep each block's best score.

The k best rows lie in the k best blocks, so a second pass needs only those.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..common.arrays import ceil_div, take_rows
from ..common.devices.sizes import sizes
from .similarity import Geometry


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
) -> Float[Array, "q blocks"]:
    """Each query's best score in each block of a tile; −∞ for a block of padding."""
    rows = features.reshape(-1, features.shape[-1])
    scores = jnp.matmul(queries, rows.T, precision=lax.Precision.HIGHEST)
    return jnp.where(is_real, scores.reshape(len(queries), len(features), -1).max(-1), -jnp.inf)
