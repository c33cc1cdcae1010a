"""From the ids that a request names to the rows of a run."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import REMARKS


class IdFile(NamedTuple):
    """The lines of a file of ids, blank ones included."""

    name: str
    lines: list[str]


class Catalogue:
    """A run's users and items. Ids are text, and numbers are taken as their text."""

    def __init__(self, user_ids: Sequence[str], item_ids: Sequence[str]) -> None:
        self.ids = {"user": user_ids, "item": item_ids}
        self._row_of = functools.cache(lambda kind: dict(zip(self.ids[kind], itertools.count())))

    def find(self, kind: str, names: Sequence[Any]) -> np.ndarray:
        """The row of each `user` or `item`, or −1."""
        found = map(self._row_of(kind).get, map(str, names), itertools.repeat(-1))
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

    def allowed(self, only: Any, block: Any) -> np.ndarray | None:
        """Whether each item is in `only` and not in `block`; None if neither is given."""
        only, block = (
            ids if isinstance(ids, IdFile | None) else _texts(ids) for ids in (only, block)
        )
        if only is None and not block:
            return None
        is_allowed = np.full(len(self.ids["item"]), only is None)
        if only is not None:
            is_allowed[self._matched(only, "only")] = True
        if block:
            count, is_allowed[self._matched(block, "block")] = is_allowed.sum(), False
            if not is_allowed.any():
                raise InputError(f"`block` holds all of the {count:,} items that are allowed.")
        return is_allowed

    def _matched(self, ids: IdFile | list[str], argument: str) -> np.ndarray:
        """A shop's list also holds items that are too new or rare for the run. They are counted."""
        is_file = isinstance(ids, IdFile)
        lines = ids.lines if isinstance(ids, IdFile) else ids
        source = f"`{argument}`" + (f" {ids[0]}" if is_file else "")
        if not (names := [line for line in lines if line] if is_file else lines):
            raise InputError(f"{source} holds no item.")
        rows = self.find("item", names)
        if unknown := int((rows < 0).sum()):
            name = names[rows.argmin()]
            first = f"{name!r}" + (f" on line {lines.index(name) + 1:,}" if is_file else "")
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


def _texts(ids: Any) -> list[str]:
    """7 and 7.0 are equal as numbers, and differ as ids."""
    return list(map(str, as_list(ids)))
