"""`consistency queries`"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import consistency_jax as cj

from ..common.cli.options import Json, Overwrite, Seed
from ..common.cli.sources import show_sources, with_log_flags
from ..common.cli.terminal import progress_bar, records, show_json, show_view, write_results
from ..common.errors import InputError
from ..common.files import check_free
from . import tables

if TYPE_CHECKING:
    from ..io.sets import Sets

_VECTORS = ("item_vectors.npy", "item_ids.txt", "query_vectors.npy", "set_ids.txt")
_METHOD, _PAGE = "method.safetensors", "queries.html"
_IN_JSON = ("best_query", "origin", "is_tested", "withheld", "measured_on", "seconds")
# Where most of a log misses the table, the ids are probably of another kind.
_MOST_UNKNOWN = 0.5


@with_log_flags
def queries(
    table: tables.Table,
    *,
    sets: Annotated[Path, typer.Option("--sets", help="A log with one set per user.")],
    test_sets: Annotated[
        Path | None, typer.Option(help="Their further items, which the table never saw.")
    ] = None,
    may_change: Annotated[
        Literal["query", "table"], typer.Option(help="With query, your index stays as it is.")
    ] = "table",
    saved: Annotated[
        Path | None, typer.Option("--apply", help="A saved method, in place of the comparison.")
    ] = None,
    column: tables.Column = None,
    ids: tables.Ids = None,
    skip_unknown: tables.SkipUnknown = False,
    min_rating: tables.MinRating = None,
    reading: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(help="Folder for a page, the winner and its vectors.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Should you recommend from the mean of a set's rows of TABLE, and what is better?"""
    if saved is not None and (out is None or test_sets or may_change != "table"):
        raise InputError("--apply needs --out, and takes neither --test-sets nor --may-change.")
    if saved is not None:
        tables.warn_if_idle({"--seed": seed != 0})
    if out is not None:
        check_free(out, _VECTORS if saved else (*_VECTORS, _METHOD, _PAGE), overwrite=overwrite)

    import jax

    from ..common.page import render
    from ..common.tabular.options import NO_TIMES, ROW_ORDER
    from ..io.embeddings.base import id_lines
    from ..io.query_methods import load_query_method, method_bytes
    from ..io.sets import aligned, read_sets
    from ..report.views import view

    log = tables.log_options(sets, skip_unknown, min_rating, reading)
    loaded = tables.read_table(table, column, ids, log.encoding)
    # Test items need no times, but `order` also tells how to read bare pairs.
    test_times = ROW_ORDER if log.asks(ROW_ORDER) else NO_TIMES
    test_log = dataclasses.replace(log, time_column=test_times, is_lenient=True)
    given, *tests = logs = [
        read_sets(path, loaded, own, skip_unknown=skip_unknown, most_unknown=_MOST_UNKNOWN)
        for path, own in ((sets, log), (test_sets, test_log))
        if path is not None
    ]
    result: dict[str, Any] = {"table": str(table), "items": len(loaded.vectors)}
    result |= {"dim": loaded.vectors.shape[1], "sets": len(given.rows), "dropped": given.dropped}
    result["sources"] = [own.source for own in logs]
    if out is not None:
        # An id that no file can hold is refused before the long work.
        id_lines(loaded.names(), "item"), id_lines(given.ids, "set")
    if saved is not None and out is not None:
        method = load_query_method(saved, ids=loaded.names())
        result["files"] = write_results(out, _vectors(method, loaded, given), overwrite)
        result["best"] = method.name
        show_json(result) if as_json else show_sources([given.source], given.dropped)
        return
    further, strays = aligned(tests[0], given) if tests else (None, 0)
    with tables.attempt(f"compare queries for {table}"), progress_bar("steps") as progress:
        found = cj.compare_queries(
            jax.random.key(seed),
            loaded.vectors,
            given.rows,
            times=given.times,
            test_sets=further,
            may_change=may_change,
            progress=progress,
        )
    shown = view(found)
    verdict, *remarks = map(tables.as_flags, (*shown.findings, *shown.notes))
    if single := sum(len(members) < 2 for members in given.rows):
        remarks.append(f"Sets of one item, from which nothing can be held out: {single:,}.")
    if strays:
        remarks.append(f"Test sets left out, since no set has their id: {strays:,}.")
    shown = shown._replace(findings=[verdict], notes=remarks)
    if found.rows["gain"].notna().sum() < 2:
        shown = shown._replace(sections=[part._replace(charts=()) for part in shown.sections])
    result |= {"test_sets_left_out": strays, "verdict": verdict, "files": []}
    if out is not None:
        texts = {_METHOD: method_bytes(found.advised, loaded.names())}
        texts[_PAGE] = render(f"Queries for {table.name}", shown)
        files = _vectors(found.advised, loaded, given) | texts
        result["files"] = write_results(out, files, overwrite)
    if as_json:
        rows = [row | {"settings": found.settings[row["method"]]} for row in records(found.rows)]
        result |= {"rows": rows, "by_size": records(found.by_size), "winner": found.method.name}
        result |= {"best": found.advised.name, "changes": found.advised.changes}
        result["repeated_test_pairs"] = found.repeated_test_pairs
        show_json(result | {name: getattr(found, name) for name in _IN_JSON})
        return
    show_view(shown, all_rows=True)
    for source in logs:
        show_sources([source.source], source.dropped)


def _vectors(method: "cj.QueryMethod", table: "cj.Embeddings", sets: "Sets") -> dict[str, Any]:
    from ..io.embeddings.base import id_lines
    from ..measure.inspection import inspect_rows

    inspect_rows(table.vectors)
    vectors = method.query_vectors(table.vectors, sets.rows, sets.times)
    vectors = vectors.reshape(-1, vectors.shape[-1])
    owners = [name for name in sets.ids for _ in range(len(vectors) // len(sets.ids))]
    items = method.item_vectors(table.vectors), id_lines(table.names(), "item")
    return dict(zip(_VECTORS, (*items, vectors, id_lines(owners, "set")), strict=True))
