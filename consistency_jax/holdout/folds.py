"""The one way in which items are held out. Some sets choose a winner, and others report on it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..common.arrays import ceil_div, entry_rows
from ..common.errors import InputError
from .origins import find_origin
from .sets import has_times, sizes_of, with_entries

# With fewer, a standard error is itself too rough to decide anything.
_LEAST_SETS = 30
_PARTS, _MOST_FOLDS = 10, 8
# What one search over all folds may cost, and the least and most queries that it gets.
_OPERATIONS, _LEAST_QUERIES, _MOST_QUERIES = 8e10, 4000, 16000
# At this standard error, a gain is within 0.01 of its expectation 99 times in 100.
_MOST_STDERR = 0.004


class Fold(NamedTuple):
    table: np.ndarray
    """As training on the kept pairs alone would have made it."""
    kept: sparse.csr_array
    held: sparse.csr_array


class Holdout:
    """A sample of the sets: a third are `choosing`, and the rest `reporting`.

    Whole sets take a role. Two items of one small set find each other equally well, so a choice
    made on one would flatter the figure of the other.
    """

    def __init__(self, seed: int, table: np.ndarray, sets: sparse.csr_array) -> None:
        """For a table of a usual scale."""
        usable = np.random.default_rng(seed).permutation(np.flatnonzero(sizes_of(sets) > 1))
        if len(usable) < _LEAST_SETS:
            raise InputError(
                f"Holding items out takes {_LEAST_SETS} sets of two or more items, and only "
                f"{len(usable):,} of the {sets.shape[0]:,} sets are that large."
            )
        self.seed, self.sets, self.origin = seed, sets, find_origin(table, sets)
        self.sampled = usable[: (queries := affordable_queries(table.size))]
        self.choosing, self.reporting = np.split(self.sampled, [len(self.sampled) // 3])
        # Few sets take turns with their items, unless only their last ones may be held out.
        self.fold_count = 1 if has_times(sets) else min(ceil_div(queries, len(usable)), _MOST_FOLDS)

    def folds(self) -> Iterator[Fold]:
        for number in range(self.fold_count):
            kept, held = hold_out(self.seed, self.sets, number)
            yield Fold(self.origin.stand_in(kept), kept, held)

    def doubt(self, stderr: float = 0) -> str | None:
        """Why a gain with this standard error on the reporting sets must be withheld, if so."""
        if self.origin.name == "unknown":
            return "the table may have been trained on these sets, in a way that cannot be rerun"
        # Sets that all agree have no standard error, yet the next one may differ.
        is_precise = max(stderr, 1 / len(self.reporting)) <= _MOST_STDERR
        return None if is_precise else "the sets are too few to tell it to within 0.01"

    def describe(self) -> str:
        """What the reported figures are measured on."""
        tenth = "the last tenth" if has_times(self.sets) else "a random tenth"
        turns = f", held out in {self.fold_count} turns," if self.fold_count > 1 else ""
        return f"{tenth}{turns} of each of {len(self.reporting):,} sets"


def affordable_queries(entries: int) -> int:
    """How many queries one of many searches of a table with this many entries may have."""
    return int(np.clip(_OPERATIONS / (2 * entries), _LEAST_QUERIES, _MOST_QUERIES))


def hold_out(
    seed: int, sets: sparse.csr_array, fold: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The kept and the held-out pairs: a tenth of each set of two or more, rounded up.

    With times they are a set's last items. Without, each fold takes the next part of one shuffle.
    """
    sizes, owners = sizes_of(sets), entry_rows(sets)
    order = np.lexsort((np.random.default_rng(seed).random(sets.nnz), sets.data, owners))
    places = np.argsort(order) - sets.indptr[owners]
    held = (ceil_div(sizes, _PARTS) * (sizes > 1))[owners]
    is_held = (places - fold * held) % sizes[owners] < held
    entries = np.maximum(sets.data - held, 1)
    return with_entries(sets, entries * ~is_held), with_entries(sets, is_held)
