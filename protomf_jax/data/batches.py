"""Users' items on the device, and how an epoch deals them into batches."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, entry_rows, power_of_two, take_rows
from consistency_jax.common.devices import sizes
from consistency_jax.common.results import Result, acts_as

from ..hyperparameters import Hyperparameters
from .strengths import strengths_in


@acts_as(Result)
class Histories(NamedTuple):
    """User u has the entries from `starts[u]` up to `starts[u + 1]`. Later entries are padding."""

    starts: Int[Array, " users_plus_1"]
    items: Int[Array, " entries"]
    ages: Float[Array, " entries"]
    """How many of the same user's items came later; 0 without times."""
    strengths: Float[Array, " entries"] | None = None

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, users: int = 0, entries: int = 0) -> "Histories":
        """Rows of `Split.history`, padded to at least these sizes."""
        starts = np.pad(matrix.indptr, (0, max(0, users - matrix.shape[0])), "edge")
        columns = matrix.indices.astype(np.int32), np.float32(matrix.data - 1), strengths_in(matrix)
        padding = 0, max(0, entries - matrix.nnz)
        padded: Any = (None if column is None else np.pad(column, padding) for column in columns)
        return cls(starts.astype(np.int32), *padded)  # type: ignore[arg-type]

    @classmethod
    def from_lists(
        cls, lists: Int[ArrayLike, "users longest"], strengths: ArrayLike | None = None
    ) -> "Histories":
        """Each row lists one user's items, oldest first, and ends in padding of −1."""
        lists = jnp.asarray(lists)
        counts = (lists >= 0).sum(1)
        ages = jnp.maximum(counts[:, None] - 1.0 - jnp.arange(lists.shape[1]), 0)
        order = jnp.argsort(lists.ravel() < 0)
        columns = (None if x is None else jnp.ravel(x)[order] for x in (lists, ages, strengths))
        return cls(jnp.append(0, counts.cumsum()), *columns)  # type: ignore[arg-type]

    def owners(self, entries: Int[Array, " n"]) -> Int[Array, " n"]:
        """The user of each entry. Padding belongs to one past the last."""
        return jnp.searchsorted(self.starts, entries, "right") - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch(Result):
    """Each slot holds one piece of a user's history. The slots' pairs form one padded list."""

    users: Int[Array, " slots"]
    user_mask: Bool[Array, " slots"]
    activity: Int[Array, " slots"]
    """How many items the slot's user has in all."""
    pair_user: Int[Array, " pairs"]
    """Each pair's slot."""
    pair_item: Int[Array, " pairs"]
    pair_mask: Bool[Array, " pairs"]
    pair_age: Float[Array, " pairs"]
    pair_strength: Float[Array, " pairs"]
    first_places: Int[Array, " slots"]
    """Where each piece starts among its user's items."""
    layout: "Layout"
    sampler: Any

    def pair_weights(self, hyper: Hyperparameters) -> Float[Array, " pairs"]:
        """Recency shifts weight among a user's pairs, and the discount among users."""
        activity, layout = jnp.maximum(self.activity, 1), self.layout
        ages = jnp.arange(layout.most_activity) * layout.has_times
        totals = take_rows(jnp.cumsum(jnp.exp(-jnp.log1p(ages) * hyper.recency)), activity - 1)
        users = jnp.exp(jnp.log(activity) * (1 - hyper.activity_discount)) / totals
        pairs = jnp.exp(-jnp.log1p(self.pair_age) * hyper.recency) * self.pair_strength
        return pairs * self.pair_mask * take_rows(users, self.pair_user)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layout:
    """The training histories, cut into pieces. Piece p holds the items of user `owners[p]` at the
    places `firsts[p]`, `firsts[p] + strides[p]` and so on.

    Each slot of a batch takes its piece from one stratum of sizes, so batches need little padding.
    """

    histories: Histories
    by_age: Int[Array, " entries"] | None
    """Each user's entries, latest first, if pieces are windows in time."""
    owners: Int[Array, " pieces"]
    firsts: Int[Array, " pieces"]
    strides: Int[Array, " pieces"]
    lengths: Int[Array, " pieces"]
    pair_slot: Int[Array, " pairs"]
    pair_offset: Int[Array, " pairs"]
    steps: int = dataclasses.field(metadata={"static": True})
    most_activity: int = dataclasses.field(metadata={"static": True})
    has_times: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_matrix(
        cls, matrix: sparse.csr_array, has_times: bool, cut: "Cut", batch_size: int, padded: bool
    ) -> "Layout":
        """With `padded`, every size is a power of two, so that similar data share programs."""
        rounded = power_of_two if padded else int
        activity, batch_size = np.diff(matrix.indptr), rounded(batch_size)
        pieces = int(cut.pieces(activity).sum())
        # Each user without items is one more piece.
        activity = np.pad(activity, (0, rounded(pieces) - pieces))
        counts = cut.pieces(activity)
        owners, numbers = _numbered(counts)
        steps = ceil_div(len(owners), batch_size)
        if cut.in_time:
            # A window runs from its oldest item to its latest. The first one ends the history.
            firsts, strides = (numbers + 1) * cut.longest - 1, np.full(len(owners), -1)
            lengths = np.full(len(owners), cut.longest)
            offset, slot = np.indices((cut.longest, ceil_div(len(owners), steps))).reshape(2, -1)
        else:
            firsts, strides = numbers, counts[owners]
            lengths = ceil_div(activity[owners] - numbers, strides)
            slot, offset = _numbered(np.sort(lengths)[::-1][::steps])
            spare = 0, rounded(len(slot)) - len(slot)
            slot = np.pad(slot, spare, "edge")
            offset = np.pad(offset, spare, constant_values=cut.longest)
        histories = Histories.from_matrix(matrix, len(owners) * padded, rounded(matrix.nnz))
        by_age = None
        if cut.in_time:
            by_age = np.resize(np.lexsort((matrix.data, entry_rows(matrix))), len(histories.items))
        arrays: Any = by_age, owners, firsts, strides, lengths, slot, offset
        arrays = jax.tree.map(lambda array: array.astype(np.int32), arrays)
        most = rounded(int(activity.max()))
        return cls(histories, *arrays, steps, most, has_times)  # type: ignore[call-arg]

    def shuffle(self, key: PRNGKeyArray) -> Int[Array, "steps slots"]:
        """An epoch's pieces, padded with −1. Each appears once."""
        tie_key, key = jax.random.split(key)
        count = len(self.owners)
        keys = -self.lengths, jax.random.bits(tie_key, (count,), jnp.uint32), jnp.arange(count)
        pieces = jnp.pad(
            lax.sort(keys, num_keys=2)[2], (0, -count % self.steps), constant_values=-1
        )
        return jax.random.permutation(key, pieces.reshape(-1, self.steps), 1, independent=True).T

    def batch(self, pieces: Int[Array, " slots"], sampler: Any) -> Batch:
        histories, slot = self.histories, self.pair_slot
        users, firsts, strides = (
            take_rows(column, pieces) for column in (self.owners, self.firsts, self.strides)
        )
        starts = take_rows(histories.starts, users)
        activity = (take_rows(histories.starts, users + 1) - starts) * (pieces >= 0)
        places = take_rows(firsts, slot) + take_rows(strides, slot) * self.pair_offset
        entries = self.entries_at(take_rows(starts, slot) + places)
        return Batch(
            users=users,
            user_mask=pieces >= 0,
            activity=activity,
            pair_user=slot,
            pair_item=take_rows(histories.items, entries),
            pair_mask=places < take_rows(activity, slot),
            pair_age=take_rows(histories.ages, entries),
            pair_strength=self.strengths_of(entries),
            first_places=firsts,
            layout=self,
            sampler=sampler,
        )

    def entries_at(self, places: Array) -> Array:
        return places if self.by_age is None else take_rows(self.by_age, places)

    def strengths_of(self, entries: Array) -> Array:
        strengths = self.histories.strengths
        return jnp.ones(entries.shape) if strengths is None else take_rows(strengths, entries)


class Cut(NamedTuple):
    """How a history falls into pieces."""

    longest: int
    in_time: bool = False
    """Pieces are windows in time. Otherwise each of a user's m pieces has every m-th item."""

    def pieces(self, activity: Any) -> Any:
        return ceil_div(activity, self.longest) + (activity == 0)


def search_rows(values: Array, starts: Array, stops: Array, points: Array, longest: int) -> Array:
    """In each sorted `values[start:stop]`, the place of the first value above each point."""
    levels = longest.bit_length()

    def descend(level: Array, passed: Array) -> Array:
        further = passed + (1 << (levels - 1 - level))
        is_passed = (further <= stops) & (take_rows(values, further - 1) <= points)
        return jnp.where(is_passed, further, passed)

    first = jnp.broadcast_to(starts, jnp.broadcast_shapes(starts.shape, points.shape))
    # Unrolled, it is one kernel on a GPU, and three times as slow on a CPU.
    return lax.fori_loop(0, levels, descend, first, unroll=not sizes.is_cpu())


def _numbered(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` things of each i in turn: the i of each, and its number among them."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
