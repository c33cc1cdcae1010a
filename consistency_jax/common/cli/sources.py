"""The flags that say how to read a log, and the summary of what was read."""

from typing import Annotated, Any

import typer

from .terminal import show


def text_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


UserColumn = Annotated[str | None, text_option("COLUMN", "If its name is unusual.")]
OtherColumn = Annotated[str | None, text_option("COLUMN", "Likewise.")]
Columns = Annotated[
    str | None, text_option("A,B", "Column names for a log without a header, such as user,item.")
]
Encoding = Annotated[
    str | None, text_option("NAME", "Of text files, or FILE=NAME for one. [default: utf-8]")
]
Events = Annotated[str | None, text_option("A,B", "The kinds of event that count, or all.")]
Nulls = Annotated[str | None, text_option("missing|name", "What NULL, NaN or None stands for.")]
ItemSeparator = Annotated[str | None, text_option("TEXT", "Between items in a field, or none.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Count the rows that cannot be read, and go on.")
]
WeightColumn = Annotated[
    str | None, text_option("COLUMN", "Each row's strength, such as plays; values for a matrix.")
]
CountRepeats = Annotated[
    bool, typer.Option("--count-repeats", help="Rows of the same user and item add up.")
]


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
