"""Update a run from files."""

from typing import Any

from consistency_jax.common.errors import InputError
from consistency_jax.common.progress import RemarkedProgress
from consistency_jax.common.tabular.options import Reading

from ..data.readers.later import DESCRIBING, check_continues, later_log, with_descriptions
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

    `log` is a `Dataset`, or what `load_dataset` reads. It is read as the run's own log was, unless
    `options` of `load_dataset` say otherwise. Without a log, `item_file` or `item_features` adds
    items from their features, and nothing trains.

    `test_file` becomes the test part, and `refit` holds nothing out. `distinct_ids` accepts new
    ids that look like another spelling of known ones.
    """
    check_updatable(run)
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & {"split", "validation_file"}:
        raise InputError(f"An update trains on all of its log, so it takes no `{name}`.")
    if refit and test_file is not None:
        raise InputError("`refit=True` holds nothing out, so it does not go with `test_file`.")
    describing = _describing(run, {n: options.pop(n) for n in DESCRIBING if n in options})
    if log is None and ("item_features" not in describing or refit):
        raise InputError(
            "Give a new log. Without one, an update can only add items, from `item_features` and "
            "an `item_file`."
        )
    first: dict[str, Any] = (run.sources[0] if run.sources else {}) | {
        "has_dislikes": "marked as no like" in run.dropped
    }
    later = later_log(log, run.split, first, options)
    if describing:
        names = {"user": "user", "item": "item"} | first.get("columns", {})
        reading = Reading(None, options.get("encoding"), None, options.get("skip_bad_rows", False))
        later = with_descriptions(later, names, describing, reading)
    check_continues(later, run.split, distinct_ids=distinct_ids)
    test = None
    if test_file is not None:
        tested = later_log(test_file, run.split, first, options)
        check_continues(tested, run.split, distinct_ids=distinct_ids)
        test = tested.interactions
    return updated(run, later, test, refit=refit, seed=seed, progress=progress)


def _describing(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    """An item file or a user file has the columns that the run's had."""
    joins = [own for own in run.sources if "matched" in own]
    grouped = [own["columns"]["group"] for own in run.sources if "group" in own["columns"]]
    implied = {}
    if "item_file" in given:
        if run.features is not None and run.features.columns:
            implied["item_features"] = run.features.columns
        if run.groups is not None and grouped and bool(joins) == ("artist_file" in given):
            implied["group_by"] = grouped[0]
    if "user_file" in given and run.user_groups is not None and grouped:
        implied["user_group_by"] = grouped[run.groups is not None and len(grouped) > 1]
    if given and (
        separator := run.sources and run.sources[0].get("options", {}).get("group_separator")
    ):
        implied["group_separator"] = separator
    return implied | given
