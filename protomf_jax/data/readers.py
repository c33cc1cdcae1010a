"""Read a MovieLens folder or one delimited file, and the groups and titles of its items."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from consistency_jax.errors import InputError

from .columns import GROUP, ITEM, ITEM_KEY, RATING, TIME, TITLE, USER, Role
from .dataset import Dataset
from .delimited import TextTable, simplify
from .groups import Groups
from .interactions import Interactions

# The papers' protocol, which is the default for MovieLens alone.
_MOVIELENS_MIN_RATING, _MOVIELENS_MIN_COUNT = 4.0, 5
_MOVIELENS_NO_GENRE = "(no genres listed)"
_NO_TIMES = "none"
_NOT_TEXT = (".gz", ".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".parquet", ".xlsx", ".xls")
_DAT_COLUMNS = {
    "ratings.dat": ("user_id", "item_id", "rating", "timestamp"),
    "movies.dat": ("item_id", "title", "genres"),
}


def load_dataset(
    path: str | Path,
    *,
    min_user: int | None = None,
    min_item: int | None = None,
    min_rating: float | None = None,
    item_file: str | Path | None = None,
    group_by: str | None = None,
    user_column: str | None = None,
    item_column: str | None = None,
    time_column: str | None = None,
    rating_column: str | None = None,
    item_file_id: str | None = None,
) -> Dataset:
    """Read and filter interactions, with groups from `item_file` or MovieLens's genres.

    A MovieLens folder keeps ratings of 4 or more, then users and items with at least 5.
    A single file keeps everything unless asked, because such filters remove minorities first.
    `time_column="none"` ignores the times, so that the split is random.
    """
    for flag, least in (("--min-user", min_user), ("--min-item", min_item)):
        if least is not None and least < 0:
            raise InputError(f"{flag} must be 0 or more, not {least}.")
    path, min_count = Path(path), 1
    needs_groups = item_file is not None or group_by is not None
    if path.is_dir():
        path, movies = _movielens_files(path)
        item_file = item_file or movies
        min_rating = _MOVIELENS_MIN_RATING if min_rating is None else min_rating
        min_count = _MOVIELENS_MIN_COUNT
    if group_by is not None and item_file is None:
        raise InputError(f"--group-by {group_by} needs an --item-file that holds that column.")

    user, item = USER.named(user_column), ITEM.named(item_column)
    table = _open(path, user, item)
    time = None if (time_column or "").casefold() == _NO_TIMES else TIME.named(time_column)
    roles = user, item, time, RATING.named(rating_column)
    interactions = _read_interactions(table, *roles, min_rating).filtered(
        min_user=min_count if min_user is None else min_user,
        min_item=min_count if min_item is None else min_item,
    )
    if item_file is None:
        return Dataset(interactions)
    # The log's own name for its items is the best guess at the item file's key.
    own_name = simplify(table.columns[item.require(table)])
    tiers = (own_name,), (f"{own_name}id",), *ITEM_KEY.tiers
    key, group = (
        dataclasses.replace(ITEM_KEY, tiers=tiers, chosen=item_file_id),
        GROUP.named(group_by),
    )
    items = _read_items(Path(item_file), key, group, interactions.item_ids, needs_groups)
    return Dataset(interactions, *items)


def _movielens_files(folder: Path) -> tuple[Path, Path | None]:
    for suffix in (".dat", ".csv"):
        ratings, movies = folder / f"ratings{suffix}", folder / f"movies{suffix}"
        if ratings.is_file():
            return ratings, movies if movies.is_file() else None
    raise InputError(
        f"{folder} holds neither ratings.dat nor ratings.csv, so it is not a MovieLens folder. "
        "For other data, give the path of the interactions file."
    )


def _open(path: Path, *roles: Role) -> TextTable:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() in _NOT_TEXT:
        raise InputError(
            f"{path} is a {path.suffix} file, and only plain delimited text is read. "
            "Unpack it, or export it as CSV."
        )
    if path.name in _DAT_COLUMNS:
        return TextTable(path, _DAT_COLUMNS[path.name], separator="::", encoding="latin-1")
    return TextTable.open(
        path,
        lambda names: all(role.matches(names) for role in roles),
        " and ".join(role.describe() for role in roles),
    )


def _read_interactions(
    table: TextTable,
    user: Role,
    item: Role,
    time: Role | None,
    rating: Role,
    min_rating: float | None,
) -> Interactions:
    user_column, item_column = user.require(table), item.require(table)
    if user_column == item_column:
        raise InputError(
            f"{table.path}: column {table.columns[user_column]!r} cannot be both the user and the "
            f"item. Name another with {user.flag} or {item.flag}."
        )
    if rating.chosen is not None:
        rating.require(table)
    user_ids, users = table.ids(user_column)
    item_ids, items = table.ids(item_column)
    keep = np.ones(len(users), bool)
    if min_rating is not None:
        ratings = table.numbers(rating.require(table))
        keep = ratings >= min_rating
        if not keep.any():
            raise InputError(
                f"The filter leaves nothing: no rating in {table.path} reaches {min_rating:g}; "
                f"the highest is {ratings.max():g}. Lower --min-rating."
            )
    times = None if time is None else _read_times(table, time, keep)
    interactions = Interactions.from_codes(user_ids, users[keep], item_ids, items[keep], times)
    dropped = {"low rating": int((~keep).sum()), **interactions.dropped}
    return dataclasses.replace(interactions, dropped=dropped)


def _read_times(table: TextTable, time: Role, keep: np.ndarray) -> np.ndarray | None:
    try:
        return None if (column := time.find(table)) is None else table.times(column)[keep]
    except InputError as error:
        raise InputError(
            f"{error} To ignore times and split at random, give {time.flag} {_NO_TIMES}."
        ) from None


def _read_items(
    path: Path, key: Role, group: Role, item_ids: Sequence[str], needs_groups: bool
) -> tuple[Groups | None, tuple[str, ...] | None]:
    table = _open(path, key)
    keys = table.text(key.require(table))
    if set(keys).isdisjoint(item_ids):
        raise InputError(
            f"{path} describes none of the items: its ids look like {keys[0]!r} and theirs like "
            f"{item_ids[0]!r}. Name its id column with {key.flag}."
        )
    titles = None
    if columns := TITLE.matches(table.columns):
        title_of = dict(zip(keys, table.text(columns[0]), strict=True))
        titles = tuple(title_of.get(item, "") for item in item_ids)
    if not needs_groups and not group.matches(table.columns):
        return None, titles
    column = group.require(table)
    labels: dict[str, list[str]] = defaultdict(list)
    for item, field in zip(keys, table.text(column), strict=True):
        names = (name.strip() for name in field.split("|"))
        labels[item] += [name for name in names if name not in ("", _MOVIELENS_NO_GENRE)]
    groups = Groups.from_labels(item_ids, labels)
    if needs_groups and not groups.names:
        raise InputError(
            f"{path}: column {table.columns[column]!r} gives none of the {len(item_ids):,} items a "
            f"group. Name another column with {group.flag}."
        )
    return groups if groups.names else None, titles
