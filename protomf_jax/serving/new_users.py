"""Embed new users from their items, with the rest of the model fixed."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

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
    strengths: Float[ArrayLike, "users longest"] | None = None,
) -> Encoding:
    """Pool each history, or for a table, minimise its user's own share of the training loss.

    A history lists item rows, oldest first, and ends in padding of −1. `interactions` is the
    size of the training part, against which L2 was weighed. `strengths` weigh the items.
    """
    histories = jnp.asarray(histories)
    if params.history is None:
        rows = fitted_rows(model, params, hyper, histories, interactions, steps, strengths)
        with jax.default_matmul_precision("highest"):
            return _user_tower(model, params, hyper, rows)
    is_real, counts, ages = _places(histories)
    # Pooling takes the entries in a row, with the padding last.
    order = jnp.argsort(~is_real.ravel())
    entries = histories.ravel()[order], ages.ravel()[order] - 1.0
    own = None if strengths is None else jnp.ravel(strengths)[order]
    rows = pool_history(params.history, params.items, jnp.append(0, counts.cumsum()), *entries, own)
    return encode(model, dataclasses.replace(params, users=rows), hyper)[0]


def _places(histories: Array) -> tuple[Array, Array, Array]:
    """Which entries are items, how many each user has, and their places from the latest."""
    is_real = histories >= 0
    counts = is_real.sum(1, keepdims=True)
    return is_real, counts, jnp.maximum(counts - jnp.arange(histories.shape[1]), 1)


def _user_tower(model: TwoTowers, params: Parameters, hyper: Hyperparameters, rows: Array) -> Any:
    return model.apply({"params": params.towers}, rows, hyper, method="user_tower")


@functools.partial(jax.jit, static_argnames=("model", "steps"))
def fitted_rows(
    model: TwoTowers,
    params: Parameters,
    hyper: Hyperparameters,
    histories: Array,
    interactions: ArrayLike,
    steps: int = _STEPS,
    strengths: ArrayLike | None = None,
) -> Array:
    """The rows of a table of users that `fold_in` encodes."""
    is_real, counts, ages = _places(histories)
    weights = is_real * jnp.exp(-jnp.log(ages) * hyper.recency)
    if strengths is not None:
        weights *= strengths
    weights /= jnp.maximum(weights.sum(1, keepdims=True), 1e-30)
    items = encode(model, params, hyper)[1].vectors
    targets = jnp.einsum("un,unw->uw", weights, items[histories])
    activity = jnp.maximum(counts, 1)
    l2 = jnp.multiply(hyper.l2, interactions) / activity
    l2 *= (activity / interactions * len(params.users)) ** hyper.row_l2_power

    def loss(rows: Array) -> Array:
        vectors = _user_tower(model, params, hyper, rows).vectors
        normalizers = jax.nn.logsumexp(vectors @ items.T, -1)
        return normalizers.sum() - jnp.sum(vectors * targets) + jnp.sum(l2 * rows**2) / 2

    rate = _RATE * jnp.sqrt(jnp.mean(params.users**2))
    adam = optax.adam(optax.cosine_decay_schedule(1.0, steps), b1=0.7, eps_root=1e-20)

    def step(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return (carry[0] + rate * updates, state), None

    start = jnp.tile(params.users.mean(0), (len(histories), 1))
    (rows, _), _ = lax.scan(step, (start, adam.init(start)), length=steps)
    return rows
