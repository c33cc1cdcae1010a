"""`consistency simulate` and `consistency plan`"""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

import consistency_jax as cj

from ..common.cli.options import (
    Json,
    Overwrite,
    Seed,
    parse_counts,
    parse_names,
    parse_optional_count,
)
from ..common.cli.terminal import progress_bar, show, show_json, show_view, write_results
from ..common.devices.compilations import compile_quickly
from ..common.errors import InputError
from ..common.files import check_free

_FILES = ("simulate.csv", "simulate.png")
_MOST_POINTS, _MOST_WIDTHS = 100_000, 256
_LAW_HELP = (
    "normal:mean:sd, uniform:low:high, rademacher:shift:scale, bernoulli:p:shift:scale, "
    "beta:a:b:shift:scale, laplace:mean:scale or exponential:scale:shift. Numbers are optional."
)


def simulate(
    distribution: Annotated[str, typer.Option(metavar="LAWS", help=_LAW_HELP)] = "normal",
    items: Annotated[str, typer.Option(metavar="LIST", help="Catalogue sizes N.")] = "1e6",
    dim: Annotated[str, typer.Option(metavar="LIST", help="Widths d.")] = "128",
    k: Annotated[
        str | None, typer.Option("--k", metavar="LIST", help="Set sizes. [default: 2:50]")
    ] = None,
    method: Annotated[
        Literal["conditional", "catalog", "formula"], typer.Option(case_sensitive=False)
    ] = "conditional",
    trials: Annotated[
        str | None, typer.Option(metavar="N", help="Random sets for each point. [default: 1000]")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Instead, give each the trials for this standard error.")
    ] = None,
    allow_long: Annotated[
        bool, typer.Option("--allow-long", help="Start a catalog run of over an hour.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Folder for a CSV and a plot.")] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate the consistency of tables whose entries are drawn from a law."""
    names = list(dict.fromkeys(parse_names(distribution))) or [distribution]
    counts, widths = parse_counts(items, "--items"), parse_counts(dim, "--dim")
    fewest = max(min(counts), 1)
    sizes = parse_counts(f"{min(fewest, 2)}:{min(fewest, 50)}" if k is None else k, "--k")
    count = parse_optional_count(trials, "--trials")
    if (
        len(widths) > _MOST_WIDTHS
        or len(names) * len(counts) * len(widths) * len(sizes) > _MOST_POINTS
    ):
        raise InputError(
            f"One run takes at most {_MOST_WIDTHS} widths and {_MOST_POINTS:,} points."
        )
    if out is not None:
        check_free(out, _FILES, overwrite=overwrite)

    compile_quickly()
    import jax

    from ..distributions.builtin import parse_distribution
    from ..report.plots import sweep_figure
    from ..report.views import view

    laws, start = [parse_distribution(name) for name in names], time.perf_counter()
    with progress_bar("trials") as progress:
        result = cj.simulate(
            jax.random.key(seed),
            laws,
            items=counts,
            dim=widths,
            k=sizes,
            method=method,
            trials=count,
            tolerance=tolerance,
            allow_long=allow_long,
            progress=progress,
        )
    seconds, frame = time.perf_counter() - start, result.to_frame(names)
    if out is not None:
        chart = sweep_figure(frame, title=f"Random tables, {method} method")
        write_results(out, dict(zip(_FILES, (frame, chart), strict=True)), overwrite)
    if as_json:
        rows = frame.to_dict("records")
        show_json({"method": method, "seed": seed, "rows": rows, "seconds": seconds})
        return
    show_view(view(result, names=names), all_rows=True)
    show(f"The {method} method took {seconds:.1f} s, compilation included")


def plan(
    target: Annotated[float, typer.Option(help="The consistency to keep, such as 0.9.")],
    distribution: Annotated[str, typer.Option(metavar="LAW", help=_LAW_HELP)] = "normal",
    items: Annotated[str | None, typer.Option(metavar="N", help="Catalogue size.")] = None,
    dim: Annotated[str | None, typer.Option(metavar="D", help="Width.")] = None,
    k: Annotated[str | None, typer.Option("--k", metavar="K", help="Set size.")] = None,
    method: Annotated[
        Literal["conditional", "formula"], typer.Option(case_sensitive=False)
    ] = "conditional",
    tolerance: Annotated[float, typer.Option(help="The standard error of each try.")] = 0.002,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find the smallest --dim, the largest --k or the largest --items: leave out one."""
    written = {"items": items, "dim": dim, "k": k}
    shape = {name: parse_optional_count(text, f"--{name}") for name, text in written.items()}

    compile_quickly()
    import jax

    from ..distributions.builtin import parse_distribution
    from ..report.views import view

    law, start = parse_distribution(distribution), time.perf_counter()
    with progress_bar("tries") as progress:
        result = cj.plan(
            jax.random.key(seed),
            law,
            target,
            **shape,
            method=method,
            tolerance=tolerance,
            progress=progress,
        )
    figures = {name: x.item() for name, x in result.estimate.columns("consistency").items()}
    if as_json:
        answer = {name: value for name, value in vars(result).items() if name != "estimate"}
        point = {"distribution": distribution, **shape, result.unknown: result.value, **figures}
        show_json({"target": target, **answer, **point, "seconds": time.perf_counter() - start})
        return
    show_view(view(result, target=f"{target:g}"))
