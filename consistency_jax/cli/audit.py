"""`consistency audit`"""

import dataclasses
import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.cli.options import AllRows, Json, Overwrite, Seed, parse_counts, parse_optional_count
from ..common.cli.sources import (
    Columns,
    Encoding,
    Events,
    ItemSeparator,
    Nulls,
    OtherColumn,
    SkipBadRows,
    text_option,
)
from ..common.cli.terminal import progress_bar
from ..common.errors import InputError
from ..common.files import check_free
from . import tables
from .audit_report import FILES, Report

if TYPE_CHECKING:
    import numpy as np

    from ..diagnosis.causes import Diagnosis
    from ..io.sets import Sets

_USUAL_K = 5


class SimilarityName(enum.StrEnum):
    dot = "dot"
    cosine = "cosine"
    euclidean = "euclidean"


def audit(
    table: tables.Table,
    column: tables.Column = None,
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
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Also say why it falls short, and name its hubs.")
    ] = False,
    item_file: Annotated[Path | None, typer.Option(help="For a diagnosis by group.")] = None,
    group_by: Annotated[str | None, text_option("COLUMN", "The item file's groups.")] = None,
    item_file_id: Annotated[str | None, text_option("COLUMN", "The item file's ids.")] = None,
    sets: tables.SetFile = None,
    ids: tables.Ids = None,
    skip_unknown: tables.SkipUnknown = False,
    user_column: tables.SetColumn = None,
    item_column: tables.ItemColumn = None,
    rating_column: OtherColumn = None,
    time_column: tables.TimeColumn = None,
    time_format: tables.TimeFormat = None,
    min_rating: tables.MinRating = None,
    events: Events = None,
    nulls: Nulls = None,
    item_separator: ItemSeparator = None,
    columns: Columns = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
    out: Annotated[Path | None, typer.Option(help="Folder for a page, a CSV and a plot.")] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    all_rows: AllRows = False,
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
    if item_file is None and (group_by or item_file_id):
        raise InputError("--group-by and --item-file-id need an --item-file.")

    from ..common.tabular.options import ReadOptions
    from ..io.embeddings.base import ROW_NUMBERS
    from ..io.groups import read_row_groups

    diagnose |= item_file is not None
    ids = ids if ids or sets or diagnose else ROW_NUMBERS
    loaded, given = tables.read_table_and_sets(locals())
    rows, groups = loaded.vectors, None
    if item_file is not None:
        reading = ReadOptions(encoding=encoding, nulls=nulls)
        groups = read_row_groups(item_file, loaded, group_by, item_file_id, reading)
    try:
        report = (
            _given_sets(rows, given, seed, options) if given else _random_sets(rows, seed, options)
        )
        if diagnose:
            found = _diagnosed(rows, report, groups, seed, options)
            report = dataclasses.replace(report, diagnosis=found, ids=loaded.ids)
    except InputError as error:
        raise InputError(f"Cannot audit {table}. {error}") from None

    title = f"{table.name}: {len(rows):,} × {rows.shape[1]}, {similarity}" + ", centred" * center
    if out is not None:
        report.save(title, out, overwrite)
    if as_json:
        shape = {"table": str(table), "items": len(rows), "dim": rows.shape[1]}
        report.show_json(shape | {"similarity": similarity.value, "center": center, "seed": seed})
        return
    report.show(title, given, all_rows=all_rows, all_sizes=k is not None)


def _random_sets(rows: "np.ndarray", seed: int, options: dict[str, Any]) -> Report:
    import jax

    from ..measure.audit import audit
    from ..simulation.reference import normal_reference

    key, geometry = jax.random.key(seed), {n: options[n] for n in ("similarity", "center")}
    with progress_bar("trials") as progress:
        result = audit(key, rows, progress=progress, **options)
    start = time.perf_counter()
    with progress_bar("trials on normal entries") as progress:
        reference = normal_reference(key, rows.shape, result.k, progress=progress, **geometry)
    times = {"seconds": result.seconds, "reference_seconds": time.perf_counter() - start}
    normal = dataclasses.replace(result, estimate=reference).to_frame()
    frame = result.to_frame().assign(normal=normal["consistency"], normal_stderr=normal["stderr"])
    curves = {"this table": frame, "normal entries, same shape": normal}
    return Report(frame, "normal", curves, (result.estimate, reference), result.odd_rows, times)


def _given_sets(rows: "np.ndarray", sets: "Sets", seed: int, options: dict[str, Any]) -> Report:
    import jax

    from ..measure.real_sets import audit_sets

    with progress_bar("sets") as progress:
        result = audit_sets(jax.random.key(seed), rows, sets.rows, progress=progress, **options)
    frame, random = result.to_frame(), dataclasses.replace(result, estimate=result.random)
    overall, chance = result.overall, result.overall_random
    figures = {"precision": overall.value, "stderr": overall.stderr if overall.freedom else None}
    figures |= {"random": chance.value, "random_stderr": chance.stderr}
    extras = {
        "overall": figures | _recall(rows, sets, seed, options),
        "sets": len(sets.rows),
        "sets_left_out": len(sets.rows) - int(frame["trials"].sum()),
        "dropped": sets.dropped,
        "sources": [sets.source],
        "seconds": result.seconds,
    }
    curves = {"the given sets": frame, "random sets": random.to_frame()}
    return Report(
        frame, "random", curves, (result.estimate, result.random), result.odd_rows, extras
    )


def _recall(rows: "np.ndarray", sets: "Sets", seed: int, options: dict[str, Any]) -> dict[str, Any]:
    import jax

    from ..queries.comparison import held_out_recall

    geometry = {name: options[name] for name in ("similarity", "center")}
    names = "recall@20", "recall_stderr", "recall_is_rough"
    try:
        with progress_bar("steps") as progress:
            progress(0, 1, "(recall on held-out items)")
            found = held_out_recall(jax.random.key(seed), rows, sets.rows, **geometry)
            progress(1, 1, "(recall on held-out items)")
    except InputError as error:
        return dict.fromkeys(names) | {"no_recall": str(error)}
    return dict(zip(names, found, strict=True)) | {"no_recall": None}


def _diagnosed(
    rows: "np.ndarray", report: Report, groups: Any, seed: int, options: dict[str, Any]
) -> "Diagnosis":
    """At the audited k whose gap to normal entries is widest."""
    import jax

    from ..diagnosis.causes import diagnose

    frame, k = report.frame, min(_USUAL_K, len(rows))
    if "normal" in frame:
        k = int(frame["k"][(frame["normal"] - frame["consistency"]).idxmax()])
    geometry = {name: options[name] for name in ("similarity", "center")}
    with progress_bar("surrogate tables") as progress:
        return diagnose(jax.random.key(seed), rows, k, groups=groups, progress=progress, **geometry)
