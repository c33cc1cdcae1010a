"""The flags that name a table and its sets, for `audit` and `repair`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.cli.options import parse_names
from ..common.cli.sources import text_option
from ..common.cli.terminal import say
from ..common.errors import InputError, warn

if TYPE_CHECKING:
    from ..io.embeddings.base import Embeddings
    from ..io.sets import Sets

Table = Annotated[
    Path, typer.Argument(help=".npy, .npz, safetensors, Parquet, CSV, word vectors or a saved run.")
]
Column = Annotated[str | None, text_option("NAME", "One of several tables in a file.")]
SetFile = Annotated[Path | None, typer.Option("--sets", help="A log with one set per user.")]
Ids = Annotated[
    str | None, text_option("NAME", "The table's column of ids, a file of ids, or none.")
]
SkipUnknown = Annotated[
    bool, typer.Option("--skip-unknown", help="Leave out items that the table lacks.")
]
SetColumn = Annotated[str | None, text_option("COLUMN", "That names each set.")]
ItemColumn = Annotated[str | None, text_option("COLUMN", "If its name is unusual.")]
MinRating = Annotated[float | None, text_option("R", "For an item to be in a set.")]


def as_flags(finding: str) -> str:
    """A finding names arguments, as an error does."""
    return re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), finding)


def warn_if_idle(differs: dict[str, bool]) -> None:
    """`differs` says of each flag of a search whether it has left its default."""
    for flag in filter(differs.get, differs):
        warn(f"{flag} has no effect with --apply, which makes no search.")


def read_table_and_sets(
    table: Path,
    column: str | None,
    ids: str | None,
    sets: Path | None,
    skip_unknown: bool,
    roles: tuple[str | None, str | None, str | None],
    min_rating: float | None,
    columns: str | None,
    encoding: str | None,
    skip_bad_rows: bool,
    least_rows: int = 2,
) -> tuple["Embeddings", "Sets | None"]:
    """`roles` names the log's columns of sets, items and ratings."""
    from ..common.tabular.events import NO_TIMES, Log
    from ..common.tabular.options import Reading
    from ..io.embeddings.loader import find_embeddings
    from ..io.sets import read_sets

    reading = Reading(tuple(parse_names(columns)) or None, encoding, None, skip_bad_rows)
    log = Log(roles[0], roles[1], NO_TIMES, roles[2], min_rating, reading)
    plain = Log(time_column=NO_TIMES, reading=Reading(None, encoding))
    if sets is None and (skip_unknown or log != plain):
        raise InputError("The flags that describe a log need --sets.")
    found = find_embeddings(table, column, ids, encoding, least_rows)
    say(found.summary(table))
    loaded = found.table
    return loaded, None if sets is None else read_sets(sets, loaded, log, skip_unknown=skip_unknown)
