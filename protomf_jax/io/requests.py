"""The files that a request for lists names: ids of items, and new users' histories.

The readers are imported on use, since most requests name no file.
"""

import collections
import itertools
import math
import numbers
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError, warn

from ..data.interactions import REPEATED, entry_rows
from ..serving.catalogue import Catalogue, IdFile, as_list

if TYPE_CHECKING:
    from ..run import Run

_SETTLED = "A `collections.Counter` is always counts, and a list always items."


class Histories(NamedTuple):
    source: str | None
    """The log that they were read from, if any."""
    items: Mapping[Any, Any]
    """Of each user, oldest first: a list, or a mapping from item to count."""
    read: Mapping[str, Any] | None = None
    """Of a log: its `sources`, and the rows that were `dropped`."""


def read_ids(ids: Any) -> Any:
    """A `Path` holds one id a line. Anything else is passed on."""
    if not isinstance(ids, Path):
        return ids
    from consistency_jax.common.tabular.files import check_file, lines_of

    check_file(ids, "save its ids as text, one a line")
    return IdFile(str(ids), [line.strip() for line in lines_of(ids)])


def holds_counts(history: Mapping[Any, Any], catalogue: Catalogue) -> bool:
    """Whether a mapping is one history with counts. `{"ann": 7}` is a user who has the item 7."""
    if isinstance(history, collections.Counter):
        return True
    if not history or not all(isinstance(value, numbers.Real) for value in history.values()):
        return False
    keys, values = (catalogue.find("item", list(own)) >= 0 for own in (history, history.values()))
    is_counts = bool(keys.any() or not values.any())
    # Where ids are numbers, a key that is a number could be an item that the run lacks.
    if values.all() if keys.any() else values.any() and all(str(k).isdecimal() for k in history):
        key, value = next(iter(history.items()))
        both = f"the item {key} with the count {value}", f"the user {key} with the item {value}"
        warn(f"The history is read as {both[not is_counts]}, not as {both[is_counts]}. {_SETTLED}")
    return is_counts


def one_history(history: Any, catalogue: Catalogue) -> Any:
    """A pandas series lists items, unless it comes from `value_counts`."""
    if not hasattr(history, "value_counts") or not hasattr(history, "index") or history.ndim != 1:
        return history
    index = history.index
    if history.dtype.kind not in "iuf":
        return history
    if history.name in ("count", "proportion"):
        return history[history != 0].to_dict()
    # A column of a filtered frame has a name, and its index is unnamed row numbers.
    is_column = history.name is not None and index.name is None and index.dtype.kind in "iu"
    is_labelled = not is_column and index.is_unique and list(index) != list(range(len(index)))
    if is_labelled and (catalogue.find("item", list(index)) >= 0).any():
        warn(f"The series' values are read as items, not as counts of its index. {_SETTLED}")
    return history


def read_counts(asked: Histories) -> np.ndarray | None:
    """The count of each item of each history in turn, or None if all are lists."""
    if not any(isinstance(own, Mapping) for own in asked.items.values()):
        return None
    counts = []
    for own in asked.items.values():
        for item, count in (
            own.items() if isinstance(own, Mapping) else ((i, 1) for i in as_list(own))
        ):
            if not (isinstance(count, numbers.Real) and 0 < float(count) < math.inf):
                raise InputError(
                    f"The history gives the item {str(item)!r} the count {count!r}, which is "
                    "not a finite number above 0."
                )
            counts.append(count)
    return np.array(counts, float)


def read_histories(log: Any, run: "Run", **options: Any) -> Histories:
    """From a `Dataset`, or a log, which is read as the run's. Without times, rows are in order."""
    from ..data.dataset import Dataset
    from ..data.readers.later import history_options, latest_log
    from ..data.readers.loader import load_dataset

    if not isinstance(data := log, Dataset):
        options = history_options(log, run.split, latest_log(run.sources, run.dropped), options)
        options |= {"min_user": 1, "min_item": 1}
        data = load_dataset(log, **options)
    if run.split.train_age is not None and not data.interactions.has_times:
        if data is log:
            warn("The run weighs recent items more, and these histories have no times.")
        else:
            options["time_column"] = "order"
            data = load_dataset(log, **options)
    pairs = data.interactions
    order = np.lexsort((pairs.matrix.data, entry_rows(pairs.matrix)))
    names = np.array(pairs.item_ids, object)[pairs.matrix.indices[order]].tolist()
    spans = [slice(*ends) for ends in itertools.pairwise(pairs.matrix.indptr)]
    lists: list[Any] = [names[span] for span in spans]
    if pairs.weights is not None:
        counts = pairs.weights[order].tolist()
        lists = [dict(zip(names[span], counts[span], strict=True)) for span in spans]
    elif run.split.weights is not None:
        warn("The run has weights, and these histories have none. `weight_column` names them.")
    items = dict(zip(pairs.user_ids, lists, strict=True))
    dropped = {why: count for why, count in pairs.dropped.items() if count}
    if data is not log and dropped.keys() - {REPEATED}:
        # A user who lost every row still gets a list.
        whole: dict[str, Any] = {
            "min_rating": -math.inf,
            "time_column": "none",
            "time_format": None,
        }
        whole |= {"weight_column": None, "count_repeats": False}
        with warnings.catch_warnings(action="ignore"):
            everyone = load_dataset(log, **options | whole).interactions.user_ids
        items = {user: items.get(user, []) for user in everyone}
    source = data.sources[0]["file"] if data.sources else "the histories"
    return Histories(source, items, {"sources": list(data.sources), "dropped": dropped})
