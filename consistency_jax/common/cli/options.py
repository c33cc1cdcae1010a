"""Options, and the ways of writing numbers, that all commands share."""

import math
from typing import Annotated

import typer

from ..errors import InputError

_LONGEST_LIST = 10_000

AllRows = Annotated[bool, typer.Option("--all-rows", help="Show long tables whole.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of all random draws.")]


def parse_count(text: str, flag: str) -> int:
    """A whole number, also in the form `1e6`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number.is_integer() or abs(number) > 2**53:
        raise InputError(f"{flag} takes whole numbers such as 200 or 1e6, not {text!r}.")
    return int(number)


def parse_optional_count(text: str | None, flag: str) -> int | None:
    return None if text is None else parse_count(text, flag)


def parse_counts(text: str, flag: str) -> list[int]:
    """Distinct whole numbers, from values and inclusive ranges.

    >>> parse_counts("2:4,10,1e3", "--k")
    [2, 3, 4, 10, 1000]
    """
    counts: list[int] = []
    for part in text.split(","):
        ends = [parse_count(end, flag) for end in part.split(":")]
        if len(ends) > 2 or ends[0] > ends[-1]:
            raise InputError(f"{flag} takes a range as low:high, such as 2:50, not {part!r}.")
        if len(counts) + ends[-1] - ends[0] >= _LONGEST_LIST:
            raise InputError(f"{flag} takes at most {_LONGEST_LIST:,} values; {text} has more.")
        counts += range(ends[0], ends[-1] + 1)
    return list(dict.fromkeys(counts))


def parse_names(text: str | None) -> list[str]:
    """The names in a comma-separated list."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
