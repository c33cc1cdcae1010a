"""A table of vectors with the ids of its rows, and the usual names of both."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError, unknown_name
from ...common.tabular.columns import ITEM, Role, simplify
from ...common.tabular.files import check_file, lines_of

CONVERSION = 'save the table alone, as with numpy.save("table.npy", array)'
ROW_NUMBERS = "none"


class Embeddings(NamedTuple):
    vectors: np.ndarray
    """Of shape (items, dimensions), in the file's own type of number."""
    ids: tuple[str, ...] | None = None

    def names(self) -> Sequence[str]:
        """The ids, or else the row numbers as text."""
        return self.ids or [str(row) for row in range(len(self.vectors))]


def _id_like(names: Sequence[str]) -> list[int]:
    endings = ("id", "ids", "index", "idx", "indexlevel0")
    return ITEM.guess(names) or [c for c, n in enumerate(names) if simplify(n).endswith(endings)]


_ID = Role(
    "ids",
    "`ids`",
    (
        *ITEM.tiers,
        ("itemids", "user"),
        ("id", "ids"),
        ("word", "words", "token", "key", "keys", "vocab"),
    ),
    _id_like,
)


def pick_ids(names: Sequence[str], table: str, chosen: str | None, path: object) -> list[str]:
    """The one name, or none, that holds the ids of the table named `table`."""
    if chosen == ROW_NUMBERS:
        return []
    is_users = "user" in table.casefold()
    users = [name for name in names if "user" in name.casefold()]
    own = names if chosen else [name for name in names if (name in users) == is_users]
    return _ID.named(chosen).pick(own, path)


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


def read_id_file(path: Path, rows: int, encoding: str | None = None) -> tuple[str, ...]:
    """One id per line."""
    check_file(path, "write one id per line")
    ids = tuple(line.strip(" \t") for line in lines_of(path, encoding) if line)
    if len(ids) != rows:
        raise InputError(f"{path} has {len(ids):,} ids, one per line, for {rows:,} vectors.")
    return ids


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
