"""A split that takes in a later log. Every user and item keeps its row, and new ones follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .groups import Groups
from .interactions import REPEATED, UNTRAINED, Interactions, entry_rows
from .splits import GIVEN, WHOLE, Split, pair_matrix

_TRAIN, _VALIDATION, _TEST, _NEW, _NEW_TEST = range(5)
_PAIR = np.dtype(
    [("user", "i8"), ("item", "i8"), ("origin", "i1"), ("time", "i8"), ("weight", "f4")]
)


class Growth(NamedTuple):
    split: Split
    active: np.ndarray
    """The users whose training pairs have changed."""
    added: int
    """How many of the later log's pairs changed them."""
    dropped: dict[str, int]


def grown(
    split: Split,
    new: Interactions,
    test: Interactions | None,
    *,
    refit: bool,
    count_repeats: bool = False,
) -> Growth:
    """All new pairs train, as their users' latest. A repeated pair keeps its place in time.

    As in one joined log, it also keeps its weight, unless `count_repeats` adds the new one.

    A user with new pairs brings the held-out ones into training, for they now lie in the past.
    Only a test part that came from a file stays, until `test` replaces it: then it is past too.
    With `refit` every pair trains.
    """
    ids = joined(split.user_ids, new.user_ids), joined(split.item_ids, new.item_ids)
    ages = split.train_age, split.validation_age, None
    known = [
        _pairs(split.weights_of(part), origin, 0 if age is None else -age)
        for origin, (part, age) in enumerate(
            zip((split.train, split.validation, split.test), ages, strict=True)
        )
    ]
    later, is_declared = _pairs_of(new, ids, _NEW), split.kind == GIVEN
    tested, dropped, width = known[_TEST][:0], {REPEATED: 0}, len(ids[1])
    if not count_repeats:
        past = np.concatenate(known[: _TEST + (not is_declared)])
        later = later[~np.isin(_keys(later, width), _keys(past, width))]
        dropped[REPEATED] = new.matrix.nnz - len(later)
    if test is not None:
        tested = _pairs_of(test, ids, _NEW_TEST)
        dropped[UNTRAINED] = test.matrix.nnz - len(tested)
    elif is_declared and not refit:
        tested = known[_TEST]
    trained = np.concatenate([known[_TRAIN], later])
    is_trained = np.isin(_keys(tested, width), _keys(trained, width))
    dropped[REPEATED] += 0 if test is None else int(is_trained.sum())
    tested, held = tested[~is_trained], np.concatenate(known[_VALIDATION:])
    held = held[~np.isin(_keys(held, width), _keys(tested, width))]
    if is_declared:
        # A test file foretells the log, so a pair that is in both is one event.
        is_come = np.isin(_keys(held, width), _keys(later, width))
        held = held[~is_come | (held["origin"] != _TEST)]

    active = np.unique(later["user"])
    if test is not None:
        active = np.union1d(active, held["user"][held["origin"] == _TEST])
    stays = ~np.isin(held["user"], active)
    if refit or (is_declared and not len(tested)) or (test is not None and not is_declared):
        stays[:] = False
    tested = np.concatenate([tested, held[stays & (held["origin"] == _TEST)]])
    stays &= len(tested) > 0
    watched = held[stays & (held["origin"] == _VALIDATION)]
    trained = np.concatenate([known[_TRAIN], held[~stays], later])
    _, first, pair = np.unique(_keys(trained, width), return_index=True, return_inverse=True)
    dropped[REPEATED] += len(trained) - len(first)
    trained, totals = trained[first], np.bincount(pair, trained["weight"])
    if count_repeats:
        trained["weight"] = np.minimum(totals, np.finfo(np.float32).max)

    shape, parts = (len(ids[0]), width), (trained, watched, tested)
    every = np.concatenate(parts)
    weights = sparse.csr_array((every["weight"], (every["user"], every["item"])), shape)
    train, validation, test_part = (pair_matrix(own["user"], own["item"], shape) for own in parts)
    found = Split(
        *ids,
        train,
        validation,
        test_part,
        None if split.train_age is None else _ages(trained),
        WHOLE if not len(tested) else split.kind if test is None else GIVEN,
        None if split.validation_age is None else _ages(watched),
        None if split.weights is None else weights,
    )
    return Growth(found, active, len(later), dropped)


def joined(known: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*known, *others]))


def places_in(ids: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Where each wanted id is among `ids`, or −1."""
    places = {name: place for place, name in enumerate(ids)}
    return np.array([places.get(name, -1) for name in wanted], np.int64)


def grown_groups(
    known: Groups | None, new: Groups | None, places: np.ndarray, count: int
) -> Groups | None:
    """For `count` members, of which `new` describes those at `places`.

    Whom `new` gives a group has those groups alone. A group that loses all its members goes.
    """
    known = known or Groups((), sparse.csr_array((0, 0), dtype=bool))
    (rows, columns), names = known.membership.nonzero(), known.names
    if new is not None:
        owners, own = new.membership.nonzero()
        stays, names = ~np.isin(rows, places[owners]), joined(names, new.names)
        rows = np.append(rows[stays], places[owners])
        columns = np.append(columns[stays], places_in(names, new.names)[own])
    used, columns = np.unique(columns, return_inverse=True)
    if not (names := tuple(names[group] for group in used)):
        return None
    under, over = (tuple(n for n in role if n in names) for role in (known.under, known.over))
    return Groups(names, pair_matrix(rows, columns, (count, len(names))), under, over)


def _pairs(weights: sparse.csr_array, origin: int, times: np.ndarray | int) -> np.ndarray:
    pairs = np.empty(weights.nnz, _PAIR)
    pairs["user"], pairs["item"] = entry_rows(weights), weights.indices
    pairs["origin"], pairs["time"], pairs["weight"] = origin, times, weights.data
    return pairs


def _pairs_of(log: Interactions, ids: tuple[Sequence[str], ...], origin: int) -> np.ndarray:
    """In the rows of `ids`, less the pairs that have none."""
    pairs = _pairs(log.matrix, origin, log.matrix.data)
    pairs["weight"] = 1 if log.weights is None else log.weights
    for side, known, own in zip(("user", "item"), ids, (log.user_ids, log.item_ids), strict=True):
        pairs[side] = places_in(known, own)[pairs[side]]
    return pairs[(pairs["user"] >= 0) & (pairs["item"] >= 0)]


def _keys(pairs: np.ndarray, items: int) -> np.ndarray:
    return pairs["user"] * items + pairs["item"]


def _ages(pairs: np.ndarray) -> np.ndarray:
    """For pairs in order of user and item: how many of the same user's came later."""
    ages, users = np.empty(len(pairs), np.int32), pairs["user"]
    order = np.lexsort((pairs["time"], pairs["origin"], users))
    ages[order] = np.searchsorted(users, users, "right") - 1 - np.arange(len(pairs))
    return ages
