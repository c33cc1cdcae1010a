"""Groups of items, such as genres or countries."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.results import Result

from .fingerprints import fingerprint
from .splits import pair_matrix

_BANDS = 5


@dataclasses.dataclass(frozen=True)
class Groups(Result):
    """Which items belong to which groups. An item may belong to several, or to none."""

    names: tuple[str, ...]
    membership: sparse.csr_array
    """Boolean, items × groups."""
    under: tuple[str, ...] = ()
    """The under-represented groups, which are also reported together."""
    over: tuple[str, ...] = ()

    @classmethod
    def from_labels(cls, item_ids: Sequence[str], labels: Mapping[str, Iterable[str]]) -> "Groups":
        """Build from each item's group names. Labels of items outside `item_ids` are ignored.

        >>> Groups.from_labels(["a", "b"], {"a": ["War", "Drama"]}).names
        ('Drama', 'War')
        """
        pairs = []
        for row, item in enumerate(item_ids):
            own = labels.get(item, ())
            pairs += [(row, name) for name in ([own] if isinstance(own, str) else own)]
        names = sorted({name for _, name in pairs})
        column = {name: number for number, name in enumerate(names)}
        places = np.array([(row, column[name]) for row, name in pairs], np.int64).reshape(-1, 2)
        return cls(
            tuple(names), pair_matrix(places[:, 0], places[:, 1], (len(item_ids), len(names)))
        )

    @property
    def items_without_group(self) -> int:
        return int((self.membership.sum(1) == 0).sum())

    def rows(self, members: np.ndarray) -> "Groups":
        """The same groups, of some members."""
        return dataclasses.replace(self, membership=self.membership[members])

    def fingerprint(self) -> str:
        """Equal for equal groups and roles."""
        return fingerprint([self.names, sorted(self.under), sorted(self.over)], [self.membership])

    def compared(self, *, under: Iterable[str] = (), over: Iterable[str] = ()) -> "Groups":
        """The same groups, with some marked as under- and over-represented."""
        under, over = (tuple(dict.fromkeys(map(self.find, names))) for names in (under, over))
        if both := [name for name in under if name in over]:
            raise InputError(f"Group {both[0]!r} cannot be both under- and over-represented.")
        return dataclasses.replace(self, under=under, over=over)

    def find(self, name: str) -> str:
        """A group's own name, given in any case."""
        if name in self.names:
            return name
        matches = [known for known in self.names if known.casefold() == name.casefold()]
        if len(matches) != 1:
            raise unknown_name("group", name, self.names)
        return matches[0]


def popularity_bands(counts: np.ndarray) -> Groups:
    """Five bands with about a fifth of the demand each. `band-1` holds the most popular items.

    Items with equal counts share a band, so there may be fewer.
    """
    levels, level_of, sizes = np.unique(-counts, return_inverse=True, return_counts=True)
    demand = -levels * sizes
    fifths = np.minimum(_BANDS * (np.cumsum(demand) - demand) // demand.sum(), _BANDS - 1)
    used, bands = np.unique(fifths, return_inverse=True)
    membership = pair_matrix(np.arange(len(counts)), bands[level_of], (len(counts), len(used)))
    return Groups(tuple(f"band-{number + 1}" for number in range(len(used))), membership)
