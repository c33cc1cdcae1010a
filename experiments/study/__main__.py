"""Run the study's steps on each data set, then write its page."""

from pathlib import Path
from typing import Annotated

import typer

from .. import datasets
from ..records import RESULTS
from . import figures, published, table_1, table_2
from .bench import Bench

STEPS = {
    "table-2": table_2.run,
    "table-1": table_1.run,
    "figures": figures.run,
    "published": published.run,
}


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds ml-1m and lfm-countries.")],
    step: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(STEPS)}.")] = None,
    only: Annotated[str | None, typer.Option(help="One of the data sets, or lfm-2b.")] = None,
    work: Annotated[Path, typer.Option(help="Keeps the runs, to resume.")] = Path("runs/study"),
    out: Path | None = None,
    quick: Annotated[bool, typer.Option(help="Tiny models, by default on synthetic data.")] = False,
    epochs: Annotated[int | None, typer.Option(min=1, help="Of the published recipe.")] = None,
) -> None:
    """Write results files and figures. `python -m experiments.study.page` makes the page."""
    if unknown := set(step or ()) - set(STEPS):
        raise typer.BadParameter(f"Unknown step {min(unknown)!r}. Valid: {', '.join(STEPS)}.")
    if only not in (None, *(valid := (*datasets.NAMES, "lfm-2b"))):
        raise typer.BadParameter(f"Unknown data set {only!r}. Valid: {', '.join(valid)}.")
    names = [only] if only else [datasets.QUICK] if quick else datasets.NAMES
    datasets.require(names, data)
    for name in names:
        results = out or (work / "quick" if quick else RESULTS / "study")
        bench = Bench(name, data, work, results, quick, epochs)
        for title in step or STEPS:
            typer.echo(f"{name}: {title}", err=True)
            with bench.timed(title):
                STEPS[title](bench)


if __name__ == "__main__":
    typer.run(main)
