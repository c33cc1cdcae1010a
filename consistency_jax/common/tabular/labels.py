"""The rows of an item, user or artist file: a key, and what is said of it."""

import copy
import itertools
import re
from collections.abc import Sequence
from html.entities import html5
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, warn
from .columns import Role
from .layouts import ML_100K_GENRES
from .lists import check_elements, split_lists
from .options import MISSING, NO_SEPARATOR, ReadOptions
from .sources import open_table
from .spellings import spelled_as
from .table import EMPTY, NULLS, NULLS_REMEDY, Table

_TITLES = ("title", "movietitle"), ("name", "track", "trackname"), ("description",)
GROUP = Role("group", "group_by", (("group", "groups"), ("genre", "genres", "class")))
TITLE = Role("title", "", _TITLES)
ARTIST = Role("artist", "artist_column", (("artistname",), ("artist", "band"), ("name",)))
_TEXTS = TITLE.meaning, ARTIST.meaning
_ENTITY = re.compile(r"&(#\d+;|#[xX]\w+;|\w+;)")


def read_labels(
    file: Any, options: ReadOptions, key: Role, *roles: Role, among: Sequence[str] = ()
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """By meaning and then by key: a title or an artist, or else a list. Also the source record.

    Only the keys `among` some ids are kept, spelled as there.
    """
    with open_table(file, options, key) as table:
        columns, flags = {"id": (keyed := key.require(table))}, _genre_flags(table, roles)
        for role in (role for role in roles if not (flags and role.meaning == "group")):
            matches = role.matches(table.columns)
            column = matches[0] if matches and role.meaning in _TEXTS else role.find(table)
            columns |= {} if column is None else {role.meaning: column}
        table.load(*columns.values(), *flags)
        table.explode(keyed)
        table.resolved[key.option] = table.columns[keyed]
        for role in (role for role in roles if role.meaning == "group" and "group" in columns):
            table.resolved[role.option] = table.columns[columns["group"]]
            table.resolved["group_separator"] = options.group_separator
        source = table.describe(columns)
        keys, labels = _keys(table, keyed, key, among), dict[str, dict[str, Any]]()
        for meaning, column in list(columns.items())[1:]:
            is_text = meaning in _TEXTS
            texts = dict(zip(keys, table.text(column), strict=True)) if is_text else None
            labels[meaning] = texts or _lists(copy.copy(table), keyed, column, meaning == "group")
        for flag in flags:
            for name, value in zip(keys, table.text(flag), strict=True):
                groups = labels.setdefault("group", {}).setdefault(name, [])
                groups += [table.columns[flag]] * (value == "1")
    return labels, source


def _keys(table: Table, column: int, key: Role, among: Sequence[str]) -> list[str]:
    keys, known = table.as_text(table.values[column]), pa.array(among, pa.string())
    table.check_unrounded(column, keys)
    # A catalogue may dwarf the log, so it stays in Arrow unless some id needs a closer look.
    if pc.is_in(known, keys).false_count:
        spelled = spelled_as(among, keys.to_pylist(), table.name, table.options.distinct_ids)
        table.values[column] = keys = pa.chunked_array([spelled])
    if len(rows := np.flatnonzero(pc.is_in(keys, known))):
        table.take(rows)
    elif among:
        unlike = f"its ids look like {keys[0].as_py()!r}, not {among[-1]!r}. See `{key.option}`."
        if table.options.distinct_ids is None:
            raise InputError(f"{table.name} describes nothing in the log: {unlike}")
        warn(f"{table.name} describes nothing in the run or the new log: {unlike}")
    return table.text(column)


def _genre_flags(table: Table, roles: Sequence[Role]) -> list[int]:
    """MovieLens-100K has a column of 0 or 1 for each genre."""
    names = [(role.chosen or "genres").casefold() for role in roles if role.meaning == "group"]
    has_flags = tuple(table.columns[-len(ML_100K_GENRES) :]) == ML_100K_GENRES
    is_wanted = has_flags and names in (["genre"], ["genres"])
    return [table.columns.index(genre) for genre in ML_100K_GENRES[1:] if is_wanted]


def _lists(table: Table, key: int, column: int, are_groups: bool) -> dict[str, list[str]]:
    table.values, table.skipped = {c: table.values[c] for c in (key, column)}, table.skipped.copy()
    separator, nulls = table.options.group_separator if are_groups else "|", table.options.nulls
    lists: dict[str, list[str]] = {name: [] for name in table.text(key)}
    if not (is_listed := split_lists(table, column)):
        fields = [_split(field, separator) for field in table.text(column)]
        table.values[column] = pa.chunked_array([fields])
    if not len(pc.list_flatten(table.values[column])):
        return lists
    table.explode(column)
    labels, codes = table.codes(table.values[column])
    if is_listed:
        check_elements(table, column, labels, codes)
    if are_groups and nulls is None:
        table.refuse_any(np.isin(labels, NULLS)[codes], column, "plainly a group", NULLS_REMEDY)
    names = set(labels)
    for mark in ",/" * (not is_listed and not separator):
        is_joined = [mark in n and names.issuperset(map(str.strip, n.split(mark))) for n in labels]
        remedy = f"Give `group_separator='{mark}'` to split it, or else `group_separator='|'`."
        table.refuse_any(np.array(is_joined)[codes], column, "plainly one group", remedy)
    names -= {*EMPTY, "(no genres listed)", *(NULLS if nulls == MISSING else ())}
    for name, code in zip(table.text(key), codes, strict=True):
        lists[name] += [labels[code]] * (labels[code] in names)
    return lists


def _split(field: str, separator: str | None) -> list[str]:
    """By default at `|` and `;`, but not at the end of HTML's `&amp;`."""
    if separator:
        return [field] if separator == NO_SEPARATOR else field.split(separator)
    ends = {m.end() for m in _ENTITY.finditer(field) if m[1][0] == "#" or m[1] in html5}
    cuts = [0, *(m.end() for m in re.finditer("[|;]", field) if m.end() not in ends)]
    return [field[a : b - 1] for a, b in itertools.pairwise([*cuts, len(field) + 1])]
