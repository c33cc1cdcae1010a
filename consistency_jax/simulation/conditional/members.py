"""Work on one member of every trial at a time, so that one compilation serves every k."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from ...common.devices.sizes import sizes
from ...common.keys import fold_in


class Trials(NamedTuple):
    """A chunk of trials of similar k, which is traced. Each has `max_k` slots for members."""

    keys: PRNGKeyArray
    k: Int[Array, " trials"]
    slots: int | Array
    """How many to visit. A traced number spares the empty ones, but `jax.grad` refuses it."""
    max_k: int

    @property
    def is_member(self) -> Array:
        """Members × trials."""
        return jnp.arange(self.max_k)[:, None] < self.k

    def each_member(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The sum and the stack of `function(slot)`. A CPU skips the slots that no trial fills."""
        if not sizes().skips_work:
            return (stack := jax.vmap(function)(jnp.arange(self.max_k))).sum(0), stack
        most = self.k.max() if isinstance(self.slots, int) else self.slots
        function = jax.jit(function)  # So that it is traced once.
        blank = jnp.zeros_like(jax.eval_shape(function, most))

        def step(slot: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            term = lax.cond(slot < most, function, lambda _: blank, jnp.astype(slot, most.dtype))
            return state[0] + term, lax.dynamic_update_index_in_dim(state[1], term, slot, 0)

        stack = jnp.broadcast_to(blank, (self.max_k, *blank.shape))
        return lax.fori_loop(0, self.slots, step, (blank, stack))

    def draw(self, sample: Callable[[PRNGKeyArray], Array]) -> tuple[Array, Array]:
        """Their sum, and one sample per member. Neither depends on the bounds or the chunk."""

        def draw_slot(slot: Array) -> Array:
            samples = jax.vmap(lambda key: sample(fold_in(key, slot)))(self.keys)
            return samples * (slot < self.k)[:, None]

        return self.each_member(draw_slot)
