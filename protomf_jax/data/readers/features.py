"""The features of items, from columns of the item file or from a table of numbers."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.columns import Role, simplify, wanted
from consistency_jax.common.tabular.labels import read_labels
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import open_table

from ..features import ItemFeatures
from ..growth import joined, places_in
from ..interactions import Interactions, with_items
from .descriptions import item_key
from .spellings import check_spelling

_FEATURE = Role("feature", "`item_features`", ())


class Described(NamedTuple):
    """The items that have any feature."""

    ids: tuple[str, ...]
    features: ItemFeatures
    name: str
    sources: tuple[dict[str, Any], ...] = ()

    def added_to(self, log: Interactions) -> tuple[Interactions, ItemFeatures]:
        """The log with the items that it lacks, and the features in its order."""
        log = with_items(log, joined(log.item_ids, self.ids))
        return log, self.features.rows(places_in(self.ids, log.item_ids))

    def check_shared(self, ids: Sequence[str]) -> None:
        if set(self.ids).isdisjoint(ids):
            raise InputError(
                f"None of the {len(self.ids):,} items in {self.name} is in the log: its ids look "
                f"like {self.ids[0]!r}, and the log's like {ids[0]!r}."
            )
        self.check_spelling(ids, "log", "Spell them as the log does.")

    def check_spelling(self, ids: Sequence[str], owner: str, remedy: str) -> None:
        """A respelled id would add an item, and leave the real one without features."""
        check_spelling(ids, self.ids, self.name, "item", owner, remedy, may_have_both=True)


def read_features(
    asked: Any,
    item_file: Any,
    id_column: str | None,
    own_name: str,
    reading: Reading,
    *,
    is_partial: bool = False,
) -> Described:
    """`asked` is `item_features` of `load_dataset`, and `own_name` the log's for its items.

    A partial file adds to a catalogue, so its columns may be empty.
    """
    names = asked.split(",") if isinstance(asked, str) else asked
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = list(dict.fromkeys(filter(None, map(str.strip, names))))
        if not names:
            raise InputError("`item_features` names no column.")
        if item_file is None:
            raise InputError(f"`item_features` {names[0]} needs an `item_file` that holds it.")
        key = item_key(simplify(own_name)).named(id_column)
        found = _from_columns(names, item_file, key, reading.for_other_files(), is_partial)
    else:
        found = _from_numbers(asked)
    kept = np.flatnonzero(found.features.is_described)
    if not len(kept) and found.features.columns:
        warn(f"{found.name} gives none of its {len(found.ids):,} items a feature.")
    elif not len(kept):
        raise InputError(f"All {len(found.ids):,} rows of {found.name} are zero.")
    return found._replace(ids=tuple(found.ids[n] for n in kept), features=found.features.rows(kept))


def _from_columns(
    names: list[str], file: Any, key: Role, reading: Reading, is_partial: bool
) -> Described:
    fields = {}
    for name in names:
        with open_table(file, wanted(key), reading) as table:
            labels = read_labels(table, key, _FEATURE.named(name), separator="|")
        lists, source = labels.groups or {}, labels.source
        ids = tuple(filter(None, lists))
        fields[name] = [lists[item] for item in ids]
        if not is_partial and not any(fields[name]):
            raise InputError(
                f"{source['file']}: column {name!r} is empty in all {source['rows']:,} rows. Leave "
                "it out of `item_features`."
            )
    source["columns"] = {"id": source["columns"]["id"], "features": ",".join(names)}
    return Described(ids, ItemFeatures.from_fields(fields), source["file"], (source,))


def _from_numbers(asked: Any) -> Described:
    if hasattr(asked, "index") and hasattr(asked, "columns"):
        names, table = asked.index, asked
    elif isinstance(asked, Mapping):
        names, table = list(asked), list(asked.values())
    elif isinstance(asked, tuple) and len(asked) == 2:
        names, table = asked
    else:
        raise InputError(
            "`item_features` takes names of columns, or numbers with their ids: (ids, matrix), a "
            "mapping from id to vector, or a data frame whose index is the id. It got "
            f"{type(asked).__name__}."
        )
    ids = tuple(map(str, names))
    for name, count in collections.Counter(ids).most_common(1):
        if count > 1:
            raise InputError(f"`item_features` has {count} rows for the item {name!r}.")
    return Described(ids, ItemFeatures.from_numbers(ids, table), "`item_features`")


def by_column_number(log: Any, features: Any) -> Any:
    """Beside a matrix of users × items, a bare table has one row for each of its columns."""
    is_bare = isinstance(features, np.ndarray) or sparse.issparse(features)
    return (range(log.shape[1]), features) if is_bare and sparse.issparse(log) else features
