"""A sample of the catalogue that all users of a batch share, with each item's known chance."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from consistency_jax.common.arrays import take_rows

_LINE = 2**30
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
        stride = _LINE // self.size
        points = jax.random.randint(key, (), 0, stride) + stride * jnp.arange(self.size)
        items = jnp.searchsorted(self.item_ends, points, "right")
        return items, self.log_chances(items)

    def log_chances(self, items: Int[Array, " n"]) -> Float[Array, " n"]:
        starts = jnp.where(items > 0, take_rows(self.item_ends, items - 1), 0)
        return jnp.log((take_rows(self.item_ends, items) - starts) / (_LINE // self.size))
