"""`consistency audit`"""

import dataclasses
import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from ..io.files import check_free
from .audit_report import FILES, Report
from .options import Json, Overwrite, Seed, parse_counts, parse_names, parse_optional_count
from .reading import Columns, Encoding, OtherColumn, SkipBadRows, show_sources, text_option
from .terminal import progress_bar

if TYPE_CHECKING:
    import numpy as np

    from ..io.sets import Sets


class SimilarityName(enum.StrEnum):
    dot = "dot"
    cosine = "cosine"
    euclidean = "euclidean"


def audit(
    table: Annotated[
        Path,
        typer.Argument(help=".npy, .npz, safetensors, Parquet, CSV, word vectors or a saved run."),
    ],
    column: Annotated[str | None, text_option("NAME", "One of several tables in a file.")] = None,
    k: Annotated[
        str | None,
        typer.Option("--k", metavar="LIST", help="Set sizes. [default: 2:50; all of --sets]"),
    ] = None,
    trials: Annotated[str | None, text_option("N", "Random sets per k. [default: 1000]")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Instead, give each k the trials for this standard error.")
    ] = None,
    center: Annotated[bool, typer.Option("--center", help="Subtract the mean row.")] = False,
    similarity: Annotated[
        SimilarityName, typer.Option(case_sensitive=False, help="How a mean scores a row.")
    ] = SimilarityName.dot,
    sets: Annotated[Path | None, typer.Option(help="A log with one set per user.")] = None,
    ids: Annotated[
        str | None, text_option("NAME", "The table's column of ids, a file of ids, or none.")
    ] = None,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Leave out items that the table lacks.")
    ] = False,
    user_column: Annotated[str | None, text_option("COLUMN", "That names each set.")] = None,
    item_column: Annotated[str | None, text_option("COLUMN", "If its name is unusual.")] = None,
    rating_column: OtherColumn = None,
    min_rating: Annotated[float | None, text_option("R", "For an item to be in a set.")] = None,
    columns: Columns = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
    out: Annotated[Path | None, typer.Option(help="Folder for a page, a CSV and a plot.")] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate how well the mean of k rows of TABLE retrieves those rows."""
    options = {
        "k": None if k is None else parse_counts(k, "--k"),
        "trials": parse_optional_count(trials, "--trials"),
        "tolerance": tolerance,
        "similarity": similarity.value,
        "center": center,
    }
    if out is not None:
        check_free(out, FILES, overwrite=overwrite)

    from ..io.embeddings.base import ROW_NUMBERS
    from ..io.embeddings.loading import load_embeddings
    from ..io.events import NO_TIMES, Log
    from ..io.sets import read_sets
    from ..io.tabular.options import Reading

    reading = Reading(tuple(parse_names(columns)) or None, encoding, None, skip_bad_rows)
    log = Log(user_column, item_column, NO_TIMES, rating_column, min_rating, reading)
    if sets is None and (
        skip_unknown or log != Log(time_column=NO_TIMES, reading=Reading(None, encoding))
    ):
        raise InputError("The flags that describe a log need --sets.")
    ids = ids if ids or sets else ROW_NUMBERS
    loaded = load_embeddings(table, column=column, ids=ids, encoding=encoding)
    given = None if sets is None else read_sets(sets, loaded, log, skip_unknown=skip_unknown)
    rows = loaded.vectors
    try:
        report = (
            _given_sets(rows, given, seed, options) if given else _random_sets(rows, seed, options)
        )
    except InputError as error:
        raise InputError(f"Cannot audit {table}. {error}") from None

    title = f"{table.name}: {len(rows):,} × {rows.shape[1]}, {similarity}" + ", centred" * center
    if out is not None:
        report.save(title, out, overwrite)
    if as_json:
        shape = {"table": str(table), "items": len(rows), "dim": rows.shape[1]}
        report.show_json(shape | {"similarity": similarity.value, "center": center, "seed": seed})
        return
    if given:
        show_sources([given.source], given.dropped)
    report.show(title)


def _random_sets(rows: "np.ndarray", seed: int, options: dict[str, Any]) -> Report:
    import jax

    from .. import auditing
    from ..reference import normal_reference

    key, geometry = jax.random.key(seed), {n: options[n] for n in ("similarity", "center")}
    with progress_bar("trials") as progress:
        result = auditing.audit(key, rows, progress=progress, **options)
    start = time.perf_counter()
    with progress_bar("trials on normal entries") as progress:
        reference = normal_reference(key, rows.shape, result.k, progress=progress, **geometry)
    times = {"seconds": result.seconds, "reference_seconds": time.perf_counter() - start}
    normal = dataclasses.replace(result, estimate=reference).to_frame()
    frame = result.to_frame().assign(normal=normal["consistency"], normal_stderr=normal["stderr"])
    curves = {"this table": frame, "normal entries, same shape": normal}
    return Report(frame, "normal", curves, result.odd_rows, times)


def _given_sets(rows: "np.ndarray", sets: "Sets", seed: int, options: dict[str, Any]) -> Report:
    import jax

    from ..real_sets import audit_sets

    with progress_bar("sets") as progress:
        result = audit_sets(jax.random.key(seed), rows, sets.rows, progress=progress, **options)
    frame, random = result.to_frame(), dataclasses.replace(result, estimate=result.random)
    extras = {
        "sets": len(sets.rows),
        "sets_left_out": len(sets.rows) - int(frame["trials"].sum()),
        "dropped": sets.dropped,
        "sources": [sets.source],
        "seconds": result.seconds,
    }
    curves = {"the given sets": frame, "random sets": random.to_frame()}
    return Report(frame, "random", curves, result.odd_rows, extras)
