"""Who interacted with what: sparse, with the ids beside it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError

from .order import stable_order

_RARE = "rare user or item"


class Cuts(NamedTuple):
    """The places at which the validation and test parts start, for a split that is not drawn."""

    kind: str
    validation: int
    test: int


@dataclasses.dataclass(frozen=True)
class Interactions:
    """Distinct (user, item) pairs. Row u of `matrix` is `user_ids[u]`, and likewise for items."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    matrix: sparse.csr_array
    """Each stored value is the pair's place from 1, by part and time, or 1 if it has neither."""
    has_times: bool
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Input rows that did not become a pair, by reason."""
    cuts: Cuts | None = None

    @classmethod
    def from_events(
        cls, users: Sequence[object], items: Sequence[object], times: Sequence[float] | None = None
    ) -> "Interactions":
        """Build from one entry per event. Ids become text; a repeated pair keeps its first time.

        >>> Interactions.from_events(["ann", "ann", "bob"], [7, 7, 10]).matrix.toarray().tolist()
        [[1, 0], [0, 1]]
        """
        if len(users) != len(items) or (times is not None and len(times) != len(users)):
            raise InputError("Users, items and times must have one entry per event.")
        return cls.from_codes(
            *factorize(users), *factorize(items), None if times is None else np.asarray(times)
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
    ) -> "Interactions":
        """As `from_events`, for events that hold positions in the id lists. Unused ids go.

        `parts` names a split, and gives each event 0, 1 or 2 for training, validation or test.
        """
        if len(users) == 0:
            raise InputError("There are no interactions.")
        if times is not None and (times != times).any():
            raise InputError(f"Event {np.argmax(times != times)} has no time.")
        order = np.arange(len(users)) if times is None else stable_order(times)
        cuts = None
        if parts is not None:
            order = order[np.argsort(parts[1][order], kind="stable")]
            cuts = Cuts(parts[0], *(1 + int((parts[1] < part).sum()) for part in (1, 2)))
        pairs = users[order].astype(np.int64) * len(item_ids) + items[order]
        first = stable_order(pairs)
        first = first[np.diff(pairs[first], prepend=-1) > 0]
        pairs = pairs[first]
        places = np.ones_like(first) if times is None and cuts is None else first + 1
        matrix = sparse.csr_array(
            (places, np.divmod(pairs, len(item_ids))), shape=(len(user_ids), len(item_ids))
        )
        dropped = {"repeated pair": len(users) - len(pairs)}
        whole = cls(tuple(user_ids), tuple(item_ids), matrix, times is not None, dropped, cuts)
        return whole._filtered(1, 1, _RARE if cuts is None else "held out, but new to training")

    def filtered(self, *, min_user: int = 1, min_item: int = 1) -> "Interactions":
        """Drop users and items with too few pairs, repeatedly, until none is left to drop.

        Pairs that are already held out do not count, so they cannot shape the catalogue.
        """
        return self._filtered(min_user, min_item, _RARE)

    def _filtered(self, min_user: int, min_item: int, reason: str) -> "Interactions":
        matrix = (
            self.matrix if self.cuts is None else entries_below(self.matrix, self.cuts.validation)
        )
        users, items = np.arange(matrix.shape[0]), np.arange(matrix.shape[1])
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
        if self.cuts is not None:
            matrix = self.matrix[users][:, items]
        lost = self.dropped.get(reason, 0) + int(self.matrix.nnz - matrix.nnz)
        return Interactions(
            tuple(self.user_ids[user] for user in users),
            tuple(self.item_ids[item] for item in items),
            matrix.sorted_indices(),
            self.has_times,
            {**self.dropped, reason: lost},
            self.cuts,
        )


def entries_below(matrix: sparse.csr_array, limit: int) -> sparse.csr_array:
    below = matrix.copy()
    below.data[below.data >= limit] = 0
    below.eliminate_zeros()
    return below


def item_counts(matrix: sparse.csr_array) -> np.ndarray:
    """Stored entries in each column."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def factorize(values: Sequence[object]) -> tuple[list[str], np.ndarray]:
    """The distinct values as text, and each one's position among them."""
    texts = [str(value) for value in values]
    # Shorter first puts 9 before 10, as the readers do.
    labels = sorted(set(texts), key=lambda text: (len(text), text))
    codes = {label: code for code, label in enumerate(labels)}
    return labels, np.array([codes[text] for text in texts], np.int64)
