"""A sample of the catalogue that all users of a batch share, with each item's known chance."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows

_LINE = 2**30
# 2³² over the golden ratio, whose multiples spread most evenly.
_GOLDEN = 2654435769
# Between uniform, which seldom meets the items that fill a softmax, and popularity itself.
_POWER = 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SharedNegatives:
    """Systematic sampling. Items lie along a line, none longer than the stride between the
    sampled points, so a sample is sorted and never repeats an item."""

    item_ends: Int[Array, " items"]
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_counts(cls, counts: np.ndarray, size: int) -> "SharedNegatives":
        """Chances go by √count, up to 1. With a `size` of all items, every item is in."""
        size, weights = min(size, len(counts)), np.maximum(counts, 1) ** _POWER
        ordered = np.sort(weights)[::-1]
        # The scale of the others, if the heaviest 0, 1, 2… items are always in.
        scales = (size - np.arange(size)) / np.cumsum(ordered[::-1])[::-1][:size]
        scale = scales[np.argmax(scales * ordered[:size] <= 1 + 1e-9)]
        stride = _LINE // size
        ends = np.rint(np.cumsum(np.minimum(scale * weights, 1) * stride))
        return cls(jnp.asarray(ends.astype(np.int32)), size)

    def draw(self, key: PRNGKeyArray) -> tuple[Int[Array, " size"], Float[Array, " size"]]:
        """The items, and the logarithm of the chance that a sample holds each."""
        items = self._from(jax.random.randint(key, (), 0, _LINE // self.size))
        return items, self.log_chances(items)

    def in_turn(self, step: Int[ArrayLike, ""]) -> Int[Array, " size"]:
        """The sample of one step, in a sequence that comes back to each item at even intervals.

        Independent draws leave an item out for long stretches, in which nothing holds it back.
        """
        share = (jnp.asarray(step, jnp.uint32) * jnp.uint32(_GOLDEN) >> 12) / 2**20
        return self._from((share * (_LINE // self.size)).astype(jnp.int32))

    def _from(self, offset: Array) -> Array:
        points = offset + _LINE // self.size * jnp.arange(self.size)
        return jnp.searchsorted(self.item_ends, points, "right")

    def log_chances(self, items: Int[Array, " n"]) -> Float[Array, " n"]:
        starts = jnp.where(items > 0, take_rows(self.item_ends, items - 1), 0)
        return jnp.log((take_rows(self.item_ends, items) - starts) / (_LINE // self.size))
