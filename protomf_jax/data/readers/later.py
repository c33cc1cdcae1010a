"""Read a later log as a run's first one was read, and refuse one that does not continue it."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.events import NO_TIMES, PLACE, REPEATS, ROW_ORDER
from consistency_jax.common.tabular.layouts import Folder
from consistency_jax.common.tabular.options import Reading

from ..dataset import Dataset
from ..growth import joined, places_in
from ..interactions import Interactions, with_items
from ..splits import Split, pair_matrix
from .descriptions import GroupOptions, describe
from .features import read_features
from .loader import header_of, load_dataset
from .spellings import check_spelling

Source = Mapping[str, Any]
DESCRIBING = (
    *(field.name for field in dataclasses.fields(GroupOptions) if not field.kw_only),
    "item_features",
)
"""The options of `load_dataset` that concern other files than the log."""
_NEW_INDEED = "If they are new indeed, give `distinct_ids=True`."
# Fewer ids may well all be new.
_SUSPECT_IDS = 20


def latest_log(sources: Sequence[Source], dropped: Mapping[str, int]) -> Source:
    """The source that says how a run reads logs: that of its last update, or else its first."""
    logs = [*sources[:1], *(own for own in sources if own.get("update") == "log")]
    return {**(logs[-1] if logs else {}), "has_dislikes": "marked as no like" in dropped}


def later_log(log: Any, split: Split, first: Source, options: Mapping[str, Any]) -> Dataset:
    """`first` is from `latest_log`, and `options` replace what it implies."""
    if log is None:
        return Dataset(Interactions((), (), sparse.csr_array((0, 0), dtype=int), False))
    if isinstance(log, Dataset):
        return _marked(log, "data")
    implied, columns = _implied(first, split), first.get("columns", {})
    if options.get("columns"):
        implied = {
            n: v
            for n, v in implied.items()
            if not n.endswith("_column") or v not in columns.values()
        }
    elif "columns" in implied and header_of(log, implied | dict(options)):
        del implied["columns"]
    if (given := implied | dict(options))["min_rating"] is None:
        raise InputError(
            f"The run left out rows by their {columns['rating']!r}, and was saved without the "
            "limit. Give `min_rating` again."
        )
    if given["min_rating"] == -math.inf and "min_rating" not in options:
        given["min_rating"] = None
    unfiltered: dict[str, Any] = {"min_user": 1, "min_item": 1}
    try:
        return _marked(load_dataset(log, **unfiltered | given), "log")
    except InputError as error:
        if not columns or not re.search("(Unknown|a|no \\w+) column", str(error)):
            raise
        own = ", ".join(f"{role} from {name!r}" for role, name in columns.items())
        raise InputError(
            f"{error} The run read {own}. Name others with `user_column`, `item_column` and so on."
        ) from None


def _marked(data: Dataset, kind: str) -> Dataset:
    marked = (own | {"update": kind} for own in data.sources[:1])
    return dataclasses.replace(data, sources=(*marked, *data.sources[1:]))


def history_options(
    log: Any, split: Split, first: Source, options: Mapping[str, Any]
) -> dict[str, Any]:
    """`options`, and as much of the run's way to read as the columns of these histories allow."""
    implied, given = _implied(first, split), dict(options)
    own = {n: implied[n] for n in ("user_column", "item_column") if n in implied}
    if columns := given.get("columns"):
        names: Sequence[str] = [name.strip() for name in columns.split(",")]
    elif (
        not (names := header_of(log, own | given) or header_of(log, given)) and "columns" in implied
    ):
        given["columns"] = implied["columns"]
        names = given["columns"].split(",")
    found = {n: v for n, v in implied.items() if n.endswith("_column") and v in names}
    if "time_column" in found and "time_column" not in given and "time_format" in implied:
        found["time_format"] = implied["time_format"]
    if implied.get("count_repeats") and (
        "weight_column" in found | given or "weight_column" not in implied
    ):
        found["count_repeats"] = True
    if implied["min_rating"] != -math.inf and "min_rating" not in given:
        column = (found | given).get("rating_column")
        if implied["min_rating"] is not None and column:
            found["min_rating"] = implied["min_rating"]
        else:
            found.pop("rating_column", None)
            warn(
                "The run left out low ratings, and every row of these histories counts. "
                "`min_rating` and `rating_column` leave rows out."
            )
    return found | given


def _implied(first: Source, split: Split) -> dict[str, Any]:
    columns, kept = dict(first.get("columns", {})), dict(first.get("options", {}))
    kept.pop("group_separator", None)
    if "min_rating" not in kept:
        # A matrix's negative values are left out with no limit.
        is_unknown = "rating" in columns and not first.get("has_dislikes")
        kept["min_rating"] = None if is_unknown else -math.inf
        columns.pop("rating", None)
    if split.train_age is None or columns.get("time") == PLACE:
        columns["time"] = NO_TIMES if split.train_age is None else ROW_ORDER
    if columns.get("weight") == REPEATS:
        del columns["weight"]
    if "label" in columns:
        columns["rating"] = columns.pop("label")
    return {f"{role}_column": name for role, name in columns.items()} | kept


def with_descriptions(
    later: Dataset,
    split: Split,
    own_names: Mapping[str, str],
    options: Mapping[str, Any],
    reading: Reading,
    *,
    distinct_ids: bool,
) -> Dataset:
    """With the split's users and items after its own, and what the files say of them all.

    `options` are of `DESCRIBING`.
    """
    options, features, sources = dict(options), later.features, later.sources
    log = _with_ids(later.interactions, split)
    wanted = options.pop("item_features", None)
    asked = GroupOptions(**options, needs_groups=False, is_partial=True).checked(
        files := Folder(None)
    )
    if wanted is not None:
        where = asked.item_file, asked.item_file_id, own_names["item"]
        found = read_features(wanted, *where, reading, is_partial=True)
        if not distinct_ids:
            found.check_spelling(log.item_ids, "run", _NEW_INDEED)
        log, features = found.added_to(log)
        sources += tuple(own | {"update": "features"} for own in found.sources)
    elif features is not None:
        features = features.rows(places_in(later.interactions.item_ids, log.item_ids))
    # Among artists of one name, the pairs decide.
    rows, columns = split.known().nonzero()
    users, items = places_in(log.user_ids, split.user_ids), places_in(log.item_ids, split.item_ids)
    pairs = pair_matrix(users[rows], items[columns], log.matrix.shape) + log.matrix.astype(bool)
    known = describe(dataclasses.replace(log, matrix=pairs), asked, files, reading, own_names)
    kinds = ["items"] * len(known.sources)
    if known.user_groups is not None:
        kinds[-1] = "users"
    sources += tuple(own | {"update": kind} for own, kind in zip(known.sources, kinds, strict=True))
    labels = {
        n: getattr(known, n) or getattr(later, n) for n in ("groups", "titles", "user_groups")
    }
    return Dataset(log, **labels, sources=sources, features=features)


def _with_ids(log: Interactions, split: Split) -> Interactions:
    log, users = (
        with_items(log, joined(log.item_ids, split.item_ids)),
        joined(log.user_ids, split.user_ids),
    )
    starts = np.pad(log.matrix.indptr, (0, len(users) - len(log.user_ids)), "edge")
    matrix = sparse.csr_array(
        (log.matrix.data, log.matrix.indices, starts), (len(users), len(log.item_ids))
    )
    return dataclasses.replace(log, user_ids=users, matrix=matrix)


def check_continues(later: Dataset, split: Split, *, distinct_ids: bool) -> None:
    log, name = later.interactions, later.sources[0]["file"] if later.sources else "The new log"
    if log.matrix.nnz and split.train_age is not None and not log.has_times:
        raise InputError(f"{name} has no times, unlike the run's log. Give `time_column`.")
    if log.matrix.nnz and (split.weights is None) != (log.weights is None):
        own = ("has weights", "had none") if split.weights is None else ("has no weights", "had")
        raise InputError(f"{name} {own[0]}, and the run's log {own[1]}.")
    if distinct_ids or not log.matrix.nnz:
        return
    sides = ("user", split.user_ids, log.user_ids), ("item", split.item_ids, log.item_ids)
    strange = [side for side in sides if set(side[1]).isdisjoint(side[2])]
    if len(strange) == len(sides):
        raise InputError(
            f"{name} shares none of its {len(log.user_ids):,} users and {len(log.item_ids):,} "
            f"items with the run. Its ids look like {log.user_ids[0]!r} and {log.item_ids[0]!r}, "
            f"and the run's like {split.user_ids[0]!r} and {split.item_ids[0]!r}. {_NEW_INDEED}"
        )
    for kind, known, ids in sides:
        check_spelling(known, ids, name, kind, "run", _NEW_INDEED)
    for kind, known, ids in strange:
        if len(ids) >= _SUSPECT_IDS:
            warn(
                f"All {len(ids):,} {kind}s of {name} are new. Their ids look like {ids[0]!r}, and "
                f"the run's like {known[0]!r}. {_NEW_INDEED}"
            )
