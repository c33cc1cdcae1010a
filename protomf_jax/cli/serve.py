"""`protomf recommend` and `protomf explain`"""

import csv
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_count
from consistency_jax.common.cli.sources import (
    CountRepeats,
    show_sources,
    text_option,
    with_log_flags,
)
from consistency_jax.common.cli.terminal import (
    progress_bar,
    records,
    show,
    show_json,
    show_table,
    show_view,
)
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free

from ..names import READING
from .datasets import chosen
from .saved import SavedRun

History = Annotated[str | None, text_option("ID,ID", "A new user's items, oldest first.")]
SkipUnknown = Annotated[
    bool,
    typer.Option("--skip-unknown", help="Drop and count a history's items that the run lacks."),
]
Top = Annotated[str, text_option("N", "The length of each list.")]
Only = Annotated[Path | None, typer.Option(help="The items to list, one id a line.")]
Block = Annotated[Path | None, typer.Option(help="Items never to list, likewise.")]
At = Annotated[str | None, text_option("DATE", "The lists' moment. [default: the log's end]")]
MoreOf = Annotated[list[str] | None, text_option("P", "A prototype to raise, by number or name.")]
LessOf = Annotated[list[str] | None, text_option("P", "One to lower. Both may be repeated.")]
_SUFFIXES = (".csv", ".tsv", ".parquet")
_OF_BOTH_LOGS = (
    *("user_column", "item_column", "columns", "encoding"),
    *("skip_bad_rows", "nulls", "item_separator"),
)
_WISHES = ("at", "more_of", "less_of")


@with_log_flags
def recommend(
    run: SavedRun,
    *,
    user: Annotated[list[str] | None, text_option("ID", "May be given several times.")] = None,
    history: History = None,
    histories: Annotated[Path | None, typer.Option(help="A log of many new users.")] = None,
    skip_unknown: SkipUnknown = False,
    everyone: Annotated[
        bool, typer.Option("--all", help="Every user. --out alone means it too.")
    ] = False,
    top: Top = "10",
    at: At = None,
    more_of: MoreOf = None,
    less_of: LessOf = None,
    only: Only = None,
    block: Block = None,
    exclude: Annotated[
        Path | None, typer.Option(help="A log of further pairs to leave out.")
    ] = None,
    allow_seen: Annotated[
        bool, typer.Option("--allow-seen", help="Also list the items that a user has.")
    ] = False,
    reading: dict[str, Any],
    weight_column: Annotated[str | None, text_option("COLUMN", "Of --histories.")] = None,
    count_repeats: CountRepeats = False,
    min_rating: Annotated[
        float | None, text_option("R", "Of --histories. [default: the run's]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .parquet file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the best items that a user does not have yet."""
    flags, length = dict(locals()), parse_count(top, "--top")
    asked = bool(user) + (history is not None) + (histories is not None) + everyone
    if asked > 1 or not (asked or out):
        raise InputError("Give one of --user ID, --history ID,ID, --histories FILE and --all.")
    reading, of_both = reading | chosen(flags, READING), chosen(reading, _OF_BOTH_LOGS)
    if histories is None and (idle := reading.keys() - (of_both if exclude else ())):
        raise InputError(f"`{min(idle)}` says how to read --histories, so it needs that.")
    if out is not None:
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--out must end in {' or '.join(_SUFFIXES)}, unlike {out}.")
        check_free(out.parent, [out.name], overwrite=overwrite)

    # JAX keeps only compilations of over a second, and a list's are shorter, yet most of its time.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

    from ..io.known_users import stored_lists

    rules: dict[str, Any] = {"only": only, "block": block, "allow_seen": allow_seen}
    wishes = chosen(flags, _WISHES)
    is_plain = exclude is None and out is None and not (skip_unknown or wishes)
    if user and is_plain and (rows := stored_lists(run, user, top=length, **rules)) is not None:
        return show_json({"rows": rows}) if as_json else _show_lists(rows)

    from ..data.readers.exclusions import read_exclusions
    from ..io.lists import save_lists
    from ..io.requests import read_histories
    from ..recommender import Recommender

    model = Recommender.load(run)
    new: Any = _items(history)
    if histories is not None:
        new = read_histories(histories, model.run, **reading)
    with progress_bar("users") as progress:
        frame = model.recommend(
            user or None,
            history=new,
            top=length,
            exclude=exclude and read_exclusions(exclude, model.run.sources, **of_both),
            skip_unknown=skip_unknown,
            progress=progress,
            **rules | wishes,
        )
    if out is not None:
        save_lists(frame, out, overwrite=overwrite)
    if histories is not None and not as_json:
        show_sources(**new.read)
    if as_json:
        written = {} if out is None else {"file": str(out), "count": len(frame)}
        listed = {"rows": records(frame)} if out is None or user or history is not None else {}
        show_json(written | frame.attrs | listed)
    elif out is not None:
        show(f"Wrote {len(frame):,} recommendations to {out}")
    else:
        _show_lists(records(frame))


def _show_lists(rows: list[dict[str, Any]]) -> None:
    if not rows:
        return show("No item is left to recommend.")
    names = [name for name in rows[0] if name != "score"]
    lines = (
        [*(str("new" if row[name] is None else row[name]) for name in names), f"{row['score']:.4f}"]
        for row in rows
    )
    show_table([name.capitalize() for name in (*names, "score")], lines, labels=len(names))


def similar(
    run: SavedRun,
    item: Annotated[list[str], text_option("ID", "May be given several times.")],
    top: Top = "10",
    only: Only = None,
    block: Block = None,
    as_json: Json = False,
) -> None:
    """List the items that are most like an item."""
    length = parse_count(top, "--top")

    from ..recommender import Recommender

    rows = records(Recommender.load(run).similar_items(item, top=length, only=only, block=block))
    return show_json({"rows": rows}) if as_json else _show_lists(rows)


def explain(
    run: SavedRun,
    item: Annotated[str, text_option("ID", "The item whose score is explained.")],
    user: Annotated[str | None, text_option("ID", "For this user.")] = None,
    history: History = None,
    skip_unknown: SkipUnknown = False,
    at: At = None,
    more_of: MoreOf = None,
    less_of: LessOf = None,
    top: Annotated[int, typer.Option(min=1, help="Terms shown. --json has all.")] = 8,
    as_json: Json = False,
) -> None:
    """Split a served score into contributions: by prototype, and by the items of a history."""
    wishes = chosen(locals(), _WISHES)

    from ..recommender import Recommender
    from ..report.views import view

    model = Recommender.load(run)
    found = model.explain(user, item, history=_items(history), skip_unknown=skip_unknown, **wishes)
    title = dict(zip(model.run.split.item_ids, model.run.titles or (), strict=False)).get(item)
    if as_json:
        because = found.because
        reasons = {} if because is None else {"because": records(because), "bias": found.bias}
        named = {"user": user, "item": item, "title": title, "score": found.score}
        return show_json(named | {"rows": records(found.rows)} | reasons)
    show(f"{title or item}, for {user or 'the new user'}:")
    show_view(view(found, top=top), all_rows=True)


def _items(history: str | None) -> list[str] | None:
    """An id with a comma goes in double quotes."""
    if history is None:
        return None
    fields = csv.reader(history.splitlines(), skipinitialspace=True)
    return [name.strip() for line in fields for name in line if name.strip()]
