"""Work on one member of every trial at a time, so that one compilation serves every k."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ...common.devices.sizes import sizes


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

    def each_member(self, function: Callable[[Array], Any], blank: Any) -> Any:
        """Stack `function(slot)` over the slots. A CPU skips those that no trial fills."""
        slots, most = jnp.arange(self.max_k), self.k.max()
        if not sizes().skips_work:
            return jax.vmap(function)(slots)
        return lax.map(lambda slot: lax.cond(slot < most, function, lambda _: blank, slot), slots)

    def draw(self, sample: Callable[[PRNGKeyArray], Any]) -> Any:
        """One sample per member and trial. It does not depend on the bounds or the chunk."""

        def draw_slot(slot: Array) -> Any:
            return jax.vmap(lambda key: sample(jax.random.fold_in(key, slot)))(self.keys)

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw_slot, jnp.int32(0)))
        return self.each_member(draw_slot, blank)

    def total(self, samples: Array) -> Float[Array, "trials d"]:
        """The sum of each trial's members."""
        if not sizes().skips_work:
            return (samples * self.is_member[..., None]).sum(0, dtype=float)

        def add(total: Array, slot: Array) -> tuple[Array, None]:
            def with_slot(total: Array) -> Array:
                return total + samples[slot] * (slot < self.k)[:, None]

            return lax.cond(slot < most, with_slot, lambda total: total, total), None

        most = self.k.max()
        return lax.scan(add, jnp.zeros(samples.shape[1:]), jnp.arange(self.max_k))[0]
