"""The flags that name a table and its sets."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.cli.sources import text_option
from ..common.cli.terminal import say
from ..common.errors import InputError, warn

if TYPE_CHECKING:
    from ..common.tabular.options import ReadOptions
    from ..io.embeddings.base import Embeddings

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
MinRating = Annotated[float | None, text_option("R", "For an item to be in a set.")]


def as_flags(finding: str) -> str:
    """A finding names arguments, as an error does."""
    return re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), finding)


def warn_if_idle(differs: dict[str, bool]) -> None:
    """`differs` says of each flag of a search whether it has left its default."""
    for flag in filter(differs.get, differs):
        warn(f"{flag} has no effect with --apply, which makes no search.")


def read_table(
    table: Path, column: str | None, ids: str | None, encoding: str | None, least_rows: int = 2
) -> "Embeddings":
    from ..io.embeddings.loader import find_embeddings

    read = find_embeddings(table, column, ids, encoding, least_rows)
    say(read.summary(table))
    return read.table


def log_options(
    sets: Path | None, skip_unknown: bool, min_rating: float | None, reading: dict[str, Any]
) -> "ReadOptions":
    from ..common.tabular.options import ReadOptions

    is_for_log = skip_unknown or min_rating is not None or reading.keys() - {"encoding", "nulls"}
    if sets is None and is_for_log:
        raise InputError("The flags that describe a log need --sets.")
    return ReadOptions(**reading, min_rating=min_rating)


@contextlib.contextmanager
def attempt(job: str) -> Iterator[None]:
    """The core knows no file's name, so its refusals get the `job` before them."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot {job}. {error}") from None
