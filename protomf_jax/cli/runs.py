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

    Vectors from elsewhere are aligned by id. The exports of one folder are numbered as seeds.
    """
    from ..io.imported import aligned
    from ..io.storage import load_run

    places = [(path, place) for own in folders for place, path in enumerate(own)]
    home = next((path for path, _ in places if not is_export(path)), places[0][0])
    like = load_run(home)
    for path, place in places:
        run = like if path == home else load_run(path)
        try:
            run = aligned(run, like) if run.is_imported and run is not like else run
        except InputError as error:
            raise InputError(f"{path} is on another split than {home}: {error}.") from None
        if run.split.fingerprint() != like.split.fingerprint():
            shapes = ", against ".join(
                f"{own.split.interactions:,} interactions and split seed {own.split_seed}"
                for own in (like, run)
            )
            raise InputError(
                f"{home} and {path} were trained on different splits ({shapes}), so they cannot "
                "be compared. Train both on the same data, filters and --split-seed."
            )
        yield dataclasses.replace(run, seed=place) if is_export(path) else run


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
