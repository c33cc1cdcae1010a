"""The commands that start from a saved run."""

import dataclasses
import time
from pathlib import Path
from typing import Annotated

import typer

from consistency_jax.common.cli.options import AllRows, Json, Overwrite
from consistency_jax.common.cli.sources import Encoding, Nulls, SkipBadRows
from consistency_jax.common.cli.terminal import (
    progress_bar,
    records,
    show,
    show_json,
    show_view,
    write_results,
)
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free

from ..names import EXPORTED, NEW_USERS, PROTOTYPES, READING, REPORT, VALIDATION_USERS
from . import datasets as flags
from .report import parse_cutoffs, report
from .runs import regrouped

SavedRun = Annotated[
    Path, typer.Argument(help="A saved run, or any library's vectors as an export.")
]


def evaluate(
    run: SavedRun,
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
    nulls: Nulls = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, help="Seed of the 99 negatives. [default: the run's --split-seed]"),
    ] = None,
    all_rows: AllRows = False,
    as_json: Json = False,
) -> None:
    """Print the accuracy and group figures of a model."""
    asked, start, lengths = dict(locals()), time.perf_counter(), parse_cutoffs(cutoffs)

    from ..io.storage import load_run

    loaded = load_run(run)
    loaded.check_testable()
    loaded = regrouped(loaded, **flags.chosen(asked, (*READING, "under", "over")))
    if seed is not None:
        loaded = dataclasses.replace(loaded, split_seed=seed)
    report(loaded, start, lengths, as_json=as_json, all_rows=all_rows)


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
    names = [n for n in (*EXPORTED, VALIDATION_USERS, PROTOTYPES, NEW_USERS) if (out / n).exists()]
    if as_json:
        show_json({"files": [str(out / name) for name in names]})
    else:
        show(f"Wrote {', '.join(names)} to {out}")


def write_report(
    run: SavedRun,
    out: Annotated[
        Path | None, typer.Option(help="An .html file, or a folder. [default: RUN/report.html]")
    ] = None,
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Name this user, and explain their first recommendation."),
    ] = None,
    item_file: flags.ItemFile = None,
    group_by: flags.GroupBy = None,
    under: flags.Under = None,
    over: flags.Over = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page on a run, for readers who read no code."""
    path = _page(out or run, REPORT, overwrite)

    from ..io.storage import load_run
    from ..report.page import save_report

    loaded = regrouped(
        load_run(run), item_file=item_file, group_by=group_by, under=under, over=over
    )
    with progress_bar("users evaluated") as progress:
        save_report(loaded, path, users=user or (), overwrite=overwrite, progress=progress)
    if as_json:
        show_json({"file": str(path)})
    else:
        show(f"Wrote {path}")


def prototypes(
    run: SavedRun,
    out: Annotated[
        Path | None, typer.Option(help="An .html file or a folder, for a page with a map.")
    ] = None,
    all_rows: AllRows = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List a run's prototypes by name, with their typical items, groups and listeners."""
    path = out and _page(out, "prototypes.html", overwrite)

    from consistency_jax.common.views import Section, View

    from ..io.storage import load_run
    from ..report.atlas import atlas
    from ..report.examples import prototype_table
    from ..serving.explanations import Explainer

    rows = (explainer := Explainer(load_run(run))).prototypes()
    if rows.empty:
        raise InputError(f"The model in {run} has no prototypes.")
    ordered = rows.sort_values("demand", ascending=False, kind="stable")
    if path:
        write_results(path.parent, {path.name: atlas(ordered, explainer.positions())}, overwrite)
    if as_json:
        return show_json({"rows": records(rows)})
    finding = f"{len(rows):,} prototypes. Those whose typical items are most popular come first."
    show_view(View([finding], [Section(table=prototype_table(ordered))]), all_rows=all_rows)


def _page(out: Path, name: str, overwrite: bool) -> Path:
    path = out if out.suffix.lower() in (".html", ".htm") else out / name
    check_free(path.parent, [path.name], overwrite=overwrite)
    return path
