"""From the ids that a request names to the rows of a run."""

import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import REMARKS


class Ids(NamedTuple):
    """Of an argument, as text."""

    names: list[str]
    source: str
    """The argument, and the file if it named one."""
    lines: list[str] | None = None
    """That file's, blank ones included."""


class Catalogue:
    """A run's users and items. Ids are text, and numbers are taken as their text."""

    def __init__(
        self, user_ids: Sequence[str], item_ids: Sequence[str], titles: Sequence[str] | None
    ) -> None:
        self.ids, self._rows = {"user": user_ids, "item": item_ids}, dict[str, dict[str, int]]()
        labels = {"item": item_ids} | ({} if titles is None else {"title": titles})
        self._labels = {name: np.array(values, object) for name, values in labels.items()}

    def named(self, items: Any) -> dict[str, np.ndarray]:
        """The `item` id of each row, and its `title` if the run has titles."""
        return {name: values[items] for name, values in self._labels.items()}

    def shown(self, items: Any) -> list[str]:
        """By title, where they have one."""
        return [labels[-1] or labels[0] for labels in zip(*self.named(items).values(), strict=True)]

    def listed(self, key: str, names: Any, scores: np.ndarray, items: np.ndarray) -> dict[str, Any]:
        """The columns of some lists, with a row for each place. `key` says whose they are."""
        owners, places = np.nonzero(items >= 0)
        whose = {key: names[owners], "rank": places + 1}
        return whose | self.named(items[owners, places]) | {"score": scores[owners, places]}

    def find(self, kind: str, names: Sequence[Any]) -> np.ndarray:
        """The row of each `user` or `item`, or −1."""
        if kind not in self._rows:
            self._rows[kind] = dict(zip(self.ids[kind], itertools.count()))
        found = map(self._rows[kind].get, map(str, names), itertools.repeat(-1))
        return np.fromiter(found, np.intp, len(names))

    def rows(self, kind: str, ids: Any) -> np.ndarray:
        """Of one id or several, which must all be known."""
        if not (names := as_list(ids)):
            raise InputError(f"The list of {kind}s is empty.")
        if ((rows := self.find(kind, names)) < 0).any():
            remedy = " For a new user, give their items as a history." * (kind == "user")
            raise InputError(self.unknown(kind, names[rows.argmin()]) + remedy)
        return rows

    def unknown(self, kind: str, name: Any) -> str:
        return (
            f"Unknown {kind} {str(name)!r}: the filtered training data had no such id. Its ids "
            f"look like {self.ids[kind][0]!r}."
        )

    def length(self, top: int) -> int:
        """Of a list, which the catalogue limits."""
        if not isinstance(top, numbers.Integral) or top < 1:
            raise InputError(f"top must be a whole number from 1, not {top!r}.")
        return min(int(top), len(self.ids["item"]))

    def allowed(self, only: Ids | None, block: Ids | None) -> np.ndarray | None:
        """Whether each item is in `only` and not in `block`; None if neither is given."""
        # An empty list blocks nothing, but an empty file is most likely a fault.
        block = block if block and (block.names or block.lines) else None
        if not (only or block):
            return None
        is_allowed = np.full(len(self.ids["item"]), not only)
        if only:
            is_allowed[self._matched(only)] = True
        if block:
            count, is_allowed[self._matched(block)] = is_allowed.sum(), False
            if not is_allowed.any():
                raise InputError(f"`block` holds all of the {count:,} items that are allowed.")
        return is_allowed

    def _matched(self, ids: Ids) -> np.ndarray:
        """A shop's list also holds items that are too new or rare for the run. They are counted."""
        names, source, lines = ids
        if not names:
            raise InputError(f"{source} holds no item.")
        rows = self.find("item", names)
        if unknown := int((rows < 0).sum()):
            name = names[rows.argmin()]
            first = f"{name!r}" + (f" on line {lines.index(name) + 1:,}" if lines else "")
            if unknown == len(names):
                raise InputError(
                    f"None of the {unknown:,} ids in {source} is an item of the run. The first is "
                    f"{first}, and the run's look like {self.ids['item'][0]!r}."
                )
            REMARKS.info(
                f"{unknown:,} of the {len(names):,} ids in {source} are no items of the run, such "
                f"as {first}."
            )
        return rows[rows >= 0]


def is_many(ids: Any) -> bool:
    return isinstance(ids, Iterable) and not isinstance(ids, str)


def as_list(ids: Any) -> list[Any]:
    if not is_many(ids):
        return [ids]
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)
