"""The candidates of the sampled protocol: a held-out item among items its user never touched."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .interactions import entry_rows

NEGATIVES = 99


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
    free = items - np.diff(touched.indptr)[users]

    # Floyd's algorithm picks places among each user's untouched items.
    places = np.empty((NEGATIVES, len(users)), np.int32)
    for slot in range(NEGATIVES):
        newest = free - NEGATIVES + slot
        drawn = rng.integers(np.maximum(newest, 0) + 1).astype(np.int32)
        places[slot] = np.where((places[:slot] == drawn).any(0) | (newest < 0), newest, drawn)

    # The j-th untouched item is j plus the touched ones with at most j untouched before them.
    owners = entry_rows(touched)
    untouched_before = touched.indices - (np.arange(touched.nnz) - touched.indptr[owners])
    wanted = users[:, None] * items + places.T
    skipped = np.searchsorted(owners * items + untouched_before, wanted, "right")
    negatives = np.where(places.T < 0, -1, places.T + skipped - touched.indptr[users, None])
    positives = held_out.indices[held_out.indptr[users] + rng.integers(sizes[users])]
    rows = np.column_stack([positives, negatives])
    return Candidates(users.astype(np.int32), rows.astype(np.int32))
