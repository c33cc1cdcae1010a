"""`consistency audit`"""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import consistency_jax as cj

from ..common.cli.options import AllRows, Json, Overwrite, Seed, parse_counts, parse_optional_count
from ..common.cli.sources import show_sources, text_option, with_log_flags
from ..common.cli.terminal import progress_bar, records, show, show_json, show_view, write_results
from ..common.devices.compilations import compile_quickly
from ..common.errors import InputError
from ..common.files import check_free
from ..common.margins import estimated
from . import tables

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ..common.views import View
    from ..io.sets import Sets

FILES = ("audit.csv", "audit.png", "audit.html")
_USUAL_K, _ROWS_IN_JSON = 5, 1000
_Audited = tuple["View", "pd.DataFrame", dict[str, Any]]
"""What people see, the rows, and further keys of the JSON."""


@with_log_flags
def audit(
    table: tables.Table,
    *,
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
        Literal["dot", "cosine", "euclidean"],
        typer.Option(case_sensitive=False, help="How a mean scores a row."),
    ] = "dot",
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Also say why it falls short, and name its hubs.")
    ] = False,
    item_file: Annotated[Path | None, typer.Option(help="For a diagnosis by group.")] = None,
    group_by: Annotated[str | None, text_option("COLUMN", "The item file's groups.")] = None,
    item_file_id: Annotated[str | None, text_option("COLUMN", "The item file's ids.")] = None,
    sets: tables.SetFile = None,
    ids: tables.Ids = None,
    skip_unknown: tables.SkipUnknown = False,
    min_rating: tables.MinRating = None,
    reading: dict[str, Any],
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
    }
    geometry: dict[str, Any] = {"similarity": similarity, "center": center}
    if out is not None:
        check_free(out, FILES, overwrite=overwrite)
    if item_file is None and (group_by or item_file_id):
        raise InputError("--group-by and --item-file-id need an --item-file.")

    compile_quickly()
    import jax

    from ..common.page import render
    from ..common.tabular.options import NO_TIMES
    from ..io.embeddings.base import ROW_NUMBERS
    from ..io.groups import read_row_groups
    from ..io.sets import read_sets
    from ..report.views import view

    diagnose |= item_file is not None
    log = tables.log_options(sets, skip_unknown, min_rating, reading)
    # Only the latest of several ratings needs the times.
    log = dataclasses.replace(log, time_column=NO_TIMES) if min_rating is None else log
    ids = ids if ids or sets or diagnose else ROW_NUMBERS
    loaded = tables.read_table(table, column, ids, log.encoding)
    given = read_sets(sets, loaded, log, skip_unknown=skip_unknown) if sets else None
    groups = read_row_groups(item_file, loaded, group_by, item_file_id, log) if item_file else None
    key, rows = jax.random.key(seed), loaded.vectors
    with tables.attempt(f"audit {table}"):
        if given:
            shown, frame, figures = _given_sets(key, rows, given, options, geometry)
        else:
            shown, frame, figures = _random_sets(key, rows, options, geometry)
        if diagnose:
            with progress_bar("surrogate tables") as progress:
                at = _widest_gap(frame) if "normal" in frame else min(_USUAL_K, len(rows))
                diagnosis = cj.diagnose(key, rows, at, groups=groups, progress=progress, **geometry)
            why = view(diagnosis, ids=loaded.ids)
            figures["diagnosis"] = _plain(diagnosis, loaded.ids)
            # Its own estimate of consistency would confuse beside the audit's.
            findings = [*shown.findings, why.findings[0]]
            shown = shown._replace(findings=findings, sections=[*shown.sections, *why.sections])

    title = f"{table.name}: {len(rows):,} × {rows.shape[1]}, {similarity}" + ", centred" * center
    if out is not None:
        chart = shown.sections[0].charts[0](title=title)
        contents = frame, chart, render(f"Audit of {title}", shown)
        write_results(out, dict(zip(FILES, contents, strict=True)), overwrite)
    if as_json:
        shape = {"table": str(table), "items": len(rows), "dim": rows.shape[1]}
        show_json(shape | geometry | {"seed": seed, "rows": records(frame)} | figures)
        return
    show(title)
    if given:
        show_sources([given.source], given.dropped)
    notes = [f"It took {figures['seconds']:.1f} s, compilation included.", *shown.notes]
    show_view(shown._replace(notes=notes), all_rows=all_rows or k is not None)


def _random_sets(key: Any, rows: "np.ndarray", options: dict, geometry: dict) -> _Audited:
    from ..report.views import view
    from ..simulation.reference import compiling_reference, normal_reference

    with (
        progress_bar("trials") as progress,
        compiling_reference(key, rows.shape, options["k"], **geometry),
    ):
        result = cj.audit(key, rows, progress=progress, **options, **geometry)
    start = time.perf_counter()
    with progress_bar("trials on normal entries") as progress:
        reference = normal_reference(key, rows.shape, result.k, progress=progress, **geometry)
    figures = _figures(result) | {"reference_seconds": time.perf_counter() - start}
    normal = reference.columns("normal")
    frame = result.to_frame().assign(normal=normal["normal"], normal_stderr=normal["stderr"])
    return view(result, normal=reference), frame, figures


def _given_sets(
    key: Any, rows: "np.ndarray", sets: "Sets", options: dict, geometry: dict
) -> _Audited:
    from ..report.views import view

    with progress_bar("sets") as progress:
        result = cj.audit_sets(key, rows, sets.rows, progress=progress, **options, **geometry)
    overall, chance, frame = result.overall, result.overall_random, result.to_frame()
    (recall, finding), shown = _recall(key, rows, sets, geometry), view(result)
    precision = {"precision": overall.value, "stderr": overall.stderr if overall.freedom else None}
    figures = _figures(result) | {
        "overall": precision | {"random": chance.value, "random_stderr": chance.stderr} | recall,
        "sets": len(sets.rows),
        "sets_left_out": (left_out := len(sets.rows) - int(frame["trials"].sum())),
        "dropped": sets.dropped,
        "sources": [sets.source],
    }
    notes = [f"Sets of one item or outside --k, left out: {left_out:,}."] if left_out else []
    notes += [*shown.notes, "Next, `consistency queries` says whether another query does better."]
    return shown._replace(findings=[*shown.findings, finding], notes=notes), frame, figures


def _figures(result: "cj.Audit | cj.SetAudit") -> dict[str, Any]:
    odd_rows = {
        kind: {"count": len(rows), "rows": rows[:_ROWS_IN_JSON].tolist()}
        for kind, rows in vars(result.odd_rows).items()
    }
    return {"odd_rows": odd_rows, "seconds": result.seconds}


def _plain(diagnosis: "cj.Diagnosis", ids: Sequence[str] | None) -> dict[str, Any]:
    hubs = diagnosis.hubs.assign(item=[str(ids[n] if ids else n) for n in diagnosis.hubs["row"]])
    tables = {"causes": diagnosis.causes, "hubs": hubs, "groups": diagnosis.groups}
    return vars(diagnosis) | {name: records(table) for name, table in tables.items()}


def _recall(key: Any, rows: "np.ndarray", sets: "Sets", geometry: dict) -> tuple[dict, str]:
    try:
        with progress_bar("steps") as progress:
            progress(0, 1, "(recall on held-out items)")
            found = cj.held_out_recall(key, rows, sets.rows, **geometry)
            progress(1, 1, "(recall on held-out items)")
    except InputError as error:
        reason = str(error)
    else:
        reason = f"It cannot be told, because {found.withheld}."
        if not found.withheld:
            recall = {"recall@20": found.recall, "recall_stderr": found.stderr, "no_recall": None}
            mean = "On a random tenth of each set, the mean of the rest"
            return recall, f"{mean} has a Recall@20 of {estimated(found.recall, found.stderr)}."
    figures = {"recall@20": None, "recall_stderr": None, "no_recall": reason}
    return figures, f"Recall was not measured. {reason}"


def _widest_gap(frame: "pd.DataFrame") -> int:
    """The audited k at which the table lies furthest below normal entries."""
    return int(frame["k"][(frame["normal"] - frame["consistency"]).idxmax()])
