"""A repair that is trained for soft consistency, while it keeps the rankings that matter."""

import functools
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..common.arrays import product
from ..common.gradients import without_gradient
from ..measure.random_sets import largest_k
from ..measure.soft import soft_consistency
from ..search.similarity import unit_rows
from .transforms import Learned, Repair

_UNITS, _POOL, _SETS, _QUERIES, _RATE = 64, 4096, 96, 192, 3e-3
_SHARPNESS = 2.0  # Per standard deviation of a query's scores.


def learned_repair(
    key: PRNGKeyArray,
    table: Float[ArrayLike, "items d"],
    k: int | Sequence[int] = (5, 20),
    *,
    histories: Int[ArrayLike, "sets longest"] | None = None,
    caution: ArrayLike = 1.0,
    steps: int = 200,
    similarity: Literal["dot", "cosine"] = "dot",
) -> Repair:
    """Train a small network to correct each row. Start from a table that is roughly repaired.

    With `histories`, which are rows padded with −1, `caution` weighs a term that keeps the rankings
    of their means. Without, it corrects lengths alone, which keeps every cosine.
    The result is differentiable, but the training is not.
    """
    reason = "A learned repair's training has no gradient. Pass it `stop_gradient(table)`."
    table, caution = without_gradient((table, caution), reason)
    table, sizes = jnp.asarray(table, jnp.float32), jnp.atleast_1d(jnp.asarray(k))
    max_k = largest_k(np.asarray(k), None, min(len(table), _POOL))
    return _learn(key, table, sizes, histories, caution, max_k, steps, similarity)


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _learn(
    key: PRNGKeyArray,
    table: Array,
    k: Array,
    histories: Array | None,
    caution: ArrayLike,
    max_k: int,
    steps: int,
    similarity: Literal["dot", "cosine"],
) -> Repair:
    (items, width), (first, order, key) = table.shape, jax.random.split(key, 3)
    shuffled = jax.random.permutation(order, items)
    is_free = (jnp.arange(width + 1) == 0) | (histories is not None)

    def loss(network: Learned, number: Array) -> Array:
        step = network._replace(out=network.out * is_free)
        keys = jax.random.split(jax.random.fold_in(key, number), 3)
        window = jax.random.randint(keys[0], (), 0, items) + jnp.arange(min(items, _POOL))
        before = table[shuffled[window % items]]
        after = step(before)
        found = soft_consistency(
            keys[1], after, k, trials=_SETS, rivals=16, max_k=max_k, similarity=similarity
        )
        if histories is None:
            return -found.value.mean()
        own = jax.random.choice(keys[2], histories, (_QUERIES,))
        rows, is_real = table[own], own[..., None] >= 0
        if similarity == "cosine":
            before, after = unit_rows(before), unit_rows(after)
        sides = (rows, before), (step(rows), after)
        old, new = (product((members * is_real).sum(1), pool.T) for members, pool in sides)
        old, new = (jax.nn.log_softmax(_SHARPNESS * jax.nn.standardize(s)) for s in (old, new))
        return caution * jnp.sum(jnp.exp(old) * (old - new), -1).mean() - found.value.mean()

    # A row's length is most of what a repair corrects.
    start = Learned.start(first, table, _UNITS, (_UNITS, width + 1), scale=1.0)
    return Repair((start.trained(loss, steps, _RATE),))
