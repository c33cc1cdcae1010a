"""How an epoch is cut into batches: of users, of parts of users, or of interactions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from scipy import sparse

from consistency_jax.common.arrays import ceil_div, power_of_two, take_rows

from ..data.interactions import entry_rows

SEGMENT = 64
"""On a sampled catalogue, a user with more positives than this is cut into equal segments."""
HISTORY_SEGMENT = 512
"""The same for histories. A segment is pooled alone, so it should be most users' whole history."""
# Shorter windows read their earlier items too often, and longer ones waste work on padding.
_SHORTEST_WINDOW, _LONGEST_WINDOW, _WINDOWS_PER_USER = 4, 32, 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByUser:
    """Users are sorted by activity and cut into strata, one per slot of a batch. Every batch takes
    one user from each stratum, so all hold about as many positives and need little padding."""

    slots: Int[Array, "batch steps"]
    pair_slot: Int[Array, " pairs"]
    pair_offset: Int[Array, " pairs"]

    @classmethod
    def from_sizes(cls, activity: np.ndarray, batch_size: int) -> "ByUser":
        strata = _padded(np.argsort(-activity, kind="stable"), batch_size)
        return cls(*map(_int32, (strata, *_numbered(activity[strata[:, 0]]))))

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return jax.random.permutation(key, self.slots, axis=1, independent=True).T

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        """The users, and each pair's slot, entry and mask."""
        users = jnp.maximum(row, 0)
        entries = take_rows(take_rows(row_starts, users), self.pair_slot) + self.pair_offset
        stops = take_rows(row_starts, row + 1)
        return users, self.pair_slot, entries, entries < take_rows(stops, self.pair_slot)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByInteraction:
    """Each slot of a batch is one pair, so a user may fill several."""

    slots: Int[Array, "batch steps"]
    owners: Int[Array, " interactions"]

    @classmethod
    def from_pairs(cls, train: sparse.csr_array, batch_size: int) -> "ByInteraction":
        return cls(_int32(_padded(np.arange(train.nnz), batch_size)), _int32(entry_rows(train)))

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return _shuffled(key, len(self.owners), self.slots)

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        entries = jnp.maximum(row, 0)
        return take_rows(self.owners, entries), jnp.arange(len(row)), entries, row >= 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BySegment:
    """Segments take the place of users. Of a user's m segments, each has every m-th positive."""

    strata: ByUser
    owners: Int[Array, " segments"]
    numbers: Int[Array, " segments"]
    longest: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_sizes(cls, activity: np.ndarray, batch_size: int, longest: int) -> "BySegment":
        counts = segment_counts(activity, longest)
        owners, numbers = _numbered(counts)
        strata = ByUser.from_sizes(ceil_div(activity[owners] - numbers, counts[owners]), batch_size)
        return cls(strata, _int32(owners), _int32(numbers), longest)

    @property
    def slots(self) -> Array:
        return self.strata.slots

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return self.strata.shuffle(key)

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        users, slot = take_rows(self.owners, row), self.strata.pair_slot
        starts, stops = take_rows(row_starts, users), take_rows(row_starts, users + 1)
        firsts = starts + take_rows(self.numbers, row)
        strides = segment_counts(stops - starts, self.longest)
        entries = take_rows(firsts, slot) + take_rows(strides, slot) * self.strata.pair_offset
        return users, slot, entries, entries < take_rows(jnp.where(row < 0, 0, stops), slot)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByWindow:
    """Each slot is a run of one user's positives in time. A batch's pairs are the oldest of every
    slot, then the second oldest, and so on."""

    slots: Int[Array, "batch steps"]
    owners: Int[Array, " windows"]
    numbers: Int[Array, " windows"]
    """0 for the window that ends with the user's latest item."""
    by_age: Int[Array, " interactions"]
    """Each user's entries, latest first."""
    length: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_ages(cls, train: sparse.csr_array, ages: np.ndarray, batch_size: int) -> "ByWindow":
        activity = np.diff(train.indptr)
        length = window_length(activity)
        owners, numbers = _numbered(segment_counts(activity, length))
        by_age = np.lexsort((ages, entry_rows(train)))
        slots = _padded(np.arange(len(owners)), batch_size)
        return cls(_int32(slots), _int32(owners), _int32(numbers), _int32(by_age), length)

    def shuffle(self, key: PRNGKeyArray) -> Array:
        return _shuffled(key, len(self.owners), self.slots)

    def pairs(self, row_starts: Array, row: Array) -> tuple[Array, Array, Array, Array]:
        users = take_rows(self.owners, row)
        places = self.past_starts(row_starts, row) - 1 - jnp.arange(self.length)[:, None]
        is_real = places < jnp.where(row < 0, 0, take_rows(row_starts, users + 1))
        slot = jnp.tile(jnp.arange(len(row)), self.length)
        return users, slot, take_rows(self.by_age, places.ravel()), is_real.ravel()

    def past_starts(self, row_starts: Array, row: Array) -> Array:
        """The place in `by_age` of the latest item before each window."""
        starts = take_rows(row_starts, take_rows(self.owners, row))
        return starts + (take_rows(self.numbers, row) + 1) * self.length


Layout = ByUser | ByInteraction | BySegment | ByWindow


def segment_counts(activity: Any, longest: int = SEGMENT) -> Any:
    return ceil_div(activity, longest) + (activity == 0)


def window_length(activity: np.ndarray) -> int:
    usual = power_of_two(ceil_div(int(activity.sum()), _WINDOWS_PER_USER * len(activity)))
    return min(max(usual, _SHORTEST_WINDOW), _LONGEST_WINDOW)


def _choice(
    activity: np.ndarray, pools: bool, is_sampled: bool, has_times: bool
) -> tuple[type, int]:
    if pools:
        return (ByWindow, window_length(activity)) if has_times else (BySegment, HISTORY_SEGMENT)
    return (BySegment, SEGMENT) if is_sampled else (ByUser, max(1, int(activity.max())))


def user_layout(
    train: sparse.csr_array, ages: Any, batch_size: int, pools: bool, is_sampled: bool
) -> Layout:
    """For batches of users. `ages` is None without times."""
    activity = np.diff(train.indptr)
    kind, longest = _choice(activity, pools, is_sampled, ages is not None)
    if kind is ByWindow:
        return ByWindow.from_ages(train, ages, batch_size)
    if kind is BySegment:
        return BySegment.from_sizes(activity, batch_size, longest)
    return ByUser.from_sizes(activity, batch_size)


def longest_slot(activity: np.ndarray, pools: bool, is_sampled: bool, has_times: bool) -> int:
    """The most positives in one slot of a batch of users."""
    return _choice(activity, pools, is_sampled, has_times)[1]


def slot_count(activity: np.ndarray, pools: bool, is_sampled: bool, has_times: bool) -> int:
    """The slots that an epoch of batches of users fills."""
    return int(segment_counts(activity, longest_slot(activity, pools, is_sampled, has_times)).sum())


def _numbered(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` things of each i in turn: the i of each, and its number among them."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _padded(numbers: np.ndarray, batch_size: int) -> np.ndarray:
    """Slots × steps."""
    steps = ceil_div(len(numbers), batch_size)
    return np.pad(numbers, (0, -len(numbers) % steps), constant_values=-1).reshape(-1, steps)


def _shuffled(key: PRNGKeyArray, count: int, slots: Array) -> Array:
    # Padding stays in the last slot, so that no batch is empty.
    return jnp.append(jax.random.permutation(key, count), -1)[slots].T


def _int32(array: np.ndarray) -> Array:
    return jnp.asarray(array.astype(np.int32))
