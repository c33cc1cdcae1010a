"""What is known of items apart from their history: words and categories, or numbers."""

import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError

from .fingerprints import fingerprint
from .splits import pair_matrix

# Chinese and Japanese put no space between words. `\w` would cut Indic words at their vowels.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
# A longer value is prose, which no two items share whole.
_LONGEST_NAME = 80
# A field with more terms is scaled down to the length of one with this many.
_FULL_TERMS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class ItemFeatures:
    """One row of `values` for each item: sparse for terms, dense for numbers of your own."""

    values: Any
    columns: tuple[str, ...] = ()
    """Of the item file. Empty for numbers."""
    terms: tuple[str, ...] = ()
    """One for each column of `values`: the number of the file's column, a colon, and the term."""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Sequence[Sequence[str]]]) -> "ItemFeatures":
        """From each column's list of values for each item."""
        numbers: dict[str, int] = {}
        rows, places, values = [], [], []
        for column, lists in enumerate(fields.values()):
            for row, own in enumerate(lists):
                found = terms_of(own)
                rows += [row] * len(found)
                places += [numbers.setdefault(f"{column}:{t}", len(numbers)) for t in found]
                values += [(_FULL_TERMS / max(len(found), _FULL_TERMS)) ** 0.5] * len(found)
        shape = len(next(iter(fields.values()))), len(numbers)
        matrix = sparse.csr_array((np.array(values, np.float32), (rows, places)), shape)
        return cls(matrix, tuple(fields), tuple(numbers))

    @classmethod
    def from_numbers(cls, ids: Sequence[str], table: Any) -> "ItemFeatures":
        try:
            values = np.asarray(table.toarray() if sparse.issparse(table) else table, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"`item_features` is no table of numbers ({error}).") from None
        if values.ndim != 2 or len(values) != len(ids) or not values.size:
            raise InputError(
                f"`item_features` has the shape {values.shape}, and needs one row of numbers for "
                f"each of its {len(ids):,} ids."
            )
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            raise InputError(
                f"`item_features` holds {values[row, column]} for the item {ids[row]!r}, in column "
                f"{column}."
            )
        return cls(values)

    @property
    def is_described(self) -> np.ndarray:
        """For each item, whether it has any feature. A row of zeros has none."""
        return np.asarray((self.values != 0).sum(1)) > 0

    def fingerprint(self) -> str:
        values = sparse.csr_array(self.values).sorted_indices()
        return fingerprint([self.columns, self.terms], [values], values.data.view(np.int32))

    def rows(self, places: np.ndarray) -> "ItemFeatures":
        """Of these items. One whose place is −1 gets no feature."""
        found = np.flatnonzero(places >= 0)
        choice = pair_matrix(found, places[found], (len(places), self.values.shape[0]))
        return dataclasses.replace(self, values=choice.astype(np.float32) @ self.values)

    def followed_by(self, other: "ItemFeatures") -> "ItemFeatures":
        """These items, then the other's."""
        mine, theirs = ([name.casefold() for name in own.columns] for own in (self, other))
        if sorted(mine) != sorted(theirs) or (not mine and self._kind() != other._kind()):
            raise InputError(
                f"The run's features are {self._kind()}, and the new ones {other._kind()}."
            )
        if not self.columns:
            return ItemFeatures(np.concatenate([self.values, other.values]))
        numbers = {term: number for number, term in enumerate(self.terms)}
        parted = (term.partition(":") for term in other.terms)
        terms = (f"{mine.index(theirs[int(column)])}:{term}" for column, _, term in parted)
        places = np.array([numbers.setdefault(term, len(numbers)) for term in terms], int)
        parts = [
            sparse.csr_array((own.data, indices, own.indptr), (own.shape[0], len(numbers)))
            for own, indices in (
                (self.values, self.values.indices),
                (other.values, places[other.values.indices]),
            )
        ]
        return ItemFeatures(sparse.vstack(parts, "csr"), self.columns, tuple(numbers))

    def over(self, earlier: "ItemFeatures") -> "ItemFeatures":
        """For the same items: where a column says nothing of an item, its earlier terms stay."""
        both, count = earlier.followed_by(self), self.values.shape[0]
        if not self.columns:
            return self
        old, new = both.values[:count].tocoo(), both.values[count:]
        column_of = np.array([int(term.partition(":")[0]) for term in both.terms], int)
        is_given = np.zeros((count, len(both.columns)), bool)
        is_given[new.tocoo().row, column_of[new.indices]] = True
        old.data[is_given[old.row, column_of[old.col]]] = 0
        return dataclasses.replace(both, values=new + old)

    def _kind(self) -> str:
        if self.columns:
            return f"the columns {', '.join(self.columns)}"
        return f"{self.values.shape[1]:,} numbers for each item"


def terms_of(values: Sequence[str]) -> list[str]:
    """The values together, each whole, its words, and its numbers less their last digits.

    >>> terms_of(["Heat (1995)"])
    ['heat (1995)', 'heat', '1995', '199#', '19##']
    """
    found = ["|".join(sorted(values)).casefold()] * (1 < len(values) <= _FULL_TERMS)
    for value in values:
        value = unicodedata.normalize("NFKC", value).casefold().strip()
        found += [value] * (0 < len(value) <= _LONGEST_NAME)
        for word in _WORD.findall(value):
            hidden = range(1, min(3, len(word))) if word.isdecimal() else ()
            found += [word, *(word[:-n] + "#" * n for n in hidden)]
    return list(dict.fromkeys(found))
