"""The groups, titles and features of a log's items and users."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.columns import ITEM, USER, Role, simplify
from consistency_jax.common.tabular.labels import ARTIST, GROUP, TITLE, read_labels
from consistency_jax.common.tabular.layouts import Folder
from consistency_jax.common.tabular.options import ReadOptions

from ..dataset import Dataset
from ..groups import Groups
from ..interactions import Interactions, item_counts
from .artists import join_by_name
from .recorded import ARTISTS, ITEMS, LOG, USERS, Sources, recorded


@dataclasses.dataclass(frozen=True, eq=False)
class GroupOptions:
    """The options of `load_dataset` that concern other files than the log."""

    item_file: Any = None
    group_by: str | None = None
    item_file_id: str | None = None
    artist_file: Any = None
    artist_column: str | None = None
    user_file: Any = None
    user_group_by: str | None = None
    user_file_id: str | None = None
    item_features: Any = None
    earlier: Sources | None = dataclasses.field(default=None, kw_only=True)
    """The sources of a run that the files add to. They then need not describe anything."""

    def checked(self, files: Folder) -> "GroupOptions":
        """Refuse what cannot be met, before the log is read."""
        is_for_users = self.user_file is not None and self.user_group_by is None
        if is_for_users and self.group_by and self.item_file is None and self.artist_file is None:
            return dataclasses.replace(self, group_by=None, user_group_by=self.group_by)
        for name in ("artist_file", "group_by"):
            if getattr(self, name) is not None and self.item_file is None and files.items is None:
                raise InputError(f"`{name}` needs an `item_file`.")
        if self.user_group_by and self.user_file is None and files.users is None:
            raise InputError(f"`user_group_by` {self.user_group_by} needs a `user_file`.")
        return self

    def role(self, role: Role, *kinds: str) -> Role:
        """As the user names it, or else preferably as the run's files of these kinds did."""
        given = getattr(self, role.option)
        earlier = (recorded(self.earlier or (), kind).get(role.option) for kind in kinds)
        return role.named(given or next(filter(None, earlier), None), is_preference=not given)

    def reading(self, options: ReadOptions, kind: str) -> ReadOptions:
        """The names of the log's columns do not hold for the files beside it."""
        earlier = recorded(self.earlier or (), kind) or recorded(self.earlier or (), LOG)
        return dataclasses.replace(options.following(earlier), columns=None)

    def key(self, side: Role, log_names: Mapping[str, str]) -> Role:
        """The column of ids in a file of items or users. The log's name is the best guess."""
        name, option = simplify(log_names[side.meaning]), f"{side.meaning}_file_id"
        tiers = (name,), (f"{name}id",), *side.tiers[:2], ("id",), *side.tiers[2:]

        def guess(names: Sequence[str]) -> list[int]:
            # A log of artists' ids must be joined neither to tracks nor to artists' names.
            kin = [c for c in side.guess(names) if simplify(names[c])[:3] == name[:3]]
            kin = [c for c in kin if simplify(names[c]) not in (name[:-2], f"{name[:-2]}name")]
            return kin if side.guess([name]) else side.guess(names)

        return self.role(Role(f"{side.meaning} id", option, tiers, guess), option)


DESCRIBING = tuple(field.name for field in dataclasses.fields(GroupOptions) if not field.kw_only)


def describe(
    log: Interactions, asked: GroupOptions, files: Folder, options: ReadOptions, names: Mapping
) -> Dataset:
    """The log with what the files say of it. `names` are the log's own for its users and items."""
    sources: list[dict[str, Any]] = []

    def read(file: Any, kind: str, *roles: Role) -> dict[str, dict[str, Any]]:
        ids = {ITEMS: log.item_ids, USERS: log.user_ids}.get(kind, ())
        labels, source = read_labels(file, asked.reading(options, kind), *roles, among=ids)
        sources.append(source)
        return labels

    def grouped(ids: Sequence[str], labels: Mapping, role: Role, must: Any) -> Groups | None:
        groups = Groups.from_labels(ids, labels.get("group", {}))
        if must and not groups.names and asked.earlier is None:
            column = sources[-1]["columns"].get("group")
            kind = "items" if ids is log.item_ids else "users"
            fault = f"{column!r} gives none of the {len(ids):,} {kind} a group"
            fault = fault if column else "no column has the usual name of groups"
            raise InputError(f"{sources[-1]['file']}: {fault}. Name one with `{role.option}`.")
        return groups if groups.names else None

    key, group = asked.key(ITEM, names), asked.role(GROUP, ITEMS, ARTISTS)
    # Genres that a later file happens to hold must not replace the run's countries.
    group = group._replace(tiers=()) if group.chosen else group
    titles, groups, user_groups, made_by = {}, None, None, {}
    if asked.item_file is not None and files.items is not None:
        # The folder's own titles serve where the item file gives none.
        titles = read(files.items, ITEMS, key.named(None), TITLE).get("title", {})
    if (catalogue := files.items if asked.item_file is None else asked.item_file) is not None:
        artist = asked.role(ARTIST, ARTISTS)._replace(is_preference=True)
        # Without a file of artists, a bare `name` is the item's own.
        roles = group, ARTIST._replace(tiers=ARTIST.tiers[:-1])
        items = read(
            catalogue, ITEMS, key, *roles if asked.artist_file is None else [artist], TITLE
        )
        made_by = {item: name for item, name in items.get("artist", {}).items() if name}
        if asked.artist_file is not None:
            artists = [made_by.get(item, "") for item in log.item_ids]
            groups_of = read(asked.artist_file, ARTISTS, artist, group).get("group", {})
            lists = join_by_name(artists, item_counts(log.matrix), groups_of, sources[-1])
            items["group"] = dict(zip(log.item_ids, lists, strict=True))
        is_for_groups = asked.item_file is not None and asked.item_features is None
        must = is_for_groups or asked.group_by or asked.artist_file is not None
        groups = grouped(log.item_ids, items, group, must)
        titles |= {item: title for item, title in items.get("title", {}).items() if title}
    if asked.user_file is not None or asked.user_group_by is not None:
        group = asked.role(GROUP._replace(option="user_group_by"), USERS)
        file = files.users if asked.user_file is None else asked.user_file
        users = read(file, USERS, asked.key(USER, names), group._replace(is_preference=False))
        user_groups = grouped(log.user_ids, users, group, must=True)
    listed = tuple(titles.get(item, "") for item in log.item_ids) if titles else None
    by_artist = Groups.from_labels(log.item_ids, made_by) if made_by else None
    return Dataset(log, groups, listed, user_groups, tuple(sources), artists=by_artist)
