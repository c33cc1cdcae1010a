"""`protomf sweep`"""

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from consistency_jax.common.cli.options import Json, Overwrite, Seed
from consistency_jax.common.cli.terminal import progress_bar, records, show, show_json, show_table
from consistency_jax.common.errors import InputError

from .datasets import read_dataset

if TYPE_CHECKING:
    from ..sweeps.folder import SweepResult

_MOST_SHOWN = 20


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
    as_json: Json = False,
) -> None:
    """Train every setting of GRID, and choose the best on validation."""
    start = time.perf_counter()

    from ..sweeps.folder import BEST, RESULTS, run_sweep
    from ..sweeps.grid_file import load_grid

    plan = load_grid(grid, seed=seed, data=data)
    dataset = read_dataset(plan.data, plan.reading, plan.under, plan.over)
    with progress_bar("runs") as progress:
        found = run_sweep(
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
    diverged = int(found.ranking["diverged"].sum())
    if found.best is None:
        cause = f"{diverged} of {len(found.table)} runs diverged"
        if not diverged:
            cause = 'no user has 99 untouched items; add select = "full_ndcg@10"'
        raise InputError(f"There is no winner: {cause}. The runs are in {out / RESULTS}.")
    seconds = time.perf_counter() - start
    if as_json:
        show_json(
            {
                "rows": records(found.table),
                "select": plan.grid.select,
                "ranking": records(found.ranking),
                "best": dataclasses.asdict(found.best),
                "resumed": found.resumed,
                "seconds": seconds,
            }
        )
        return
    _show_ranking(found, plan.grid.columns, plan.grid.select)
    show(
        f"{len(found.table):,} runs, {found.resumed:,} of them resumed and "
        f"{diverged:,} diverged; {seconds:.1f} s"
    )
    show(f"All runs: {out / RESULTS}. The winner, for --config: {out / BEST}")


def _show_ranking(found: "SweepResult", columns: tuple[str, ...], select: str) -> None:
    varied = [name for name in columns if found.ranking[name].nunique() > 1]
    rows = []
    for row in records(found.ranking.head(_MOST_SHOWN)):
        figure = " ± ".join(f"{row[n]:.4f}" for n in ("mean", "stderr") if row[n] is not None)
        values = (row[n] if isinstance(row[n], str) else f"{row[n]:g}" for n in varied)
        rows.append((row["setting"], *values, figure or "diverged"))
    show_table(("Setting", *varied, f"Validation {select}"), rows, labels=1)
    if (hidden := len(found.ranking) - _MOST_SHOWN) > 0:
        show(f"{hidden:,} more settings rank lower.")
