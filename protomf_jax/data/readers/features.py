"""The features of items, from columns of the item file or from a table of numbers."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.columns import ITEM, Role
from consistency_jax.common.tabular.labels import read_labels
from consistency_jax.common.tabular.options import ReadOptions
from consistency_jax.common.tabular.spellings import spelled_as

from ..features import ItemFeatures
from ..growth import joined, places_in
from ..interactions import Interactions, with_items
from .descriptions import GroupOptions
from .recorded import ITEMS


class Described(NamedTuple):
    """The items that have any feature."""

    ids: tuple[str, ...]
    features: ItemFeatures
    sources: tuple[dict[str, Any], ...] = ()

    def added_to(self, log: Interactions) -> tuple[Interactions, ItemFeatures]:
        """The log with the items that it lacks, and the features in its order."""
        log = with_items(log, joined(log.item_ids, self.ids))
        return log, self.features.rows(places_in(self.ids, log.item_ids))


def read_features(
    asked: GroupOptions,
    options: ReadOptions,
    log_names: Mapping,
    known_ids: Sequence[str],
    known_columns: Sequence[str] = (),
) -> Described:
    """A file that adds to a run may lack the run's `known_columns`, or leave them empty."""
    names = () if asked.item_features is None else asked.item_features
    names = names.split(",") if isinstance(names, str) else names
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = [name.strip() for name in names if name.strip()]
        if not (names or known_columns) or asked.item_file is None:
            raise InputError("`item_features` needs an `item_file`, and names of its columns.")
        chosen = {name.casefold(): name for name in (*names, *known_columns)}.values()
        roles = [Role(f"feature {n}", "", chosen=n, is_preference=n not in names) for n in chosen]
        key, reading = asked.key(ITEM, log_names), asked.reading(options, ITEMS)
        labels, source = read_labels(asked.item_file, reading, key, *roles)
        ids, name = tuple(filter(None, next(iter(labels.values()), ()))), source["file"]
        fields = {str(r.chosen): [labels.get(r.meaning, {}).get(i, []) for i in ids] for r in roles}
        for column in (c for c in fields if asked.earlier is None and not any(fields[c])):
            raise InputError(f"{name}: column {column!r} is empty in all {source['rows']:,} rows.")
        source["columns"] = {"id": source["columns"]["id"], "features": ",".join(fields)}
        read = Described(ids, ItemFeatures.from_fields(fields), (source,))
    else:
        read, name = _from_numbers(names), "`item_features`"
    if not len(kept := np.flatnonzero(read.features.is_described)) and not read.sources:
        raise InputError(f"All {len(read.ids):,} rows of {name} are zero.")
    if read.ids and not len(kept):
        warn(f"{name} gives none of its {len(read.ids):,} items a feature.")
    if asked.earlier is None and set(read.ids).isdisjoint(known_ids):
        raise InputError(
            f"None of the {len(read.ids):,} items in {name} is in the log: its ids look like "
            f"{read.ids[0]!r}, and the log's like {known_ids[0]!r}."
        )
    # A respelled id would add an item, and leave the real one without features.
    spelled = spelled_as(known_ids, read.ids, name, options.distinct_ids)
    return read._replace(ids=tuple(spelled[n] for n in kept), features=read.features.rows(kept))


def _from_numbers(asked: Any) -> Described:
    if hasattr(asked, "index") and hasattr(asked, "columns"):
        asked = asked.index, asked
    elif isinstance(asked, Mapping):
        asked = list(asked), list(asked.values())
    if not (isinstance(asked, tuple) and len(asked) == 2):
        raise InputError(
            "`item_features` takes names of columns, or numbers with their ids: (ids, matrix), a "
            "mapping from id to vector, or a data frame whose index is the id."
        )
    for name, count in collections.Counter(ids := tuple(map(str, asked[0]))).most_common(1):
        if count > 1:
            raise InputError(f"`item_features` has {count} rows for the item {name!r}.")
    return Described(ids, ItemFeatures.from_numbers(ids, asked[1]))


def by_column_number(log: Any, features: Any) -> Any:
    """Beside a matrix of users × items, a bare table has one row for each of its columns."""
    is_bare = isinstance(features, np.ndarray) or sparse.issparse(features)
    return (range(log.shape[1]), features) if is_bare and sparse.issparse(log) else features
