"""The groups of a table's rows, from a file of items."""

import collections
from pathlib import Path

from ..common.errors import InputError
from ..common.tabular.columns import ITEM
from ..common.tabular.labels import GROUP, read_labels
from ..common.tabular.options import ReadOptions
from .embeddings.base import Embeddings, positions


def read_row_groups(
    path: Path, table: Embeddings, column: str | None, id_column: str | None, log: ReadOptions
) -> dict[str, list[int]]:
    """Where the table has no ids, its row numbers serve."""
    row_of = positions(table.names(), "The table")
    key = ITEM._replace(option="item_file_id", tiers=(*ITEM.tiers, ("id",)), chosen=id_column)
    options = ReadOptions(encoding=log.encoding, nulls=log.nulls)
    labels, _ = read_labels(path, options, key, GROUP.named(column), among=list(row_of))
    groups = collections.defaultdict(list)
    for item, names in labels.get("group", {}).items():
        for name in names:
            groups[name].append(row_of[item])
    if not groups:
        raise InputError(f"{path} gives no row a group. Name another column with `group_by`.")
    return dict(groups)
