"""`consistency audit`"""

import dataclasses
import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from ..io.files import check_free, staged
from .options import Json, Overwrite, Seed, parse_counts, parse_optional_count
from .terminal import progress_bar, say, show, show_json, show_table

if TYPE_CHECKING:
    import pandas as pd

_FILES = ("audit.csv", "audit.png")
_ROWS_IN_TERMINAL, _ROWS_IN_JSON = 10, 1000
_ODDITIES = {
    "zero": "Rows of zeros",
    "tiny": "Rows below 1e-12 of the table's scale",
    "repeated": "Rows that repeat an earlier one",
}


class SimilarityName(enum.StrEnum):
    dot = "dot"
    cosine = "cosine"
    euclidean = "euclidean"


def audit(
    table: Annotated[Path, typer.Argument(help="A .npy file of shape (items, dimensions).")],
    k: Annotated[
        str | None, typer.Option("--k", metavar="LIST", help="Set sizes. [default: 2:50]")
    ] = None,
    trials: Annotated[
        str | None, typer.Option(metavar="N", help="Random sets for each k. [default: 1000]")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Instead, give each k the trials for this standard error.")
    ] = None,
    center: Annotated[bool, typer.Option("--center", help="Subtract the mean row.")] = False,
    similarity: Annotated[
        SimilarityName, typer.Option(case_sensitive=False, help="How a mean scores a row.")
    ] = SimilarityName.dot,
    out: Annotated[Path | None, typer.Option(help="Folder for audit.csv and audit.png.")] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate how well the mean of k random rows of TABLE retrieves those rows."""
    sizes = None if k is None else parse_counts(k, "--k")
    count = parse_optional_count(trials, "--trials")
    if out is not None:
        check_free(out, _FILES, overwrite=overwrite)

    import jax

    from .. import auditing
    from ..io.tables import load_table
    from ..reference import normal_reference

    rows = load_table(table)
    try:
        with progress_bar("trials") as progress:
            result = auditing.audit(
                jax.random.key(seed),
                rows,
                sizes,
                trials=count,
                tolerance=tolerance,
                similarity=similarity.value,
                center=center,
                progress=progress,
            )
    except InputError as error:
        raise InputError(f"Cannot audit {table}. {error}") from None

    start = time.perf_counter()
    with progress_bar("trials on normal entries") as progress:
        reference = normal_reference(
            jax.random.key(seed),
            rows.shape,
            result.k,
            similarity=similarity.value,
            center=center,
            progress=progress,
        )
    times = {"seconds": result.seconds, "reference_seconds": time.perf_counter() - start}
    normal = dataclasses.replace(result, estimate=reference).to_frame()
    frame = result.to_frame().assign(normal=normal["consistency"], normal_stderr=normal["stderr"])
    title = f"{table.name}: {len(rows):,} × {rows.shape[1]}, {similarity}" + ", centred" * center
    odd_rows = {
        kind: {"count": len(numbers), "rows": numbers[:_ROWS_IN_JSON].tolist()}
        for kind, numbers in vars(result.odd_rows).items()
    }
    if out is not None:
        _save(frame, normal, title, out, overwrite)
    if as_json:
        shape = {"table": str(table), "items": len(rows), "dim": rows.shape[1]}
        settings = {"similarity": similarity.value, "center": center, "seed": seed}
        figures = {"rows": frame.to_dict("records"), "odd_rows": odd_rows}
        show_json({**shape, **settings, **figures, **times})
    else:
        _show(frame, title, odd_rows, result.seconds)


def _save(
    frame: "pd.DataFrame", normal: "pd.DataFrame", title: str, out: Path, overwrite: bool
) -> None:
    from ..io.plots import curve_figure

    with staged(out, _FILES, overwrite=overwrite) as scratch:
        frame.to_csv(scratch / _FILES[0], index=False, float_format="%.7g")
        curves = {"this table": frame, "normal entries, same shape": normal}
        curve_figure(curves, title=title).savefig(scratch / _FILES[1])
    say(f"Wrote {' and '.join(_FILES)} to {out}")


def _show(frame: "pd.DataFrame", title: str, odd_rows: dict[str, Any], seconds: float) -> None:
    show(title)
    show_table(
        ("k", "Consistency", "Standard error", "Trials", "Normal table"),
        (
            (
                f"{row.k}",
                f"{row.consistency:.4f}",
                f"{row.stderr:.4f}",
                f"{row.trials:,}",
                f"{row.normal:.3f}",
            )
            for row in frame.itertuples()
        ),
    )
    for kind, found in odd_rows.items():
        if found["count"]:
            listed = ", ".join(map(str, found["rows"][:_ROWS_IN_TERMINAL]))
            more = ", …" * (found["count"] > _ROWS_IN_TERMINAL)
            show(f"{_ODDITIES[kind]}: {found['count']:,} (counting from 0: {listed}{more})")
    show(f"{frame['trials'].sum():,} trials in {seconds:.1f} s, compilation included")
