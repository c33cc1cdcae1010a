"""Update a run from files."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.progress import RemarkedProgress
from consistency_jax.common.tabular.columns import simplify, wanted
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import open_table

from ..data.dataset import Dataset
from ..data.readers.descriptions import item_key
from ..data.readers.later import (
    DESCRIBING,
    Source,
    check_continues,
    later_log,
    latest_log,
    with_descriptions,
)
from ..run import Run
from ..updates import check_updatable, updated


def update_run(
    run: Run,
    log: Any = None,
    *,
    test_file: Any = None,
    refit: bool = False,
    distinct_ids: bool = False,
    seed: int = 0,
    progress: RemarkedProgress | None = None,
    **options: Any,
) -> Run:
    """A run that also knows a later log's pairs, users and items. `run` stays as it is.

    `log` is a `Dataset`, or what `load_dataset` reads. It is read as the run's last log was, unless
    `options` of `load_dataset` say otherwise. Without a log, `item_file` or `item_features` adds
    items from their features or corrects groups, and nothing trains.

    `test_file` becomes the test part, and `refit` holds nothing out. `distinct_ids` accepts new
    ids that look like another spelling of known ones.
    """
    check_updatable(run)
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & {"split", "validation_file"}:
        raise InputError(f"An update trains on all of its log, so it takes no `{name}`.")
    if refit and test_file is not None:
        raise InputError("`refit=True` holds nothing out, so it does not go with `test_file`.")
    describing = {name: options.pop(name) for name in DESCRIBING if name in options}
    if log is None and (refit or not (describing or test_file is not None)):
        raise InputError(
            "Give a new log. Without one, an update can only take `item_features`, an `item_file`, "
            "a `user_file` or a `test_file`."
        )
    first = latest_log(run.sources, run.dropped)
    later = later_log(log, run.split, first, options)
    check_continues(later, run.split, distinct_ids=distinct_ids)
    read_as = (later.sources[0] if later.sources else first).get("options", {})
    count_repeats = options.get("count_repeats", read_as.get("count_repeats", False))
    if describing:
        names = {"user": "user", "item": "item"} | (
            run.sources[0]["columns"] if run.sources else {}
        )
        reading = Reading(None, options.get("encoding"), None, options.get("skip_bad_rows", False))
        asked = _describing(run, describing, names["item"], reading)
        later = with_descriptions(
            later, run.split, names, asked, reading, distinct_ids=distinct_ids
        )
    if "group_by" not in describing:
        later = _without_other_groups(later, run)
    test = None
    if test_file is not None:
        tested = later_log(test_file, run.split, first, options)
        check_continues(tested, run.split, distinct_ids=distinct_ids)
        test = tested.interactions
    return updated(
        run, later, test, refit=refit, count_repeats=count_repeats, seed=seed, progress=progress
    )


def _describing(run: Run, given: dict[str, Any], own_name: str, reading: Reading) -> dict[str, Any]:
    """An item file or a user file is read by the columns that the run's had."""
    implied: dict[str, Any] = {}
    if "item_file" in given:
        key = item_key(simplify(own_name)).named(given.get("item_file_id"))
        with open_table(given["item_file"], wanted(key), reading) as table:
            has = set(map(simplify, table.columns))
        if run.features is not None and (columns := run.features.columns):
            if not has.isdisjoint(map(simplify, columns)):
                implied["item_features"] = columns
            elif "item_features" not in given:
                warn(f"`item_file` has none of the run's features: {', '.join(columns)}.")
        column = run.groups and _group_column(run.sources, "items")
        if column and ("artist_file" in given or simplify(column) in has):
            implied["group_by"] = column
    if "user_file" in given and run.user_groups is not None:
        implied["user_group_by"] = _group_column(run.sources, "users")
    if separator := run.sources and run.sources[0].get("options", {}).get("group_separator"):
        implied["group_separator"] = separator
    return implied | given


def _group_column(sources: Sequence[Source], kind: str) -> str | None:
    """The latest for `items` or `users`. A first training reads the items' file first."""
    grouped = [own for own in sources if "group" in own["columns"]]
    first = [own for own in grouped if "update" not in own]
    found = first[:1] if kind == "items" else first[-1:]
    found += [own for own in grouped if own.get("update") == kind]
    return found[-1]["columns"]["group"] if found else None


def _without_other_groups(later: Dataset, run: Run) -> Dataset:
    """Genres that a file happens to hold must not replace the run's countries."""
    own, new = (side.groups and _group_column(side.sources, "items") for side in (run, later))
    if not own or not new or simplify(own) == simplify(new):
        return later
    warn(
        f"The run's groups are from {own!r}, so those in {new!r} are left out. "
        "`group_by` takes them."
    )
    sources = (
        source
        | {"columns": {r: n for r, n in source["columns"].items() if (r, n) != ("group", new)}}
        for source in later.sources
    )
    return dataclasses.replace(later, groups=None, sources=tuple(sources))
