"""Update a run from files."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import RemarkedProgress
from consistency_jax.common.tabular.layouts import Folder
from consistency_jax.common.tabular.options import ReadOptions
from consistency_jax.common.tabular.spellings import spelled_as

from ..data.dataset import Dataset
from ..data.growth import joined, places_in
from ..data.interactions import with_items
from ..data.readers.descriptions import DESCRIBING, GroupOptions, describe
from ..data.readers.features import read_features
from ..data.readers.later import continuing, later_log
from ..data.readers.recorded import LOG, completed, recorded
from ..run import Run
from ..updates import check_updatable, updated
from .requests import read_ids

_OF_ALL_FILES = ("encoding", "skip_bad_rows", "nulls", "group_separator")


def update_run(
    run: Run,
    log: Any = None,
    *,
    test_file: Any = None,
    refit: bool = False,
    distinct_ids: bool = False,
    forget_users: Any = None,
    seed: int = 0,
    progress: RemarkedProgress | None = None,
    **options: Any,
) -> Run:
    """A run that also knows a later log's pairs, users and items. `run` stays as it is.

    `log` is a `Dataset`, or what `load_dataset` reads. It is read as the run's last log was, unless
    `options` of `load_dataset` say otherwise. Without a log, `item_file` or `item_features` adds
    items from their features or corrects groups, and nothing trains.

    `test_file` becomes the test part, and `refit` holds nothing out. `distinct_ids` accepts new
    ids that look like another spelling of known ones. `forget_users` are ids, or the `Path` of a
    file with one a line: nothing of those users stays, also if `log` has them.
    """
    check_updatable(run)
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & {"split", "validation_file"}:
        raise InputError(f"An update trains on all of its log, so it takes no `{name}`.")
    if refit and test_file is not None:
        raise InputError("`refit=True` holds nothing out, so it does not go with `test_file`.")
    describing = {name: options.pop(name) for name in DESCRIBING if name in options}
    forget = read_ids(forget_users, "forget_users")
    forgotten = forget.names if forget else []
    if log is None and (refit or not (describing or test_file is not None or forgotten)):
        raise InputError(
            "Give a new log. Without one, an update can only take `item_features`, an `item_file`, "
            "a `user_file`, a `test_file` or `forget_users`."
        )

    sources = completed(run.sources, run.dropped, run.user_groups is not None)
    earlier = recorded(sources, LOG)
    shared = {name: options[name] for name in _OF_ALL_FILES if name in options}
    options.pop("group_separator", None)

    def read(file: Any) -> Dataset:
        later = later_log(file, run.split, earlier, options)
        return continuing(later, run.split, distinct_ids=distinct_ids)

    later = _marked(read(log), "data" if isinstance(log, Dataset) else "log")
    read_as = later.sources[0].get("options", {}) if later.sources else earlier
    count_repeats = options.get("count_repeats", read_as.get("count_repeats", False))
    if describing:
        asked = GroupOptions(**describing, earlier=sources).checked(Folder(None))
        later = _described(later, run, asked, ReadOptions(**shared, distinct_ids=distinct_ids))
    if later.features is not None and run.features is not None:
        known = run.features.rows(places_in(run.split.item_ids, later.interactions.item_ids))
        later = dataclasses.replace(later, features=later.features.over(known))
    test = None if test_file is None else read(test_file).interactions
    forgotten = forgotten and _spelled_users(forgotten, run, later)
    how: dict[str, Any] = {"refit": refit, "forgotten": forgotten, "count_repeats": count_repeats}
    return updated(run, later, test, **how, seed=seed, progress=progress)


def _spelled_users(asked: list[str], run: Run, later: Dataset) -> list[str]:
    """Those to forget, as the run or the new log spells them."""
    logs = run.split, run.left_out, later.interactions, later.left_out
    known = list(dict.fromkeys(user for log in logs if log for user in log.user_ids))
    names = [*spelled_as(known, asked)]
    unknown = sorted(set(names) - set(known))
    if len(unknown) == len(set(names)):
        raise InputError(
            f"None of the {len(names):,} ids in `forget_users` is a user of the run, whose ids "
            f"look like {known[0]!r}."
        )
    if unknown:
        warn(f"The run lacks {len(unknown):,} of the users to forget, such as {unknown[0]!r}.")
    return names


def _marked(data: Dataset, kind: str) -> Dataset:
    return dataclasses.replace(data, sources=tuple({"update": kind} | s for s in data.sources))


def _described(later: Dataset, run: Run, asked: GroupOptions, options: ReadOptions) -> Dataset:
    """With the run's users and items after its own, and what the files say of them all."""
    log = with_items(later.interactions, joined(later.interactions.item_ids, run.split.item_ids))
    users = joined(log.user_ids, run.split.user_ids)
    starts = np.pad(log.matrix.indptr, (0, len(users) - len(log.user_ids)), "edge")
    entries = log.matrix.data, log.matrix.indices, starts
    matrix = sparse.csr_array(entries, (len(users), len(log.item_ids)))
    log = dataclasses.replace(log, user_ids=users, matrix=matrix)
    names = {"user": "user", "item": "item"} | (run.sources[0]["columns"] if run.sources else {})
    columns = run.features.columns if run.features and asked.item_file is not None else ()
    features, sources = later.features, later.sources
    if asked.item_features is not None or columns:
        read = read_features(asked, options, names, log.item_ids, columns)
        (log, features), sources = read.added_to(log), sources + read.sources
    elif features is not None:
        features = features.rows(places_in(later.interactions.item_ids, log.item_ids))
    known = describe(log, asked, Folder(None), options, names)
    fields = "groups", "titles", "artists", "user_groups"
    labels = {name: getattr(known, name) or getattr(later, name) for name in fields}
    later = dataclasses.replace(later, **labels, interactions=log, features=features)
    return _marked(dataclasses.replace(later, sources=sources + known.sources), "description")
