"""The groups of a table's rows, from a file of items."""

import collections
import dataclasses
from pathlib import Path

from ..errors import InputError
from .embeddings.base import Embeddings, positions
from .labels import GROUP, read_labels
from .tabular.columns import ITEM, wanted
from .tabular.opening import open_table
from .tabular.options import Reading


def read_row_groups(
    path: Path, table: Embeddings, column: str | None, id_column: str | None, reading: Reading
) -> dict[str, list[int]]:
    """Where the table has no ids, its row numbers serve."""
    row_of = positions(table.names(), "The table")
    key = dataclasses.replace(ITEM, flag="--item-file-id", tiers=(*ITEM.tiers, ("id",))).named(
        id_column
    )
    with open_table(path, wanted(key), reading.for_other_files()) as items:
        labels = read_labels(items, key, GROUP.named(column), among=row_of).groups or {}
    groups = collections.defaultdict(list)
    for item, names in labels.items():
        for name in names:
            groups[name].append(row_of[item])
    if not groups:
        raise InputError(f"{path} gives no row a group. Name another column with --group-by.")
    return dict(groups)
