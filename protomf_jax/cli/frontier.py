"""`protomf frontier`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_names
from consistency_jax.common.cli.sources import text_option
from consistency_jax.common.cli.terminal import (
    progress_bar,
    records,
    say,
    show,
    show_json,
    show_table,
)
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free, staged
from consistency_jax.common.grids import listed

from . import datasets as flags
from .runs import on_one_split, regrouped, runs_in

if TYPE_CHECKING:
    from ..frontiers import Frontier

FILES = ("frontier.csv", "frontier-groups.csv", "frontier.png")


def frontier(
    runs: Annotated[
        list[Path], typer.Argument(help="One model's runs or exports, or their folders.")
    ],
    out: Annotated[Path | None, typer.Option(help="Folder for a plot and two tables.")] = None,
    inclusion: Annotated[str, text_option("LIST", "The dial's positions.")] = "0,0.25,0.5,0.75,1",
    inclusion_target: flags.InclusionTarget = None,
    inclusion_by: flags.InclusionBy = None,
    inclusion_floors: flags.InclusionFloors = None,
    inclusion_ungrouped: flags.InclusionUngrouped = None,
    item_file: flags.ItemFile = None,
    group_by: flags.GroupBy = None,
    under: flags.Under = None,
    over: flags.Over = None,
    part: Annotated[str, text_option("NAME", "test or validation.")] = "test",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Sweep --inclusion on trained runs, and plot accuracy against exposure."""
    try:
        strengths = list(map(float, parse_names(inclusion)))
    except ValueError:
        raise InputError(f"--inclusion takes numbers such as 0,0.5,1, not {inclusion!r}.") from None
    if out is not None:
        check_free(out, FILES, overwrite=overwrite)

    from .. import frontiers
    from ..report.inclusion import frontier_finding, frontier_table

    loaded = [
        regrouped(run, item_file=item_file, group_by=group_by, under=under, over=over)
        for run in on_one_split([[path for folder in runs for path in runs_in(folder)]])
    ]
    with progress_bar("positions") as progress:
        found = frontiers.frontier(
            loaded,
            strengths,
            target=inclusion_target,
            by=inclusion_by,
            floors=inclusion_floors,
            ungrouped=inclusion_ungrouped,
            part=part,
            progress=progress,
        )
    if out is not None:
        _save(found, out, overwrite)
    if as_json:
        target = found.target if found.target == found.target else None
        tables = {"rows": records(found.rows), "groups": records(found.groups)}
        show_json(
            {"part": part, "seeds": len(loaded), "pool": found.pool, "target": target} | tables
        )
        return
    show(frontier_finding(found))
    table = frontier_table(found)
    show_table(table.header, table.rows)
    aim = f" Their target is {found.target:.2%}." if found.target == found.target else ""
    show(f"Exposure, hit rate and items are those of {listed(found.pool, 12)} together.{aim}")
    show(f"On the {part} part; ± is a 95% margin over users and {len(loaded)} seed(s).")


def _save(found: "Frontier", out: Path, overwrite: bool) -> None:
    from ..io.lists import as_plain_text
    from ..report.charts import accuracy_against_exposure

    with staged(out, FILES, overwrite=overwrite) as scratch:
        for name, table in zip(FILES, (found.rows, found.groups), strict=False):
            as_plain_text(table).to_csv(scratch / name, index=False, float_format="%.7g")
        accuracy_against_exposure(found).savefig(scratch / FILES[2], dpi=170)
    say(f"Wrote {', '.join(FILES)} to {out}")
