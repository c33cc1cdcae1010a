"""The candidates of the sampled protocol: a held-out item among items its user never touched."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .interactions import entry_rows
from .order import THREADS

NEGATIVES = 99
# Pieces that stay in the cache. The slots divide the negatives evenly.
_USERS_AT_ONCE, _SLOTS_AT_ONCE = 8192, 11
# Up to here, listing all of a user's untouched items beats a binary search for each candidate.
_LISTED_ITEMS = 1000


class Candidates(NamedTuple):
    """One row per user with held-out items: one of them, distinct negatives, padded with −1."""

    users: np.ndarray
    items: np.ndarray

    @property
    def is_full(self) -> np.ndarray:
        """Which rows' users have enough untouched items to fill them."""
        return self.items.min(-1) >= 0


def draw_candidates(
    rng: np.random.Generator, held_out: sparse.csr_array, touched: sparse.csr_array
) -> Candidates:
    """Draw uniformly outside `touched`, with no rejection, so that no user can stall it."""
    touched, sizes, items = touched.sorted_indices(), np.diff(held_out.indptr), held_out.shape[1]
    users = np.flatnonzero(sizes)
    kind = np.int16 if items < 2**15 else np.int32
    free = (items - np.diff(touched.indptr)[users]).astype(kind)
    # The draws wait in the result's own memory, since a million users have a hundred million.
    rows = np.empty((len(users), 1 + NEGATIVES), kind)
    for first in range(0, NEGATIVES, _SLOTS_AT_ONCE):
        slots = range(first, first + _SLOTS_AT_ONCE)
        drawn = [rng.integers(np.maximum(free - NEGATIVES + n, 0) + 1).astype(kind) for n in slots]
        rows[:, 1 + first : 1 + slots.stop] = np.array(drawn).T
    rows[:, 0] = held_out.indices[held_out.indptr[users] + rng.integers(sizes[users])]

    def place(start: int) -> None:
        own = slice(start, start + _USERS_AT_ONCE)
        places = _distinct(np.ascontiguousarray(rows[own, 1:].T), free[own]).T
        rows[own, 1:] = np.where(places < 0, -1, _untouched(touched[users[own]], places))

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(place, range(0, len(users), _USERS_AT_ONCE)))
    return Candidates(users.astype(np.int32), rows)


def _distinct(draws: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Floyd's algorithm, from slots × users draws to places among each user's untouched items."""
    for slot, drawn in enumerate(draws):
        newest = free - NEGATIVES + slot
        drawn += ((draws[:slot] == drawn).any(0) | (newest < 0)) * (newest - drawn)
    return draws


def _untouched(touched: sparse.csr_array, places: np.ndarray) -> np.ndarray:
    """The item at each place among those that its row lacks."""
    (users, items), owners = touched.shape, entry_rows(touched)
    firsts, before = np.arange(users)[:, None] * items, touched.indptr[:-1, None]
    if items <= _LISTED_ITEMS:
        is_free = np.ones(touched.shape, bool)
        is_free[owners, touched.indices] = False
        return (
            np.append(np.flatnonzero(is_free), 0).take(firsts - before + places, mode="clip")
            - firsts
        )
    # The j-th untouched item is j plus the touched ones with at most j untouched before them.
    untouched_before = touched.indices - (np.arange(touched.nnz) - touched.indptr[owners])
    keys = owners.astype(np.int64) * items + untouched_before
    return places + np.searchsorted(keys, firsts + places, "right") - before
