"""`protomf recommend` and `protomf explain`"""

import csv
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_count
from consistency_jax.common.cli.sources import (
    Columns,
    CountRepeats,
    Encoding,
    Events,
    ItemSeparator,
    Nulls,
    OtherColumn,
    SkipBadRows,
    show_sources,
    text_option,
)
from consistency_jax.common.cli.terminal import progress_bar, records, show, show_json, show_table
from consistency_jax.common.errors import InputError
from consistency_jax.common.files import check_free

from .datasets import given
from .saved import SavedRun

History = Annotated[str | None, text_option("ID,ID", "A new user's items, oldest first.")]
SkipUnknown = Annotated[
    bool,
    typer.Option("--skip-unknown", help="Drop and count a history's items that the run lacks."),
]
_SUFFIXES = (".csv", ".tsv", ".parquet")
_SHOWN_ITEMS = 3


def recommend(
    run: SavedRun,
    user: Annotated[list[str] | None, text_option("ID", "May be given several times.")] = None,
    history: History = None,
    histories: Annotated[Path | None, typer.Option(help="A log of many new users.")] = None,
    skip_unknown: SkipUnknown = False,
    everyone: Annotated[
        bool, typer.Option("--all", help="Every user. --out alone means it too.")
    ] = False,
    top: Annotated[str, text_option("N", "The length of each list.")] = "10",
    only: Annotated[Path | None, typer.Option(help="The items to list, one id a line.")] = None,
    block: Annotated[Path | None, typer.Option(help="Items never to list, likewise.")] = None,
    exclude: Annotated[
        Path | None, typer.Option(help="A log of further pairs to leave out.")
    ] = None,
    allow_seen: Annotated[
        bool, typer.Option("--allow-seen", help="Also list the items that a user has.")
    ] = False,
    user_column: Annotated[str | None, text_option("COLUMN", "Of those logs, if unusual.")] = None,
    item_column: OtherColumn = None,
    time_column: Annotated[str | None, text_option("COLUMN", "Of --histories.")] = None,
    time_format: Annotated[str | None, text_option("FORM", "Of --histories.")] = None,
    rating_column: Annotated[str | None, text_option("COLUMN", "Of --histories.")] = None,
    weight_column: Annotated[str | None, text_option("COLUMN", "Of --histories.")] = None,
    count_repeats: CountRepeats = False,
    min_rating: Annotated[
        float | None, text_option("R", "Of --histories. [default: the run's]")
    ] = None,
    events: Events = None,
    nulls: Nulls = None,
    item_separator: ItemSeparator = None,
    columns: Columns = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .parquet file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the best items that a user does not have yet."""
    length = parse_count(top, "--top")
    asked = bool(user) + (history is not None) + (histories is not None) + everyone
    if asked > 1 or not (asked or out):
        raise InputError("Give one of --user ID, --history ID,ID, --histories FILE and --all.")
    of_both = given(user_column=user_column, item_column=item_column, columns=columns)
    of_both |= given(encoding=encoding, skip_bad_rows=skip_bad_rows or None)
    of_both |= given(nulls=nulls, item_separator=item_separator)
    reading = of_both | given(time_column=time_column, time_format=time_format, events=events)
    reading |= given(min_rating=min_rating, rating_column=rating_column)
    reading |= given(weight_column=weight_column, count_repeats=count_repeats or None)
    if histories is None and (idle := reading.keys() - (of_both if exclude else ())):
        raise InputError(f"`{min(idle)}` says how to read --histories, so it needs that.")
    if out is not None:
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--out must end in {' or '.join(_SUFFIXES)}, unlike {out}.")
        check_free(out.parent, [out.name], overwrite=overwrite)

    # JAX keeps only compilations of over a second, and a list's are shorter, yet most of its time.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

    from ..io.known_users import stored_lists
    from ..io.requests import read_histories, read_ids

    rules = {"only": read_ids(only), "block": read_ids(block), "allow_seen": allow_seen}
    is_plain = exclude is None and out is None and not skip_unknown
    if user and is_plain and (rows := stored_lists(run, user, top=length, **rules)) is not None:
        return show_json({"rows": rows}) if as_json else _show_lists(rows)

    from ..data.readers.exclusions import read_exclusions
    from ..io.lists import save_lists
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
            **rules,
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


def explain(
    run: SavedRun,
    item: Annotated[str, text_option("ID", "The item whose score is explained.")],
    user: Annotated[str | None, text_option("ID", "For this user.")] = None,
    history: History = None,
    skip_unknown: SkipUnknown = False,
    top: Annotated[int, typer.Option(min=1, help="Terms shown. --json has all.")] = 8,
    as_json: Json = False,
) -> None:
    """Split a served score into contributions: by prototype, and by the items of a history."""
    from ..recommender import Recommender

    model = Recommender.load(run)
    found = model.explain(user, item, history=_items(history), skip_unknown=skip_unknown)
    (score, rows), because = found, found.because
    titles = dict(zip(model.run.split.item_ids, model.run.titles or (), strict=False))
    if as_json:
        named = {"user": user, "item": item, "title": titles.get(item)}
        reasons = {} if because is None else {"because": records(because), "bias": found.bias}
        show_json(named | {"score": score, "rows": records(rows)} | reasons)
        return
    show(f"The score of {titles.get(item) or item} for {user or 'the new user'} is {score:.4f}.")
    if because is not None:
        _show_because(records(because), found.bias or 0.0, top)
    if (rows["kind"] == "history").any() and because is not None:
        return
    lines = [_line(row) for row in records(rows[:top])]
    if len(rest := rows[top:]):
        sums = (f"{rest[name].sum():+.4f}" for name in ("contribution", "specific"))
        lines.append([f"{len(rest)} others", "", "", *sums])
    show_table(
        ("Term", "Nearest items", "Their groups", "Contribution", "Specific"), lines, labels=3
    )
    show("Contributions sum to the score. Specific is what an average user or item would not have.")


def _show_because(rows: list[dict[str, Any]], bias: float, top: int) -> None:
    parts = [(row.get("title") or row["item"], row["contribution"]) for row in rows[:top]]
    if rest := rows[top:]:
        parts.append((f"{len(rest):,} other items", sum(row["contribution"] for row in rest)))
    lines = [[name, f"{value:+.4f}"] for name, value in (*parts, ("For any user", bias))]
    show_table(("Because of", "Contribution"), lines, labels=1)


def _line(row: dict[str, Any]) -> list[str]:
    from ..recommender import item_names, term_name

    items = item_names(row)[:_SHOWN_ITEMS]
    figures = (f"{row[name]:+.4f}" for name in ("contribution", "specific"))
    return [
        term_name(row) + ("" if row["shared"] else " (not shared)"),
        "; ".join(items),
        ", ".join(row["groups"]),
        *figures,
    ]


def _items(history: str | None) -> list[str] | None:
    """An id with a comma goes in double quotes."""
    if history is None:
        return None
    fields = csv.reader(history.splitlines(), skipinitialspace=True)
    return [name.strip() for line in fields for name in line if name.strip()]
