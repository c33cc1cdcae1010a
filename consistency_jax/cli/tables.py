"""The flags that name a table and its sets, for `audit` and `repair`."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.cli.sources import text_option
from ..common.cli.terminal import say
from ..common.errors import InputError, warn

if TYPE_CHECKING:
    from ..common.tabular.options import ReadOptions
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
TimeColumn = Annotated[str | None, text_option("COLUMN", "To find the latest rating; or none.")]
TimeFormat = Annotated[str | None, text_option("FORM", "Of dates that are unclear.")]
MinRating = Annotated[float | None, text_option("R", "For an item to be in a set.")]


def as_flags(finding: str) -> str:
    """A finding names arguments, as an error does."""
    return re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), finding)


def warn_if_idle(differs: dict[str, bool]) -> None:
    """`differs` says of each flag of a search whether it has left its default."""
    for flag in filter(differs.get, differs):
        warn(f"{flag} has no effect with --apply, which makes no search.")


def log_options(flags: Mapping[str, Any]) -> "ReadOptions":
    """From a command's arguments by name."""
    from ..common.tabular.options import ReadOptions

    return ReadOptions(**{name: flags[name] for name in flags if hasattr(ReadOptions, name)})


def read_table(
    table: Path, column: str | None, ids: str | None, encoding: str | None, least_rows: int = 2
) -> "Embeddings":
    from ..io.embeddings.loader import find_embeddings

    read = find_embeddings(table, column, ids, encoding, least_rows)
    say(read.summary(table))
    return read.table


def read_table_and_sets(
    flags: Mapping[str, Any], least_rows: int = 2
) -> tuple["Embeddings", "Sets | None"]:
    from ..common.tabular.options import NO_TIMES, ReadOptions
    from ..io.sets import read_sets

    options, sets, skip_unknown = log_options(flags), flags["sets"], flags["skip_unknown"]
    plain = ReadOptions(encoding=options.encoding, nulls=options.nulls)
    if sets is None and (skip_unknown or options != plain):
        raise InputError("The flags that describe a log need --sets.")
    table = read_table(flags["table"], flags["column"], flags["ids"], options.encoding, least_rows)
    # Only the latest of several ratings needs the times.
    if options.min_rating is None:
        options = dataclasses.replace(options, time_column=NO_TIMES)
    return table, sets and read_sets(sets, table, options, skip_unknown=skip_unknown)
