"""The commands that start from a saved run."""

import dataclasses
import time
from pathlib import Path
from typing import Annotated

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_names
from consistency_jax.common.cli.sources import Encoding, SkipBadRows
from consistency_jax.common.cli.terminal import progress_bar, show, show_json
from consistency_jax.common.files import check_free

from ..names import EXPORTED, REPORT
from . import datasets as flags
from .report import parse_cutoffs, report

SavedRun = Annotated[Path, typer.Argument(help="A folder that `protomf train` wrote.")]


def evaluate(
    run: Annotated[
        Path, typer.Argument(help="A saved run, or any library's vectors in the export layout.")
    ],
    cutoffs: flags.Cutoffs = None,
    item_file: flags.ItemFile = None,
    group_by: flags.GroupBy = None,
    under: flags.Under = None,
    over: flags.Over = None,
    item_file_id: flags.ItemFileId = None,
    artist_file: flags.ArtistFile = None,
    artist_column: flags.ArtistColumn = None,
    user_file: flags.UserFile = None,
    user_group_by: flags.UserGroupBy = None,
    user_file_id: flags.UserFileId = None,
    group_separator: flags.GroupSeparator = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, help="Seed of the 99 negatives. [default: the run's --split-seed]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the accuracy and group figures of a model."""
    start, lengths = time.perf_counter(), parse_cutoffs(cutoffs)

    from consistency_jax.common.tabular.options import Reading

    from ..data.readers.descriptions import GroupOptions
    from .subject import Subject

    asked = GroupOptions(
        *(item_file, group_by, item_file_id, artist_file, artist_column),
        *(user_file, user_group_by, user_file_id, group_separator),
    )
    reading = Reading(encoding=encoding, skip_bad_rows=skip_bad_rows)
    subject = Subject.load(run).regrouped(asked, reading)
    subject = flags.with_roles(subject, parse_names(under), parse_names(over))
    if seed is not None:
        subject = dataclasses.replace(subject, split_seed=seed)
    report(subject, start, lengths, as_json=as_json)


def export(
    run: SavedRun,
    out: Annotated[Path, typer.Option(help="Folder for the files.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a run's user and item vectors, their ids, and its split."""
    check_free(out, EXPORTED, overwrite=overwrite)

    from ..io.export import export_run
    from ..io.storage import load_run

    export_run(load_run(run), out, overwrite=overwrite)
    if as_json:
        show_json({"files": [str(out / name) for name in EXPORTED]})
    else:
        show(f"Wrote {', '.join(EXPORTED)} to {out}")


def write_report(
    run: SavedRun,
    out: Annotated[
        Path | None, typer.Option(help="An .html file, or a folder. [default: RUN/report.html]")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page on a run, for readers who read no code."""
    path = out or run
    path = path if path.suffix.lower() in (".html", ".htm") else path / REPORT
    check_free(path.parent, [path.name], overwrite=overwrite)

    from ..io.storage import load_run
    from ..report.page import save_report

    with progress_bar("users evaluated") as progress:
        save_report(load_run(run), path, overwrite=overwrite, progress=progress)
    if as_json:
        show_json({"file": str(path)})
    else:
        show(f"Wrote {path}")
