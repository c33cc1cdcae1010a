"""Negatives drawn on the device, outside each user's positives, with nothing rejected."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray
from scipy import sparse

from consistency_jax.common.arrays import take_rows
from consistency_jax.common.devices import sizes

from ..data.interactions import entry_rows, item_counts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NegativeSampler:
    """Items lie along a line, each as long as its weight. A draw is a point on what a user has
    left free, moved past their positives. Whole weights keep it off them."""

    row_starts: Int[Array, " users_plus_1"]
    free: Int[Array, " users"]
    free_before: Int[Array, " interactions"]
    taken_through: Int[Array, " interactions"]
    item_ends: Int[Array, " items"] | None
    """None if every weight is 1."""
    levels: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_pairs(cls, train: sparse.csr_array, power: float) -> "NegativeSampler":
        """Draws in proportion to an item's count^power."""
        train = train.sorted_indices()
        weights = np.maximum(item_counts(train), 1) ** float(power)
        weights = np.ceil(weights / weights.sum() * 2**29 if power else weights).astype(np.int64)
        ends, taken = np.cumsum(weights), np.append(0, np.cumsum(weights[train.indices]))
        through = taken[1:] - taken[train.indptr[entry_rows(train)]]
        free = ends[-1] - np.diff(taken[train.indptr])
        arrays = train.indptr, free, ends[train.indices] - through, through, ends
        starts, free, before, through, all_ends = (
            jnp.asarray(array.astype(np.int32)) for array in arrays
        )
        levels = int(np.diff(train.indptr).max()).bit_length()
        return cls(starts, free, before, through, all_ends if power else None, levels)

    def draw(self, key: PRNGKeyArray, users: Int[Array, " n"], count: int) -> Int[Array, "n count"]:
        """With replacement. A user who has every item gets −1."""
        users = users[:, None]
        start, stop = take_rows(self.row_starts, users), take_rows(self.row_starts, users + 1)
        free = take_rows(self.free, users)
        shape = len(users), count
        if self.item_ends is None:
            points = jax.random.randint(key, shape, 0, free, jnp.int32)
        else:
            # On a span this long, randint favours the start by up to an eighth.
            points = jnp.minimum(
                (jax.random.uniform(key, shape) * free).astype(jnp.int32), free - 1
            )
        passed = search_rows(self.free_before, start, stop, points, self.levels)
        points += jnp.where(passed > start, take_rows(self.taken_through, passed - 1), 0)
        if self.item_ends is not None:
            points = jnp.searchsorted(self.item_ends, points, "right")
        return jnp.where(free > 0, points, -1)


def search_rows(values: Array, starts: Array, stops: Array, points: Array, levels: int) -> Array:
    """In each sorted `values[start:stop]`, the place of the first value above each point.

    `levels` is the bit length of the longest row.
    """

    def descend(level: Array, passed: Array) -> Array:
        further = passed + (1 << (levels - 1 - level))
        is_passed = (further <= stops) & (take_rows(values, further - 1) <= points)
        return jnp.where(is_passed, further, passed)

    first = jnp.broadcast_to(starts, jnp.broadcast_shapes(starts.shape, points.shape))
    # Unrolled, it is one kernel on a GPU, and three times as slow on a CPU.
    return lax.fori_loop(0, levels, descend, first, unroll=not sizes.is_cpu())
