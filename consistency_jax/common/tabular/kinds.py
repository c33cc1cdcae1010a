"""Which rows count, where a column tells kinds of event apart."""

import collections
import math
import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from ..errors import InputError, unknown_name
from .columns import RATING, Role, simplify
from .options import ALL_EVENTS
from .table import Table, matching

# Kinds, and then names of columns, as `simplify` writes them.
_CHOICE = (
    r"(page|item|product|detail|song|track|video)?(play|listen|stream|scrobble|watch|read|view"
    r"|visit|click|like|love|favou?rite|save|bookmark|share|follow|download|purchase|buy|order"
    r"|sale|transaction|checkout|cart|wishlist)(s|e?d|ing)?(item|product|song|track|video)?"
    r"|add(ed)?to(cart|basket|wishlist|playlist)|pv|fav|thumbs?up|upvote"
)
_REJECTION = (
    r"(is|was)?(dislike|unlike|hate|skipp?|return|refund|cancell?|reject|hide|block|downvote)"
    r"(s|e?d|ation)?|remove\w*|thumbs?down|not(interested|liked|clicked)"
)
_YES, _NO = r"pos(itive)?|true|yes|[ty]", r"negative|zero|false|no|[fn]"
_POLAR = r"(pos|neg)([ia]tive)?"
_EVENTS = r"(event|(inter|re)?action|behaviou?r|feedback|activity|engagement)(type|name|kind)?"
_LABELS = r"labels?|(is)?click(ed)?"
_RATINGS = "|".join([_LABELS, *(f"{name}s?" for tier in RATING.tiers for name in tier)])
_AMOUNTS = r"(order|item|line|sales?)?(quantity|qty|units|amount)(ordered|sold)?"
# These may hold anything else, so only their values can raise a doubt.
_OTHERS = (
    r"(order|line|record|transaction)?(type|kind|status)|target|y|outcome|response|vote|thumbs?"
    r"|sentiment|polarity|preference|value"
    r"|(is)?(liked?|positive|relevant|purchased?|converted|recommended|votedup)"
)
_FLAGS = rf"(is|has|was)({_CHOICE})|(is|has|was)?(play|listen|watch|view|visit|lov|sav)ed"
# As accountants write them: (2), 2- and -$1,200.50.
_NEGATIVE = r"\p{Sc}?[-(]\p{Sc}?\d[\d.]*\)?|\d[\d.]*-"
_SIGNS = {1: "positive", 0: "zero", -1: "negative"}


def kind_columns(table: Table, taken: Collection[int]) -> list[int]:
    """Those that `events` names, and those not `taken` whose names or values suggest kinds."""
    options, asked = table.options, _asked(table.options.events)
    usual = f"{_EVENTS}|{_AMOUNTS}|{_OTHERS}|{_REJECTION}"
    if options.min_rating != -math.inf:
        usual += f"|{_RATINGS}|{_FLAGS}|{simplify(options.rating_column or 'rating')}"
    columns = {column for column, name in enumerate(table.columns) if _is_named(usual, name)}
    for column, values in enumerate(zip(*table.first_rows(), strict=False)):
        # A list is judged by its first element.
        texts = [str(value).partition(",")[0] for value in values if value]
        if 2 * sum(_fits(f"{_CHOICE}|{_REJECTION}|{_POLAR}", text) for text in texts) > len(texts):
            columns.add(column)
    columns = set() if asked.get("") == [ALL_EVENTS] else columns.difference(taken)
    for name in filter(None, asked):
        may_lack = options.may_lack("events") or asked[name] == [ALL_EVENTS]
        named = Role("kinds", "events").named(name, is_preference=may_lack).find(table)
        columns |= set() if named is None else {named}
    return sorted(columns)


def counted_rows(table: Table, columns: list[int], among: np.ndarray) -> np.ndarray:
    """The rows `among` whose kinds count."""
    asked, counts, doubts, seen = _asked(table.options.events), among.copy(), [], {*_SIGNS.values()}
    wanted = [kind for kinds in asked.values() for kind in kinds]
    rules = [ALL_EVENTS] * (asked.get("") == [ALL_EVENTS])
    for column in (column for column in columns if not table.is_list(column)):
        name, values = table.columns[column], table.values[column]
        # Most logs need no look at each row.
        kinds = _kinds(table, name, table.as_text(pc.unique(values)).to_pylist())
        if not wanted and all(_is_plain(name, kind) for kind in set(kinds)):
            continue
        labels, codes = table.codes(values)
        texts, kinds = list(map(_kind, labels)), _kinds(table, name, labels)
        seen |= {*kinds, *np.intersect1d(texts, wanted).tolist()}
        bare = asked[""] if np.isin(texts + kinds, asked.get("", [])).any() else []
        is_label = _is_named(_LABELS, name) and not (abs(_numbers(table, labels)) > 1).any()
        if chosen := asked.get(simplify(name), bare):
            rules.append(f"{name.replace(',', ' ')}={','.join(chosen)}")
            is_chosen = np.isin(texts, chosen) | np.isin(kinds, chosen) | (ALL_EVENTS in chosen)
            counts &= is_chosen[codes]
        elif is_label and all(_fits(f"{_NO}|{_YES}|{_CHOICE}|empty", kind) for kind in kinds):
            counts &= np.array([not _fits(_NO, kind) for kind in kinds])[codes]
        # Weights have their own rule for 0 or less.
        elif simplify(name) != simplify(table.options.weight_column or ""):
            doubts.append((name, kinds, codes))
    # A later file need not hold every kind.
    for kind in sorted(set(wanted) - {*seen, ALL_EVENTS}):
        if not table.options.inherited:
            raise InputError(f"{table.name}: {unknown_name('kind of event', kind, sorted(seen))}")
    for name, kinds, codes in doubts:
        rows: collections.Counter[str] = collections.Counter()
        for kind, count in zip(kinds, np.bincount(codes, counts, len(kinds)), strict=True):
            rows[kind] += int(count)
        _check_plain(table, name, +rows, rules)
    table.resolved["events"] = ",".join(rules) or None
    return counts


def _asked(events: str | None) -> dict[str, list[str]]:
    """The kinds by column. Those under the empty name hold for any column.

    >>> _asked("Play,like,Quantity=positive")
    {'': ['play', 'like'], 'quantity': ['positive']}
    """
    asked: dict[str, list[str]] = {}
    column = ""
    for name, _, kind in (part.rpartition("=") for part in (events or "").split(",") if part):
        asked.setdefault(column := simplify(name) or column, []).append(_kind(kind))
    return asked


def _kinds(table: Table, name: str, labels: list[str]) -> list[str]:
    """A number counts by its sign, unless it is one of several codes."""
    texts, numbers = list(map(_kind, labels)), _numbers(table, labels)
    if (abs(numbers) > 1).any() and not _is_named(f"{_RATINGS}|{_AMOUNTS}", name):
        return texts
    return [_SIGNS.get(sign, text) for sign, text in zip(np.sign(numbers), texts, strict=True)]


def _numbers(table: Table, labels: list[str]) -> np.ndarray:
    plain = [label.replace(",", ".").replace("−", "-") for label in labels]
    numbers = table.floats("v", plain)
    return np.where(np.isnan(numbers) & matching(plain, _NEGATIVE), -1, numbers)


def _kind(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".") or "empty"


def _fits(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, simplify(text)))


def _is_named(pattern: str, name: str) -> bool:
    """A nested column, such as `events.type`, also goes by its last key."""
    return _fits(pattern, name) or _fits(pattern, name.rpartition(".")[2])


def _is_plain(name: str, kind: str) -> bool:
    """Under a name such as `is_return`, only a no is."""
    return _fits(f"{_NO}|empty" if _is_named(_REJECTION, name) else f"{_YES}|{_CHOICE}", kind)


def _check_plain(table: Table, name: str, rows: collections.Counter, rules: list[str]) -> None:
    plain = [kind for kind in rows if _is_plain(name, kind)]
    are_events = _is_named(_EVENTS, name) or any(_fits(_CHOICE, kind) for kind in rows)
    is_doubtful = _is_named(_REJECTION, name) or (are_events and len(rows) > 1)
    if any(
        is_doubtful or _fits(f"{_REJECTION}|{_NO}|neg|down|bad", k) for k in rows if k not in plain
    ):
        shown = ", ".join(f"{kind[:40]} ({count:,})" for kind, count in rows.most_common(12))
        example = ",".join([*rules, f"{name}={','.join(plain) or 'KIND'}"])
        raise InputError(
            f"{table.name}: column {name!r} tells kinds of event apart, and some may be no like: "
            f"{shown}. Say which count, as in `events='{example}'`, or give `events='all'`."
        )
