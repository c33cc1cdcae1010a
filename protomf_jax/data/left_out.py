"""The pairs that were read and do not train. They are never recommended either."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np
from scipy import sparse

from .growth import places_in
from .splits import pair_matrix


@dataclasses.dataclass(frozen=True, eq=False)
class LeftOut:
    """Some filter kept these from the interactions, perhaps with their users and items."""

    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    matrix: sparse.csr_array
    low_rated: sparse.csr_array | None = None
    """Of a log that was just read: the pairs whose latest rating is below the limit."""

    def among(
        self, users: Sequence[str], items: Sequence[str], *, low_rated: bool = False
    ) -> sparse.csr_array:
        """As a matrix over other ids."""
        rows, columns = places_in(self.user_ids, users), places_in(items, self.item_ids)
        found, pairs = np.flatnonzero(rows >= 0), self.low_rated if low_rated else self.matrix
        if pairs is None or not len(found):
            return sparse.csr_array((len(users), len(items)), dtype=bool)
        owners, theirs = pairs[rows[found]].nonzero()
        is_known = columns[theirs] >= 0
        shape = len(users), len(items)
        return pair_matrix(found[owners[is_known]], columns[theirs[is_known]], shape)


def all_left_out(*logs: LeftOut | None, without: Collection[str] = ()) -> LeftOut | None:
    """Their pairs together, less those of some users. It keeps only the ids that have any."""
    users, items, gone = dict[str, int](), dict[str, int](), set(without)
    for log in (kept := [log for log in logs if log is not None]):
        rows = [n for n in np.flatnonzero(log.matrix.sum(1)) if log.user_ids[n] not in gone]
        users |= dict.fromkeys((log.user_ids[row] for row in rows), 0)
        items |= dict.fromkeys((log.item_ids[n] for n in np.unique(log.matrix[rows].indices)), 0)
    if not users:
        return None
    first, *others = (log.among([*users], [*items]) for log in kept)
    return LeftOut((*users,), (*items,), sum(others, first))
