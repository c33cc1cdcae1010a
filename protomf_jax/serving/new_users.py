"""Embed new users from their items, with the rest of the model fixed."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from ..hyperparameters import Hyperparameters
from ..models.history import pool_history
from ..models.towers import Encoding, Parameters, TwoTowers, encode

_STEPS = 60
_RATE = 0.3


@functools.partial(jax.jit, static_argnames=("model", "steps"))
def fold_in(
    model: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    histories: Int[ArrayLike, "users longest"],
    *,
    interactions: ArrayLike,
    steps: int = _STEPS,
) -> Encoding:
    """Pool each history, or for a table, minimise its user's own share of the training loss.

    A history lists item rows, oldest first, and ends in padding of −1. `interactions` is the
    size of the training part, against which L2 was weighed.
    """
    histories = jnp.asarray(histories)
    is_real = histories >= 0
    counts = is_real.sum(1, keepdims=True)
    ages = jnp.maximum(counts - jnp.arange(histories.shape[1]), 1)
    if params.history is not None:
        # Pooling takes the entries in a row, with the padding last.
        order = jnp.argsort(~is_real.ravel())
        entries = histories.ravel()[order], ages.ravel()[order] - 1.0
        rows = pool_history(params.history, params.items, jnp.append(0, counts.cumsum()), *entries)
        return encode(model, dataclasses.replace(params, users=rows), hyper)[0]
    weights = is_real * jnp.exp(-jnp.log(ages) * hyper.recency)
    weights /= jnp.maximum(weights.sum(1, keepdims=True), 1e-30)
    items = encode(model, params, hyper)[1].vectors
    targets = jnp.einsum("un,unw->uw", weights, items[histories])
    activity = jnp.maximum(counts, 1)
    l2 = jnp.multiply(hyper.l2, interactions) / activity
    l2 *= (activity / interactions * len(params.users)) ** hyper.row_l2_power

    def tower(rows: Array) -> Any:
        return model.apply({"params": params.towers}, rows, hyper, method="user_tower")

    def loss(rows: Array) -> Array:
        vectors = tower(rows).vectors
        normalizers = jax.nn.logsumexp(vectors @ items.T, -1)
        return normalizers.sum() - jnp.sum(vectors * targets) + jnp.sum(l2 * rows**2) / 2

    rate = _RATE * jnp.sqrt(jnp.mean(params.users**2))
    adam = optax.adam(optax.cosine_decay_schedule(1.0, steps), b1=0.7, eps_root=1e-20)

    def step(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return (carry[0] + rate * updates, state), None

    start = jnp.tile(params.users.mean(0), (len(histories), 1))
    (rows, _), _ = lax.scan(step, (start, adam.init(start)), length=steps)
    with jax.default_matmul_precision("highest"):
        return tower(rows)
