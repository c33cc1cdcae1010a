"""What the columns of a file mean, going by their names."""

import dataclasses
import re
from collections.abc import Callable, Sequence

from ..errors import InputError, unknown_name
from .sources import Wanted
from .table import Table

_USERS = ("listener", "customer", "member", "visitor", "account", "reviewer", "client", "profile")
_SETS = ("playlist", "basket", "session", "order", "cart", "set")
_ITEMS = (
    *("movie", "track", "song", "album", "artist"),
    *("product", "book", "article", "video", "game"),
    *("anime", "business", "venue", "content", "asin", "isbn", "sku"),
)
_NEXT_ITEM = "target|next|candidate|impression|parent"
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


def untyped(name: str) -> str:
    """A column name without RecBole's type."""
    return re.sub(r"(?i):(token|float)(_seq)?\s*$", "", name)


def simplify(name: str) -> str:
    """A column name without case, punctuation or RecBole's type: `User ID:token` is `userid`."""
    return "".join(filter(str.isalnum, untyped(name).casefold()))


def is_plural(name: str) -> bool:
    """Whether a name promises several items, as `track_ids` does."""
    return bool(re.fullmatch(rf"(item|{'|'.join(_ITEMS)})(id)?(s|list)|history", simplify(name)))


@dataclasses.dataclass(frozen=True)
class Role:
    """A meaning, with its usual names in tiers: a name in an earlier tier wins."""

    meaning: str
    argument: str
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

    def pick(self, names: Sequence[str], origin: object) -> list[str]:
        """The one name that fills this role, or none. A name that the user gave must exist."""
        found = [names[column] for column in self.matches(names)]
        if len(found) > 1:
            raise InputError(
                f"{origin}: {' and '.join(map(repr, found))} could each be the {self.meaning}. "
                f"Choose with {self.argument}."
            )
        if not found and self.chosen is not None:
            raise InputError(f"{origin}: {unknown_name('column', self.chosen, names)}")
        return found

    def find(self, table: Table) -> int | None:
        return next(map(table.columns.index, self.pick(table.columns, table.name)), None)

    def require(self, table: Table) -> int:
        if (column := self.find(table)) is None:
            names = ", ".join(table.columns)[:500]
            raise InputError(
                f"{table.name} has no {self.meaning} column in {names}. "
                f"Name it with {self.argument}."
            )
        return column

    def describe(self) -> str:
        if self.chosen is not None:
            return f"a column {self.chosen!r}"
        return f"a column for the {self.meaning} (name an unusual one with {self.argument})"


def wanted(*roles: Role, is_log: bool = False) -> Wanted:
    """A header is a row that names all these columns."""
    return Wanted(
        lambda names: all(role.matches(names) for role in roles),
        " and ".join(role.describe() for role in roles),
        is_log,
    )


def _with_id(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{name}id" for name in names)


def _kinds_of_item(names: Sequence[str]) -> list[int]:
    """`track_id` wins over `track`, but `artist_id` does not: that would be another catalogue."""
    simple, found = [simplify(name) for name in names], []
    for kind in _ITEMS:
        forms = (kind + ending for ending in ("id", "uri", "index", "idx", "", "name"))
        best = next((form for form in forms if form in simple), None)
        found += [column for column, name in enumerate(simple) if name == best]
    found = found or [column for column, name in enumerate(simple) if name == "parentasin"]
    lists = [column for column, name in enumerate(names) if is_plural(name)]
    # A list beside the item that came next is what came before it.
    rivals = [column for column, name in enumerate(simple) if re.match(_NEXT_ITEM, name)]
    return sorted(found or (lists and lists + rivals))


def _event_times(names: Sequence[str]) -> list[int]:
    """`date` wins over `ship_date`, but not over `event_ts`, which may be finer."""
    found = [column for column, name in enumerate(names) if _is_event_time(name)]
    days = [column for column, name in enumerate(names) if simplify(name) in ("date", "tdat")]
    finer = [column for column in found if not simplify(names[column]).endswith("date")]
    return sorted(days + finer) if days else found


def _is_event_time(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", untyped(name))]
    if _NOT_EVENTS.intersection(words):
        return False
    if _MOMENTS.intersection(words) or words[1:][-1:] == ["at"]:
        return True
    return "time" in words and _DURATIONS.isdisjoint(words)


USER = Role(
    "user",
    "`user_column`",
    (
        *(("userid",), ("user", "uid"), _with_id(_USERS), _USERS),
        *(("useridx", "userindex", "username"), (*_with_id(_SETS), "pid"), _SETS),
    ),
)
ITEM = Role(
    "item", "`item_column`", (("itemid",), ("item", "iid", "itemidx", "itemindex")), _kinds_of_item
)
TIME = Role(
    "time",
    "`time_column` (none ignores the times)",
    (("timestamp",), ("time", "datetime", "ts", "eventtime", "createdat", "playedat")),
    _event_times,
)
RATING = Role(
    "rating",
    "`rating_column`",
    (
        ("rating", "userrating"),
        ("stars", "score", "overall"),
        ("count", "plays", "playcount", "weight", "label"),
    ),
)
WEIGHT = Role("weight", "`weight_column`", ())
LABEL = Role("label", "`rating_column`", (("label",), ("click", "clicked", "isclick", "isclicked")))
LIKE = Role(
    "rating", "", (*RATING.tiers, ("like", "liked", "islike", "isliked", "feedback", "vote"))
)
# These may also hold an item or a kind of event, so they are a verdict only as yes or no.
OUTCOME = Role(
    "outcome",
    "",
    (("target", "y", "outcome", "response", "interaction", "relevant", "positive", "ispositive"),),
)
