"""Bendada et al.'s two suggestions for training: a penalty, and a projection between steps."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from ..common.arrays import product
from .network import log_lengths
from .transforms import centering, tempering, whitening


@jax.jit
def normal_divergence(table: Float[ArrayLike, "items d"]) -> Float[Array, ""]:
    """How far the rows are from independent, centred normal entries of any one scale.

    It is the Kullback–Leibler divergence of the rows' normal fit from that law, per dimension,
    plus the variance of their log lengths beyond that law's. It is differentiable.

    >>> table = jax.random.normal(jax.random.key(0), (2000, 8))
    >>> [round(float(normal_divergence(rows)), 1) for rows in (table, table + 1)]
    [0.0, 0.3]
    """
    table = jnp.asarray(table, jnp.result_type(jnp.asarray(table), jnp.float32))
    table /= jnp.sqrt(jnp.mean(table**2) + 1e-30)
    centred, (items, width) = table - table.mean(0), table.shape
    covariance = product(centred.T, centred) / items + 1e-4 * jnp.eye(width)
    of_shape = -jnp.log(jnp.diagonal(jnp.linalg.cholesky(covariance))).mean()
    of_lengths = log_lengths(table, jnp.sqrt(width)).var()
    return of_shape + jax.nn.relu(of_lengths - jax.scipy.special.polygamma(1, width / 2) / 4)


def normal_projection(strength: ArrayLike = 0.05) -> optax.GradientTransformation:
    """The last link of an Optax chain: after each update, move every table towards that law.

    A `strength` of 1 centres and whitens it, and makes its lengths equal. Every leaf must be a
    table, so choose them with `optax.masked`.
    """

    def projected(update: Array, before: Array | None) -> Array:
        if before is None:
            raise ValueError("normal_projection needs the parameters: pass them to update.")
        table = before + update
        table = table + strength * (centering(table)(table) - table)
        table = whitening(table, strength)(table)
        table = tempering(table, strength, axis=jnp.zeros(table.shape[1]))(table)
        return (table - before).astype(update.dtype)

    return optax.stateless_with_tree_map(projected)
