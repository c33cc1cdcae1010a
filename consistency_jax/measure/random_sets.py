"""Monte Carlo consistency of a given table."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..common.errors import InputError
from ..common.keys import fold_in, fused
from ..search.rivals import BlockIndex
from ..search.similarity import Geometry, Similarity, check_table
from .estimate import Estimate
from .precision import valid_set_precision
from .trials import Budget

MOST_COPIED_BYTES = 2**26
_place, _index = jax.jit(Geometry.place), jax.jit(BlockIndex.from_table, static_argnums=2)


def sample_set(
    key: PRNGKeyArray, items: int, k: Int[ArrayLike, ""], *, max_k: int | None = None
) -> tuple[Int[Array, " max_k"], Bool[Array, " max_k"]]:
    """Draw k distinct rows uniformly, at a cost free of `items` (Floyd's algorithm).

    Returns the rows padded to `max_k`, and the mask of real ones. A traced k needs `max_k`.

    >>> rows, where = sample_set(jax.random.key(0), 3, 3, max_k=4)
    >>> sorted(rows[where].tolist())
    [0, 1, 2]
    """
    max_k = largest_k(k, max_k, items)
    slots = jnp.arange(max_k, dtype=jnp.int32)
    newest = items - jnp.asarray(k, jnp.int32) + slots
    draws = jax.random.randint(fused(key), (max_k,), 0, newest + 1, jnp.int32)

    def resolve(slot: Array, rows: Array) -> Array:
        is_taken = ((rows == rows[slot]) & (slots < slot)).any()
        return jnp.where((slots == slot) & is_taken, newest, rows)

    where = slots < k
    return jnp.where(where, lax.fori_loop(1, max_k, resolve, draws), 0), where


def largest_k(k: ArrayLike, max_k: int | None, items: float) -> int:
    """The static bound on k, after checking whatever is known before tracing."""
    if isinstance(k, jax.core.Tracer):
        if max_k is None:
            raise InputError("A traced k needs a static bound: pass max_k.")
        return max_k
    sizes = np.asarray(k)
    if sizes.size == 0 or not np.issubdtype(sizes.dtype, np.integer):
        raise InputError(f"k must be one or more whole numbers, not {k}.")
    for size in (sizes.min(), sizes.max()):
        if not 1 <= size <= items:
            raise InputError(f"k must be between 1 and the {items:,.0f} items, not {size}.")
    if max_k is not None and sizes.max() > max_k:
        raise InputError(f"k = {sizes.max()} is above max_k = {max_k}.")
    return int(sizes.max()) if max_k is None else max_k


def trial_keys(key: PRNGKeyArray, k: Int[Array, " n"], trial: Int[Array, " n"]) -> PRNGKeyArray:
    """Each trial's own key, so that its draw does not depend on what else is computed."""
    return jax.vmap(lambda k, trial: fold_in(fold_in(key, k), trial))(k, trial)


@functools.partial(jax.jit, static_argnames=("items", "max_k"))
def trial_sets(
    key: PRNGKeyArray, k: Int[Array, " n"], trial: Int[Array, " n"], items: int, max_k: int
) -> tuple[Int[Array, "n max_k"], Bool[Array, "n max_k"]]:
    """Numbered random sets, and their masks. A size outside 1…max_k gives an empty set."""
    k = jnp.where(k > min(max_k, items), 0, k)
    draw = functools.partial(sample_set, max_k=max_k)
    return jax.vmap(draw, (0, None, 0))(trial_keys(key, k, trial), items, k)


def prepared(table: Array, geometry: Geometry, max_k: int) -> tuple[Array, BlockIndex]:
    """The work that all trials on one table share.

    Shifting and scaling once saves a third of the rescoring, which is worth a small copy.
    """
    if 4 * table.size <= MOST_COPIED_BYTES:
        table, geometry = _place(geometry, table), dataclasses.replace(geometry, is_applied=True)
    return table, _index(table, geometry, max_k)


@functools.partial(jax.jit, static_argnames="max_k")
def trial_precisions(
    key: PRNGKeyArray,
    table: Array,
    index: BlockIndex,
    k: Int[Array, " n"],
    trial: Int[Array, " n"],
    max_k: int,
) -> Float[Array, " n"]:
    """The precision of numbered random sets. A size outside 1…max_k gives NaN at no cost."""
    return valid_set_precision(table, index, *trial_sets(key, k, trial, len(table), max_k))


def consistency(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: Int[ArrayLike, " *sizes"],
    *,
    trials: int = 1000,
    similarity: Similarity = "dot",
    center: bool = False,
    max_k: int | None = None,
) -> Estimate:
    """Mean precision of `trials` random sets of each size in `k`, drawn without replacement.

    A traced k needs `max_k`. The result is NaN for a table that is not finite.

    >>> table = jax.random.normal(jax.random.key(0), (1000, 128))
    >>> estimate = consistency(jax.random.key(1), table, [2, 50], trials=200)
    >>> [round(value, 1) for value in estimate.value.tolist()]
    [1.0, 0.4]
    """
    table = jnp.asarray(table)
    check_table(table)
    Budget(trials)
    max_k = largest_k(k, max_k, len(table))
    return _consistency(key, table, jnp.asarray(k, jnp.int32), trials, similarity, center, max_k)


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _consistency(
    key: PRNGKeyArray,
    table: Array,
    k: Array,
    trials: int,
    similarity: Similarity,
    center: bool,
    max_k: int,
) -> Estimate:
    table = lax.stop_gradient(table)
    rows, index = prepared(table, Geometry.from_table(table, similarity, center), max_k)
    sizes, numbers = jnp.broadcast_arrays(
        k[..., None] * jnp.isfinite(table).all(), jnp.arange(trials)
    )
    precisions = trial_precisions(key, rows, index, sizes.ravel(), numbers.ravel(), max_k)
    return Estimate.of_samples(precisions.reshape(sizes.shape))
