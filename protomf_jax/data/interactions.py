"""Who interacted with what: sparse, with the ids beside it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.arrays import entry_rows as entry_rows
from consistency_jax.common.arrays import item_counts as item_counts
from consistency_jax.common.errors import InputError
from consistency_jax.common.results import Result

from .order import stable_order, stable_sort

REPEATED, _RARE = "repeated pair", "rare user or item"
UNTRAINED, BY_DATE = "held out, but new to training", "point in time"


class Cuts(NamedTuple):
    """The places at which the validation and test parts start, for a split that is not drawn."""

    kind: str
    validation: int
    test: int


class Repeats(NamedTuple):
    """The events of a pair after its first."""

    entries: np.ndarray
    """Each one's pair, as a place in `matrix.data`."""
    places: np.ndarray
    ticks: np.ndarray | None
    weights: np.ndarray | None
    """What each adds to its pair's weight. None if a pair keeps its first."""

    def where(self, is_kept: np.ndarray) -> "Repeats":
        return Repeats._make(None if column is None else column[is_kept] for column in self)


@dataclasses.dataclass(frozen=True)
class Interactions(Result):
    """Distinct (user, item) pairs. Row u of `matrix` is `user_ids[u]`, and likewise for items."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    matrix: sparse.csr_array
    """Each stored value is the pair's place from 1, by part and time, or 1 if it has neither."""
    has_times: bool
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Input rows that did not become a pair, by reason."""
    cuts: Cuts | None = None
    weights: np.ndarray | None = None
    """The strength of each stored pair, such as its plays: float32, above 0, as `matrix.data`."""
    ticks: np.ndarray | None = None
    """When each stored pair first met, in the log's own unit. Equal ticks have no order."""
    per_second: float | None = None
    """How many ticks make a second, if they are real times. It is 0 if they only number rows."""
    repeats: Repeats | None = None
    """Kept if the events have an order."""

    @classmethod
    def from_events(
        cls,
        users: Sequence[object],
        items: Sequence[object],
        times: Sequence[float] | None = None,
        *,
        weights: Sequence[float] | None = None,
        count_repeats: bool = False,
    ) -> "Interactions":
        """Build from one entry per event. Ids become text.

        A repeated pair keeps its first weight, unless `count_repeats` adds its events up.

        >>> Interactions.from_events(["ann", "ann", "bob"], [7, 7, 10]).matrix.toarray().tolist()
        [[1, 0], [0, 1]]
        """
        if any(own is not None and len(own) != len(users) for own in (items, times, weights)):
            raise InputError("Users, items, times and weights must have one entry per event.")
        return cls.from_codes(
            *factorize(users),
            *factorize(items),
            None if times is None else np.asarray(times),
            weights=None if weights is None else np.asarray(weights, np.float32),
            count_repeats=count_repeats,
        )

    @classmethod
    def from_codes(
        cls,
        user_ids: Sequence[str],
        users: np.ndarray,
        item_ids: Sequence[str],
        items: np.ndarray,
        times: np.ndarray | None = None,
        *,
        parts: tuple[str, np.ndarray] | None = None,
        weights: np.ndarray | None = None,
        count_repeats: bool = False,
        described: Collection[str] = (),
    ) -> "Interactions":
        """As `from_events`, for events that hold positions in the id lists. Unused ids go.

        `parts` names a split, and gives each event 0, 1 or 2 for training, validation or test.
        An item that is only held out stays if it is `described`, by features.
        """
        if len(users) == 0:
            raise InputError("There are no interactions.")
        if times is not None and (times != times).any():
            raise InputError(f"Event {np.argmax(times != times)} has no time.")
        if weights is None and count_repeats:
            weights = np.ones(len(users), np.float32)
        if weights is not None and not (is_good := np.isfinite(weights) & (weights > 0)).all():
            bad = is_good.argmin()
            raise InputError(f"Event {bad} has the weight {weights[bad]}, not a number above 0.")
        order = np.arange(len(users)) if times is None else stable_order(times)
        cuts = None
        if parts is not None:
            order = order[np.argsort(parts[1][order], kind="stable")]
            cuts = Cuts(parts[0], *(1 + int((parts[1] < part).sum()) for part in (1, 2)))
        # Shifts part a pair again much faster than a division.
        bits = (len(item_ids) - 1).bit_length()
        pairs = users.astype(np.int64)
        pairs <<= bits
        pairs |= items.astype(np.int32, copy=False)
        pairs = pairs[order]
        by_pair, is_first = stable_sort(pairs), np.append(True, pairs[1:] != pairs[:-1])
        pairs, places, repeats = pairs[is_first], by_pair[is_first], None
        if (has_order := times is not None or cuts is not None) and not is_first.all():
            again = np.flatnonzero(~is_first)
            columns = times, weights if count_repeats else None
            values = (None if c is None else c[order[by_pair[again]]] for c in columns)
            repeats = Repeats(again - np.arange(len(again)) - 1, by_pair[again] + 1, *values)
        if weights is not None and count_repeats:
            weights = _added_up(weights[order[by_pair]], is_first)
        elif weights is not None:
            weights = weights[order[places]].astype(np.float32)
        ticks = None if times is None else times[order[places]]
        del order, by_pair
        places *= has_order
        places += 1
        starts = np.searchsorted(pairs, np.arange(len(user_ids) + 1) << bits)
        pairs &= (1 << bits) - 1
        matrix = sparse.csr_array((places, pairs, starts), (len(user_ids), len(item_ids)))
        dropped = {REPEATED: len(users) - len(pairs)}
        ids = tuple(user_ids), tuple(item_ids)
        whole = cls(*ids, matrix, times is not None, dropped, cuts, weights, ticks, None, repeats)
        return whole._filtered(1, 1, _RARE if cuts is None else UNTRAINED, described)

    def filtered(
        self, *, min_user: int = 1, min_item: int = 1, described: Collection[str] = ()
    ) -> "Interactions":
        """Drop users and items with too few pairs, repeatedly, until none is left to drop.

        Pairs that are already held out do not count, so they cannot shape the catalogue.
        """
        return self._filtered(min_user, min_item, _RARE, described)

    def _filtered(
        self, min_user: int, min_item: int, reason: str, described: Collection[str]
    ) -> "Interactions":
        matrix, cuts = self.matrix, self.cuts
        if cuts is not None:
            # A split by date ends by training on its validation window too.
            matrix = matrix.copy()
            matrix.data *= matrix.data < (cuts.test if cuts.kind == BY_DATE else cuts.validation)
            matrix.eliminate_zeros()
        users, items = np.arange(matrix.shape[0]), np.arange(matrix.shape[1])
        unheard = [n for n in items[item_counts(matrix) == 0] if self.item_ids[n] in described]
        while True:
            keep_user = np.diff(matrix.indptr) >= max(1, min_user)
            keep_item = item_counts(matrix) >= max(1, min_item)
            if keep_user.all() and keep_item.all():
                break
            matrix = matrix[keep_user][:, keep_item]
            users, items = users[keep_user], items[keep_item]
        if matrix.nnz == 0:
            raise InputError(
                f"The filter leaves none of the {self.matrix.nnz:,} interactions: it asks for "
                f"{min_user} per user and {min_item} per item. Lower `min_user` or `min_item`."
            )
        if matrix.shape == self.matrix.shape and self.matrix.has_sorted_indices:
            return dataclasses.replace(
                self, dropped={**self.dropped, reason: self.dropped.get(reason, 0)}
            )
        if self.cuts is not None:
            items = np.union1d(items, np.array(unheard, int))
        return self._subset(users, items, reason)

    def without_users(self, names: Collection[str]) -> "Interactions":
        if not (is_gone := np.isin(self.user_ids, list(names))).any():
            return self
        return self._subset(np.flatnonzero(~is_gone), np.arange(len(self.item_ids)), "forgotten")

    def _subset(self, users: np.ndarray, items: np.ndarray, reason: str) -> "Interactions":
        numbered = with_values(self.matrix, np.arange(self.matrix.nnz))[users][:, items]
        numbered.sort_indices()
        kept, repeats = numbered.data, self.repeats
        if repeats is not None:
            entries = np.full(self.matrix.nnz, -1)
            entries[kept] = np.arange(len(kept))
            repeats = repeats._replace(entries=entries[repeats.entries])
            repeats = repeats.where(repeats.entries >= 0)
        lost = self.dropped.get(reason, 0) + int(self.matrix.nnz - len(kept))
        return dataclasses.replace(
            self,
            user_ids=tuple(self.user_ids[user] for user in users),
            item_ids=tuple(self.item_ids[item] for item in items),
            matrix=with_values(numbered, self.matrix.data[kept]),
            dropped={**self.dropped, reason: lost},
            weights=None if self.weights is None else self.weights[kept],
            ticks=None if self.ticks is None else self.ticks[kept],
            repeats=repeats,
        )

    def weight_matrix(self) -> sparse.csr_array | None:
        """`weights` as users × items."""
        return None if self.weights is None else with_values(self.matrix, self.weights)


NO_INTERACTIONS = Interactions((), (), sparse.csr_array((0, 0), dtype=int), False)


def _added_up(weights: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Each pair's total, from events in order of pair."""
    totals = np.bincount(np.cumsum(is_first) - 1, weights)
    if totals.max() > np.finfo(np.float32).max:
        raise InputError(f"The weights of one pair add up to {totals.max():g}. Scale them down.")
    return totals.astype(np.float32)


def with_items(log: Interactions, item_ids: tuple[str, ...]) -> Interactions:
    """With more items, which follow its own and have no pair."""
    entries = log.matrix.data, log.matrix.indices, log.matrix.indptr
    matrix = sparse.csr_array(entries, (len(log.user_ids), len(item_ids)))
    return dataclasses.replace(log, item_ids=item_ids, matrix=matrix)


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """The same stored places, holding other values."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def factorize(values: Sequence[object]) -> tuple[list[str], np.ndarray]:
    """The distinct values as text, and each one's position among them."""
    texts = [str(value) for value in values]
    # Shorter first puts 9 before 10, as the readers do.
    labels = sorted(set(texts), key=lambda text: (len(text), text))
    codes = {label: code for code, label in enumerate(labels)}
    return labels, np.array([codes[text] for text in texts], np.int64)
