"""Training batches, made on the device from one shuffle of the sets."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import sparse

from ..common.arrays import ceil_div, entry_rows, power_of_two
from ..holdout.sets import sizes_of

# A longer set gives a sample of its members.
_MOST_PAIRS, _LONGEST = 2**12, 2**10
# Recall counts each set once, and the likelihood each pair. The loss lies half way.
_SIZE_POWER = 0.5
# Chances are summed as whole multiples of 1 / _UNIT, since float32 would lose the small ones.
_UNIT = 2**19
# Steps of this size bring each item back among the negatives at the most even intervals.
_GOLDEN = round(_UNIT * (5**0.5 - 1) / 2)


class Batch(NamedTuple):
    members: Array
    negatives: Array
    owners: Array
    inputs: Array
    """Each pair's weight in its set's sum."""
    targets: Array
    """And in the loss."""
    slots: Array
    """Its item's place among the negatives, or one past them."""
    sets: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batches:
    key: PRNGKeyArray
    input_share: float
    """The chance that a member enters its set's sum."""
    stream: tuple[Array, ...]
    """For each pair: its item, whether it starts a set, and its two weights."""
    length: int
    bounds: Array
    """The running sum of the items' chances to be a negative."""
    log_chances: Array
    pairs: int = dataclasses.field(metadata={"static": True})
    sets: int = dataclasses.field(metadata={"static": True})
    negatives: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, seed: int, sets: sparse.csr_array, odds: np.ndarray, negatives: int, input_share: float
    ) -> "Batches":
        """The entries of `sets` weigh their members. Negatives are drawn by their `odds`."""
        rng = np.random.default_rng(seed)
        sets = sets[rng.permutation(np.flatnonzero(sizes_of(sets) > 1))]
        owners = entry_rows(sets)
        places = np.arange(sets.nnz) - sets.indptr[owners]
        at = np.lexsort((rng.random(sets.nnz), owners))[places < _LONGEST]
        targets = sets.data[at] * sizes_of(sets)[owners[at]] ** -_SIZE_POWER
        stream = sets.indices[at], places[places < _LONGEST] == 0, sets.data[at], targets
        pairs = min(_MOST_PAIRS, power_of_two(len(at) // 4 + 256))
        # Room for a tenth more sets than fill a batch on average, in sizes that the folds share.
        room = 32 * ceil_div(int(1.1 * pairs * sets.shape[0] / max(len(at), 1)) + 1, 32)
        chances = _chances(odds, negatives := min(negatives, int(np.count_nonzero(odds))))
        padded = tuple(np.resize(part, power_of_two(len(at))) for part in stream)
        bounds = np.round(np.cumsum(np.append(0, chances)) * _UNIT).astype(np.int32)
        logs = np.log(np.where(chances > 0, chances, 1))
        fields: Any = input_share, padded, max(len(at), 1), bounds, logs, pairs, room, negatives
        return jax.device_put(cls(jax.random.key(seed), *fields))

    def at(self, step: Array) -> Batch:
        """The stream's next window. Sets for which it has no room wait for another epoch."""
        window = (step * self.pairs + jnp.arange(self.pairs)) % self.length
        members, is_first, inputs, targets = (part[window] for part in self.stream)
        owners = jnp.cumsum(is_first) - is_first[0]
        fits = owners < self.sets
        draws = jax.random.uniform(jax.random.fold_in(self.key, step), fits.shape)
        # Evenly spaced draws never repeat an item.
        offset = step * _GOLDEN % _UNIT
        points = offset + _UNIT * jnp.arange(self.negatives)
        drawn = jnp.searchsorted(self.bounds, points, "right") - 1
        slots = ceil_div(self.bounds[members] - offset, _UNIT)
        slots = jnp.where(fits & (drawn[slots] == members), slots, self.negatives)
        weights = inputs * fits * (draws < self.input_share), targets * fits
        return Batch(members, drawn, jnp.minimum(owners, self.sets - 1), *weights, slots, self.sets)


def _chances(odds: np.ndarray, total: int) -> np.ndarray:
    """In proportion to the odds but at most 1, with this sum."""
    tails = np.cumsum(np.sort(odds))[::-1][:total]
    return np.minimum(1, odds * ((total - np.arange(total)) / tails).max())
