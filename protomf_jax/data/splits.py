"""Training, validation and test parts."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import entry_rows, item_counts
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result, acts_as

from .fingerprints import fingerprint
from .interactions import Interactions, with_values
from .order import BLOCK, THREADS, stable_order
from .strengths import weighted

PARTS = ("train", "validation", "test")
LEAVE_ONE_OUT, RANDOM_SHARE, GIVEN, WHOLE = "leave-one-out", "random share", "given", "none"
_MIN_TO_HOLD_OUT = 3


@acts_as(Result)
class PairLog(NamedTuple):
    """What the whole log says of each entry of `Split.known`, whatever part it is in."""

    ages: np.ndarray | None
    """How many of the user's items were last played later. None without times."""
    weights: np.ndarray | None
    first: np.ndarray | None = None
    last: np.ndarray | None = None
    """The times of the pair's first and last events, if the log gives any."""
    is_dated: bool = False
    """Whether those are seconds since 1970."""


@dataclasses.dataclass(frozen=True)
class Split(Result):
    """Three disjoint boolean users × items matrices that add up to the interactions."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    train: sparse.csr_array
    validation: sparse.csr_array
    test: sparse.csr_array
    train_age: np.ndarray | None = None
    """For each stored entry of `train`, how many of its user's came later. None without times."""
    kind: str = LEAVE_ONE_OUT
    validation_age: np.ndarray | None = None
    """As `train_age`, within `validation`. None where no order is known, or needed."""
    weights: sparse.csr_array | None = None
    """The weight, above 0, of the pairs of all three parts. None if all count alike."""
    log: PairLog | None = None
    """Ages and weights above ignore the events after a held-out item. These have them all."""
    is_validation_trained: bool = False
    """Whether the model has learnt from that part too. The ages then span both parts."""

    @property
    def interactions(self) -> int:
        return int(self.train.nnz + self.validation.nnz + self.test.nnz)

    def known(self) -> sparse.csr_array:
        """The pairs of all three parts."""
        return self.train + self.validation + self.test

    def parts(self) -> np.ndarray:
        """For each entry of `known`: 0 for training, 1 for validation and 2 for test."""
        return (self.train.astype(np.int8) + 2 * self.validation + 3 * self.test).data - 1

    def demand(self) -> np.ndarray:
        """Each item's users among the pairs that the model has learnt from."""
        return item_counts(self.train) + self.is_validation_trained * item_counts(self.validation)

    def weights_of(self, pairs: sparse.csr_array) -> sparse.csr_array:
        """A part or a history with each stored entry's weight in its place, or else with 1."""
        if self.weights is None or not pairs.nnz:
            return with_values(pairs, np.ones(pairs.nnz, np.float32))
        return with_values(pairs, self.weights[entry_rows(pairs), pairs.indices])

    def history(self, part: str = "test") -> sparse.csr_array:
        """What a model may read of each user when `part` is scored: the parts before it.

        An entry is 1 for the user's latest item, 2 for the one before, and so on. Without times,
        every entry is 1. With weights, the result is a `WeightedHistories`.
        """
        if part not in PARTS[1:]:
            raise unknown_name("part", part, PARTS[1:])
        places = _places(self.train, self.train_age)
        if part == "test":
            if self.train_age is not None and not self.is_validation_trained:
                places.data += np.diff(self.validation.indptr)[entry_rows(places)].astype(np.int32)
            places = places + _places(self.validation, self.validation_age)
        return places if self.weights is None else weighted(places, self.weights_of(places))

    def pair_log(self) -> PairLog:
        """`log`, or else what the parts say: a user's test items are their latest."""
        if self.log is not None:
            return self.log
        known, ages = self.known(), None
        if self.train_age is not None:
            earlier = self.history().astype(np.int64)
            ages = ages_by(known, -(earlier + earlier.astype(bool) + self.test).data)
        return PairLog(ages, None if self.weights is None else self.weights_of(known).data)

    def whole_history(self, moment: float | None = None) -> sparse.csr_array:
        """As `history`, with all that is known of each user, or was at `moment`."""
        (ages, weights, first, last, _), known = self.pair_log(), self.known()
        if moment is not None and first is not None and last is not None and moment < last.max():
            at = first <= moment
            known, weights = _entries(known, at), None if weights is None else weights[at]
            ages = ages_by(known, -ages[at], np.where(last <= moment, last, first)[at])  # type: ignore[index]
        places = _places(known, ages)
        return places if weights is None else weighted(places, with_values(known, weights))

    def as_trained(self) -> "Split":
        """With all the pairs that the model has learnt from as its training part."""
        if not self.is_validation_trained:
            return self
        places, nothing = self.history(), sparse.csr_array(self.train.shape, dtype=bool)
        parts = {"train": self.train + self.validation, "validation": nothing}
        ages = None if self.train_age is None else places.data - 1
        return dataclasses.replace(
            self, **parts, train_age=ages, validation_age=None, is_validation_trained=False
        )

    def fingerprint(self) -> str:
        """Equal for equal ids, parts, order in time and weights."""
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        values = [] if self.train_age is None else [self.train_age]
        if self.weights is not None:
            values.append(self.weights.data.astype(np.float32).view(np.int32))
        parts = self.train, self.validation, self.test
        return fingerprint([self.user_ids, self.item_ids], parts, *values)


def leave_one_out(interactions: Interactions, *, seed: int = 0) -> Split:
    """Hold out each user's last new item for testing, and the one before it for validation.

    `seed` draws the order of equal times, or of all items without times. A user with one or two
    items only trains.
    """
    events = _Events(interactions, seed)
    sizes = np.diff(events.matrix.indptr)
    if sizes.max() < _MIN_TO_HOLD_OUT:
        raise InputError(
            f"No user has the {_MIN_TO_HOLD_OUT} items needed to hold one out for validation and "
            f"one for testing; the most is {sizes.max()}."
        )
    parts = (2 - np.minimum(events.later, 2)).astype(np.int8)
    return events.split(parts * np.repeat(sizes >= _MIN_TO_HOLD_OUT, sizes), LEAVE_ONE_OUT)


def random_split(interactions: Interactions, share: float, *, seed: int = 0) -> Split:
    """Hold out a share of each user's items for testing, and one more for validation.

    A user's count is rounded at random, and at least one item trains. Times are ignored.
    """
    if not 0 < share < 1:
        raise InputError(f"The test share must be between 0 and 1, not {share}.")
    events = _Events(without_times(interactions), seed)
    users, sizes, later = entry_rows(events.matrix), np.diff(events.matrix.indptr), events.later
    tested = np.minimum(np.floor(share * sizes + events.rng.random(len(sizes))), sizes - 1)[users]
    parts = np.where(later < tested, 2, (later == tested) & (sizes[users] - tested > 1))
    return events.split(parts, RANDOM_SHARE)


def given_split(interactions: Interactions, *, seed: int = 0, final: bool = False) -> Split:
    """The parts that the data came with, or that dates make.

    If validation is not among them, it takes the last training item of each user who has two.
    With `final`, ages and weights are as of the test's start, for a model that learns up to it.
    """
    assert interactions.cuts is not None
    events, (kind, validation_from, test_from) = _Events(interactions, seed), interactions.cuts
    parts = np.searchsorted([validation_from, test_from], events.matrix.data, "right")
    if validation_from == test_from:
        train = _entries(events.matrix, is_in := parts == 0)
        later = events.ages(train, events.first, is_in)
        parts[is_in] = (later == 0) & (np.diff(train.indptr)[entry_rows(train)] > 1)
    return events.split(parts, kind, final=final)


def whole(interactions: Interactions, *, seed: int = 0) -> Split:
    """Everything trains."""
    events = _Events(dataclasses.replace(interactions, cuts=None), seed)
    return events.split(np.zeros(events.matrix.nnz, np.int8), WHOLE)


def pair_log_of(interactions: Interactions) -> PairLog:
    """Of a log that continues another, so that even a single time says something."""
    events = _Events(interactions, 0)
    events.has_times = interactions.has_times
    return events.pair_log()


def without_times(interactions: Interactions) -> Interactions:
    return dataclasses.replace(interactions, has_times=False, ticks=None, repeats=None)


def training_subset(split: Split, users: np.ndarray, is_kept: np.ndarray) -> Split:
    """Some users, in rising order, and some items, which must hold all that they train on."""
    items = np.flatnonzero(is_kept)

    def cut(matrix: sparse.csr_array) -> sparse.csr_array:
        return matrix[users][:, items].sorted_indices()

    def cut_values(pairs: sparse.csr_array, *columns: Any) -> list[Any]:
        kept = cut(with_values(pairs, np.arange(pairs.nnz))).data
        return [column[kept] if isinstance(column, np.ndarray) else column for column in columns]

    return Split(
        tuple(split.user_ids[user] for user in users),
        tuple(split.item_ids[item] for item in items),
        cut(split.train),
        cut(split.validation),
        cut(split.test),
        train_age=cut_values(split.train, split.train_age)[0],
        kind=split.kind,
        validation_age=cut_values(split.validation, split.validation_age)[0],
        weights=None if split.weights is None else cut(split.weights),
        log=PairLog(*cut_values(split.known(), *split.pair_log())),
    )


def first_items(histories: sparse.csr_array, counts: Any, has_times: bool) -> sparse.csr_array:
    """The histories as they were after each user's first `counts` items, or as many drawn ones."""
    draws = np.random.default_rng(0).random(histories.nnz)
    ages = ages_by(histories, -histories.data if has_times else draws)
    later = np.maximum(np.diff(histories.indptr) - counts, 0)[entry_rows(histories)]
    is_kept = ages >= later
    return _places(_entries(histories, is_kept), (ages - later)[is_kept] if has_times else None)


def pair_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A boolean matrix with sorted rows that is true at the given places."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


class _Events:
    """A log's pairs in their order in time. Among equal times that order is drawn, so neither the
    order of the rows nor that of the ids can teach a model anything."""

    def __init__(self, interactions: Interactions, seed: int) -> None:
        if not interactions.matrix.has_sorted_indices:
            interactions = interactions.filtered(min_user=0, min_item=0)
        self.log, self.matrix = interactions, interactions.matrix
        self.rng = np.random.default_rng(seed)
        self.first = self.matrix.data if interactions.ticks is None else interactions.ticks
        # Where no user has two different times, the times say nothing.
        is_change = np.pad(self.first[1:] != self.first[:-1], 1)
        is_change[self.matrix.indptr] = False
        self.has_times = interactions.has_times and bool(is_change.any())
        # Small whole numbers sort several times as fast as floats.
        draws = self.rng.random(self.matrix.nnz)
        self.draws = np.multiply(draws, 2**30, out=draws).astype(np.int32)
        if (cuts := interactions.cuts) is not None:
            # The training part's draws must not depend on the parts after it.
            parts = np.searchsorted(cuts[1:], self.matrix.data, "right")
            self.draws[np.argsort(parts, kind="stable")] = self.draws.copy()

    @functools.cached_property
    def later(self) -> np.ndarray:
        """For each pair, how many of its user's began later."""
        return self.ages(self.matrix, self.first, slice(None))

    def ages(
        self, pairs: sparse.csr_array, times: np.ndarray, at: np.ndarray | slice
    ) -> np.ndarray:
        return ages_by(pairs, self.draws[at], *([times[at]] if self.has_times else []))

    def split(self, parts: np.ndarray, kind: str, *, final: bool = False) -> Split:
        """`parts` gives each pair 0, 1 or 2, for training, validation or test."""
        log = self.log
        train, validation, test = (_entries(self.matrix, parts == n) for n in range(3))
        for name, part in zip(PARTS, (train, validation, test), strict=True):
            if not part.nnz and kind != WHOLE:
                raise InputError(
                    f"The split ({kind}) leaves nothing in the {name} part. A held-out pair needs "
                    "a user and an item that also train, and validation a user with two such items."
                )
        last, weights = self._as_of(self._is_before(np.maximum(parts, final) + 1, parts))
        ages, train_age, validation_age = np.zeros(len(parts), np.int32), None, None
        if self.has_times:
            apart = (train, parts == 0), (validation, parts == 1)
            for pairs, is_in in [(train + validation, parts < 2)] if final else apart:
                ages[is_in] = self.ages(pairs, last, is_in)
            train_age, validation_age = ages[parts == 0], ages[parts == 1]
        return Split(
            *(log.user_ids, log.item_ids, train, validation, test, train_age, kind),
            validation_age=validation_age if final or ages[parts == 1].any() else None,
            weights=None if weights is None else with_values(self.matrix, weights),
            log=self.pair_log(),
            is_validation_trained=final,
        )

    def pair_log(self) -> PairLog:
        log, last = self.log, self._as_of(slice(None))[0]
        if not self.has_times:
            return PairLog(None, log.weights)
        ages = self.later if last is self.first else self.ages(self.matrix, last, slice(None))
        if log.ticks is None or log.per_second == 0:
            return PairLog(ages, log.weights)
        first = self.first / (log.per_second or 1)
        last = first if last is self.first else last / (log.per_second or 1)
        return PairLog(ages, log.weights, first, last, log.per_second is not None)

    def _is_before(self, limits: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """Whether each repeat comes before the part that `limits` gives for its pair."""
        log, repeats = self.log, self.log.repeats
        if repeats is None:
            return np.zeros(0, bool)
        limit, is_before = limits[repeats.entries], np.ones(len(repeats.entries), bool)
        if log.cuts is not None:
            is_before = repeats.places < np.array([0, *log.cuts[1:], np.inf])[limit]
        if log.ticks is not None and (log.cuts is None or log.cuts.validation == log.cuts.test):
            owners = entry_rows(self.matrix)
            starts = np.full((self.matrix.shape[0], 4), max(log.ticks.max(), repeats.ticks.max()))  # type: ignore[union-attr]
            is_start = (parts == 1) | (parts == 2) & (log.cuts is None)
            starts[owners[is_start], parts[is_start]] = log.ticks[is_start]
            is_before &= repeats.ticks <= starts[owners[repeats.entries], limit]
        return is_before

    def _as_of(self, is_counted: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Each pair's last time and its weight, with only these repeats."""
        log, repeats, last = self.log, self.log.repeats, self.first
        if repeats is None:
            return last, log.weights
        counted = repeats.where(is_counted)  # type: ignore[arg-type]
        if log.ticks is not None:
            np.maximum.at(last := last.copy(), counted.entries, counted.ticks)  # type: ignore[arg-type]
        if repeats.weights is None or log.weights is None:
            return last, log.weights
        added, kept = (np.bincount(r.entries, r.weights, len(last)) for r in (repeats, counted))
        # Rounding must not leave a pair without weight.
        return last, np.maximum(log.weights - added + kept, 1e-7 * log.weights).astype(np.float32)


def ages_by(matrix: sparse.csr_array, *keys: np.ndarray) -> np.ndarray:
    """For each entry, how many of its row's have larger keys. The last key counts first."""
    later = np.empty(matrix.nnz, np.int32)
    edges = np.searchsorted(matrix.indptr, [*range(0, matrix.nnz, BLOCK), matrix.nnz])

    def fill(first: int, last: int) -> None:
        starts = matrix.indptr[first : last + 1]
        block, ends = slice(starts[0], starts[-1]), np.repeat(starts[1:], np.diff(starts))
        order = stable_order(keys[0][block])
        for key in keys[1:]:
            order = order[stable_order(key[block][order])]
        # NumPy sorts keys of 16 bits by counting them.
        rows = np.arange(last - first, dtype=np.min_scalar_type(last - first))
        order = order[np.repeat(rows, np.diff(starts))[order].argsort(kind="stable")]
        later[block][order] = ends - 1 - np.arange(starts[0], starts[-1])

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fill, edges[:-1], edges[1:]))
    return later


def _places(part: sparse.csr_array, ages: np.ndarray | None) -> sparse.csr_array:
    values = np.ones(part.nnz, np.int32) if ages is None else ages.astype(np.int32) + 1
    return with_values(part, values)


def _entries(matrix: sparse.csr_array, where: np.ndarray) -> sparse.csr_array:
    kept = np.flatnonzero(where)
    places = matrix.indices[kept].astype(np.int64, copy=False), np.searchsorted(kept, matrix.indptr)
    return sparse.csr_array((np.ones(len(kept), bool), *places), matrix.shape)
