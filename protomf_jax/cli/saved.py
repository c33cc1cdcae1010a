"""The commands that start from a saved run."""

import time
from pathlib import Path
from typing import Annotated

import typer

from consistency_jax.cli.options import Json, Overwrite
from consistency_jax.cli.terminal import show, show_json
from consistency_jax.io.files import check_free

from ..io import EXPORTED
from .report import report

SavedRun = Annotated[Path, typer.Argument(help="A folder that `protomf train` wrote.")]


def evaluate(
    run: SavedRun,
    seed: Annotated[
        int | None,
        typer.Option(min=0, help="Seed of the 99 negatives. [default: the run's --split-seed]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the accuracy and group figures of a saved run."""
    import dataclasses

    from ..io.storage import load_run

    start, loaded = time.perf_counter(), load_run(run)
    if seed is not None:
        loaded = dataclasses.replace(loaded, split_seed=seed)
    report(loaded, start, as_json=as_json)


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
