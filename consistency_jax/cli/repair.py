"""`consistency repair`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import consistency_jax as cj

from ..common.cli.options import Json, Overwrite, Seed, parse_counts, parse_names
from ..common.cli.sources import show_sources, text_option, with_log_flags
from ..common.cli.terminal import progress_bar, records, show, show_json, show_view
from ..common.errors import InputError
from ..common.files import check_free, write_files
from ..common.folders import repair_files
from . import tables

_ENTRIES_AT_ONCE = 2**24
_SIZES, _KINDS = "5,20", "center,whiten,temper,learned"


@with_log_flags
def repair(
    table: tables.Table,
    *,
    out: Annotated[Path, typer.Option(help="A .npy file. The repair and the ids go beside it.")],
    k: Annotated[str, typer.Option("--k", metavar="LIST", help="Set sizes.")] = _SIZES,
    sets: tables.SetFile = None,
    keep: Annotated[
        float | None,
        text_option("SHARE", "Of neighbours (0.8 unless told), or with --sets of the recall."),
    ] = None,
    using: Annotated[
        str, text_option("LIST", "The kinds to try. center,whiten can act on queries alone.")
    ] = _KINDS,
    similarity: Annotated[
        Literal["dot", "cosine"],
        typer.Option(case_sensitive=False, help="How your index scores a row."),
    ] = "dot",
    saved: Annotated[
        Path | None, typer.Option("--apply", help="A saved repair, in place of the search.")
    ] = None,
    column: tables.Column = None,
    ids: tables.Ids = None,
    skip_unknown: tables.SkipUnknown = False,
    min_rating: tables.MinRating = None,
    reading: dict[str, Any],
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write a more consistent TABLE that stays useful, and print both before and after."""
    if out.suffix != ".npy":
        raise InputError(f"--out must end in .npy, unlike {out}.")
    sizes = parse_counts(k, "--k")
    if saved is not None and (sets is not None or keep is not None):
        raise InputError("--apply makes no search, so it takes neither --sets nor --keep.")
    if saved is not None:
        tables.warn_if_idle({"--k": k != _SIZES, "--using": using != _KINDS, "--seed": seed != 0})

    import jax

    from ..io.sets import read_sets
    from ..report.views import view

    log = tables.log_options(sets, skip_unknown, min_rating, reading)
    loaded = tables.read_table(table, column, ids, log.encoding, least_rows=1)
    given = read_sets(sets, loaded, log, skip_unknown=skip_unknown) if sets else None
    check_free(out.parent, repair_files(out.stem)[: 3 if loaded.ids else 2], overwrite=overwrite)
    result = {"table": str(table), "items": len(loaded.vectors), "dim": loaded.vectors.shape[1]}
    if saved is not None:
        files = _write(loaded, cj.load_repair(saved), out, similarity, overwrite)
        show_json(result | {"files": files}) if as_json else show(f"Wrote {', '.join(files)}")
        return
    kinds = [name.lower().replace("centre", "center") for name in parse_names(using)]
    with tables.attempt(f"repair {table}"), progress_bar("repairs tried") as progress:
        found = cj.find_repair(
            jax.random.key(seed),
            loaded.vectors,
            sizes,
            sets=given.rows if given else None,
            times=given.times if given else None,
            keep=keep,
            using=kinds,
            similarity=similarity,
            progress=progress,
        )
    files = _write(loaded, found.repair, out, similarity, overwrite)
    if as_json:
        *rows, usefulness = records(found.figures)
        usefulness |= {"gain": found.gain, "gain_stderr": found.gain_stderr}
        figures = {"rows": rows, "usefulness": usefulness, "tried": records(found.tried)}
        outcome = {"recipe": found.recipe, "helps": bool(found.repair.steps), "files": files}
        result |= {"similarity": similarity, "withheld": found.withheld}
        result |= {"origin": found.origin, "recall_checked": found.origin not in (None, "unknown")}
        result["measured_on"] = found.measured_on
        show_json(result | outcome | figures | {"seed": seed, "seconds": found.seconds})
        return
    if given:
        show_sources([given.source], given.dropped)
    shown = view(found)
    show_view(shown._replace(findings=list(map(tables.as_flags, shown.findings))))
    show(f"Wrote {', '.join(files)}")


def _write(
    table: "cj.Embeddings", found: "cj.Repair", out: Path, similarity: str, overwrite: bool
) -> list[str]:
    import numpy as np

    from ..io.embeddings.base import id_lines
    from ..io.repairs import repair_bytes
    from ..measure.inspection import inspect_rows

    def write_rows(path: Path) -> None:
        size = max(1, _ENTRIES_AT_ONCE // rows.shape[1])
        # On a full disk, a write into a mapped file would kill the process without a word.
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": rows.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, len(rows), size):
                file.write(np.asarray(found(rows[start : start + size]), "<f4").tobytes())

    # A cosine divides by each repaired row's length, which no query can imitate.
    rows, query_side = table.vectors, found.query_side() if similarity == "dot" else None
    inspect_rows(rows)
    _, saved, ids, *query_files = repair_files(out.stem)
    files = {saved: repair_bytes(found)} | ({ids: id_lines(table.ids, "item")} if table.ids else {})
    arrays = dict(zip(query_files, query_side or (), strict=False)) | {out.name: write_rows}
    return write_files(out.parent, files | arrays, overwrite=overwrite)[::-1]
