"""Read a later log as a run's were read, and refuse one that does not continue them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.columns import MissingColumn
from consistency_jax.common.tabular.events import REPEATS
from consistency_jax.common.tabular.options import NO_TIMES
from consistency_jax.common.tabular.spellings import NEW_INDEED, spelled_as

from ..dataset import Dataset
from ..interactions import NO_INTERACTIONS
from ..splits import Split
from .loader import read_dataset

# Fewer ids may well all be new.
_SUSPECT_IDS = 20


def later_log(log: Any, split: Split, earlier: dict[str, Any], given: Mapping[str, Any]) -> Dataset:
    """The options that are `given` replace the `earlier` ones, which the run has `recorded`."""
    if log is None or isinstance(log, Dataset):
        return Dataset(NO_INTERACTIONS) if log is None else log
    try:
        times = {"time_column": NO_TIMES} if split.train_age is None else {}
        return read_dataset(log, given, earlier | times)
    except MissingColumn as error:
        read = ", ".join(f"{n[:-7]} from {v!r}" for n, v in earlier.items() if n[-7:] == "_column")
        naming = f" The run read {read}. Name others with `user_column`, `item_column` and so on."
        raise MissingColumn(f"{error}{naming * bool(read)}") from None


def continuing(later: Dataset, split: Split, *, distinct_ids: bool) -> Dataset:
    """With its ids spelled as the split's."""
    log, name = later.interactions, later.sources[0]["file"] if later.sources else "The new log"
    if log.matrix.nnz and split.train_age is not None and not log.has_times:
        raise InputError(f"{name} has no times, unlike the run's log. Give `time_column`.")
    # Counts of repeats can start at any time, since each pair so far has counted once.
    is_counted = bool(later.sources) and later.sources[0]["columns"].get("weight") == REPEATS
    if log.matrix.nnz and (split.weights is None) != (log.weights is None) and not is_counted:
        have = ("has weights", "had none") if split.weights is None else ("has no weights", "had")
        raise InputError(f"{name} {have[0]}, and the run's log {have[1]}.")
    sides = ("user", split.user_ids, log.user_ids), ("item", split.item_ids, log.item_ids)
    strange = [s for s in sides if s[2] and not distinct_ids and set(s[1]).isdisjoint(s[2])]
    if len(strange) == len(sides):
        raise InputError(
            f"{name} shares none of its {len(log.user_ids):,} users and {len(log.item_ids):,} "
            f"items with the run. Its ids look like {log.user_ids[0]!r} and {log.item_ids[0]!r}, "
            f"and the run's like {split.user_ids[0]!r} and {split.item_ids[0]!r}. {NEW_INDEED}"
        )

    def respelled(pairs: Any, distinct: bool) -> Any:
        users = spelled_as(split.user_ids, pairs.user_ids, name, distinct, "user ids")
        items = spelled_as(split.item_ids, pairs.item_ids, name, distinct, "item ids")
        return dataclasses.replace(pairs, user_ids=tuple(users), item_ids=tuple(items))

    log, left_out = respelled(log, distinct_ids), later.left_out and respelled(later.left_out, True)
    for kind, known, ids in (side for side in strange if len(side[2]) >= _SUSPECT_IDS):
        warn(
            f"All {len(ids):,} {kind}s of {name} are new. Their ids look like {ids[0]!r}, and "
            f"the run's like {known[0]!r}. {NEW_INDEED}"
        )
    return dataclasses.replace(later, interactions=log, left_out=left_out)
