"""The groups of a table's rows, from a file of items."""

import collections
import dataclasses
from pathlib import Path

from ..common.errors import InputError
from ..common.tabular.columns import ITEM, wanted
from ..common.tabular.labels import GROUP, read_labels
from ..common.tabular.options import Reading
from ..common.tabular.sources import open_table
from .embeddings.base import Embeddings, positions


def read_row_groups(
    path: Path, table: Embeddings, column: str | None, id_column: str | None, reading: Reading
) -> dict[str, list[int]]:
    """Where the table has no ids, its row numbers serve."""
    row_of = positions(table.names(), "The table")
    key = dataclasses.replace(ITEM, argument="`item_file_id`", tiers=(*ITEM.tiers, ("id",))).named(
        id_column
    )
    with open_table(path, wanted(key), reading.for_other_files()) as items:
        labels = read_labels(items, key, GROUP.named(column), among=row_of).groups or {}
    groups = collections.defaultdict(list)
    for item, names in labels.items():
        for name in names:
            groups[name].append(row_of[item])
    if not groups:
        raise InputError(f"{path} gives no row a group. Name another column with `group_by`.")
    return dict(groups)
