"""Read a later log as a run's first one was read, and refuse one that does not continue it."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from scipy import sparse

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.events import NO_TIMES, PLACE, REPEATS, ROW_ORDER
from consistency_jax.common.tabular.layouts import Folder
from consistency_jax.common.tabular.options import Reading

from ..dataset import Dataset
from ..interactions import Interactions
from ..splits import Split
from .descriptions import GroupOptions, describe
from .features import read_features
from .loader import load_dataset

Source = Mapping[str, Any]
DESCRIBING = (
    *(field.name for field in dataclasses.fields(GroupOptions) if not field.kw_only),
    "item_features",
)
"""The options of `load_dataset` that concern other files than the log."""
_NUMBER = re.compile(r"\+?0*(\d+?)(\.0*)?")


def later_log(log: Any, split: Split, first: Source, options: Mapping[str, Any]) -> Dataset:
    """`first` is the source of the run's own log, and `options` replace what it implies."""
    if log is None:
        return Dataset(Interactions((), (), sparse.csr_array((0, 0), dtype=int), False))
    if isinstance(log, Dataset):
        return log
    implied, columns = _implied(first, split), first.get("columns", {})
    if options.get("columns"):
        implied = {
            n: v
            for n, v in implied.items()
            if not n.endswith("_column") or v not in columns.values()
        }
    if (given := implied | dict(options))["min_rating"] is None:
        raise InputError(
            f"The run left out rows by their {columns['rating']!r}, and was saved without the "
            "limit. Give `min_rating` again."
        )
    if given["min_rating"] == -math.inf and "min_rating" not in options:
        given["min_rating"] = None
    unfiltered: dict[str, Any] = {"min_user": 1, "min_item": 1}
    try:
        return load_dataset(log, **unfiltered | given)
    except InputError as error:
        if not columns or not re.search("(Unknown|a|no \\w+) column", str(error)):
            raise
        own = ", ".join(f"{role} from {name!r}" for role, name in columns.items())
        raise InputError(
            f"{error} The run read {own}. Name others with `user_column`, `item_column` and so on."
        ) from None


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
    later: Dataset, own_names: Mapping[str, str], options: Mapping[str, Any], reading: Reading
) -> Dataset:
    """With what the files in `options`, all of `DESCRIBING`, say of its items and users."""
    options, log, features, sources = (
        dict(options),
        later.interactions,
        later.features,
        later.sources,
    )
    wanted = options.pop("item_features", None)
    asked = GroupOptions(**options, needs_groups=False).checked(files := Folder(None))
    if wanted is not None:
        found = read_features(
            wanted, asked.item_file, asked.item_file_id, own_names["item"], reading
        )
        (log, features), sources = found.added_to(log), sources + found.sources
    known = describe(log, asked, files, reading, own_names)
    labels = {
        n: getattr(known, n) or getattr(later, n) for n in ("groups", "titles", "user_groups")
    }
    return Dataset(log, **labels, sources=sources + known.sources, features=features)


def check_continues(later: Dataset, split: Split, *, distinct_ids: bool) -> None:
    log, name = later.interactions, later.sources[0]["file"] if later.sources else "The new log"
    if log.matrix.nnz and split.train_age is not None and not log.has_times:
        raise InputError(f"{name} has no times, unlike the run's log. Give `time_column`.")
    if log.matrix.nnz and (split.weights is None) != (log.weights is None):
        own = ("has weights", "had none") if split.weights is None else ("has no weights", "had")
        raise InputError(f"{name} {own[0]}, and the run's log {own[1]}.")
    if distinct_ids:
        return
    remedy = "If they are new indeed, give `distinct_ids=True`."
    for kind, known, ids in (
        ("user", split.user_ids, log.user_ids),
        ("item", split.item_ids, log.item_ids),
    ):
        if pairs := _respelled(known, ids):
            raise InputError(
                f"{name}: {len(pairs):,} of its {len(ids):,} {kind} ids spell one of the run's "
                f"otherwise, such as {pairs[0][0]!r} for {pairs[0][1]!r}. {remedy}"
            )
    if (
        log.matrix.nnz
        and set(split.item_ids).isdisjoint(log.item_ids)
        and set(split.user_ids).isdisjoint(log.user_ids)
    ):
        raise InputError(
            f"{name} shares none of its {len(log.user_ids):,} users and {len(log.item_ids):,} "
            f"items with the run. Its ids look like {log.user_ids[0]!r} and {log.item_ids[0]!r}, "
            f"and the run's like {split.user_ids[0]!r} and {split.item_ids[0]!r}. {remedy}"
        )


def _respelled(known: Sequence[str], ids: Sequence[str]) -> list[tuple[str, str]]:
    """New ids that differ from a known one in case, spacing or the way to write a number."""
    own = set(known)
    if not (new := [name for name in ids if name not in own]):
        return []
    plain = {_plain(name): name for name in known}
    return [(name, plain[key]) for name in new if (key := _plain(name)) in plain]


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return number[1] if (number := _NUMBER.fullmatch(name)) else name
