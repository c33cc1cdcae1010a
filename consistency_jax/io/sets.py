"""Playlists, baskets or histories from a log, as sets of a table's rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..common.errors import InputError
from ..common.tabular.events import read_events
from ..common.tabular.files import unzipped
from ..common.tabular.layouts import find_files
from ..common.tabular.options import ReadOptions
from ..common.tabular.spellings import spelled_as
from .embeddings.base import Embeddings, positions

_REMEDY = "`ids` names the table's ids, and `skip_unknown=True` leaves such items out."


class Sets(NamedTuple):
    rows: list[np.ndarray]
    dropped: dict[str, int]
    source: dict[str, Any]
    ids: list[str]
    times: list[np.ndarray] | None
    """The last time of each member."""


def read_sets(
    path: Path,
    table: Embeddings,
    options: ReadOptions,
    *,
    skip_unknown: bool = False,
    most_unknown: float = 1,
) -> Sets:
    """One set per user. Where the table has no ids, its row numbers serve.

    Even with `skip_unknown`, no more than the share `most_unknown` of the log may miss the table.
    """
    ids = table.names()
    row_of = positions(ids, "The table")
    with unzipped(path) as inner:
        events = read_events(file := find_files(inner).log, options).settled()
        names = spelled_as(ids, events.item_ids)
        rows = np.array([row_of.get(name, -1) for name in names], int)[events.items]
        order = np.flatnonzero(events.is_like & (rows >= 0))
        if not (likes := int(events.is_like.sum())):
            raise InputError(f"No row of {path} counts. See `min_rating` and `events`.")
        unknown = likes - len(order)
        count = f"{unknown:,} of the {likes:,} rows of {path} have an item that the table lacks."
        if unknown and (not skip_unknown or unknown == likes):
            item = events.item_ids[events.items[events.is_like & (rows < 0)][0]]
            # Only the reader can name the line.
            read_events(file, options, (item, "in the table", f"{_REMEDY} {count}"))
    if unknown > most_unknown * likes:
        raise InputError(f"{count} That is too many to leave out. `ids` names the table's ids.")
    pairs = events.users.astype(np.int64) * len(ids) + rows
    if events.ticks is not None:
        order = order[np.argsort(events.ticks[order], kind="stable")[::-1]]
    distinct, latest = np.unique(pairs[order], return_index=True)
    owners, members = np.divmod(distinct, len(ids))
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    return Sets(
        np.split(members, starts[1:]),
        events.dropped | {"unknown item": unknown, "repeated pair": len(order) - len(members)},
        events.source,
        [events.user_ids[owner] for owner in owners[starts]],
        None if events.ticks is None else np.split(events.ticks[order[latest]], starts[1:]),
    )


def aligned(tests: Sets, sets: Sets) -> tuple[list[np.ndarray], int]:
    """The test items of each of `sets`, and how many of `tests` belong to none."""
    by_id = dict(zip(tests.ids, tests.rows, strict=True))
    strays = len(by_id.keys() - set(sets.ids))
    if 2 * strays > len(by_id):
        raise InputError(
            f"{strays:,} of the {len(by_id):,} test sets have an id that no set has. A test set "
            "holds the further items of the set with its id."
        )
    return [by_id.get(name, np.zeros(0, int)) for name in sets.ids], strays
