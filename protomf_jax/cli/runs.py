"""The runs and exports that a command names."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from consistency_jax.common.cli.options import parse_names
from consistency_jax.common.errors import InputError

from ..names import MANIFEST, is_export
from .datasets import with_roles

if TYPE_CHECKING:
    from ..run import Run


def runs_in(path: Path) -> list[Path]:
    """A run or an export, or those in a folder of them."""

    def is_model(folder: Path) -> bool:
        return (folder / MANIFEST).is_file() or is_export(folder)

    if is_model(path):
        return [path]
    if not (found := sorted(filter(is_model, path.glob("[!.]*/")))):
        raise InputError(
            f"{path} is neither a saved run nor a folder of runs: no {MANIFEST}, and no export. "
            "A sweep keeps runs in runs/setting-N, unless keep_runs is false."
        )
    if diverged := [r.parent for r in path.glob("*/result.json") if r.parent not in found]:
        raise InputError(f"{diverged[0]} has no model, and leaving it out would flatter the rest.")
    return found


def on_one_split(folders: Sequence[Sequence[Path]]) -> Iterator["Run"]:
    """Open each in turn, on the split of the first saved run, or else of the first export.

    Exports are aligned by id and checked first. Those of one folder are numbered as seeds.
    """
    from ..io.storage import load_run

    paths = [path for own in folders for path in own]
    home = next((path for path in paths if not is_export(path)), paths[0])
    like = load_run(home)

    def opened(path: Path, place: int) -> "Run":
        run = like if path == home else _on_split_of(load_run(path), path, like, home)
        return dataclasses.replace(run, seed=place) if is_export(path) else run

    places = [(path, place) for own in folders for place, path in enumerate(own)]
    exports = {(path, place): opened(path, place) for path, place in places if is_export(path)}
    for path, place in places:
        yield exports.get((path, place)) or opened(path, place)


def _on_split_of(run: "Run", path: Path, like: "Run", home: Path) -> "Run":
    from ..io.imported import aligned

    if run.split.fingerprint() == like.split.fingerprint() and not is_export(path):
        return run
    if run.is_imported:
        try:
            return aligned(run, like)
        except InputError as error:
            raise InputError(f"{path} is on another split than {home}: {error}.") from None
    shapes = (
        f"{r.split.interactions:,} interactions and split seed {r.split_seed}" for r in (like, run)
    )
    raise InputError(
        f"{home} and {path} were trained on different splits ({', against '.join(shapes)}), so "
        "they cannot be compared. Train both on the same data, filters and --split-seed."
    )


def regrouped(
    run: "Run",
    *,
    under: str | None = None,
    over: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    **asked: Any,
) -> "Run":
    """Groups and titles from files replace the stored ones. `asked` holds `GroupOptions`."""
    from consistency_jax.common.tabular.layouts import Folder
    from consistency_jax.common.tabular.options import ReadOptions

    from ..data.interactions import Interactions
    from ..data.readers.descriptions import GroupOptions, describe

    if any(value is not None for value in asked.values()):
        split, files = run.split, Folder(None)
        log = Interactions(split.user_ids, split.item_ids, split.known(), has_times=False)
        names = run.sources[0]["columns"] if run.sources else {"user": "user", "item": "item"}
        shared = {name: asked.pop(name, None) for name in ("group_separator", "nulls")}
        reading = ReadOptions(encoding=encoding, skip_bad_rows=skip_bad_rows, **shared)
        found = describe(log, GroupOptions(**asked).checked(files), files, reading, names)
        run = dataclasses.replace(
            run,
            groups=found.groups or run.groups,
            user_groups=found.user_groups or run.user_groups,
            artists=found.artists or run.artists,
            titles=found.titles or run.titles,
            sources=run.sources + found.sources,
        )
    return with_roles(run, parse_names(under), parse_names(over))
