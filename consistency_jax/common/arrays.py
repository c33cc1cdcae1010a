"""Arrays in shapes that compile once: chunks, padding and ragged lists."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from scipy import sparse

from .errors import InputError


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def take_rows(table: Array, rows: Array) -> Array:
    """Rows of the table; numbers past its end read the last row."""
    return jnp.take(table, rows, axis=0, mode="clip")


def product(left: Array, right: Array) -> Array:
    """In full float32 on every device."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def directions(rows: Any) -> np.ndarray:
    """Rows of length 1 or 0, on the host and without a compilation."""
    rows = np.asarray(rows)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def map_chunks(function: Callable[[Any], Any], arrays: Any, most: int) -> Any:
    """Apply a batched function to equal chunks of at most `most` rows, compiling it once."""
    size = len(jax.tree.leaves(arrays)[0])
    if size <= most:
        return function(arrays)
    chunks = ceil_div(size, most)
    rows = jnp.arange(chunks * ceil_div(size, chunks)).reshape(chunks, -1)
    results = lax.map(lambda at: function(jax.tree.map(lambda x: take_rows(x, at), arrays)), rows)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:size], results)


def power_of_two(least: int) -> int:
    """Rounding sizes up to these lets calls share a compilation."""
    return 1 << int(least - 1).bit_length()


def room_for(count: int) -> int:
    """As `power_of_two`, for what is too large to double: it adds at most a quarter."""
    step = max(1, power_of_two(count) // 8)
    return ceil_div(count, step) * step


def checked_set(number: int, members: Sequence[int] | np.ndarray, items: int) -> np.ndarray:
    """One of a user's sets as distinct rows of a table."""
    rows = np.array(list(members)) if isinstance(members, set | frozenset) else np.asarray(members)
    if not rows.size:
        return np.zeros(0, int)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= items:
        raise InputError(f"Set {number} must list rows from 0 to {items - 1:,}, not {members}.")
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"Set {number} repeats row {np.bincount(rows).argmax()}.")
    return rows


def padded_rows(lists: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Ragged lists in an array of one shape, padded with −1."""
    padded = np.full(shape, -1, np.int32)
    for place, own in enumerate(lists):
        padded[place, : len(own)] = own
    return padded


def item_counts(matrix: sparse.csr_array) -> np.ndarray:
    """Stored entries in each column."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
