"""The data set that a command names, and the flags for its groups."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from consistency_jax.common.cli.options import parse_optional_count
from consistency_jax.common.cli.sources import text_option
from consistency_jax.common.errors import InputError

from ..names import SYNTHETIC

if TYPE_CHECKING:
    from ..data.dataset import Dataset

ItemFile = Annotated[Path | None, typer.Option(help="A file of items.")]
GroupBy = Annotated[str | None, text_option("COLUMN", "The item file's column of groups.")]
ItemFileId = Annotated[str | None, text_option("COLUMN", "The item file's column of ids.")]
ItemFeatures = Annotated[
    str | None, text_option("A,B", "Its columns that describe items, which then need no history.")
]
ArtistFile = Annotated[Path | None, typer.Option(help="Groups by the artist's name.")]
ArtistColumn = Annotated[str | None, text_option("COLUMN", "Its column of names, if unusual.")]
UserFile = Annotated[Path | None, typer.Option(help="A file of users.")]
UserGroupBy = Annotated[str | None, text_option("COLUMN", "The user file's column of groups.")]
UserFileId = Annotated[str | None, text_option("COLUMN", "The user file's column of ids.")]
GroupSeparator = Annotated[
    str | None, text_option("TEXT", "Between the groups in a field, or none. [default: | and ;]")
]
Under = Annotated[str | None, text_option("A,B", "Under-represented groups.")]
Over = Annotated[str | None, text_option("C,D", "Over-represented groups.")]
InclusionTarget = Annotated[
    str | None, text_option("TARGET", "demand (the default), catalogue, or shares: BR=0.02,NL=1%.")
]
InclusionBy = Annotated[
    str | None, text_option("NAME", "groups or popularity. [default: groups, if there are any]")
]
InclusionFloors = Annotated[
    str | None, text_option("A,B=1%", "Lift these groups alone, and lower no small group.")
]
InclusionUngrouped = Annotated[
    str | None,
    text_option("NAME", "Items in no group get the rest (default), or keep their share."),
]
Cutoffs = Annotated[
    str | None, text_option("LIST", "Also report full Recall, NDCG and HR at these list lengths.")
]

_COUNTS = ("epochs", "dim", "min_user", "min_item")
Grouped = TypeVar("Grouped", bound=Any)


def chosen(flags: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of a command's `locals()` that have these names, and were given."""
    values = {name: flags.get(name) for name in names}
    for name in (name for name in _COUNTS if name in values):
        values[name] = parse_optional_count(values[name], "--" + name.replace("_", "-"))
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


def read_dataset(
    data: Path, options: dict[str, Any], under: Sequence[str], over: Sequence[str]
) -> "Dataset":
    """`options` are those of `load_dataset`."""
    from ..data.readers.loader import load_dataset
    from ..data.synthetic import synthetic_dataset

    if str(data) != SYNTHETIC or data.exists():
        dataset = load_dataset(data, **options)
    elif options:
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"--{flag} applies to files, not to the synthetic catalogue.")
    else:
        dataset = synthetic_dataset()
    return with_roles(dataset, under, over)


def with_roles(owner: Grouped, under: Sequence[str], over: Sequence[str]) -> Grouped:
    """Mark groups of items, or of users if no group of items has the first name."""
    if not under and not over:
        return owner
    sides = [side for side in ("groups", "user_groups") if getattr(owner, side) is not None]
    if not sides:
        raise InputError("--under and --over need groups: give --item-file and --group-by.")
    first = [*under, *over][0].casefold()
    side = next((s for s in sides if first in map(str.casefold, getattr(owner, s).names)), sides[0])
    return dataclasses.replace(
        owner, **{side: getattr(owner, side).compared(under=under, over=over)}
    )
