"""Consistency with a gradient, for use as a loss term."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..common.arrays import ceil_div, map_chunks, take_rows
from ..common.errors import InputError
from ..masks import soft_mask
from ..search.neighbors import top_k_search
from ..search.similarity import Similarity, check_table, checked_members, ranking_scores
from .estimate import Estimate
from .random_sets import largest_k, trial_sets
from .trials import Budget

_SAMPLED_ROWS = 256
_ROWS_AT_ONCE = 2**16


@functools.partial(jax.jit, static_argnames=("rivals", "similarity", "center"))
def soft_set_precision(
    table: Float[ArrayLike, "items d"],
    sets: Int[ArrayLike, "*batch k"],
    *,
    where: Bool[ArrayLike, "*batch k"] | None = None,
    temperature: ArrayLike = 0.3,
    rivals: int = 32,
    similarity: Similarity = "dot",
    center: bool = False,
) -> Float[Array, " *batch"]:
    """`set_precision` through the soft top-k mask, for sets of distinct rows.

    An exact search without gradient finds each set's k + `rivals` best rows, and the mask is
    taken over those and the members. The temperature is in standard deviations of the set's
    scores, so scaling the table changes nothing. As it falls, the result tends to the exact
    precision, unless more than `rivals` rows tie at the k-th place. A row out of range gives NaN.

    >>> table = jnp.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> found = soft_set_precision(table, jnp.array([[0, 1], [0, 2]]), temperature=1e-3)
    >>> found.round(3).tolist()
    [0.5, 1.0]
    """
    table, sets = jnp.asarray(table), jnp.asarray(sets)
    real, is_wrong = checked_members(table, sets, where)
    if sets.size == 0:
        return jnp.full(sets.shape[:-1], jnp.nan, jnp.float32)
    if rivals < 0:
        raise InputError(f"rivals must be 0 or more, not {rivals}.")
    table = table.astype(jnp.promote_types(table.dtype, jnp.float32))
    table = table - table.mean(0) if center else table
    table /= jnp.maximum(lax.stop_gradient(jnp.abs(table).max()), jnp.finfo(table.dtype).tiny)
    width, depth = sets.shape[-1], min(len(table), sets.shape[-1] + rivals)
    sample = table[:: ceil_div(len(table), _SAMPLED_ROWS)]

    @jax.checkpoint
    def precision(members: Array, real: Array, best: Array) -> Array:
        means = _means(table, members, real)
        is_member = ((best[:, :, None] == members[:, None]) & real[:, None]).any(-1)
        rows = take_rows(table, jnp.concatenate([members, best], 1))
        scores = ranking_scores(means, rows, similarity)
        variance = ranking_scores(means, sample, similarity).var(-1, keepdims=True)
        deviation = jnp.sqrt(variance + 1e-18)
        scores = jnp.where(jnp.concatenate([real, ~is_member], 1), scores / deviation, -jnp.inf)
        return soft_mask(scores, real.sum(-1), temperature)[:, :width].sum(-1) / real.sum(-1)

    def of_chunk(chunk: tuple[Array, Array]) -> Array:
        fixed = lax.stop_gradient(table)
        best = top_k_search(fixed, _means(fixed, *chunk), depth, similarity=similarity).indices
        return precision(*chunk, best)

    flat = sets.reshape(-1, width), real.reshape(-1, width).astype(bool)
    found = map_chunks(of_chunk, flat, max(1, _ROWS_AT_ONCE // depth)).reshape(sets.shape[:-1])
    return found * jnp.where(is_wrong.any(-1), jnp.nan, 1)


def soft_consistency(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: Int[ArrayLike, " *sizes"],
    *,
    temperature: ArrayLike = 0.3,
    trials: int = 256,
    rivals: int = 32,
    similarity: Similarity = "dot",
    center: bool = False,
    max_k: int | None = None,
) -> Estimate:
    """The mean `soft_set_precision` of the sets that `consistency` draws with this key.

    Its `value` is differentiable in the table and the temperature. A traced k needs `max_k`.

    >>> table = jax.random.normal(jax.random.key(0), (100, 8))
    >>> jax.grad(lambda t: soft_consistency(jax.random.key(1), t, 5).value)(table).shape
    (100, 8)
    """
    table = jnp.asarray(table)
    check_table(table)
    Budget(trials)
    max_k = largest_k(k, max_k, len(table))
    sizes, numbers = jnp.broadcast_arrays(jnp.asarray(k, jnp.int32)[..., None], jnp.arange(trials))
    sets, where = trial_sets(key, sizes.ravel(), numbers.ravel(), len(table), max_k)
    options = {"temperature": temperature, "rivals": rivals, "similarity": similarity}
    precisions = soft_set_precision(table, sets, where=where, center=center, **options)
    return Estimate.of_samples(precisions.reshape(sizes.shape))


def _means(table: Array, members: Array, real: Array) -> Array:
    rows = jnp.where(real[..., None], take_rows(table, members), 0)
    return rows.sum(1) / jnp.maximum(real.sum(1, keepdims=True), 1)
