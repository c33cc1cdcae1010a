"""Training, validation and test parts."""

import dataclasses
import functools
import itertools

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result

from .fingerprints import fingerprint
from .interactions import Interactions, entries_below, entry_rows, with_values
from .order import BLOCK, stable_order
from .strengths import weighted

PARTS = ("train", "validation", "test")
LEAVE_ONE_OUT, RANDOM_SHARE = "leave-one-out", "random share"
POINT_IN_TIME, GIVEN, WHOLE = "point in time", "given", "none"
_MIN_TO_HOLD_OUT = 3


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

    @property
    def interactions(self) -> int:
        return int(self.train.nnz + self.validation.nnz + self.test.nnz)

    def known(self) -> sparse.csr_array:
        """The pairs of all three parts."""
        return self.train + self.validation + self.test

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
            if self.train_age is not None:
                places.data += np.diff(self.validation.indptr)[entry_rows(places)].astype(np.int32)
            places = places + _places(self.validation, self.validation_age)
        return places if self.weights is None else weighted(places, self.weights_of(places))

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
    """Hold out each user's last item for testing, and the one before it for validation.

    Equal times keep their input order; with no times, the order is drawn from `seed`.
    A user with one or two items only trains.
    """
    matrix = _sorted(interactions.matrix)
    sizes = np.diff(matrix.indptr)
    if sizes.max() < _MIN_TO_HOLD_OUT:
        raise InputError(
            f"No user has the {_MIN_TO_HOLD_OUT} items needed to hold one out for validation and "
            f"one for testing; the most is {sizes.max()}."
        )
    later = _later(matrix, interactions.has_times, np.random.default_rng(seed))
    later -= np.repeat(np.int8(2) * (sizes >= _MIN_TO_HOLD_OUT), sizes)
    parts = [_entries(matrix, where) for where in (later >= 0, later == -1, later == -2)]
    return _split(
        interactions, parts, later[later >= 0] if interactions.has_times else None, LEAVE_ONE_OUT
    )


def random_split(interactions: Interactions, share: float, *, seed: int = 0) -> Split:
    """Hold out a share of each user's items for testing, and one more for validation.

    A user's count is rounded at random, and at least one item trains. Times are ignored.
    """
    if not 0 < share < 1:
        raise InputError(f"The test share must be between 0 and 1, not {share}.")
    matrix, rng = _sorted(interactions.matrix), np.random.default_rng(seed)
    users, sizes = entry_rows(matrix), np.diff(matrix.indptr)
    later = _later(matrix, False, rng)
    tested = np.minimum(np.floor(share * sizes + rng.random(len(sizes))), sizes - 1)[users]
    part = np.where(later < tested, 2, (later == tested) & (sizes[users] - tested > 1))
    return _split(interactions, [_entries(matrix, part == n) for n in range(3)], None, RANDOM_SHARE)


def given_split(interactions: Interactions, *, seed: int = 0) -> Split:
    """The parts that the data came with.

    If validation is not among them, it takes the last training item of each user who has two.
    """
    assert interactions.cuts is not None
    matrix, (kind, validation_from, test_from) = _sorted(interactions.matrix), interactions.cuts
    train = entries_below(matrix, validation_from)
    later = _later(train, interactions.has_times, np.random.default_rng(seed))
    if validation_from < test_from:
        validation = _entries(matrix, (matrix.data >= validation_from) & (matrix.data < test_from))
    else:
        later -= np.diff(train.indptr)[entry_rows(train)] > 1
        validation = _entries(train, later < 0)
    parts = [_entries(train, later >= 0), validation, _entries(matrix, matrix.data >= test_from)]
    age = later[later >= 0] if interactions.has_times else None
    split = _split(interactions, parts, age, kind)
    if age is None or validation_from == test_from:
        return split
    is_held = (matrix.data >= validation_from) & (matrix.data < test_from)
    later = _later(with_values(validation, matrix.data[is_held]), True, np.random.default_rng(seed))
    return dataclasses.replace(split, validation_age=later)


def whole(interactions: Interactions) -> Split:
    """Everything trains."""
    matrix, age = _sorted(interactions.matrix), None
    if interactions.has_times:
        age = _later(matrix, True, np.random.default_rng(0))
    train, none = (_entries(matrix, np.full(matrix.nnz, is_in)) for is_in in (True, False))
    ids = interactions.user_ids, interactions.item_ids
    return Split(*ids, train, none, none, age, WHOLE, weights=interactions.weight_matrix())


def training_subset(split: Split, users: np.ndarray, is_kept: np.ndarray) -> Split:
    """Some users, in rising order, and some items, which must hold all that they train on."""
    items = np.flatnonzero(is_kept)

    def cut(matrix: sparse.csr_array) -> sparse.csr_array:
        return matrix[users][:, items].sorted_indices()

    ages = None if split.train_age is None else cut(_places(split.train, split.train_age)).data - 1
    return Split(
        tuple(split.user_ids[user] for user in users),
        tuple(split.item_ids[item] for item in items),
        cut(split.train),
        cut(split.validation),
        cut(split.test),
        train_age=ages,
        kind=split.kind,
        weights=None if split.weights is None else cut(split.weights),
    )


def _later(matrix: sparse.csr_array, has_times: bool, rng: np.random.Generator) -> np.ndarray:
    """For each entry, how many of its row's come later: in time, or else in a drawn order."""
    keys, later = (
        matrix.data if has_times else rng.random(matrix.nnz),
        np.empty(matrix.nnz, np.int32),
    )
    edges = np.searchsorted(matrix.indptr, [*range(0, matrix.nnz, BLOCK), matrix.nnz])
    for first, last in itertools.pairwise(edges):
        starts = matrix.indptr[first : last + 1]
        block, ends = slice(starts[0], starts[-1]), np.repeat(starts[1:], np.diff(starts))
        order = stable_order(keys[block])
        later[block][order[stable_order(ends[order])]] = ends - 1 - np.arange(starts[0], starts[-1])
    return later


def _places(part: sparse.csr_array, ages: np.ndarray | None) -> sparse.csr_array:
    values = np.ones(part.nnz, np.int32) if ages is None else ages.astype(np.int32) + 1
    return with_values(part, values)


def _entries(matrix: sparse.csr_array, where: np.ndarray) -> sparse.csr_array:
    kept = np.flatnonzero(where)
    places = matrix.indices[kept].astype(np.int64, copy=False), np.searchsorted(kept, matrix.indptr)
    return sparse.csr_array((np.ones(len(kept), bool), *places), matrix.shape)


def _sorted(matrix: sparse.csr_array) -> sparse.csr_array:
    return matrix if matrix.has_sorted_indices else matrix.sorted_indices()


def _split(
    interactions: Interactions, parts: list[sparse.csr_array], age: np.ndarray | None, kind: str
) -> Split:
    for name, part in zip(PARTS, parts, strict=True):
        if not part.nnz:
            raise InputError(
                f"The split ({kind}) leaves nothing in the {name} part. A held-out pair needs a "
                "user and an item that also train, and validation a user with two such items."
            )
    train, validation, test = parts
    ids = interactions.user_ids, interactions.item_ids
    return Split(*ids, train, validation, test, age, kind, weights=interactions.weight_matrix())


def pair_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A boolean matrix with sorted rows that is true at the given places."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
