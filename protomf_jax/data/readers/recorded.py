"""How a run's files were read, so that later files are read in the same way."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from consistency_jax.common.tabular.events import NO_LIKE, PLACE, REPEATS
from consistency_jax.common.tabular.options import NO_TIMES, ROW_ORDER

Sources = Sequence[Mapping[str, Any]]
# Each kind of file, by an option that only its sources have.
LOG, ITEMS, USERS, ARTISTS = "user_column", "item_file_id", "user_file_id", "artist_column"


def recorded(sources: Sources, kind: str) -> dict[str, Any]:
    """The options of `load_dataset` that the files of one kind were read with. The latest wins."""
    merged: dict[str, Any] = {}
    # A `Dataset` that was given to an update says nothing of the files to come.
    for source in (source for source in sources if source.get("update") != "data"):
        merged |= source["options"] if kind in source["options"] else {}
    return {name: value for name, value in merged.items() if value is not None}


def completed(sources: Sources, dropped: Collection[str] = (), has_users: bool = False) -> Sources:
    """With the options that runs up to format 5 did not record, as far as their columns tell."""
    first = [source for source in sources if "update" not in source]
    result = []
    for source in sources:
        columns, options = source["columns"], source.get("options", {})
        if "user" in columns:
            names = {"time": NO_TIMES} | {r: n for r, n in columns.items() if n != REPEATS}
            implied = {f"{r}_column": ROW_ORDER if n == PLACE else n for r, n in names.items()}
            # NaN is a limit that was not saved. A matrix's negative values need none.
            is_lost = "rating" in columns and NO_LIKE not in dropped
            implied["min_rating"] = math.nan if is_lost else None
        else:
            # A first training reads the file of users last.
            is_users = source.get("update") == "users" or (has_users and source in first[-1:])
            kind = USERS if is_users else ARTISTS if "matched" in source else ITEMS
            implied = {kind: columns["id"]}
            implied["group_separator"] = sources[0].get("options", {}).get("group_separator")
            if "group" in columns:
                implied["user_group_by" if is_users else "group_by"] = columns["group"]
        is_whole = options.keys() & {LOG, ITEMS, USERS, ARTISTS}
        result.append(source if is_whole else {**source, "options": implied | options})
    return result
