"""The rows of an item, user or artist file: a key, and what is said of it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection
from html.entities import html5
from typing import Any, NamedTuple

from ..errors import InputError, warn
from .columns import Role
from .layouts import ML_100K_GENRES
from .lists import FLATTEN, FRAGMENT, as_list
from .table import EMPTY, Table

GROUP = Role("group", "`group_by`", (("group", "groups"), ("genre", "genres", "class")))
_NO_GROUP = (*EMPTY, "(no genres listed)")
_ENTITY = re.compile(r"&(#\d+;|#[xX]\w+;|\w+;)")


class Labels(NamedTuple):
    groups: dict[str, list[str]] | None
    texts: dict[str, dict[str, str]]
    """Further columns by meaning, each by key."""
    source: dict[str, Any]


def read_labels(
    table: Table,
    key: Role,
    group: Role | None,
    *others: Role,
    among: Collection[str] | None = None,
    separator: str | None = None,
) -> Labels:
    """`among` drops the rows of other keys early, since a catalogue may dwarf the log."""
    keyed = key.require(table)
    found = {role.meaning: c[0] for role in others if (c := role.matches(table.columns))}
    flags = _genre_flags(table, group)
    grouped = group.require(table) if group and not flags else None
    table.load(keyed, grouped, *flags, *found.values())
    source = table.describe(id=keyed, group=grouped, **found)
    if among is not None:
        example = table.value(0, keyed)
        if not table.restrict(keyed, among):
            raise InputError(
                f"{table.name} describes nothing in the log: its ids look like {example!r}, and "
                f"the log's like {next(iter(among))!r}. Name its id column with {key.argument}."
            )
    keys = table.text(keyed)
    texts = {name: dict(zip(keys, table.text(c), strict=True)) for name, c in found.items()}
    if grouped is not None:
        lists = _lists(table, grouped, separator)
    elif flags:
        rows = zip(*map(table.text, flags), strict=True)
        lists = [
            [table.columns[c] for c, v in zip(flags, r, strict=True) if v == "1"] for r in rows
        ]
    else:
        return Labels(None, texts, source)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, own in zip(keys, lists, strict=True):
        groups[name] += [label for label in map(str.strip, own) if label not in _NO_GROUP]
    if grouped is not None:
        table.warn_of_nulls(grouped, itertools.chain.from_iterable(groups.values()), "a group")
    return Labels(dict(groups), texts, source)


def has_groups(table: Table, group: Role) -> bool:
    return bool(group.matches(table.columns) or _genre_flags(table, group))


def _genre_flags(table: Table, group: Role | None) -> list[int]:
    """MovieLens-100K has a column of 0 or 1 for each genre."""
    is_wanted = group and (group.chosen or "genres").casefold() in ("genre", "genres")
    if not is_wanted or tuple(table.columns[-len(ML_100K_GENRES) :]) != ML_100K_GENRES:
        return []
    return [table.columns.index(genre) for genre in ML_100K_GENRES[1:]]


def _lists(table: Table, column: int, separator: str | None) -> list[list[str]]:
    is_sequence = separator is None and table.columns[column].endswith("_seq")
    if listed := as_list(table, column, is_promised=is_sequence):
        query = f"SELECT coalesce({listed}::VARCHAR[], []) FROM fields"
        lists = [list(filter(None, own)) for (own,) in table.database.sql(query).fetchall()]
        for row, own in enumerate(lists):
            if any(re.match(FRAGMENT, name) for name in own):
                table.refuse(row, column, "a list of groups", FLATTEN)
        return lists
    if separator == "none":
        return [[field] for field in table.text(column)]
    if separator:
        return [field.split(separator) for field in table.text(column)]
    lists = [_split(field) for field in table.text(column)]
    names = {name.strip() for own in lists for name in own}
    for name, mark in itertools.product(sorted(names), ",/"):
        if mark in name and names.issuperset(map(str.strip, name.split(mark))):
            warn(f"{table.name}: {name!r} is one group. `group_separator='{mark}'` splits it.")
            break
    return lists


def _split(field: str) -> list[str]:
    """At `|` and `;`, but not at the end of HTML's `&amp;`."""
    ends = {m.end() for m in _ENTITY.finditer(field) if m[1][0] == "#" or m[1] in html5}
    cuts = [0, *(m.end() for m in re.finditer("[|;]", field) if m.end() not in ends)]
    return [field[a : b - 1] for a, b in itertools.pairwise([*cuts, len(field) + 1])]
