"""What the columns of a file mean, going by their names."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import InputError, unknown_name
from .table import Table

_USERS = ("listener", "customer", "member", "visitor", "account", "reviewer", "client", "profile")
_SETS = ("playlist", "basket", "session", "order", "cart", "set")
_ITEMS = (
    *("movie", "track", "song", "album", "artist", "product", "book", "article", "video", "game"),
    *("anime", "business", "venue", "content", "asin", "isbn", "sku", "stockcode"),
)
_MOMENTS = {"timestamp", "date", "datetime", "ts", "unixtime"}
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
_RECBOLE_TYPE = re.compile(r"(?i):(token|float)(_seq)?\s*$")


class MissingColumn(InputError):
    """A file has no column for a role, or none of the name that was given."""


def simplify(name: str) -> str:
    """A column name without case, punctuation or RecBole's type: `User ID:token` is `userid`."""
    return "".join(filter(str.isalnum, _RECBOLE_TYPE.sub("", name).casefold()))


def is_plural(name: str) -> bool:
    """Whether a name promises several items, as `track_ids` does."""
    return bool(re.fullmatch(rf"(item|{'|'.join(_ITEMS)})(id)?(s|list)|history", simplify(name)))


class Role(NamedTuple):
    """A meaning, the option that names its column, and its usual names: an earlier tier wins."""

    meaning: str
    option: str
    tiers: Sequence[Sequence[str]] = ()
    guess: Callable[[Sequence[str]], list[int]] = lambda names: []
    """The candidates among the names, when no tier has any."""
    chosen: str | None = None
    is_preference: bool = False
    """Whether the usual names serve where the chosen one is missing."""

    def named(self, name: str | None, *, is_preference: bool = False) -> "Role":
        return self._replace(chosen=name, is_preference=is_preference)

    def matches(self, names: Sequence[str]) -> list[int]:
        if self.chosen in names:
            return [column for column, name in enumerate(names) if name == self.chosen]
        is_open = self.chosen is None or self.is_preference
        tiers = [[simplify(self.chosen)] if self.chosen else [], *(self.tiers if is_open else ())]
        matches = ([c for c, name in enumerate(names) if simplify(name) in tier] for tier in tiers)
        return next(filter(None, matches), self.guess(names) if is_open else [])

    def pick(self, names: Sequence[str], origin: object) -> list[str]:
        """The one name that fills this role, or none. A name that the user gave must exist."""
        if len(picked := [names[column] for column in self.matches(names)]) > 1:
            raise InputError(
                f"{origin}: {' and '.join(map(repr, picked))} could each be the {self.meaning}. "
                f"Choose with `{self.option}`."
            )
        if not picked and self.chosen is not None and not self.is_preference:
            raise MissingColumn(f"{origin}: {unknown_name('column', self.chosen, names)}")
        return picked

    def find(self, table: Table) -> int | None:
        return next(map(table.columns.index, self.pick(table.columns, table.name)), None)

    def require(self, table: Table) -> int:
        if (column := self.find(table)) is None:
            where = f"{table.name} has no {self.meaning} column in {', '.join(table.columns)[:500]}"
            raise MissingColumn(f"{where}. Name it with `{self.option}`.")
        return column


def _kinds_of_item(names: Sequence[str]) -> list[int]:
    """`track_id` wins over `track` and `album_id`. `artist_id` may be the catalogue instead."""
    simple, columns = [simplify(name) for name in names], []
    has_tracks = any(re.fullmatch("(track|song)(id|uri)", name) for name in simple)
    for kind in (kind for kind in _ITEMS if kind != "album" or not has_tracks):
        forms = (kind + ending for ending in ("id", "uri", "index", "idx", "", "name"))
        best = next((form for form in forms if form in simple), None)
        columns += [column for column, name in enumerate(simple) if name == best]
    columns = columns or [column for column, name in enumerate(simple) if name == "parentasin"]
    lists = [column for column, name in enumerate(names) if is_plural(name)]
    # A list beside the item that came next is what came before it.
    rivals = [c for c, n in enumerate(simple) if re.match("target|next|candidate|impression", n)]
    return sorted(columns or (lists and lists + rivals))


def _event_times(names: Sequence[str]) -> list[int]:
    """`date` wins over `ship_date`, but not over `event_ts`, which may be finer."""
    times = [column for column, name in enumerate(names) if _is_event_time(name)]
    days = [column for column, name in enumerate(names) if simplify(name) in ("date", "tdat")]
    finer = [column for column in times if not simplify(names[column]).endswith("date")]
    return sorted(days + finer) if days else times


def may_date_events(name: str) -> bool:
    return _NOT_EVENTS.isdisjoint(_words(name))


def _is_event_time(name: str) -> bool:
    is_moment = not _MOMENTS.isdisjoint(words := _words(name)) or "at" in words[1:]
    is_time = "time" in words and _DURATIONS.isdisjoint(words)
    return (is_moment or is_time) and may_date_events(name)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


_USER_NAMES = (
    *(("userid",), ("user", "uid"), [f"{name}id" for name in _USERS], _USERS),
    *(("useridx", "userindex", "username"), [*(f"{name}id" for name in _SETS), "pid"], _SETS),
)
_ITEM_NAMES = ("itemid",), ("item", "iid", "itemidx", "itemindex")
_TIME_NAMES = ("timestamp",), ("time", "datetime", "ts", "eventtime", "createdat", "playedat")
_COUNTS = ("count", "plays", "playcount", "weight", "label")
_RATING_NAMES = ("rating", "userrating"), ("stars", "score", "overall"), _COUNTS
USER = Role("user", "user_column", _USER_NAMES)
ITEM = Role("item", "item_column", _ITEM_NAMES, _kinds_of_item)
TIME = Role("time", "time_column", _TIME_NAMES, _event_times)
RATING = Role("rating", "rating_column", _RATING_NAMES)
WEIGHT = Role("weight", "weight_column")
