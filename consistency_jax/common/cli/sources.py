"""The flags that say how to read a log, and the summary of what was read."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .terminal import show


def text_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


Encoding = Annotated[
    str | None, text_option("NAME", "Of text files, or FILE=NAME for one. [default: utf-8]")
]
Nulls = Annotated[str | None, text_option("missing|name", "What NULL, NaN or None stands for.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Count the rows that cannot be read, and go on.")
]
WeightColumn = Annotated[
    str | None, text_option("COLUMN", "Each row's strength, such as plays; values for a matrix.")
]
CountRepeats = Annotated[
    bool, typer.Option("--count-repeats", help="Rows of the same user and item add up.")
]


def _log_flags(
    user_column: Annotated[
        str | None, text_option("COLUMN", "Of users or sets, if unusual.")
    ] = None,
    item_column: Annotated[str | None, text_option("COLUMN", "Likewise.")] = None,
    rating_column: Annotated[str | None, text_option("COLUMN", "Likewise.")] = None,
    time_column: Annotated[str | None, text_option("COLUMN", "Likewise, none or order.")] = None,
    time_format: Annotated[
        str | None, text_option("FORM", "day-first, month-first, or a pattern such as %d/%m/%Y.")
    ] = None,
    events: Annotated[
        str | None, text_option("A,B", "The kinds of event that count, or all.")
    ] = None,
    nulls: Nulls = None,
    item_separator: Annotated[str | None, text_option("TEXT", "Between items, or none.")] = None,
    columns: Annotated[str | None, text_option("A,B", "Names, where a header is missing.")] = None,
    encoding: Encoding = None,
    skip_bad_rows: SkipBadRows = False,
) -> None: ...


def with_log_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags of a log in place of the parameter `reading`, which gets those given."""
    flags, own = (inspect.signature(function).parameters for function in (_log_flags, command))

    @functools.wraps(command)
    def extended(**options: Any) -> None:
        values = {name: options.pop(name) for name in flags}
        command(**options, reading={n: v for n, v in values.items() if v != flags[n].default})

    spread = (p for name in own for p in (flags.values() if name == "reading" else [own[name]]))
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])
    extended.__signature__ = signature  # type: ignore[attr-defined]
    return extended


def show_sources(sources: list[dict[str, Any]], dropped: dict[str, int]) -> None:
    for source in sources:
        parts = [f"{source['rows']:,} rows", source["layout"]]
        parts += [f"{role} from {name!r}" for role, name in source["columns"].items()]
        parts += [f"{count:,} skipped ({why})" for why, count in source["skipped"].items()]
        parts += [
            f"matches {found:,} of {total:,} {kind} ({found / max(total, 1):.1%})"
            for kind, (found, total) in source.get("matched", {}).items()
        ]
        show(f"Read {source['file']}: {'; '.join(parts)}")
    if reasons := [f"{count:,} ({why})" for why, count in dropped.items() if count]:
        show(f"Rows merged or left out: {', '.join(reasons)}")
