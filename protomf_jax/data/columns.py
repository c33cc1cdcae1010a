"""What the columns of a file mean, going by their names."""

import dataclasses
from collections.abc import Sequence

from consistency_jax.errors import InputError, unknown_name

from .delimited import TextTable, simplify

_USERS = ("listener", "customer", "member", "visitor", "account")
_ITEMS = ("movie", "track", "song", "artist", "product", "book", "article", "video", "game")


@dataclasses.dataclass(frozen=True)
class Role:
    """A meaning, with its usual names in tiers: a name in an earlier tier wins."""

    meaning: str
    flag: str
    tiers: tuple[tuple[str, ...], ...]
    chosen: str | None = None

    def named(self, name: str | None) -> "Role":
        """The same role, filled by the column that the user named, if any."""
        return dataclasses.replace(self, chosen=name)

    def matches(self, names: Sequence[str]) -> list[int]:
        if self.chosen in names:
            return [column for column, name in enumerate(names) if name == self.chosen]
        tiers = self.tiers if self.chosen is None else ((simplify(self.chosen),),)
        found = ([c for c, name in enumerate(names) if simplify(name) in tier] for tier in tiers)
        return next(filter(None, found), [])

    def find(self, table: TextTable) -> int | None:
        """This role's column, if there is one. A named column must exist."""
        found = self.matches(table.columns)
        if len(found) > 1:
            names = " and ".join(repr(table.columns[column]) for column in found)
            raise InputError(
                f"{table.path}: {names} could each be the {self.meaning}. Choose with {self.flag}."
            )
        if not found and self.chosen is not None:
            raise InputError(f"{table.path}: {unknown_name('column', self.chosen, table.columns)}")
        return found[0] if found else None

    def require(self, table: TextTable) -> int:
        if (column := self.find(table)) is None:
            raise InputError(
                f"{table.path} has no {self.meaning} column among {', '.join(table.columns)}. "
                f"Name it with {self.flag}."
            )
        return column

    def describe(self) -> str:
        if self.chosen is not None:
            return f"a column {self.chosen!r}"
        return f"a column for the {self.meaning} (name an unusual one with {self.flag})"


def _with_id(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{name}id" for name in names)


USER = Role("user", "--user-column", (("userid",), ("user", "uid"), _with_id(_USERS), _USERS))
ITEM = Role("item", "--item-column", (("itemid",), ("item", "iid"), _with_id(_ITEMS), _ITEMS))
TIME = Role(
    "time",
    "--time-column",
    (
        ("timestamp",),
        ("time", "datetime", "date", "ts", "eventtime", "createdat", "playedat"),
    ),
)
RATING = Role("rating", "--rating-column", (("rating",), ("stars", "score")))
ITEM_KEY = Role("item id", "--item-file-id", (*ITEM.tiers[:-1], ("id",), ITEM.tiers[-1]))
GROUP = Role("group", "--group-by", (("group", "groups"), ("genre", "genres")))
TITLE = Role("title", "", (("title", "movietitle"), ("name", "track", "trackname")))
