"""`protomf frontier`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_names
from consistency_jax.common.cli.sources import text_option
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

from . import datasets as flags
from .runs import on_one_split, regrouped, runs_in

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
    from ..io.lists import as_plain_text
    from ..report.charts import frontier_chart
    from ..report.views import view

    loaded = [
        regrouped(run, item_file=item_file, group_by=group_by, under=under, over=over)
        for run in on_one_split([[path for folder in runs for path in runs_in(folder)]])
    ]
    with progress_bar("positions") as progress:
        frontier = frontiers.frontier(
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
        tables = map(as_plain_text, (frontier.rows, frontier.groups))
        write_results(
            out, dict(zip(FILES, (*tables, frontier_chart(frontier)), strict=True)), overwrite
        )
    if as_json:
        target = None if math.isnan(frontier.target) else frontier.target
        setting = {"part": part, "seeds": len(loaded), "pool": frontier.pool, "target": target}
        show_json(setting | {"rows": records(frontier.rows), "groups": records(frontier.groups)})
        return
    show_view(view(frontier), all_rows=True)
    show(f"On the {part} part, over users and {len(loaded)} seed(s).")
