"""A split that takes in a later log. Every user and item keeps its row, and new ones follow."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .groups import Groups
from .interactions import REPEATED, UNTRAINED, Interactions, entry_rows, with_values
from .splits import GIVEN, WHOLE, PairLog, Split, ages_by, pair_log_of, pair_matrix

_TRAIN, _VALIDATION, _TEST = range(3)
# A pair's `order` rises with its time. Its `part_` values ignore the events after a held-out item.
_PAIR = np.dtype(
    [("user", "i8"), ("item", "i8"), ("part", "i1"), ("first", "f8"), ("last", "f8")]
    + [(name, "f8") for name in ("order", "weight", "part_order", "part_weight")]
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
    revoked: sparse.csr_array | None = None,
) -> Growth:
    """All new pairs train. They take their places by time, or else are their users' latest.

    As in one joined log, a repeated pair becomes recent. It keeps its weight, unless
    `count_repeats` adds the new one. The `revoked` pairs have since got a low rating, and go.

    A user with new pairs brings the held-out ones into training, for they now lie in the past.
    Only a test part that came from a file stays, until `test` replaces it: then it is past too.
    With `refit` every pair trains.
    """
    ids = joined(split.user_ids, new.user_ids), joined(split.item_ids, new.item_ids)
    split, width, is_declared = split.as_trained(), len(ids[1]), split.kind == GIVEN
    log = split.pair_log()
    logs = [pair_log_of(own) for own in (new, test) if own and own.matrix.nnz]
    has_times = all(x.first is not None and x.is_dated == log.is_dated for x in (log, *logs))
    pairs, later = _known_pairs(split, log), _later_pairs(new, ids, 1)

    def is_among(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.isin(_keys(some, width), _keys(others, width))

    is_revoked = np.zeros(len(pairs), bool)
    if revoked is not None and revoked.nnz:
        is_revoked = revoked[pairs["user"], pairs["item"]]
    pairs, losers = pairs[~is_revoked], pairs["user"][is_revoked]
    # A test file foretells the log, so a pair that is in both is one event.
    pairs = pairs[~(is_declared & (pairs["part"] == _TEST) & is_among(pairs, later))]
    again, later = later[is_repeat := is_among(later, pairs)], later[~is_repeat]
    at = np.searchsorted(_keys(pairs, width), _keys(again, width))
    is_newer = (
        again["last"] > pairs["last"][at] if has_times else np.full(len(at), log.ages is not None)
    )
    for name in ("order", "last"):
        pairs[name][at[is_newer]] = again[name][is_newer]
    pairs["first"][at] = np.fmin(pairs["first"][at], again["first"])
    pairs["weight"][at] += again["weight"] * count_repeats
    changed = np.concatenate([later["user"], again["user"][is_newer | count_repeats], losers])
    pairs, active, dropped = np.concatenate([pairs, later]), np.unique(changed), {REPEATED: len(at)}

    is_held, is_tested = pairs["part"] != _TRAIN, pairs["part"] == _TEST
    if test is not None:
        tested = _later_pairs(test, ids, 2)
        tested["part"], is_trained = _TEST, is_among(tested, pairs[~is_held])
        dropped[REPEATED] += int(is_trained.sum())
        dropped[UNTRAINED] = test.matrix.nnz - len(tested)
        pairs = pairs[~(is_held & is_among(pairs, tested))]
        active = np.union1d(active, pairs["user"][pairs["part"] == _TEST])
        stays = is_declared & (pairs["part"] == _VALIDATION) & ~np.isin(pairs["user"], active)
        pairs["part"] *= stays
        pairs = np.concatenate([pairs, tested[~is_trained]])
    else:
        pairs["part"] *= (is_declared & is_tested | ~np.isin(pairs["user"], active)) & (not refit)
    pairs["part"] *= (pairs["part"] == _TEST).any()
    pairs = pairs[np.argsort(_keys(pairs, width))]

    order = np.lexsort(
        (pairs["order"], pairs["last"] if has_times else 0 * pairs["order"], pairs["user"])
    )
    pairs["order"][order] = np.arange(len(pairs))
    is_held = np.isin(pairs["user"], pairs["user"][pairs["part"] != _TRAIN])
    is_current = np.isin(pairs["user"], active) | ~is_held
    for name in ("order", "weight"):
        pairs[f"part_{name}"][is_current] = pairs[name][is_current]
    kind = WHOLE if not is_held.any() else split.kind if test is None else GIVEN
    has_weights = split.weights is not None or count_repeats
    result = _split_of(
        pairs, ids, kind, log._replace(first=log.first if has_times else None), has_weights
    )
    return Growth(result, active, len(changed), dropped)


def joined(known: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*known, *others]))


def places_in(ids: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Where each wanted id is among `ids`, or −1."""
    places = {name: place for place, name in enumerate(ids)}
    return np.array([places.get(name, -1) for name in wanted], np.int64)


def grown_groups(
    known: Groups | None, new: Groups | None, places: np.ndarray, count: int
) -> Groups | None:
    """For `count` members, of which `new` describes those at `places`; −1 is nobody.

    Whom `new` gives a group has those groups alone. A group that loses all its members goes.
    """
    known = known or Groups((), sparse.csr_array((0, 0), dtype=bool))
    (rows, columns), names = known.membership.nonzero(), known.names
    if new is not None:
        owners, groups = new.membership.nonzero()
        owners, groups = owners[places[owners] >= 0], groups[places[owners] >= 0]
        stays, names = ~np.isin(rows, places[owners]), joined(names, new.names)
        rows = np.append(rows[stays], places[owners])
        columns = np.append(columns[stays], places_in(names, new.names)[groups])
    used, columns = np.unique(columns, return_inverse=True)
    if not (names := tuple(names[group] for group in used)):
        return None
    under, over = (tuple(n for n in role if n in names) for role in (known.under, known.over))
    return Groups(names, pair_matrix(rows, columns, (count, len(names))), under, over)


def _pairs(matrix: sparse.csr_array, log: PairLog) -> np.ndarray:
    pairs = np.zeros(matrix.nnz, _PAIR)
    pairs["user"], pairs["item"] = entry_rows(matrix), matrix.indices
    pairs["order"] = 0 if log.ages is None else -log.ages
    pairs["weight"] = 1 if log.weights is None else log.weights
    pairs["first"], pairs["last"] = (np.nan if t is None else t for t in (log.first, log.last))
    return pairs


def _known_pairs(split: Split, log: PairLog) -> np.ndarray:
    pairs, parts = _pairs(known := split.known(), log), split.parts()
    pairs["part"], pairs["part_weight"] = parts, split.weights_of(known).data
    for part, ages in enumerate((split.train_age, split.validation_age)):
        pairs["part_order"][parts == part] = 0 if ages is None else -ages
    return pairs


def _later_pairs(log: Interactions, ids: tuple[Sequence[str], ...], turn: int) -> np.ndarray:
    """In the rows of `ids`, less the pairs that have none. Each `turn` follows the one before."""
    if not log.matrix.nnz:
        return np.zeros(0, _PAIR)
    pairs = _pairs(log.matrix, pair_log_of(log))
    pairs["order"] += turn * 2**31
    pairs["part_weight"] = pairs["weight"]
    for side, known, names in zip(("user", "item"), ids, (log.user_ids, log.item_ids), strict=True):
        pairs[side] = places_in(known, names)[pairs[side]]
    return pairs[(pairs["user"] >= 0) & (pairs["item"] >= 0)]


def _split_of(pairs: np.ndarray, ids: tuple, kind: str, like: PairLog, has_weights: bool) -> Split:
    """The pairs are in order of user and item. `like` says which times the split is to have."""
    shape, parts = (len(ids[0]), len(ids[1])), [pairs[pairs["part"] == n] for n in range(3)]
    train, validation, test = (pair_matrix(part["user"], part["item"], shape) for part in parts)
    split = Split(ids[0], ids[1], train, validation, test, kind=kind)
    log = PairLog(None, None, is_dated=like.is_dated and like.first is not None)
    if like.ages is not None:
        train_age = ages_by(train, parts[0]["part_order"])
        validation_age = ages_by(validation, parts[1]["part_order"])
        split = dataclasses.replace(split, train_age=train_age, validation_age=validation_age)
        log = log._replace(ages=ages_by(split.known(), pairs["order"]))
    if like.first is not None:
        log = log._replace(first=pairs["first"].copy(), last=pairs["last"].copy())
    if has_weights:
        before, totals = (
            pairs[name].clip(max=np.finfo(np.float32).max).astype(np.float32)
            for name in ("part_weight", "weight")
        )
        split = dataclasses.replace(split, weights=with_values(split.known(), before))
        log = log._replace(weights=totals)
    return dataclasses.replace(split, log=log)


def _keys(pairs: np.ndarray, items: int) -> np.ndarray:
    return pairs["user"] * items + pairs["item"]
