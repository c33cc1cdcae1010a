"""A table of vectors with the ids of its rows, and the usual names of both."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.devices.memory import host_bytes
from ...common.errors import InputError, unknown_name
from ...common.results import Result, acts_as
from ...common.tabular.columns import ITEM, Role, simplify
from ...common.tabular.limits import check_bytes

CONVERSION = 'save the table alone, as with numpy.save("table.npy", array)'
ROW_NUMBERS = "none"
_MOST_LISTED = 12


@acts_as(Result)
class Embeddings(NamedTuple):
    vectors: np.ndarray
    """Of shape (items, dimensions), in the file's own type of number."""
    ids: tuple[str, ...] | None = None

    def names(self) -> Sequence[str]:
        """The ids, or else the row numbers as text."""
        return self.ids or [str(row) for row in range(len(self.vectors))]


class Found(NamedTuple):
    """A table, and the columns or arrays of its file that it came from."""

    table: Embeddings
    layout: str
    vectors: Sequence[str] = ()
    ids: Sequence[str] = ()
    passed_over: Sequence[str] = ()

    def summary(self, path: Path) -> str:
        parts = ["{:,} × {:,}".format(*self.table.vectors.shape), self.layout]
        parts += [f"vectors from {_listed(self.vectors)}"] if self.vectors else []
        parts += [f"ids from {_listed(self.ids)}" if self.ids else "rows by their numbers"]
        parts += [f"not used: {_listed(self.passed_over)}"] if self.passed_over else []
        return f"Read {path.name}: {'; '.join(parts)}"


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(map(repr, names))
    return f"{names[0]!r}, {names[1]!r}, …, {names[-1]!r} ({len(names):,} in all)"


def check_size(name: object, shape: Sequence[int], entry_bytes: int) -> None:
    limit = "the memory. A .npy file may be larger, since it is mapped"
    check_bytes(name, math.prod(shape) * entry_bytes, host_bytes(), limit)


def _id_like(names: Sequence[str]) -> list[int]:
    endings = ("id", "ids", "index", "idx", "indexlevel0")
    return ITEM.guess(names) or [c for c, n in enumerate(names) if simplify(n).endswith(endings)]


_WORDS = ("word", "words", "token", "key", "keys", "vocab")
ID = Role("ids", "ids", (*ITEM.tiers, ("itemids", "user"), ("id", "ids"), _WORDS), _id_like)


def pick_ids(names: Sequence[str], table: str, chosen: str | None, path: object) -> list[str]:
    """The one name, or none, that holds the ids of the table named `table`."""
    if chosen == ROW_NUMBERS:
        return []
    is_users = "user" in table.casefold()
    users = [name for name in names if "user" in name.casefold()]
    own = names if chosen else [name for name in names if (name in users) == is_users]
    return ID.named(chosen).pick(own, path)


def choose(path: object, candidates: Sequence[str], column: str | None) -> str:
    """The named table of a file, or its only one, or the only one that is named after items."""
    if column is not None:
        same = [n for n in candidates if n == column or simplify(n) == simplify(column)]
        if not same:
            raise InputError(f"{path}: {unknown_name('table', column, candidates)}")
        return column if column in same else same[0]
    if not candidates:
        raise InputError(f"{path} holds no table of numbers with shape (items, dimensions).")
    for found in (candidates, [name for name in candidates if "item" in name.casefold()]):
        if len(found) == 1:
            return found[0]
    listed = ", ".join(map(repr, candidates[:20])) + ", …" * (len(candidates) > 20)
    raise InputError(f"{path} holds several tables: {listed}. Choose with `column`.")


def id_lines(ids: Sequence[str], side: str) -> bytes:
    """What `read_id_file` reads."""
    if broken := [name for name in ids if "\n" in name or "\r" in name]:
        raise InputError(f"The {side} id {broken[0]!r} does not fit on one line of a file.")
    return "".join(f"{name}\n" for name in ids).encode()


def positions(ids: Sequence[str], origin: object) -> dict[str, int]:
    """Each id's row. An id that repeats could mean either row."""
    found = dict(zip(ids, range(len(ids)), strict=True))
    if len(found) < len(ids):
        row = next(row for row, name in enumerate(ids) if found[name] != row)
        raise InputError(
            f"{origin}: rows {row} and {found[ids[row]]} have the same id, {ids[row]!r} "
            "(counting from 0)."
        )
    return found
