"""Ragged sets as a sparse matrix of sets × items.

An entry is one more than its item's *age*: how many of the set's items came later. Without times,
every entry is 1.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from scipy import sparse

from ..common.arrays import ceil_div, checked_set, power_of_two
from ..common.devices.sizes import sizes
from ..common.errors import InputError

Ragged = Sequence[Sequence[int] | np.ndarray]

# Sets are padded to one of these, and each takes a compilation. Few sets reach the later ones.
_WIDTHS = np.array([16, 32, 64, 128, *(256 * 4 ** np.arange(12))])


def incidence(sets: Ragged, items: int, times: Sequence | None = None) -> sparse.csr_array:
    """`times` has a number for each member of each set."""
    rows = [np.zeros(0, int), *(checked_set(n, own, items) for n, own in enumerate(sets))]
    members, starts = np.concatenate(rows).astype(int), np.cumsum(list(map(len, rows)))
    ages = [np.zeros(len(members))]
    if times is not None:
        if list(map(len, times)) != list(map(len, rows[1:])):
            raise InputError("`times` must have one number for each member of each set.")
        ages = [np.zeros(0), *(_ages(n, np.asarray(own)) for n, own in enumerate(times))]
    entries = 1 + np.concatenate(ages).astype(np.float32)
    return sparse.csr_array((entries, members, starts), (len(sets), items)).sorted_indices()


def _ages(number: int, times: np.ndarray) -> np.ndarray:
    if times.dtype.kind not in "iufM" or np.isnan(times).any():
        raise InputError(f"The times of set {number} must be numbers, not {times}.")
    return len(times) - np.searchsorted(np.sort(times), times, "right")


def seed_of(key: jax.Array) -> int:
    """For the draws that NumPy makes."""
    return int(jax.random.bits(key, dtype=np.uint32))


def has_times(sets: sparse.csr_array) -> bool:
    return bool((sets.data > 1).any())


def sizes_of(sets: sparse.csr_array) -> np.ndarray:
    return np.diff(sets.indptr)


def with_entries(sets: sparse.csr_array, entries: np.ndarray | float = 1) -> sparse.csr_array:
    """The same pairs with other entries. Pairs whose new entry is 0 are left out."""
    found = sets.astype(np.float32, copy=True)
    found.data[:] = entries
    found.eliminate_zeros()
    return found


def map_sets(
    function: Callable[[np.ndarray, np.ndarray], jax.Array], sets: sparse.csr_array
) -> np.ndarray:
    """`function(members, entries)` for all sets, in padded batches. Padding has the entry 0."""
    lengths, results = sizes_of(sets), []
    classes = np.searchsorted(_WIDTHS, lengths)
    members, entries = np.append(sets.indices, 0).astype(np.int32), np.append(sets.data, 0)
    for number in np.unique(classes):
        alike, places = np.flatnonzero(classes == number), np.arange(_WIDTHS[number])
        batch = np.clip(sizes().gathered_rows // len(places), 1, power_of_two(len(lengths)))
        rows = np.resize(alike, (ceil_div(len(alike), batch), batch, 1))
        at = np.where(places < lengths[rows], sets.indptr[rows] + places, -1)
        parts = list(map(function, members[at], entries[at].astype(np.float32)))
        results.append(np.concatenate(parts)[: len(alike)])
    return np.concatenate(results)[np.argsort(np.argsort(classes, kind="stable"))]
