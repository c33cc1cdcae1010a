"""`consistency repair`"""

import enum
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from ..common.cli.options import Json, Overwrite, Seed, parse_counts, parse_names
from ..common.cli.sources import (
    Columns,
    Encoding,
    Events,
    ItemSeparator,
    Nulls,
    OtherColumn,
    SkipBadRows,
    show_sources,
    text_option,
)
from ..common.cli.terminal import progress_bar, records, show, show_grid, show_json
from ..common.devices.cluster import is_leader
from ..common.errors import InputError, warn
from ..common.files import check_free, staged
from ..common.margins import MEANING, estimated
from . import tables

if TYPE_CHECKING:
    from ..io.embeddings.base import Embeddings
    from ..repair.choice import RepairResult
    from ..repair.transforms import Repair

_ENTRIES_AT_ONCE = 2**24
_SIZES, _KINDS = "5,20", "center,whiten,temper,learned"


class IndexSimilarity(enum.StrEnum):
    dot = "dot"
    cosine = "cosine"


class _Names(NamedTuple):
    ids: str
    repair: str
    query_matrix: str
    query_offset: str
    table: str

    @classmethod
    def beside(cls, out: Path) -> "_Names":
        from ..io.embeddings.loader import REPAIR, ids_beside

        stem, ids = out.stem, ids_beside(out).name
        extras = REPAIR, "query-matrix.npy", "query-offset.npy"
        return cls(ids, *(f"{stem}.{extra}" for extra in extras), out.name)  # type: ignore[call-arg]


def repair(
    table: tables.Table,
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
        IndexSimilarity, typer.Option(case_sensitive=False, help="How your index scores a row.")
    ] = IndexSimilarity.dot,
    saved: Annotated[
        Path | None, typer.Option("--apply", help="A saved repair, in place of the search.")
    ] = None,
    column: tables.Column = None,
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
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write a more consistent TABLE that stays useful, and print both before and after."""
    if out.suffix != ".npy":
        raise InputError(f"--out must end in .npy, unlike {out}.")
    sizes, names = parse_counts(k, "--k"), _Names.beside(out)
    own_ids = table.with_name(_Names.beside(table).ids) if table.is_file() else None
    _check_out(out, names, [table, own_ids, sets, saved, ids and Path(ids)], overwrite)
    if saved is not None and (sets is not None or keep is not None):
        raise InputError("--apply makes no search, so it takes neither --sets nor --keep.")
    if saved is not None:
        tables.warn_if_idle({"--k": k != _SIZES, "--using": using != _KINDS, "--seed": seed != 0})

    import jax

    from ..io.repairs import load_repair
    from ..repair.choice import find_repair

    loaded, given = tables.read_table_and_sets(locals(), least_rows=1)
    id_file = _id_file(loaded, out, names)
    result = {"table": str(table), "items": len(loaded.vectors), "dim": loaded.vectors.shape[1]}
    if saved is not None:
        files = _write(loaded, load_repair(saved), out, names, id_file, similarity)
        show_json(result | {"files": files}) if as_json else show(f"Wrote {', '.join(files)}")
        return
    kinds = [name.lower().replace("centre", "center") for name in parse_names(using)]
    try:
        with progress_bar("repairs tried") as progress:
            found = find_repair(
                jax.random.key(seed),
                loaded.vectors,
                sizes,
                sets=given.rows if given else None,
                keep=keep,
                using=kinds,
                similarity=similarity.value,
                progress=progress,
            )
    except InputError as error:
        raise InputError(f"Cannot repair {table}. {error}") from None
    files = _write(loaded, found.repair, out, names, id_file, similarity)
    if as_json:
        *rows, usefulness = records(found.figures)
        usefulness |= {"gain": found.gain, "gain_stderr": found.gain_stderr}
        if found.withheld and found.origin == "unknown":
            usefulness |= {"after": None, "after_stderr": None}
        figures = {"rows": rows, "usefulness": usefulness, "tried": records(found.tried)}
        outcome = {"recipe": found.recipe, "helps": bool(found.repair.steps), "files": files}
        result |= {"similarity": similarity.value, "withheld": found.withheld}
        result |= {"origin": found.origin, "recall_checked": given is not None}
        show_json(result | outcome | figures | {"seed": seed, "seconds": found.seconds})
        return
    if given:
        show_sources([given.source], given.dropped)
    _show(found, files)


def _check_out(out: Path, names: _Names, inputs: list, overwrite: bool) -> None:
    sources = [path for path in inputs if path and path.exists()]
    for path in (out.parent / name for name in names):
        for source in sources if path.exists() else ():
            if path.samefile(source) or (source.is_dir() and path.parent.samefile(source)):
                raise InputError(f"Writing {path} would replace an input. Choose another --out.")
    check_free(out.parent, [name for name in names if name != names.ids], overwrite=overwrite)


def _id_file(table: "Embeddings", out: Path, names: _Names) -> bytes | None:
    """What to write as the ids. A file of that name may be the user's, even with --overwrite."""
    from ..io.embeddings.base import id_lines

    path, content = out.parent / names.ids, id_lines(table.ids, "item") if table.ids else None
    if not os.path.lexists(path) or _is_ours(out, names):
        return content
    if content is None:
        warn(f"{path} stays as it is, and will be read as the ids of {out}.")
    else:
        tables.check_not_theirs(path, content)
    return None


def _is_ours(out: Path, names: _Names) -> bool:
    from ..io.repairs import came_with

    path = out.parent / names.ids
    return path.is_file() and came_with(path, out.parent / names.repair)


def _write(
    table: "Embeddings",
    found: "Repair",
    out: Path,
    names: _Names,
    id_file: bytes | None,
    similarity: str,
) -> list[str]:
    import numpy as np

    from ..io.repairs import repair_bytes
    from ..measure.inspection import inspect_rows

    # A cosine divides by each repaired row's length, which no query can imitate.
    rows, query_side = table.vectors, found.query_side() if similarity == "dot" else None
    stale = set(names) - (set() if _is_ours(out, names) else {names.ids})
    inspect_rows(rows)
    texts = {} if id_file is None else {names.ids: id_file}
    texts |= {names.repair: repair_bytes(found, id_file)}
    arrays = dict(zip((names.query_matrix, names.query_offset), query_side or (), strict=False))
    written = [*texts, *arrays, names.table]
    with staged(out.parent, written, overwrite=True) as scratch:
        size = max(1, _ENTRIES_AT_ONCE // rows.shape[1])
        # On a full disk, a write into a mapped file would kill the process without a word.
        with (scratch / names.table).open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": rows.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, len(rows), size):
                file.write(np.asarray(found(rows[start : start + size]), "<f4").tobytes())
        for name, content in texts.items():
            (scratch / name).write_bytes(content)
        for name, array in arrays.items():
            np.save(scratch / name, array)
    # What an earlier repair left under these names would now mislead.
    for name in stale - set(written) if is_leader() else ():
        (out.parent / name).unlink(missing_ok=True)
    return [str(out.parent / name) for name in reversed(written)]


def _show(found: "RepairResult", files: list[str]) -> None:
    from ..report.estimates import repair_table

    if found.repair.steps:
        show(f"Repair: {found.recipe}; the best of {len(found.tried)} in {found.seconds:.0f} s.")
    else:
        show(
            f"Nothing helps: none of {len(found.tried) - 1} repairs clearly raises consistency "
            "within the floor on usefulness, so the table is written unchanged."
        )
    if found.repair.steps:
        show(_on_recall(found))
    show_grid(repair_table(found))
    show(f"{MEANING} Wrote {', '.join(files)}")


def _on_recall(found: "RepairResult") -> str:
    if found.origin is None:
        return (
            "Recall was not checked: a more consistent table may recommend no better, or worse. "
            "Pass --sets to check it."
        )
    if found.gain is None or found.gain_stderr is None:
        return (
            f"The change in recall cannot be told, because {found.withheld}. To find out, run "
            "`consistency queries` with --test-sets on both tables, and compare their `mean` rows."
        )
    return (
        f"Recall@20 changes by {estimated(found.gain, found.gain_stderr, '+.3f')}."
        " That holds only if future items are like the held-out ones."
        " `consistency queries` looks for the best recall instead."
    )
