"""The small network of learned repairs and learned queries, and its training."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..common.arrays import product

# Below this share of the usual length lies rounding, which must not be blown up.
_LEAST_LENGTH = 1e-3


def usual_length(table: Array) -> Array:
    """The geometric mean of the rows' lengths."""
    root_mean_square = jnp.sqrt(jnp.sum(table**2, -1).mean() + 1e-30)
    return root_mean_square * jnp.exp(log_lengths(table, root_mean_square).mean())


def log_lengths(rows: Array, unit: Array) -> Float[Array, "*batch 1"]:
    return jnp.log(jnp.sum((rows / unit) ** 2, -1, keepdims=True) + _LEAST_LENGTH**2) / 2


class Network(NamedTuple):
    """One hidden layer reads a row's direction and length, so it serves new items too."""

    length: Float[Array, ""]
    hidden: Float[Array, "d_plus_2 units"]
    out: Float[Array, "inputs outputs"]
    """Its last rows are for the hidden units. Any before them read the features directly."""

    @classmethod
    def start(
        cls, key: PRNGKeyArray, table: Array, units: int, out: tuple[int, int], scale: float = 0.3
    ) -> Self:
        """With outputs of 0. `out` is the last layer's shape.

        `scale` is that of the first weights on the length and on the 1.
        """
        hidden = jax.random.normal(key, (table.shape[1] + 2, units)).at[-2:].multiply(scale)
        return cls(usual_length(table), hidden, jnp.zeros(out))

    def features(self, rows: Array) -> Float[Array, "*batch d_plus_2"]:
        """The direction, the log length, and 1."""
        logs = log_lengths(rows, self.length)
        return jnp.concatenate([rows / (self.length * jnp.exp(logs)), logs, 0 * logs + 1], -1)

    def outputs(self, features: Array) -> Array:
        inputs = jnp.concatenate([features, jax.nn.relu(product(features, self.hidden))], -1)
        return product(inputs[..., -len(self.out) :], self.out)

    def trained(
        self, loss: Callable[[Self, Array], Array], steps: int, rate: float, decay: float = 0
    ) -> Self:
        """AdamW on `loss(network, step)`, in one loop on the device."""
        rates = optax.warmup_cosine_decay_schedule(rate / 10, rate, steps // 10, steps)
        adam, weights = optax.adamw(rates, eps_root=1e-20, weight_decay=decay), self[1:]

        def update(state: Any, step: Array) -> tuple[Any, None]:
            slopes = jax.grad(lambda now: loss(type(self)(self.length, *now), step))(state[0])
            changes, moments = adam.update(slopes, state[1], state[0])
            return (optax.apply_updates(state[0], changes), moments), None

        (weights, _), _ = lax.scan(update, (weights, adam.init(weights)), jnp.arange(steps))
        return type(self)(self.length, *weights)
