"""The files that a request for lists names: ids of items, and new users' histories."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from consistency_jax.common.errors import warn
from consistency_jax.common.tabular.files import check_file, lines_of

from ..data.dataset import Dataset
from ..data.interactions import entry_rows
from ..serving.catalogue import IdFile


class Histories(NamedTuple):
    source: str | None
    """The log that they were read from, if any."""
    items: Mapping[Any, Any]
    """Of each user, oldest first."""


def read_ids(ids: Any) -> Any:
    """A `Path` holds one id a line. Anything else is passed on."""
    if not isinstance(ids, Path):
        return ids
    check_file(ids, "save its ids as text, one a line")
    return IdFile(str(ids), [line.strip() for line in lines_of(ids)])


def read_histories(log: Any, *, needs_order: bool, **options: Any) -> Histories:
    """From a `Dataset`, or what `load_dataset` reads. Without times, rows are in order."""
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
    lists = (names[start:stop] for start, stop in itertools.pairwise(pairs.matrix.indptr))
    source = data.sources[0]["file"] if data.sources else "the histories"
    return Histories(source, dict(zip(pairs.user_ids, lists, strict=True)))
