"""What the columns of a file mean, going by their names."""

import dataclasses
import re
from collections.abc import Callable, Sequence

from consistency_jax.errors import InputError, unknown_name

from .delimited import TextTable, simplify, untyped

_USERS = ("listener", "customer", "member", "visitor", "account")
_ITEMS = (
    *("movie", "track", "song", "album", "artist"),
    *("product", "book", "article", "video", "game"),
)
_MOMENTS = {"timestamp", "date", "datetime"}
# Beside "time", these words make it a duration or a time of day.
_DURATIONS = {
    *("play", "played", "playing", "watch", "watched", "view", "listen", "listening", "read"),
    *("reading", "dwell", "stay", "run", "running", "wait", "load", "response", "session"),
    *("prep", "cook", "total", "avg", "average", "spent", "elapsed", "duration", "on", "of", "to"),
}
# These date a user or an item, not what happened between them.
_NOT_EVENTS = {
    *("birth", "born", "signup", "sign", "join", "joined", "registration", "registered"),
    *("release", "released", "publication", "publish", "published", "launch", "upload"),
    *("uploaded", "expiry", "expires", "expiration", "since", "zone"),
}


@dataclasses.dataclass(frozen=True)
class Role:
    """A meaning, with its usual names in tiers: a name in an earlier tier wins."""

    meaning: str
    flag: str
    tiers: tuple[tuple[str, ...], ...]
    guess: Callable[[Sequence[str]], list[int]] = lambda names: []
    """The candidates among the names, when no tier has any."""
    chosen: str | None = None

    def named(self, name: str | None) -> "Role":
        """The same role, filled by the column that the user named, if any."""
        return dataclasses.replace(self, chosen=name)

    def matches(self, names: Sequence[str]) -> list[int]:
        if self.chosen in names:
            return [column for column, name in enumerate(names) if name == self.chosen]
        tiers = self.tiers if self.chosen is None else ((simplify(self.chosen),),)
        found = ([c for c, name in enumerate(names) if simplify(name) in tier] for tier in tiers)
        return next(filter(None, found), self.guess(names) if self.chosen is None else [])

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


def _kinds_of_item(names: Sequence[str]) -> list[int]:
    """`track_id` wins over `track`, but `artist_id` does not: that would be another catalogue."""
    simple, found = [simplify(name) for name in names], []
    for kind in _ITEMS:
        best = f"{kind}id" if f"{kind}id" in simple else kind
        found += [column for column, name in enumerate(simple) if name == best]
    return sorted(found)


def _event_times(names: Sequence[str]) -> list[int]:
    return [column for column, name in enumerate(names) if _is_event_time(name)]


def _is_event_time(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", untyped(name))]
    if _NOT_EVENTS.intersection(words):
        return False
    if _MOMENTS.intersection(words) or words[1:][-1:] == ["at"]:
        return True
    return "time" in words and _DURATIONS.isdisjoint(words)


USER = Role("user", "--user-column", (("userid",), ("user", "uid"), _with_id(_USERS), _USERS))
ITEM = Role("item", "--item-column", (("itemid",), ("item", "iid")), _kinds_of_item)
TIME = Role(
    "time",
    "--time-column",
    (
        ("timestamp",),
        ("time", "datetime", "date", "ts", "eventtime", "createdat", "playedat"),
    ),
    _event_times,
)
RATING = Role("rating", "--rating-column", (("rating",), ("stars", "score")))
ITEM_KEY = Role("item id", "--item-file-id", (*ITEM.tiers, ("id",)), _kinds_of_item)
GROUP = Role("group", "--group-by", (("group", "groups"), ("genre", "genres")))
TITLE = Role("title", "", (("title", "movietitle"), ("name", "track", "trackname")))
