"""`protomf sweep`"""

import dataclasses
import time
from pathlib import Path
from typing import Annotated

import typer

from consistency_jax.common.cli.options import AllRows, Json, Overwrite, Seed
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

from .datasets import read_dataset

PAGE = "sweep.html"


def sweep(
    grid: Annotated[Path, typer.Argument(help="A TOML file of data, settings and seeds.")],
    out: Annotated[Path, typer.Option(help="Folder for the sweep. Give it again to resume.")],
    data: Annotated[Path | None, typer.Option(help="Replaces the grid's data.")] = None,
    at_once: Annotated[
        int | None, typer.Option(min=1, help="Runs to vmap together. [default: by device]")
    ] = None,
    extend: Annotated[
        bool, typer.Option("--extend", help="Accept a changed grid, and keep finished runs.")
    ] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    all_rows: AllRows = False,
    as_json: Json = False,
) -> None:
    """Train every setting of GRID, and choose the best on validation."""
    start = time.perf_counter()

    from consistency_jax.common.page import render

    from ..io.sweeps import BEST, MANIFEST, RESULTS
    from ..report.views import view
    from ..sweeps.folder import run_sweep
    from ..sweeps.grid_file import load_grid

    check_free(out, [PAGE], overwrite=overwrite or (out / MANIFEST).exists())
    plan = load_grid(grid, seed=seed, data=data)
    dataset = read_dataset(plan.data, plan.reading, plan.under, plan.over)
    with progress_bar("runs") as progress:
        result = run_sweep(
            dataset,
            plan.grid,
            out,
            split_seed=plan.split_seed,
            keep_runs=plan.keep_runs,
            at_once=at_once,
            extend=extend,
            overwrite=overwrite,
            progress=progress,
        )
    page = render(f"Sweep of {len(result.ranking):,} settings", view(result))
    write_results(out, {PAGE: page}, overwrite=True)
    diverged = int(result.ranking["diverged"].sum())
    if result.best is None:
        cause = f"{diverged} of {len(result.table)} runs diverged"
        if not diverged:
            cause = "no user has 99 untouched items; select a full figure"
        raise InputError(f"There is no winner: {cause}. The runs are in {out / RESULTS}.")
    seconds = time.perf_counter() - start
    if as_json:
        show_json(
            {
                "rows": records(result.table),
                "select": plan.grid.select,
                "ranking": records(result.ranking),
                "best": dataclasses.asdict(result.best),
                "resumed": result.resumed,
                "seconds": seconds,
            }
        )
        return
    show_view(view(result), all_rows=all_rows)
    show(
        f"{len(result.table):,} runs, {result.resumed:,} of them resumed and "
        f"{diverged:,} diverged; {seconds:.1f} s"
    )
    show(f"A page: {out / PAGE}. All runs: {out / RESULTS}. The winner, for --config: {out / BEST}")
