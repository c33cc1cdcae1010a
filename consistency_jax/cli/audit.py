"""`consistency audit`"""

import dataclasses
import enum
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    from ..diagnosis.causes import Diagnosis
    from ..io.sets import Sets
    from ..measure.audit import Audit
    from ..measure.real_sets import SetAudit

FILES = ("audit.csv", "audit.png", "audit.html")
_USUAL_K, _ROWS_IN_JSON = 5, 1000
_Audited = tuple["View", "pd.DataFrame", dict[str, Any]]
"""What people see, the rows, and further keys of the JSON."""


class SimilarityName(enum.StrEnum):
    dot = "dot"
    cosine = "cosine"
    euclidean = "euclidean"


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
        "similarity": similarity.value,
        "center": center,
    }
    if out is not None:
        check_free(out, FILES, overwrite=overwrite)
    if item_file is None and (group_by or item_file_id):
        raise InputError("--group-by and --item-file-id need an --item-file.")

    compile_quickly()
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
    groups = item_file and read_row_groups(item_file, loaded, group_by, item_file_id, log)
    rows = loaded.vectors
    with tables.attempt(f"audit {table}"):
        shown, frame, figures = (
            _given_sets(rows, given, seed, options) if given else _random_sets(rows, seed, options)
        )
        if diagnose:
            diagnosis = _diagnosed(rows, frame, groups, seed, options)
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
        settings = {"similarity": similarity.value, "center": center, "seed": seed}
        show_json(shape | settings | {"rows": records(frame)} | figures)
        return
    show(title)
    if given:
        show_sources([given.source], given.dropped)
    notes = [f"It took {figures['seconds']:.1f} s, compilation included.", *shown.notes]
    show_view(shown._replace(notes=notes), all_rows=all_rows or k is not None)


def _random_sets(rows: "np.ndarray", seed: int, options: dict[str, Any]) -> _Audited:
    import jax

    from ..measure.audit import audit
    from ..report.views import view
    from ..simulation.reference import compiling_reference, normal_reference

    key, geometry = jax.random.key(seed), {n: options[n] for n in ("similarity", "center")}
    with (
        progress_bar("trials") as progress,
        compiling_reference(key, rows.shape, options["k"], **geometry),
    ):
        result = audit(key, rows, progress=progress, **options)
    start = time.perf_counter()
    with progress_bar("trials on normal entries") as progress:
        reference = normal_reference(key, rows.shape, result.k, progress=progress, **geometry)
    figures = _figures(result) | {"reference_seconds": time.perf_counter() - start}
    normal = reference.columns("normal")
    frame = result.to_frame().assign(normal=normal["normal"], normal_stderr=normal["stderr"])
    return view(result, normal=reference), frame, figures


def _given_sets(rows: "np.ndarray", sets: "Sets", seed: int, options: dict[str, Any]) -> _Audited:
    import jax

    from ..measure.real_sets import audit_sets
    from ..report.views import view

    with progress_bar("sets") as progress:
        result = audit_sets(jax.random.key(seed), rows, sets.rows, progress=progress, **options)
    overall, chance, frame = result.overall, result.overall_random, result.to_frame()
    (recall, finding), shown = _recall(rows, sets, seed, options), view(result)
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


def _figures(result: "Audit | SetAudit") -> dict[str, Any]:
    odd_rows = {
        kind: {"count": len(rows), "rows": rows[:_ROWS_IN_JSON].tolist()}
        for kind, rows in vars(result.odd_rows).items()
    }
    return {"odd_rows": odd_rows, "seconds": result.seconds}


def _plain(diagnosis: "Diagnosis", ids: Sequence[str] | None) -> dict[str, Any]:
    hubs = diagnosis.hubs.assign(item=[str(ids[n] if ids else n) for n in diagnosis.hubs["row"]])
    tables = {"causes": diagnosis.causes, "hubs": hubs, "groups": diagnosis.groups}
    return vars(diagnosis) | {name: records(table) for name, table in tables.items()}


def _recall(
    rows: "np.ndarray", sets: "Sets", seed: int, options: dict[str, Any]
) -> tuple[dict[str, Any], str]:
    import jax

    from ..queries.comparison import held_out_recall

    geometry = {name: options[name] for name in ("similarity", "center")}
    try:
        with progress_bar("steps") as progress:
            progress(0, 1, "(recall on held-out items)")
            found = held_out_recall(jax.random.key(seed), rows, sets.rows, **geometry)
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


def _diagnosed(
    rows: "np.ndarray", frame: "pd.DataFrame", groups: Any, seed: int, options: dict[str, Any]
) -> "Diagnosis":
    """At the audited k whose gap to normal entries is widest."""
    import jax

    from ..diagnosis.causes import diagnose

    k = min(_USUAL_K, len(rows))
    if "normal" in frame:
        k = int(frame["k"][(frame["normal"] - frame["consistency"]).idxmax()])
    geometry = {name: options[name] for name in ("similarity", "center")}
    with progress_bar("surrogate tables") as progress:
        return diagnose(jax.random.key(seed), rows, k, groups=groups, progress=progress, **geometry)
