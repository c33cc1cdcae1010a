"""Work on one member of every trial at a time, so that one compilation serves every k."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray


class Trials(NamedTuple):
    """A chunk of trials of similar k. `dim` and `k` are traced, below static bounds."""

    keys: PRNGKeyArray
    k: Int[Array, " trials"]
    dim: Float[Array, ""]
    max_k: int
    max_dim: int

    @property
    def is_member(self) -> Array:
        """Members × trials."""
        return jnp.arange(self.max_k)[:, None] < self.k

    def each_member(self, function: Callable[[Array], Array], blank: Array) -> Array:
        """Stack `function(slot)` over the slots. One that no trial fills costs nothing."""
        most = self.k.max()

        def step(slot: Array) -> Array:
            return lax.cond(slot < most, function, lambda _: blank, slot)

        return lax.map(step, jnp.arange(self.max_k))

    def draw(self, sample: Callable[[PRNGKeyArray], Array], blank: Any) -> Array:
        """One sample per member and trial. It does not depend on the bounds or the chunk."""

        def draw_slot(slot: Array) -> Array:
            return jax.vmap(lambda key: sample(jax.random.fold_in(key, slot)))(self.keys)

        return self.each_member(draw_slot, jnp.broadcast_to(blank, (len(self.k), *blank.shape)))
