"""Playlists, baskets or histories from a log, as sets of a table's rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..common.tabular.events import Log, read_events
from ..common.tabular.files import unzipped
from ..common.tabular.layouts import find_files
from .embeddings.base import Embeddings, positions


class Sets(NamedTuple):
    rows: list[np.ndarray]
    dropped: dict[str, int]
    source: dict[str, Any]


def read_sets(path: Path, table: Embeddings, log: Log, *, skip_unknown: bool = False) -> Sets:
    """One set per user. Where the table has no ids, its row numbers serve."""
    ids = table.names()
    row_of = positions(ids, "The table")
    with unzipped(path) as found:
        events = read_events(find_files(found).log, log, known=row_of, skip_unknown=skip_unknown)
    rows = np.array([row_of.get(name, -1) for name in events.item_ids])[events.items]
    owners, members = np.divmod(
        np.unique(events.users.astype(np.int64) * len(ids) + rows), len(ids)
    )
    dropped = events.dropped | {"repeated pair": len(rows) - len(members)}
    return Sets(np.split(members, np.flatnonzero(np.diff(owners)) + 1), dropped, events.source)
