"""The groups and titles of a log's items and users."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from consistency_jax.common.errors import InputError, warn
from consistency_jax.common.tabular.columns import ITEM, USER, Role, simplify, wanted
from consistency_jax.common.tabular.labels import GROUP, Labels, has_groups, read_labels
from consistency_jax.common.tabular.layouts import MUSIC, Folder
from consistency_jax.common.tabular.options import Reading
from consistency_jax.common.tabular.sources import Wanted, open_table
from consistency_jax.common.tabular.table import Table

from ..groups import Groups
from ..interactions import Interactions, item_counts
from .artists import join_by_name

_TITLE = Role("title", "", (("title", "movietitle"), ("name", "track", "trackname")))
_ARTIST = Role("artist", "`artist_column`", (("artistname",), ("artist", "band"), ("name",)))


@dataclasses.dataclass(frozen=True, eq=False)
class GroupOptions:
    """The options of `load_dataset` that concern groups."""

    item_file: Any = None
    group_by: str | None = None
    item_file_id: str | None = None
    artist_file: Any = None
    artist_column: str | None = None
    user_file: Any = None
    user_group_by: str | None = None
    user_file_id: str | None = None
    group_separator: str | None = None
    needs_groups: bool = dataclasses.field(default=True, kw_only=True)
    """Whether an item file has no other use."""
    is_partial: bool = dataclasses.field(default=False, kw_only=True)
    """Whether the files add to what is known, and so need not describe anything."""

    def checked(self, files: Folder) -> "GroupOptions":
        """Refuse what cannot be met, before the log is read."""
        has_items = self.item_file is not None or files.items is not None
        has_users = self.user_file is not None or self.user_group_by is not None
        for name, is_used, needed in (
            ("item_file_id", has_items, "an `item_file`"),
            ("user_file_id", has_users, "a `user_file`"),
            ("group_separator", has_items or has_users, "an `item_file` or a `user_file`"),
            (
                "artist_column",
                self.artist_file is not None or files.family in MUSIC,
                "an `artist_file`",
            ),
        ):
            if getattr(self, name) is not None and not is_used:
                warn(f"`{name}` has no effect without {needed}.")
        is_for_users = self.user_file is not None and self.user_group_by is None
        if is_for_users and self.group_by and self.item_file is None and self.artist_file is None:
            return dataclasses.replace(self, group_by=None, user_group_by=self.group_by)
        if self.item_file is None and files.items is None:
            if self.artist_file is not None:
                raise InputError("`artist_file` needs an `item_file` that names each artist.")
            if self.group_by is not None:
                raise InputError(f"`group_by` {self.group_by} needs an `item_file` that holds it.")
        if self.user_group_by and self.user_file is None and files.users is None:
            raise InputError(f"`user_group_by` {self.user_group_by} needs a `user_file`.")
        return self


class Description(NamedTuple):
    groups: Groups | None = None
    titles: tuple[str, ...] | None = None
    user_groups: Groups | None = None
    sources: tuple[dict[str, Any], ...] = ()


def describe(
    log: Interactions,
    asked: GroupOptions,
    files: Folder,
    reading: Reading,
    names: Mapping[str, str],
) -> Description:
    """`names` are the log's own for its users and items: the best guesses at the files' keys."""
    reading = reading.for_other_files()
    known = _describe_items(log, asked, files, reading, simplify(names["item"]))
    if asked.item_file is not None and files.items is not None:
        known = _with_titles(known, log, files.items, reading, simplify(names["item"]))
    if asked.user_file is None and asked.user_group_by is None:
        return known
    key = _key(USER, "`user_file_id`", simplify(names["user"])).named(asked.user_file_id)
    group = dataclasses.replace(GROUP, argument="`user_group_by`", chosen=asked.user_group_by)
    source = files.users if asked.user_file is None else asked.user_file
    with open_table(source, wanted(key), reading) as table:
        users = _labels_of(log.user_ids, asked, table, key, group)
    groups = _groups(log.user_ids, users, "users", group, asked)
    return known._replace(user_groups=groups, sources=(*known.sources, users.source))


def _with_titles(
    known: Description, log: Interactions, catalogue: Any, reading: Reading, own_name: str
) -> Description:
    """The folder's own titles serve where the item file gives none."""
    if known.titles and all(known.titles):
        return known
    key = item_key(own_name)
    try:
        with open_table(catalogue, wanted(key), reading) as table:
            items = read_labels(table, key, None, _TITLE, among=log.item_ids)
    except InputError as error:
        warn(f"The folder's own titles are left out: {error}")
        return known
    if (titles := _titles(log, items)) is None:
        return known
    titles = tuple(a or b for a, b in zip(known.titles or titles, titles, strict=True))
    is_listed = items.source["file"] in (source["file"] for source in known.sources)
    return known._replace(titles=titles, sources=(items.source,) * (not is_listed) + known.sources)


def _describe_items(
    log: Interactions, asked: GroupOptions, files: Folder, reading: Reading, own_name: str
) -> Description:
    if (source := files.items if asked.item_file is None else asked.item_file) is None:
        return Description()
    key = item_key(own_name).named(asked.item_file_id)
    if asked.artist_file is not None:
        return _by_artist(log, source, asked.artist_file, key, asked, reading)
    group, artist = GROUP.named(asked.group_by), _ARTIST.named(asked.artist_column)
    # Beside a music data set, the item file may be a table of artists' names.
    may_be_names = files.family in MUSIC and files.items and asked.item_file is not None
    header = wanted(key)
    if may_be_names:
        header = Wanted(lambda n: bool(key.matches(n) or artist.matches(n)), header.description)
    with open_table(source, header, reading) as table:
        has_ids = asked.item_file_id or {own_name, "itemid"} & set(map(simplify, table.columns))
        if may_be_names and not has_ids and artist.matches(table.columns):
            return _by_artist(log, files.items, source, key, asked, reading)
        is_asked = (
            asked.item_file is not None and asked.needs_groups
        ) or asked.group_by is not None
        chosen = group if is_asked or has_groups(table, group) else None
        items = _labels_of(log.item_ids, asked, table, key, chosen, _TITLE)
    has_any = is_asked or any((items.groups or {}).values())
    groups = _groups(log.item_ids, items, "items", group, asked) if has_any else None
    return Description(groups, _titles(log, items), sources=(items.source,))


def _by_artist(
    log: Interactions,
    catalogue: Any,
    artists: Any,
    key: Role,
    asked: GroupOptions,
    reading: Reading,
) -> Description:
    group, artist = GROUP.named(asked.group_by), _ARTIST.named(asked.artist_column)
    with open_table(catalogue, wanted(key), reading) as table:
        own = artist if artist.matches(table.columns) else _ARTIST
        own.require(table)
        items = _labels_of(log.item_ids, asked, table, key, None, _TITLE, own)
    either = Wanted(lambda n: bool(artist.matches(n) or _ARTIST.matches(n)), artist.describe())
    with open_table(artists, either, reading) as table:
        own = artist if artist.matches(table.columns) else _ARTIST
        named = read_labels(table, own, group, separator=asked.group_separator)
    names = [items.texts["artist"].get(item, "") for item in log.item_ids]
    lists, matched, ambiguous = join_by_name(names, item_counts(log.matrix), named.groups or {})
    skipped = named.source["skipped"] | ({"ambiguous name": ambiguous} if ambiguous else {})
    source = named.source | {"matched": matched, "skipped": skipped}
    joined = Labels(dict(zip(log.item_ids, lists, strict=True)), {}, source)
    groups = _groups(log.item_ids, joined, "items", group, asked)
    return Description(groups, _titles(log, items), sources=(items.source, source))


def _labels_of(
    ids: Sequence[str],
    asked: GroupOptions,
    table: Table,
    key: Role,
    group: Role | None,
    *others: Role,
) -> Labels:
    among = None if asked.is_partial else ids
    found = read_labels(table, key, group, *others, among=among, separator=asked.group_separator)
    keys = found.groups or next(iter(found.texts.values()), {})
    if among is None and keys and keys.keys().isdisjoint(ids):
        warn(
            f"{table.name} describes nothing in the run or the new log: its ids look like "
            f"{next(iter(keys))!r}, and the run's like {ids[-1]!r}. An item joins with its first "
            "pair, or by `item_features`."
        )
    return found


def item_key(own_name: str) -> Role:
    """The column of ids in an item file, given the log's name for its items."""
    return _key(ITEM, "`item_file_id`", own_name)


def _key(role: Role, argument: str, own_name: str) -> Role:
    tiers = (own_name,), (f"{own_name}id",), *role.tiers[:2], ("id",), *role.tiers[2:]
    is_of_a_kind = bool(role.guess([own_name]))

    def guess(names: Sequence[str]) -> list[int]:
        # A log of artists must not be joined to a file of tracks.
        return [
            c
            for c in role.guess(names)
            if not is_of_a_kind or simplify(names[c])[:3] == own_name[:3]
        ]

    return Role(f"{role.meaning} id", argument, tiers, guess)


def _titles(log: Interactions, items: Labels) -> tuple[str, ...] | None:
    titles = items.texts.get("title")
    return None if titles is None else tuple(titles.get(item, "") for item in log.item_ids)


def _groups(
    ids: Sequence[str], labels: Labels, kind: str, group: Role, asked: GroupOptions
) -> Groups:
    groups = Groups.from_labels(ids, labels.groups or {})
    if not groups.names and not asked.is_partial:
        raise InputError(
            f"{labels.source['file']}: column {labels.source['columns'].get('group')!r} gives none "
            f"of the {len(ids):,} {kind} a group. Name another column with {group.argument}."
        )
    return groups
