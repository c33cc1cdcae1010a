"""Products and lengths of rows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

# Below this share of the usual length lies rounding, which must not be blown up.
_LEAST_LENGTH = 1e-3


def product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def usual_length(table: Array) -> Array:
    """The geometric mean of the rows' lengths."""
    root_mean_square = jnp.sqrt(jnp.sum(table**2, -1).mean() + 1e-30)
    return root_mean_square * jnp.exp(log_lengths(table, root_mean_square).mean())


def log_lengths(rows: Array, unit: Array) -> Float[Array, "*batch 1"]:
    return jnp.log(jnp.sum((rows / unit) ** 2, -1, keepdims=True) + _LEAST_LENGTH**2) / 2
