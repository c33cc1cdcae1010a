"""The files that a request for lists names: ids of items, and new users' histories.

The readers are imported on use, since most requests name no file.
"""

import itertools
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import InputError, warn

from ..data.interactions import entry_rows
from ..serving.catalogue import Catalogue, IdFile, as_list


class Histories(NamedTuple):
    source: str | None
    """The log that they were read from, if any."""
    items: Mapping[Any, Any]
    """Of each user, oldest first: a list, or a mapping from item to count."""


def read_ids(ids: Any) -> Any:
    """A `Path` holds one id a line. Anything else is passed on."""
    if not isinstance(ids, Path):
        return ids
    from consistency_jax.common.tabular.files import check_file, lines_of

    check_file(ids, "save its ids as text, one a line")
    return IdFile(str(ids), [line.strip() for line in lines_of(ids)])


def holds_counts(history: Mapping[Any, Any], catalogue: Catalogue) -> bool:
    """Whether a mapping is one history with counts. `{"ann": 7}` is a user who has the item 7."""
    if not history or not all(isinstance(value, numbers.Real) for value in history.values()):
        return False
    keys, values = (catalogue.find("item", list(own)) >= 0 for own in (history, history.values()))
    return bool(keys.any() or not values.any())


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


def read_histories(log: Any, *, needs_order: bool, **options: Any) -> Histories:
    """From a `Dataset`, or what `load_dataset` reads. Without times, rows are in order."""
    from ..data.dataset import Dataset
    from ..data.readers.loader import load_dataset

    options |= {"min_user": 1, "min_item": 1}
    data = log if isinstance(log, Dataset) else load_dataset(log, **options)
    if needs_order and not data.interactions.has_times:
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
    source = data.sources[0]["file"] if data.sources else "the histories"
    return Histories(source, dict(zip(pairs.user_ids, lists, strict=True)))
